//! Each cluster's metrics, as of its last reconcile and the last look at its etcd.

use std::{collections::BTreeMap, fmt, sync::Arc};

use hangar_blueprint::record::{Authorities, Record};
use hangar_crds::{
    conditions::{
        Condition,
        cluster::{AVAILABLE, DEGRADED, ETCD_AVAILABLE, HIBERNATING},
        is_true,
    },
    names::ClusterId,
};
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, gauge::ConstGauge},
};

use crate::etcd::{Figures, Ward};

/// Prometheus gives `namespace` to the pod that it scrapes, and often `cluster` too.
pub(crate) const CLUSTER_LABEL: &str = "hosted_cluster";
const CONDITIONS: [&str; 4] = [AVAILABLE, DEGRADED, ETCD_AVAILABLE, HIBERNATING];

/// A name, its help, and its value where a cluster has one.
type Gauge = (&'static str, &'static str, fn(&Noted, Option<Figures>) -> Option<i64>);

#[rustfmt::skip]
const GAUGES: [Gauge; 10] = [
    ("cluster_available", "Whether the cluster is Available", |n, _| n.holds(AVAILABLE)),
    ("cluster_degraded", "Whether the cluster is Degraded", |n, _| n.holds(DEGRADED)),
    ("cluster_hibernating", "Whether the cluster is hibernated", |n, _| n.holds(HIBERNATING)),
    ("cluster_certificate_expiry_timestamp_seconds", "When its first leaf expires", |n, _| n.leaves_expire),
    ("cluster_certificate_renewal_timestamp_seconds", "When its first leaf is to be renewed", |n, _| n.leaves_are_due),
    ("cluster_authority_expiry_timestamp_seconds", "When its first authority expires", |n, _| n.authorities_expire),
    ("etcd_available", "Whether a quorum of members is ready", |n, _| n.holds(ETCD_AVAILABLE)),
    ("etcd_unwell_members", "Members that do not vote", |_, etcd| etcd?.unwell_members.try_into().ok()),
    ("etcd_size_bytes", "The largest member's database", |_, etcd| etcd?.size.try_into().ok()),
    ("etcd_quota_bytes", "The size at which writes stop", |_, etcd| etcd?.quota.try_into().ok()),
];

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    clusters: Arc<Mutex<BTreeMap<ClusterId, Noted>>>,
    ward: Arc<Ward>,
}

#[derive(Default)]
struct Noted {
    /// Those of [`CONDITIONS`] that are true, once there is a status.
    holding: Option<Vec<&'static str>>,
    leaves_expire: Option<i64>,
    leaves_are_due: Option<i64>,
    authorities_expire: Option<i64>,
}

impl Noted {
    fn holds(&self, kind: &str) -> Option<i64> {
        Some(self.holding.as_ref()?.contains(&kind).into())
    }
}

impl Metrics {
    pub(crate) fn new(ward: Arc<Ward>) -> Self {
        Self { ward, ..Self::default() }
    }

    pub(crate) fn note_conditions(&self, cluster: ClusterId, conditions: &[Condition]) {
        let holding = CONDITIONS.into_iter().filter(|kind| is_true(conditions, kind)).collect();
        self.clusters.lock().entry(cluster).or_default().holding = Some(holding);
    }

    pub(crate) fn note_record(&self, cluster: ClusterId, record: &Record) {
        let Authorities { serving, client, etcd, front_proxy, tunnel } = &record.issuers();
        let authorities = [serving, client, etcd, front_proxy, tunnel].map(|a| a.expires_at());
        let leaves = record.leaves.renewable().map(|leaf| leaf.expires_at());
        let first = |ends: &[Result<jiff::Timestamp, _>]| {
            ends.iter().flatten().map(|end| end.as_second()).min()
        };
        let mut clusters = self.clusters.lock();
        let noted = clusters.entry(cluster).or_default();
        (noted.leaves_expire, noted.authorities_expire) = (first(&leaves), first(&authorities));
        noted.leaves_are_due = record.leaves.next_renewal().map(|due| due.as_second());
    }

    pub(crate) fn forget(&self, cluster: &ClusterId) {
        self.clusters.lock().remove(cluster);
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Metrics")
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let clusters = self.clusters.lock();
        GAUGES.into_iter().try_for_each(|(name, help, read)| {
            let series = clusters.iter().filter_map(|(id, noted)| {
                let etcd = self.ward.report(id).and_then(|report| report.figures);
                Some(([(CLUSTER_LABEL, id.to_string())], read(noted, etcd)?))
            });
            encode_gauge(&mut encoder, name, help, series)
        })
    }
}

/// Writes a gauge from the labels and the value of each of its series.
pub(crate) fn encode_gauge<const N: usize>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    mut series: impl Iterator<Item = ([(&'static str, String); N], i64)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    series.try_for_each(|(labels, value)| {
        ConstGauge::new(value).encode(family.encode_family(&labels)?)
    })
}
