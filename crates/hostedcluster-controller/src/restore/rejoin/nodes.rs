//! Makes a restored cluster's Nodes those of today's machines.
//!
//! A kubelet registers only when it starts. From then on it reports to any Node of its name, so a
//! Node that is created for it brings it back.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;
use hangar_blueprint::maintenance::Rejoin;
use hangar_crds::{Machine, machine::KnownNode, names::label};
use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::{
    Api, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams,
        Preconditions,
    },
};
use serde_json::json;

use super::{Pass, kubelets::RESTARTED_FOR};
use crate::{Error, rotation::is_ready};

/// On a Node: the restore that created it in its kubelet's place.
const CREATED_BY_RESTORE: &str = "hangar.dev/created-by-restore";

#[derive(Clone, Debug, Default)]
pub(super) struct NodeState {
    pub(super) uid: Option<String>,
    /// It comes from the backup, and was not registered since.
    pub(super) is_restored: bool,
    pub(super) is_created_by_this_restore: bool,
    pub(super) has_restarted: bool,
    pub(super) is_in_a_pool: bool,
    pub(super) pod_ranges: Vec<IpNet>,
    pub(super) is_ready: bool,
}

pub(super) struct Nodes {
    pub(super) present: BTreeMap<String, NodeState>,
    /// The names of those that went with their machines.
    pub(super) gone: BTreeSet<String>,
}

/// Whether an object comes from the backup.
pub(super) fn is_restored(object: &impl ResourceExt, since: Timestamp) -> bool {
    object.creation_timestamp().is_some_and(|created| created.0.as_second() < since.as_second())
}

/// Whether a machine has joined, and is meant to stay.
pub(super) fn is_expected(machine: &Machine) -> bool {
    machine.spec.registered
        && machine.metadata.deletion_timestamp.is_none()
        && !machine.status.as_ref().is_some_and(|status| status.instance_gone)
}

/// The machine's Node as it was before the restore.
pub(super) fn known_node(machine: &Machine) -> Option<&KnownNode> {
    machine.status.as_ref()?.node.as_ref()
}

impl Pass<'_> {
    pub(super) async fn match_nodes(&self, rejoin: &Rejoin) -> Result<Nodes, Error> {
        let api = Api::<Node>::all(self.guest.client());
        let machines: BTreeMap<_, _> = self.machines.iter().map(|m| (m.node_name(), m)).collect();
        let mut present = self.list_nodes(rejoin).await?;
        let mut gone = rejoin.former_nodes.clone();
        let mut has_deleted = false;
        for (name, node) in &present {
            let is_former = rejoin.former_nodes.contains(name);
            if is_obsolete(node, machines.get(name).copied(), is_former) {
                delete_node(&api, name, node).await?;
                gone.insert(name.clone());
                has_deleted = true;
            }
        }
        if has_deleted {
            // One that a finalizer keeps still holds its name and its pod ranges.
            present = self.list_nodes(rejoin).await?;
        }

        let mut missing: Vec<_> = machines
            .iter()
            .filter(|(name, machine)| is_expected(machine) && !present.contains_key(*name))
            .collect();
        // The controller manager must not give a range away before its owner is back.
        missing.sort_by_key(|(_, machine)| known_ranges(machine).is_empty());
        let untyped = self.guest.api(&ApiResource::erase::<Node>(&()), None);
        for (name, machine) in missing {
            let ranges = free_ranges(machine, &present);
            let node = manifest(machine, &ranges, self.directory);
            let uid = untyped.create(&PostParams::default(), &node).await?.uid();
            let node = NodeState {
                uid,
                is_created_by_this_restore: true,
                pod_ranges: ranges,
                ..NodeState::default()
            };
            present.insert(name.clone(), node);
        }
        gone.retain(|name| present.get(name).is_none_or(|node| node.is_restored));
        Ok(Nodes { present, gone })
    }

    async fn list_nodes(&self, rejoin: &Rejoin) -> kube::Result<BTreeMap<String, NodeState>> {
        let summarize = |node: Node| {
            let ranges = node.spec.iter().flat_map(|spec| spec.pod_cidrs.iter().flatten());
            let has_note = |key| node.annotations().get(key).is_some_and(|of| of == self.directory);
            let state = NodeState {
                uid: node.uid(),
                is_restored: is_restored(&node, rejoin.since),
                is_created_by_this_restore: has_note(CREATED_BY_RESTORE),
                has_restarted: has_note(RESTARTED_FOR),
                is_in_a_pool: node.labels().contains_key(label::NODE_POOL),
                pod_ranges: ranges.filter_map(|range| range.parse().ok()).collect(),
                is_ready: is_ready(&node),
            };
            (node.name_any(), state)
        };
        let nodes = self.lister.paged(Api::all(self.guest.client()), ListParams::default());
        nodes.map_ok(summarize).try_collect().await
    }
}

