//! Keeps a pool's taints on its Nodes, and leaves everyone else's alone.

use hangar_crds::{Machine, node_pool::Taint};
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::guest::{NodeReport, NodeState, OWN_TAINTS};

pub(super) async fn keep(client: &Client, machine: &Machine, wanted: &[Taint]) -> kube::Result<()> {
    // The list can only be replaced whole, so the version guards what others have added.
    let nodes = Api::<NodeReport>::all(client.clone());
    let node = nodes.get(&machine.node_name()).await?;
    let version = node.resource_version();
    let Some(taints) = NodeState::of(node).and_then(|fresh| revised(machine, &fresh, wanted))
    else {
        return Ok(());
    };
    let metadata = json!({ "resourceVersion": version, "annotations": { OWN_TAINTS: json!(wanted).to_string() } });
    let patch = Patch::Merge(json!({ "metadata": metadata, "spec": { "taints": taints } }));
    nodes.patch(&machine.node_name(), &PatchParams::default(), &patch).await.map(drop)
}

/// The Node's new list, unless all is as it should be.
pub(super) fn revised(
    machine: &Machine,
    node: &NodeState,
    wanted: &[Taint],
) -> Option<Vec<core::Taint>> {
    let own = node.own_taints.as_deref().unwrap_or(&machine.spec.taints);
    let is_among = |taint: &core::Taint, ours: &[Taint]| {
        ours.iter()
            .map(core::Taint::from)
            .any(|our| (our.key == taint.key) && our.effect == taint.effect)
    };
    let is_set = |taint: core::Taint| {
        node.taints.iter().any(|set| core::Taint { time_added: None, ..set.clone() } == taint)
    };
    if own == wanted && wanted.iter().map(Into::into).all(is_set) {
        return None;
    }
    let others =
        node.taints.iter().filter(|taint| !is_among(taint, own) && !is_among(taint, wanted));
    Some(others.cloned().chain(wanted.iter().map(Into::into)).collect())
}

#[cfg(test)]
mod tests {
    use hangar_crds::node_pool::TaintEffect;

    use super::*;

    fn taint(key: &str, value: &str) -> Taint {
        Taint { key: key.into(), value: Some(value.into()), effect: TaintEffect::NoSchedule }
    }

    #[test]
    fn edits_and_removals_reach_a_node_and_other_taints_stay() {
        let mut machine = crate::samples::machine("one");
        machine.spec.taints = vec![taint("removed", ""), taint("edited", "1")];
        let on_node = [taint("removed", ""), taint("theirs", "x"), taint("edited", "1")];
        let node =
            NodeState { taints: on_node.iter().map(Into::into).collect(), ..NodeState::default() };
        assert_eq!(revised(&machine, &node, &machine.spec.taints), None);

        let expected = [taint("theirs", "x"), taint("edited", "2"), taint("added", "")];
        let revised = revised(&machine, &node, &expected[1..]);
        assert_eq!(revised, Some(expected.iter().map(Into::into).collect()));
    }
}
