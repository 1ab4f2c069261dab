use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{DURATION, rule};

/// The autoscaler's settings, for all of a cluster's autoscaled pools.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = rule(
    "!has(self.scaleDown) || self.scaling == 'ScaleUpAndScaleDown'",
    "scaleDown needs scaling: ScaleUpAndScaleDown",
))]
pub struct Autoscaling {
    /// Whether pools also shrink.
    pub scaling: Scaling,
    /// When pools shrink.
    pub scale_down: Option<ScaleDown>,
    /// The most nodes in all pools together.
    #[schemars(range(min = 0))]
    pub max_nodes_total: Option<i32>,
    /// The seconds that pods get to stop when their node is removed.
    #[schemars(range(min = 0))]
    pub max_pod_grace_period: Option<i32>,
    /// How long a new node may take to arrive, such as `15m`.
    #[schemars(length(max = 100), pattern(DURATION))]
    pub max_node_provision_time: Option<String>,
    /// Pods of lower priority neither add nodes nor keep them.
    pub pod_priority_threshold: Option<i32>,
    /// How to choose among pools that could grow.
    #[schemars(length(min = 1, max = 3))]
    pub expanders: Vec<Expander>,
    /// Node labels that do not make two pools differ when they are balanced.
    #[schemars(length(max = 64), inner(length(max = 317)))]
    pub balancing_ignored_labels: Vec<String>,
    /// How far two pools' free resources may differ when they are balanced.
    #[schemars(range(min = 0, max = 100))]
    pub max_free_difference_ratio_percent: Option<i32>,
}

/// The directions in which the autoscaler resizes pools.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Scaling {
    /// It adds nodes for pending pods, and removes none.
    ScaleUpOnly,
    /// It also removes nodes that are no longer needed.
    #[default]
    ScaleUpAndScaleDown,
}

/// A way to choose among pools that could grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Expander {
    /// The pool that would leave the least capacity unused.
    LeastWaste,
    /// The pool with the highest `hangar.dev/autoscaling-priority` annotation.
    Priority,
    /// Any of the pools.
    Random,
}

/// The delays and the threshold for removing nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScaleDown {
    /// The wait after a node was added.
    #[schemars(range(min = 0, max = 86400))]
    pub delay_after_add_seconds: Option<i32>,
    /// The wait after a node was removed.
    #[schemars(range(min = 0, max = 86400))]
    pub delay_after_delete_seconds: Option<i32>,
    /// The wait after a removal failed.
    #[schemars(range(min = 0, max = 86400))]
    pub delay_after_failure_seconds: Option<i32>,
    /// How long a node must be unneeded.
    #[schemars(range(min = 0, max = 86400))]
    pub unneeded_duration_seconds: Option<i32>,
    /// A node with less of its capacity requested may be removed.
    #[schemars(range(min = 0, max = 100))]
    pub utilization_threshold_percent: Option<i32>,
}
