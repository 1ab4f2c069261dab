//! A pool's last accepted spec. It stays in force while a newer one is refused, or waits.
//!
//! It is kept in the pool's status, so that whoever reads an edit also reads what came before it.

use std::collections::BTreeMap;

use hangar_crds::{NodePool, node_pool::NodePoolSpec};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::accepted::{annotations_to_accept, restore_annotations};

/// The parts of a NodePool that Hangar acts on only once they are valid together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AcceptedPool {
    spec: NodePoolSpec,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<String, String>,
}

impl AcceptedPool {
    /// What would be recorded if `pool` were accepted now.
    pub fn of(pool: &NodePool) -> Self {
        let spec = NodePoolSpec { paused_until: None, ..pool.spec.clone() };
        Self { spec, annotations: annotations_to_accept(pool) }
    }

    /// Reads `status.accepted`. None if it is missing or does not parse.
    pub fn recorded_in(pool: &NodePool) -> Option<Self> {
        serde_json::from_str(pool.status.as_ref()?.accepted.as_ref()?).ok()
    }

    /// The value for `status.accepted`.
    pub fn to_text(&self) -> String {
        json!(self).to_string()
    }

    /// Whether the two agree in everything that the cluster or its cloud could refuse.
    pub fn makes_same_machines(&self, other: &Self) -> bool {
        self.annotations == other.annotations
            && self.spec.release == other.spec.release
            && self.spec.platform == other.spec.platform
            && self.spec.config == other.spec.config
    }

    /// Returns `latest` with this spec and these annotations. Its pause applies even to a refused
    /// spec, and is kept.
    pub fn in_place_of(self, mut latest: NodePool) -> NodePool {
        restore_annotations(&mut latest, self.annotations);
        let NodePoolSpec { cluster_name, paused_until, .. } = latest.spec;
        NodePool { spec: NodePoolSpec { cluster_name, paused_until, ..self.spec }, ..latest }
    }
}

/// The pool as Hangar acts on it. A pool that is being deleted is taken as it is: no spec is
/// accepted any more, and its deletion may need a new drain timeout to finish.
pub fn in_force(latest: NodePool) -> NodePool {
    match AcceptedPool::recorded_in(&latest) {
        Some(accepted) if latest.metadata.deletion_timestamp.is_none() => {
            accepted.in_place_of(latest)
        }
        _ => latest,
    }
}

#[cfg(test)]
mod tests {
    use hangar_crds::names::annotation::RESTART_DATE;
    use kube::ResourceExt;
    use serde_json::Value;

    use super::*;

    fn pool(metadata: Value, edits: Value, accepted: Option<&NodePool>) -> NodePool {
        let mut spec = json!({
            "clusterName": "one",
            "replicas": 3,
            "release": { "image": "kubernetes:v1.34" },
            "platform": { "type": "None" },
            "management": { "upgradeType": "Replace" },
        });
        spec.as_object_mut().unwrap().extend(edits.as_object().unwrap().clone());
        let status = json!({ "accepted": accepted.map(|pool| AcceptedPool::of(pool).to_text()) });
        serde_json::from_value(json!({ "metadata": metadata, "spec": spec, "status": status }))
            .unwrap()
    }

    #[test]
    fn only_a_pause_and_a_deletion_get_past_the_accepted_spec() {
        let accepted = pool(json!({}), json!({}), None);
        let edits = json!({ "replicas": 0, "nodeDrainTimeout": "1s", "pausedUntil": "true" });
        let annotated = json!({ "annotations": { RESTART_DATE: "now", "team": "a" } });

        let edited = in_force(pool(annotated, edits.clone(), Some(&accepted)));
        assert_eq!(edited.spec, pool(json!({}), json!({ "pausedUntil": "true" }), None).spec);
        assert_eq!(json!(edited.annotations()), json!({ "team": "a" }));

        let deleted = json!({ "deletionTimestamp": "2026-01-01T00:00:00Z" });
        let deleted = pool(deleted, edits, Some(&accepted));
        assert_eq!(in_force(deleted.clone()).spec, deleted.spec);
    }

    #[test]
    fn a_size_or_a_label_makes_the_same_machines_and_a_release_does_not() {
        let edited = |edits| AcceptedPool::of(&pool(json!({}), edits, None));
        for (edits, is_same) in [
            (json!({ "replicas": 1, "nodeLabels": { "a": "b" } }), true),
            (json!({ "replicas": 1, "release": { "image": "kubernetes:v1.43" } }), false),
            (json!({ "config": [{ "name": "late" }] }), false),
        ] {
            assert_eq!(edited(json!({})).makes_same_machines(&edited(edits)), is_same);
        }
    }
}
