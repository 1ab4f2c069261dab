//! Says whether each part of a control plane works, and if not, why.

use std::{collections::BTreeSet, net::IpAddr};

use hangar_blueprint::{
    component::Component,
    publishing::{Endpoints, Listing},
    strategy::Published,
    validated::ValidatedCluster,
};
use hangar_controller_kit::ConditionUpdate;
use hangar_crds::{HostedCluster, conditions::reason, hosted_cluster::AvailabilityPolicy};

use crate::{
    etcd,
    workloads::{Phase, Pvc, Workloads, quorum},
};

pub(crate) fn component(
    cluster: &HostedCluster,
    workloads: &Workloads,
    component: Component,
) -> ConditionUpdate {
    let ready = workloads.ready(component);
    let replicas = component.replicas(cluster);
    match (component, ready >= quorum(component, replicas)) {
        (Component::Etcd, _) if replicas == 0 => {
            ConditionUpdate::as_expected(true, "etcd is unmanaged")
        }
        (Component::Etcd, true) => ConditionUpdate::new(
            true,
            "QuorumAvailable",
            etcd::conditions::readiness(workloads, replicas),
        ),
        (Component::Etcd, false) => {
            let lasting = etcd::conditions::loss(cluster, workloads)
                .or_else(|| etcd::conditions::corruption(workloads));
            lasting.unwrap_or_else(|| {
                let cause = obstacle(cluster, workloads, component)
                    + &etcd::conditions::remedy(cluster, workloads);
                ConditionUpdate::new(false, "EtcdWaitingForQuorum", cause)
            })
        }
        (_, true) => {
            ConditionUpdate::as_expected(true, format!("{ready} of {replicas} replicas are ready"))
        }
        (_, false) => ConditionUpdate::new(
            false,
            reason::WAITING_FOR_AVAILABLE,
            obstacle(cluster, workloads, component),
        ),
    }
}

/// What keeps `component` from having all its replicas.
pub(crate) fn obstacle(
    cluster: &HostedCluster,
    workloads: &Workloads,
    component: Component,
) -> String {
    let namespace = cluster.id().control_plane_namespace();
    let unbound =
        workloads.pvcs.iter().find(|(_, pvc)| !pvc.is_bound && component == Component::Etcd);
    let is_about_the_pvc = |cause: &str| unbound.is_some() && cause.contains("VolumeClaim");
    let of_pod = workloads.pods_of(component).find_map(|(pod, state)| match &state.phase {
        Phase::Starting | Phase::Running => None,
        Phase::Unschedulable(cause) if is_about_the_pvc(cause) => None,
        Phase::Unschedulable(cause) => Some(format!("the pod {pod} cannot be scheduled: {cause}")),
        Phase::CannotPull(image) => Some(format!(
            "the pod {pod} cannot pull {image}: check the Release, pullSecret and the chart value \
             controlPlaneMirrors"
        )),
        Phase::Failing(cause) => {
            Some(format!("the pod {pod} is in {cause}: see `kubectl -n {namespace} logs {pod}`"))
        }
    });
    let of_pvc = unbound.map(|(name, Pvc { storage_class, .. })| match storage_class {
        Some(class) => format!("waiting for the StorageClass {class} to bind the volume {name}"),
        None => format!(
            "the volume {name} cannot be bound: give the management cluster a default StorageClass"
        ),
    });
    let of_workload =
        workloads.rollouts.get(&component).and_then(|rollout| rollout.failure.clone());
    of_pod.or(of_pvc).or(of_workload).unwrap_or_else(|| format!("waiting for {component} to start"))
}

/// Whether the API and the tunnel have addresses.
pub(crate) fn infrastructure(endpoints: &Endpoints) -> ConditionUpdate {
    match (&endpoints.api, &endpoints.tunnel) {
        (Ok(api), Ok(tunnel)) => ConditionUpdate::as_expected(
            true,
            format!("the API is at {}, and the tunnel at {}", api.authority(), tunnel.authority()),
        ),
        (Err(wait), _) | (_, Err(wait)) => {
            ConditionUpdate::new(false, "WaitingOnInfrastructureReady", wait)
        }
    }
}