/// A Node that Hangar never had a machine for is someone else's, and stays. A kubelet can give a
/// pool's label only to its own Node, and the label never costs a machine its Node.
fn is_obsolete(node: &NodeState, machine: Option<&Machine>, is_former: bool) -> bool {
    node.is_restored
        && match machine.map(known_ranges) {
            _ if is_former => true,
            None => node.is_in_a_pool,
            // A Node's ranges cannot be changed, and its worker's network is set up for today's.
            Some(known) => !known.is_empty() && known != node.pod_ranges,
        }
}

async fn delete_node(api: &Api<Node>, name: &str, node: &NodeState) -> kube::Result<()> {
    // Otherwise its volumes are detached only after six minutes, and their pods wait for that.
    let unmounted = json!({ "metadata": { "uid": node.uid }, "status": { "volumesInUse": null } });
    api.patch_status(name, &PatchParams::default(), &Patch::Merge(unmounted)).await?;
    let same = Preconditions { uid: node.uid.clone(), resource_version: None };
    api.delete_opt(name, &DeleteParams::default().preconditions(same)).await.map(drop)
}

fn known_ranges(machine: &Machine) -> Vec<IpNet> {
    let ranges = known_node(machine).into_iter().flat_map(|node| &node.pod_cidrs);
    ranges.filter_map(|range| range.parse().ok()).collect()
}

/// The machine's pod ranges, unless a Node holds part of them: a kubelet can register with any.
/// With none, the controller manager picks them.
fn free_ranges(machine: &Machine, nodes: &BTreeMap<String, NodeState>) -> Vec<IpNet> {
    let known = known_ranges(machine);
    let overlaps = |held: &IpNet| known.iter().any(|own| own.contains(held) || held.contains(own));
    let is_taken = nodes.values().flat_map(|node| &node.pod_ranges).any(overlaps);
    if is_taken { Vec::new() } else { known }
}

/// What its kubelet would register. nodepool-controller adds the rest, as for any new Node.
fn manifest(machine: &Machine, ranges: &[IpNet], restore: &str) -> DynamicObject {
    let name = machine.node_name();
    let spec = &machine.spec;
    let taints: Vec<_> = spec.taints.iter().map(Taint::from).collect();
    let ranges: Vec<_> = ranges.iter().map(ToString::to_string).collect();
    let body =
        json!({ "spec": { "taints": taints, "podCIDR": ranges.first(), "podCIDRs": ranges } });
    let mut node = DynamicObject::new(&name, &ApiResource::erase::<Node>(&())).data(body);
    let labels = [
        (label::HOSTNAME, name),
        ("kubernetes.io/os", "linux".into()),
        ("kubernetes.io/arch", spec.template.arch.to_string()),
    ];
    let annotations = [
        ("volumes.kubernetes.io/controller-managed-attach-detach", "true"),
        (CREATED_BY_RESTORE, restore),
    ];
    node.labels_mut().extend(labels.map(|(key, value)| (key.into(), value)));
    node.annotations_mut().extend(annotations.map(|(key, value)| (key.into(), value.into())));
    node
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::restore::samples::machine;

    const OWN: &str = "10.132.1.0/24";

    fn restored(range: &str, is_in_a_pool: bool) -> NodeState {
        let pod_ranges = range.parse().into_iter().collect();
        NodeState { is_restored: true, is_in_a_pool, pod_ranges, ..NodeState::default() }
    }

    #[test]
    fn only_a_restored_node_that_is_not_todays_goes() {
        let known = machine("a", &[OWN]);
        let unknown = machine("a", &[]);
        let fresh = NodeState { is_restored: false, ..restored("10.132.2.0/24", true) };
        for (case, node, machine, is_former, expected) in [
            ("its machine is gone", restored(OWN, true), None, true, true),
            ("its kubelet took the label off", restored(OWN, false), None, true, true),
            ("its machine was leaving", restored(OWN, true), None, false, true),
            ("it never had a machine", restored(OWN, false), None, false, false),
            ("its machine stays", restored(OWN, true), Some(&known), false, false),
            ("its range was never seen", restored(OWN, true), Some(&unknown), false, false),
            ("another machine has its name", restored(OWN, true), Some(&known), true, true),
            ("it has an older range", restored("10.132.2.0/24", true), Some(&known), false, true),
            ("it is new", fresh.clone(), Some(&known), true, false),
            ("its Machine is not listed yet", fresh, None, false, false),
        ] {
            assert_eq!(is_obsolete(&node, machine, is_former), expected, "{case}");
        }
    }

    #[test]
    fn a_node_gets_its_pod_range_back_unless_another_holds_part_of_it() {
        let given = |held| {
            let others = [("b".into(), restored(held, true))].into();
            let machine = machine("a", &[OWN]);
            manifest(&machine, &free_ranges(&machine, &others), "data-1").data["spec"]["podCIDR"]
                .take()
        };
        assert_eq!(given("10.132.2.0/24"), OWN);
        for held in [OWN, "10.132.0.0/16", "10.132.1.128/25"] {
            assert_eq!(given(held), json!(null), "{held}");
        }
    }
}
