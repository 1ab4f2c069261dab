//! Deletes the pods that cannot work after a restore, for their controllers to replace.

use futures::TryStreamExt;
use hangar_blueprint::{
    add_ons::is_node_job,
    maintenance::{Rejoin, RootCa},
};
use hangar_controller_kit::paged;
use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
};

use super::{
    Awaited, Pass,
    nodes::{Nodes, is_restored},
};
use crate::{Error, clean_up::refusal, rotation::ROOT_CA};

#[derive(Debug, PartialEq)]
enum Fault {
    /// No kubelet is left that could confirm its end.
    NodeIsGone,
    /// It would change its node for an upgrade or a rotation that is over.
    OldNodeJob,
    /// Its node had to take another pod range, and it started before the node's network followed.
    WrongAddress,
    /// It may have read the backup's CAs, which do not verify the API.
    OldCas,
}

impl Pass<'_> {
    pub(super) async fn delete_pods(
        &self,
        nodes: &Nodes,
        rejoin: &Rejoin,
    ) -> Result<Awaited, Error> {
        let client = self.guest.client();
        let mut awaited = None;
        let network = self.validated.network.default_pod_network.map(IpNet::from);
        let mut pods = paged(Api::<Pod>::all(client.clone()), ListParams::default());
        while let Some(pod) = pods.try_next().await? {
            let Some(fault) = fault(&pod, nodes, rejoin, network) else { continue };
            let namespace = pod.namespace().unwrap_or_default();
            let name = pod.name_any();
            let params = DeleteParams {
                grace_period_seconds: (fault == Fault::NodeIsGone).then_some(0),
                preconditions: Some(Preconditions { uid: pod.uid(), resource_version: None }),
                ..DeleteParams::default()
            };
            tracing::info!(namespace, name, ?fault, "deleting a pod of the restored cluster");
            let api = Api::<Pod>::namespaced(client.clone(), &namespace);
            let why = refusal(api.delete_opt(&name, &params).await)?;
            let why = why.map(|why| format!(" (refused: {why:.200})")).unwrap_or_default();
            awaited = Some(format!("deleting the pod {namespace}/{name}{why}"));
        }
        Ok(awaited)
    }
}

/// `network` is the range of Hangar's own pod network, which alone is known to follow pod ranges.
fn fault(pod: &Pod, nodes: &Nodes, rejoin: &Rejoin, network: Option<IpNet>) -> Option<Fault> {
    let name = pod.spec.as_ref()?.node_name.as_ref()?;
    if nodes.gone.contains(name) {
        // With no grace period left, only its finalizers keep it.
        return (pod.metadata.deletion_grace_period_seconds != Some(0))
            .then_some(Fault::NodeIsGone);
    }
    if pod.metadata.deletion_timestamp.is_some() {
        return None;
    }
    if is_node_job(pod) && is_restored(pod, rejoin.since) {
        return Some(Fault::OldNodeJob);
    }
    let status = pod.status.as_ref()?;
    // Nothing would bring back a pod that has no controller.
    if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"))
        || !pod.owner_references().iter().any(|owner| owner.controller == Some(true))
    {
        return None;
    }
    let node = nodes.present.get(name)?;
    let address = status.pod_ip.as_ref().and_then(|text| text.parse::<std::net::IpAddr>().ok());
    if let Some((address, network)) = address.zip(network)
        && node.is_created_by_this_restore
        && network.contains(&address)
        && !node.pod_ranges.is_empty()
        && !node.pod_ranges.iter().any(|range| range.contains(&address))
    {
        return Some(Fault::WrongAddress);
    }
    let RootCa::UpdatedAt(updated) = rejoin.root_ca else { return None };
    let is_early = pod.creation_timestamp().is_some_and(|created| created.0 <= updated);
    (is_early && mounts_root_ca(pod) && !has_run_since_before(pod, rejoin.since))
        .then_some(Fault::OldCas)
}

fn mounts_root_ca(pod: &Pod) -> bool {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let mut sources =
        volumes.filter_map(|volume| volume.projected.as_ref()?.sources.as_ref()).flatten();
    sources.any(|source| source.config_map.as_ref().is_some_and(|map| map.name == ROOT_CA))
}