/// Whether a highly available control plane would survive the loss of a host, and of a zone.
pub(crate) fn spread(cluster: &HostedCluster, workloads: &Workloads) -> Option<ConditionUpdate> {
    if cluster.spec.controller_availability_policy == AvailabilityPolicy::SingleReplica {
        return None;
    }
    let is_crowded_out = |phase: &Phase| match phase {
        Phase::Unschedulable(cause) => cause.contains("anti-affinity"),
        _ => false,
    };
    if workloads.pods.iter().any(|(_, pod)| is_crowded_out(&pod.phase)) {
        let message = "HighlyAvailable needs three management nodes that match nodeSelector and \
                       tolerations: add nodes, or create the cluster anew as SingleReplica";
        return Some(ConditionUpdate::new(false, "TooFewHosts", message));
    }
    let members =
        [Component::Etcd, Component::ApiServer].into_iter().find(|c| c.replicas(cluster) > 0)?;
    let hosts: BTreeSet<_> =
        workloads.pods_of(members).filter_map(|(_, pod)| pod.node.as_ref()).collect();
    let zones =
        hosts.iter().filter_map(|&host| workloads.zones.get(host)).collect::<BTreeSet<_>>().len();
    Some(match (hosts.len(), zones) {
        (..3, _) => ConditionUpdate::unknown(format!("waiting for {members} to be scheduled")),
        (_, ..3) => ConditionUpdate::new(
            false,
            "TooFewZones",
            format!(
                "{members} runs on three hosts in {zones} labelled zones, so it survives the loss \
                 of a host but not of every zone: use nodes in three zones"
            ),
        ),
        _ => ConditionUpdate::as_expected(
            true,
            format!("{members} runs on three hosts in three zones"),
        ),
    })
}

/// The NamesPublished condition. None for a cluster with no domain.
pub(crate) fn names(
    validated: &ValidatedCluster,
    dns_records: &[Result<Listing, String>],
    published: &Published,
    workers: &[IpAddr],
) -> Option<ConditionUpdate> {
    let mut resolved = Vec::new();
    let mut waits = Vec::new();
    let mut refusals = Vec::new();
    for listing in dns_records {
        match listing {
            Err(refusal) => refusals.push(refusal.clone()),
            Ok(listing) => {
                waits.extend(listing.wait(validated, published, workers));
                resolved.extend(
                    listing.target.as_ref().map(|to| format!("{} leads to {to}", listing.hostname)),
                );
            }
        }
    }
    (!dns_records.is_empty()).then(|| match (&*refusals, &*waits) {
        ([], []) => ConditionUpdate::as_expected(true, resolved.join("; ")),
        ([], _) => ConditionUpdate::new(false, "WaitingForTarget", waits.join("; ")),
        _ => ConditionUpdate::new(false, "HostnameRefused", [refusals, waits].concat().join("; ")),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::samples::{cluster, pod};

    #[test]
    fn the_obstacle_is_the_cause_nearest_the_root() {
        let obstacle = |phase, is_bound| {
            let pvcs = vec![(
                "data-etcd-0".into(),
                Pvc { is_bound, storage_class: Some("fast".into()), ..Pvc::default() },
            )];
            let workloads =
                Workloads { pods: vec![pod(Component::Etcd, phase)], pvcs, ..Default::default() };
            obstacle(&cluster(json!({})), &workloads, Component::Etcd)
        };
        let unbound =
            Phase::Unschedulable("pod has unbound immediate PersistentVolumeClaims".into());
        assert_eq!(
            obstacle(unbound, false),
            "waiting for the StorageClass fast to bind the volume data-etcd-0"
        );
        assert!(
            obstacle(Phase::Unschedulable("Insufficient cpu".into()), false)
                .ends_with("Insufficient cpu")
        );
        assert!(obstacle(Phase::CannotPull("etcd:0".into()), true).contains("cannot pull etcd:0"));
        assert_eq!(obstacle(Phase::Running, true), "waiting for etcd to start");
    }

    #[test]
    fn spread_counts_hosts_and_zones() {
        let cluster = cluster(json!({ "controllerAvailabilityPolicy": "HighlyAvailable" }));
        let reason = |zones: &[&str], extra: Option<Phase>| {
            let mut workloads = Workloads::default();
            for (index, zone) in zones.iter().enumerate() {
                let (name, mut state) = pod(Component::Etcd, Phase::Running);
                state.node = Some(index.to_string());
                workloads.pods.push((name, state));
                workloads.zones.insert(index.to_string(), (*zone).into());
            }
            workloads.pods.extend(extra.map(|phase| pod(Component::Etcd, phase)));
            spread(&cluster, &workloads).unwrap().reason
        };
        let crowded = Phase::Unschedulable("2 node(s) didn't match pod anti-affinity rules".into());
        assert_eq!(reason(&["a", "b", "c"], None), "AsExpected");
        assert_eq!(reason(&["a", "b", "b"], None), "TooFewZones");
        assert_eq!(reason(&["a", "b"], Some(crowded)), "TooFewHosts");
        assert_eq!(reason(&["a", "b"], None), "StatusUnknown");
    }
}
