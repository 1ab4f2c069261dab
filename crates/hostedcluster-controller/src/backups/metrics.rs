//! Each BackupSchedule's metrics, as of its last reconcile.

use std::{collections::BTreeMap, fmt, sync::Arc};

use hangar_controller_kit::Key;
use hangar_crds::names::ClusterId;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder};

use crate::metrics::{CLUSTER_LABEL, encode_gauge};

/// A name, its help, and its value where a schedule has one.
type Gauge = (&'static str, &'static str, fn(&Sample) -> Option<i64>);

#[rustfmt::skip]
const GAUGES: [Gauge; 4] = [
    ("backup_schedule_ready", "Whether the schedule is Ready", |n| Some(n.is_ready.into())),
    ("backup_schedule_stopped", "Whether it is meant to make no backups for now", |n| Some(n.is_stopped.into())),
    ("backup_schedule_last_success_timestamp_seconds", "When its newest completed backup was taken", |n| Some(n.last_success?.as_second())),
    ("backup_schedule_overdue_timestamp_seconds", "When that backup is two periods old", |n| Some(n.overdue_at?.as_second())),
];

/// By `NAMESPACE/NAME`.
#[derive(Clone, Debug, Default)]
pub(super) struct Metrics(Arc<Mutex<BTreeMap<String, Sample>>>);

#[derive(Debug)]
pub(super) struct Sample {
    pub(super) cluster: ClusterId,
    pub(super) is_ready: bool,
    pub(super) is_stopped: bool,
    pub(super) last_success: Option<Timestamp>,
    /// A time and not a flag, so that its alert fires even if no further reconcile finishes.
    pub(super) overdue_at: Option<Timestamp>,
}

fn label(schedule: &Key) -> String {
    format!("{}/{}", schedule.namespace, schedule.name)
}

impl Metrics {
    pub(super) fn note(&self, schedule: &Key, sample: Sample) {
        self.0.lock().insert(label(schedule), sample);
    }

    pub(super) fn forget(&self, schedule: &Key) {
        self.0.lock().remove(&label(schedule));
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let schedules = self.0.lock();
        GAUGES.into_iter().try_for_each(|(name, help, read)| {
            let series = schedules.iter().filter_map(|(schedule, sample)| {
                let cluster = (CLUSTER_LABEL, sample.cluster.to_string());
                Some(([("backup_schedule", schedule.clone()), cluster], read(sample)?))
            });
            encode_gauge(&mut encoder, name, help, series)
        })
    }
}
