//! A HostedCluster's `autoscaling`, with cluster-autoscaler's defaults.

use hangar_crds::hosted_cluster::{Autoscaling, Expander, ScaleDown, Scaling};
use hangar_validation::parse_duration;
use jiff::SignedDuration;

/// The limits and delays that apply to all of a cluster's autoscaled pools.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(super) max_nodes: usize,
    pub(super) provision_timeout: SignedDuration,
    pub(super) min_priority: i32,
    pub(super) expanders: Vec<Expander>,
    /// None if pools only grow.
    pub(super) scale_down: Option<ScaleDownRules>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ScaleDownRules {
    pub(super) after_add: SignedDuration,
    pub(super) after_delete: SignedDuration,
    pub(super) unneeded: SignedDuration,
    pub(super) threshold_percent: i64,
}

impl From<&Autoscaling> for Settings {
    fn from(spec: &Autoscaling) -> Self {
        let tuned = |field: fn(&ScaleDown) -> Option<i32>, default| {
            i64::from(spec.scale_down.as_ref().and_then(field).unwrap_or(default))
        };
        let scale_down = ScaleDownRules {
            after_add: SignedDuration::from_secs(tuned(|s| s.delay_after_add_seconds, 600)),
            after_delete: SignedDuration::from_secs(tuned(|s| s.delay_after_delete_seconds, 0)),
            unneeded: SignedDuration::from_secs(tuned(|s| s.unneeded_duration_seconds, 600)),
            threshold_percent: tuned(|s| s.utilization_threshold_percent, 50),
        };
        let provision_timeout = spec.max_node_provision_time.as_deref().map(parse_duration);
        Self {
            max_nodes: (spec.max_nodes_total.and_then(|most| most.try_into().ok()))
                .filter(|most| *most > 0)
                .unwrap_or(usize::MAX),
            provision_timeout: (provision_timeout.and_then(|time| time.ok()?.try_into().ok()))
                .filter(SignedDuration::is_positive)
                .unwrap_or(SignedDuration::from_mins(15)),
            min_priority: spec.pod_priority_threshold.unwrap_or(-10),
            expanders: match &spec.expanders[..] {
                [] => vec![Expander::Priority, Expander::LeastWaste],
                listed => listed.into(),
            },
            scale_down: (spec.scaling == Scaling::ScaleUpAndScaleDown).then_some(scale_down),
        }
    }
}
