//! Each cluster's metrics, as of its last reconcile and its etcd monitor's last round.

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

use crate::etcd::{EtcdMonitors, EtcdStats};

/// Prometheus sets the label `namespace` to that of the scraped pod, and often sets `cluster` too.
pub(crate) const CLUSTER_LABEL: &str = "hosted_cluster";
const CONDITIONS: [&str; 4] = [AVAILABLE, DEGRADED, ETCD_AVAILABLE, HIBERNATING];

/// A name, its help, and its value where a cluster has one.
type Gauge = (&'static str, &'static str, fn(&Sample, Option<EtcdStats>) -> Option<i64>);

#[rustfmt::skip]
const GAUGES: [Gauge; 10] = [
    ("cluster_available", "Whether the cluster is Available", |n, _| n.is_true(AVAILABLE)),
    ("cluster_degraded", "Whether the cluster is Degraded", |n, _| n.is_true(DEGRADED)),
    ("cluster_hibernating", "Whether the cluster is hibernated", |n, _| n.is_true(HIBERNATING)),
    ("cluster_certificate_expiry_timestamp_seconds", "When its first leaf expires", |n, _| n.leaves_expire),
    ("cluster_certificate_renewal_timestamp_seconds", "When its first leaf is to be renewed", |n, _| n.leaves_are_due),
    ("cluster_authority_expiry_timestamp_seconds", "When its first CA expires", |n, _| n.cas_expire),
    ("etcd_available", "Whether a quorum of members is ready", |n, _| n.is_true(ETCD_AVAILABLE)),
    ("etcd_unwell_members", "Members that do not vote", |_, etcd| etcd?.unhealthy_members.try_into().ok()),
    ("etcd_size_bytes", "The largest member's database", |_, etcd| etcd?.size.try_into().ok()),
    ("etcd_quota_bytes", "The size at which writes stop", |_, etcd| etcd?.quota.try_into().ok()),
];

#[derive(Clone)]
pub(crate) struct Metrics {
    clusters: Arc<Mutex<BTreeMap<ClusterId, Sample>>>,
    monitors: Arc<EtcdMonitors>,
}

#[derive(Default)]
struct Sample {
    /// Those of [`CONDITIONS`] that are true, once there is a status.
    true_conditions: Option<Vec<&'static str>>,
    leaves_expire: Option<i64>,
    leaves_are_due: Option<i64>,
    cas_expire: Option<i64>,
}

impl Sample {
    fn is_true(&self, kind: &str) -> Option<i64> {
        Some(self.true_conditions.as_ref()?.contains(&kind).into())
    }
}

impl Metrics {
    pub(crate) fn new(monitors: Arc<EtcdMonitors>) -> Self {
        Self { clusters: Arc::default(), monitors }
    }

    pub(crate) fn observe_conditions(&self, cluster: ClusterId, conditions: &[Condition]) {
        let true_conditions =
            CONDITIONS.into_iter().filter(|kind| is_true(conditions, kind)).collect();
        self.clusters.lock().entry(cluster).or_default().true_conditions = Some(true_conditions);
    }

    pub(crate) fn observe_record(&self, cluster: ClusterId, record: &Record) {
        let Authorities { serving, client, etcd, front_proxy, tunnel } = &record.issuers();
        let cas = [serving, client, etcd, front_proxy, tunnel].map(|a| a.expires_at());
        let leaves = record.leaves.renewable().map(|leaf| leaf.expires_at());
        let first = |ends: &[Result<jiff::Timestamp, _>]| {
            ends.iter().flatten().map(|end| end.as_second()).min()
        };
        let mut clusters = self.clusters.lock();
        let sample = clusters.entry(cluster).or_default();
        sample.leaves_expire = first(&leaves);
        sample.cas_expire = first(&cas);
        sample.leaves_are_due = record.leaves.next_renewal().map(|due| due.as_second());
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
            let series = clusters.iter().filter_map(|(id, sample)| {
                let etcd = self.monitors.report(id).and_then(|report| report.stats);
                Some(([(CLUSTER_LABEL, id.to_string())], read(sample, etcd)?))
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
