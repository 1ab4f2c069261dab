//! Waits for each worker's kubelet, and restarts those whose Node is not the one that they know.
//!
//! A kubelet keeps its Node's UID from when it started, and makes that the owner of its CSINode,
//! which the garbage collector would then delete.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;
use hangar_blueprint::{
    add_ons::{NAMESPACE, restart},
    maintenance::Rejoin,
};
use hangar_controller_kit::delete;
use hangar_crds::Machine;
use jiff::Timestamp;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Node, Pod},
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

use super::{
    Awaited, Pass,
    nodes::{NodeState, Nodes, is_expected, known_node},
};
use crate::Error;

/// On a Node whose kubelet has been restarted: the restore that it was restarted for.
pub(super) const RESTARTED_FOR: &str = "hangar.dev/restarted-for-restore";

impl Pass<'_> {
    pub(super) async fn await_kubelets(
        &self,
        nodes: &Nodes,
        rejoin: &mut Rejoin,
        now: Timestamp,
    ) -> Result<Awaited, Error> {
        let since = rejoin.since;
        // A restored Node says that it is Ready, whatever has become of its kubelet.
        let renewed = |lease: Lease| async move {
            let at = lease.spec.and_then(|spec| spec.renew_time);
            Ok(lease.metadata.name.filter(|_| at.is_some_and(|at| at.0 > since)))
        };
        let leases = Api::namespaced(self.guest.client(), "kube-node-lease");
        let heard: BTreeSet<String> = self
            .lister
            .paged(leases, ListParams::default())
            .try_filter_map(renewed)
            .try_collect()
            .await?;
        if !heard.is_empty() {
            rejoin.reached_since.get_or_insert(now);
        }
        let pods = Api::<Pod>::namespaced(self.guest.client(), NAMESPACE);
        let phase = |pod: Pod| (pod.name_any(), pod.status.and_then(|status| status.phase));
        let own = ListParams::default().labels(&restart::selector());
        let phases: BTreeMap<_, _> =
            self.lister.paged(pods.clone(), own).map_ok(phase).try_collect().await?;

        let mut expected = 0;
        let mut late = Vec::new();
        for machine in self.machines.iter().filter(|machine| is_expected(machine)) {
            let name = machine.node_name();
            expected += 1;
            // Until it has reported its capacity, a kubelet turns every pod away.
            let Some(node) =
                nodes.present.get(&name).filter(|n| n.is_ready && heard.contains(&name))
            else {
                late.push(format!("the kubelet of {name} to report"));
                continue;
            };
            let pod = restart::pod(self.validated, &name, self.directory);
            match (needs_restart(node, machine), phases.get(&pod.name).map(Option::as_deref)) {
                (false, None) => continue,
                (false, Some(_)) | (true, Some(Some("Failed"))) => {
                    delete(&pods, &pod.name).await?;
                }
                (true, Some(Some("Succeeded"))) => self.note_restart(&name).await?,
                (true, Some(_)) => {}
                (true, None) => self.guest.apply(&pod).await?,
            }
            late.push(format!("the kubelet of {name} to restart"));
        }
        let back = expected - late.len();
        Ok(late
            .first()
            .map(|what| format!("{back} of {expected} workers are back; waiting for {what}")))
    }

    async fn note_restart(&self, node: &str) -> kube::Result<()> {
        let note = json!({ "metadata": { "annotations": { RESTARTED_FOR: self.directory } } });
        let nodes = Api::<Node>::all(self.guest.client());
        nodes.patch_metadata(node, &PatchParams::default(), &Patch::Merge(note)).await.map(drop)
    }
}

fn needs_restart(node: &NodeState, machine: &Machine) -> bool {
    let is_another = known_node(machine).is_some_and(|known| Some(&known.uid) != node.uid.as_ref());
    (node.is_created_by_this_restore || is_another) && !node.has_restarted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::restore::samples::machine;

    #[test]
    fn a_kubelet_restarts_once_and_only_if_its_node_is_another() {
        let known = machine("a", &[]);
        let unknown = Machine { status: None, ..known.clone() };
        for (uid, is_created_by_this_restore, has_restarted, machine, expected) in [
            ("uid-of-a", false, false, &known, false),
            ("older", false, false, &known, true),
            ("older", false, false, &unknown, false),
            ("newer", true, false, &unknown, true),
            ("newer", true, true, &known, false),
        ] {
            let node = NodeState {
                uid: Some(uid.into()),
                is_created_by_this_restore,
                has_restarted,
                ..NodeState::default()
            };
            assert_eq!(needs_restart(&node, machine), expected, "{node:?}");
        }
    }
}