/// A restored status says so of every pod, until its kubelet reports that it has started it anew.
fn has_run_since_before(pod: &Pod, restore: Timestamp) -> bool {
    let containers = pod.status.as_ref().and_then(|status| status.container_statuses.as_ref());
    containers.is_some_and(|containers| {
        containers.iter().all(|container| {
            let running = container.state.as_ref().and_then(|state| state.running.as_ref());
            running.and_then(|state| state.started_at.as_ref()).is_some_and(|at| at.0 < restore)
        })
    })
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use serde_json::{Value, json};

    use super::{super::nodes::NodeState, *};
    use crate::samples::NOW;

    fn at(seconds: i64) -> Timestamp {
        NOW + SignedDuration::from_secs(seconds)
    }

    /// Of a pod that has run on `a` since before the restore, but for `changes`.
    fn fault_of(root_ca: RootCa, changes: &[(&str, Value)]) -> Option<Fault> {
        let owner =
            json!({ "apiVersion": "", "kind": "", "name": "", "uid": "", "controller": true });
        let token = json!({ "sources": [{ "configMap": { "name": ROOT_CA } }] });
        let mut pod = json!({
            "metadata": {
                "namespace": "kube-system",
                "name": "web",
                "creationTimestamp": at(-99),
                "deletionGracePeriodSeconds": null,
                "ownerReferences": [owner],
            },
            "spec": { "nodeName": "a", "volumes": [{ "name": "token", "projected": token }] },
            "status": {
                "phase": "Running",
                "podIP": "10.132.1.2",
                "containerStatuses": [{ "state": { "running": { "startedAt": at(-98) } } }],
            },
        });
        for (pointer, value) in changes {
            *pod.pointer_mut(pointer).unwrap() = value.clone();
        }
        let node = NodeState {
            is_created_by_this_restore: true,
            pod_ranges: vec!["10.132.1.0/24".parse().unwrap()],
            ..NodeState::default()
        };
        let nodes = Nodes { present: [("a".into(), node)].into(), gone: ["gone".into()].into() };
        let rejoin = Rejoin { root_ca, ..Rejoin::new(NOW) };
        fault(&serde_json::from_value(pod).unwrap(), &nodes, &rejoin, "10.132.0.0/14".parse().ok())
    }

    #[test]
    fn pods_go_with_their_node_or_for_an_address_that_is_not_its() {
        let on = |node| ("/spec/nodeName", json!(node));
        let address = |text| ("/status/podIP", json!(text));
        let bare = ("/metadata/ownerReferences", json!([]));
        let node_job = ("/metadata/name", json!("hangar-upgrade-a"));
        for (changes, expected) in [
            (vec![], None),
            (vec![on("gone"), bare.clone()], Some(Fault::NodeIsGone)),
            (vec![on("gone"), ("/metadata/deletionGracePeriodSeconds", json!(0))], None),
            (vec![on("not-listed-yet")], None),
            (vec![address("10.132.2.2")], Some(Fault::WrongAddress)),
            (vec![address("10.132.2.2"), bare], None),
            (vec![address("192.0.2.1")], None),
            (vec![node_job.clone()], Some(Fault::OldNodeJob)),
            (vec![node_job, ("/metadata/creationTimestamp", json!(at(1)))], None),
        ] {
            assert_eq!(fault_of(RootCa::Current, &changes), expected, "{changes:?}");
        }
    }

    #[test]
    fn only_a_pod_that_may_have_read_the_old_authorities_is_replaced() {
        let started = ("/status/containerStatuses/0/state/running/startedAt", json!(at(5)));
        let updated = RootCa::UpdatedAt(at(10));
        let replaced = || Some(Fault::OldCas);
        for (root_ca, other, expected) in [
            (updated, None, replaced()),
            (updated, Some(("/status/containerStatuses", json!(null))), replaced()),
            (updated, Some(("/metadata/creationTimestamp", json!(at(11)))), None),
            (updated, Some(("/spec/volumes", json!([]))), None),
            (updated, Some(("/status/phase", json!("Succeeded"))), None),
            (RootCa::Outdated, None, None),
            (RootCa::Current, None, None),
        ] {
            let changes: Vec<_> = [started.clone()].into_iter().chain(other).collect();
            assert_eq!(fault_of(root_ca, &changes), expected, "{root_ca:?} {changes:?}");
        }
        assert_eq!(fault_of(updated, &[]), None);
    }
}
