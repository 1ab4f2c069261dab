//! Decides what to write.

use hangar_blueprint::{
    Error, Manifest,
    component::Component,
    control_plane::ControlPlane,
    isolation::{network_policies, workload_ingress_policy},
    publishing::{Endpoints, claims, dns_records, frontends},
    record::{Progress, Record},
    strategy::Names,
    validated::ValidatedCluster,
};
use hangar_controller_kit::ConditionUpdate;
use hangar_crds::hosted_cluster::LoadBalancerStatus;
use jiff::Timestamp;

use crate::{
    health,
    maintenance::must_delay_etcd_rollout,
    observe::Observed,
    updates::{self, Updates},
    workloads::{Phase, Workloads, quorum},
};

pub(crate) struct Plan {
    pub(crate) record: Record,
    pub(crate) endpoints: Endpoints,
    /// The NamesPublished condition, for the names in `spec.dns`.
    pub(crate) names: Option<ConditionUpdate>,
    pub(crate) load_balancer: Option<LoadBalancerStatus>,
    /// The claims on hostnames. They are taken before anything else is applied.
    pub(crate) claims: Vec<Manifest>,
    pub(crate) supporting: Vec<Manifest>,
    /// Only those that may be applied now, given the order of a rollout.
    pub(crate) workloads: Vec<Manifest>,
    /// The names and UIDs of etcd pods that are outdated and not running.
    pub(crate) stranded_pods: Vec<(String, Option<String>)>,
    /// The first component that does not yet run exactly what is planned for it.
    pub(crate) rolling_out: Option<Component>,
    /// Some pod still runs an earlier release, so the add-ons must wait.
    pub(crate) is_upgrading: bool,
    pub(crate) updates: Updates,
}

pub(crate) fn plan(
    validated: &ValidatedCluster,
    observed: &Observed,
    now: Timestamp,
) -> Result<Plan, Error> {
    let current = &observed.workloads;
    let endpoints = observed.endpoints(validated);
    let progress = progress(validated, observed, &endpoints);
    let mut record = match &observed.record {
        Some(stored) => stored.record.advanced(validated, &progress, now)?,
        None => Record::new(validated, now)?.advanced(validated, &progress, now)?,
    };
    let mut plane = ControlPlane::new(validated, &record)?;
    let (renderings, updates) = updates::hold(&mut plane, validated, &record, observed);
    let ControlPlane { mut supporting, workloads } = plane;
    supporting.extend(network_policies(validated, &record, &observed.management));
    let published = &observed.published;
    let claims = claims(validated, &record, published);
    let dns_records = dns_records(validated, &record, published);
    supporting
        .extend(dns_records.iter().flatten().flat_map(|listing| listing.manifests(validated)));
    supporting.extend(workload_ingress_policy(validated, published));

    let is_current = |component| {
        let planned = workloads.iter().find(|(planned, _)| *planned == component);
        component.replicas(&validated.cluster) == 0
            || planned.is_some_and(|(_, manifest)| current.runs(component, &manifest.digest))
    };
    let has_started = |component| current.rollouts.get(&component).is_some_and(|r| !r.is_stopped);
    let is_due = |component| match (component, has_started(component)) {
        (Component::Etcd, true) => !must_delay_etcd_rollout(validated, current),
        _ if validated.is_stopped() => true,
        // An API server that finds no etcd exits, and would then sit out the kubelet's back-off.
        (Component::ApiServer, false) => etcd_is_running(validated, current),
        // These may never be newer than the API server.
        (Component::ControllerManager | Component::Scheduler, true) => {
            is_current(Component::ApiServer)
        }
        _ => true,
    };
    let rolling_out = Component::ALL.into_iter().find(|&component| !is_current(component));
    let has_run = |(component, manifest): &(Component, Manifest)| {
        !component.is_upstream() || runs_image_of(current, *component, manifest)
    };
    if record.endpoint.is_some() && workloads.iter().all(has_run) {
        record.releases_run = validated.release_names();
    }
    Ok(Plan {
        record: record.rendered_as(renderings),
        updates,
        endpoints,
        names: health::names(validated, &dns_records, published, &observed.workers),
        load_balancer: frontends(validated, published, &observed.workers),
        claims: claims
            .iter()
            .map(|c| c.manifest(&validated.operator_config.publishing.namespace))
            .collect(),
        supporting,
        stranded_pods: stranded_pods(current),
        rolling_out,
        is_upgrading: workloads.iter().any(|(c, workload)| runs_other_image(current, *c, workload)),
        workloads: workloads.iter().filter(|(c, _)| is_due(*c)).map(|(_, m)| m.clone()).collect(),
    })
}

fn progress(validated: &ValidatedCluster, observed: &Observed, endpoints: &Endpoints) -> Progress {
    let current = &observed.workloads;
    let running =
        current.pods_of(Component::ApiServer).filter(|(_, pod)| pod.phase == Phase::Running);
    let api_servers =
        current.rollouts.get(&Component::ApiServer).filter(|rollout| rollout.is_complete);
    let is_managed = Component::Etcd.replicas(&validated.cluster) > 0;
    let last_names = observed.record().and_then(|record| record.names.as_ref());
    Progress {
        names: Names::find(validated, &observed.published, last_names),
        endpoint: endpoints.api.clone().ok(),
        tunnel_endpoint: endpoints.tunnel.clone().ok(),
        newest_api_server: running.filter_map(|(_, pod)| pod.version).max(),
        // A member is ready only under quorum, and so is an API server.
        etcd_has_quorum: current.ready(if is_managed {
            Component::Etcd
        } else {
            Component::ApiServer
        }) > 0,
        loaded_keys: api_servers.map(|rollout| rollout.loaded_keys.clone()).unwrap_or_default(),
    }
}

/// One replica shows that an image is sound, and a cluster can serve for ever without the others.
fn runs_image_of(current: &Workloads, component: Component, workload: &Manifest) -> bool {
    current
        .pods_of(component)
        .any(|(_, pod)| pod.is_ready && pod.image.as_deref() == image_of(workload))
}

fn runs_other_image(current: &Workloads, component: Component, workload: &Manifest) -> bool {
    component.is_upstream()
        && current.pods_of(component).any(|(_, pod)| pod.image.as_deref() != image_of(workload))
}

fn image_of(workload: &Manifest) -> Option<&str> {
    updates::image(workload.template())
}

fn etcd_is_running(validated: &ValidatedCluster, current: &Workloads) -> bool {
    let running = current.pods_of(Component::Etcd).filter(|(_, pod)| pod.phase == Phase::Running);
    let members = validated.maintenance.etcd_members(Component::Etcd.replicas(&validated.cluster));
    running.map(|_| 1).sum::<i32>() >= quorum(Component::Etcd, members.end - members.start)
}

/// A StatefulSet replaces one pod and waits until it is ready, which no member can be while the
/// others are stuck on a bad image or node selector. They serve nothing, so they can go at once.
fn stranded_pods(current: &Workloads) -> Vec<(String, Option<String>)> {
    let wanted =
        current.rollouts.get(&Component::Etcd).and_then(|rollout| rollout.revision.as_ref());
    let stranded = current.pods_of(Component::Etcd).filter(|(_, pod)| {
        matches!(pod.phase, Phase::Unschedulable(_) | Phase::CannotPull(_) | Phase::Failing(_))
            && wanted.is_some_and(|wanted| pod.revision.as_ref() != Some(wanted))
    });
    stranded.map(|(name, pod)| (name.clone(), pod.uid.clone())).collect()
}

#[cfg(test)]
mod tests {
    use hangar_crds::HostedCluster;
    use serde_json::json;

    use super::*;
    use crate::{
        samples::{NOW, cluster, operator_config, pod, running},
        validate::validate,
    };

    fn plan_for(cluster: &HostedCluster, observed: &Observed) -> Plan {
        plan(&validate(cluster, observed, &operator_config()).unwrap(), observed, NOW).unwrap()
    }

    fn names(plan: Plan) -> Vec<String> {
        plan.workloads.into_iter().map(|manifest| manifest.name).collect()
    }

    #[test]
    fn a_running_cluster_is_settled() {
        let cluster = cluster(json!({}));
        let observed = running(&cluster);
        let plan = plan_for(&cluster, &observed);
        assert_eq!((plan.rolling_out, plan.record), (None, observed.record.unwrap().record));
    }

    #[test]
    fn the_first_api_server_waits_for_a_quorum_of_running_members() {
        let cluster = cluster(json!({ "controllerAvailabilityPolicy": "HighlyAvailable" }));
        let mut observed = running(&cluster);
        observed.workloads.rollouts.clear();
        for (members, is_due) in [(1, false), (2, true)] {
            observed.workloads.pods = vec![pod(Component::Etcd, Phase::Running); members];
            assert_eq!(
                names(plan_for(&cluster, &observed)).contains(&"kube-apiserver".into()),
                is_due
            );
        }
    }

    #[test]
    fn on_restored_data_the_first_api_server_needs_only_the_first_member() {
        let cluster = cluster(json!({ "controllerAvailabilityPolicy": "HighlyAvailable" }));
        let mut observed = running(&cluster);
        let record = &mut observed.record.as_mut().unwrap().record;
        *record = record.clone().restored(Default::default(), 3);
        observed.workloads.rollouts.clear();
        observed.workloads.pods = vec![pod(Component::Etcd, Phase::Running)];
        assert!(names(plan_for(&cluster, &observed)).contains(&"kube-apiserver".into()));
    }

    #[test]
    fn an_upgrade_reaches_the_api_server_before_its_clients() {
        let observed = running(&cluster(json!({ "release": { "image": "kubernetes:v1.33" } })));
        let plan = plan_for(&cluster(json!({})), &observed);
        assert_eq!(plan.rolling_out, Some(Component::ApiServer));
        assert_eq!(names(plan), ["etcd", "kube-apiserver", "tunnel"]);
    }

    #[test]
    fn only_outdated_members_that_cannot_run_are_removed() {
        let mut current = running(&cluster(json!({}))).workloads;
        current.pods = vec![
            pod(Component::Etcd, Phase::Running),
            pod(Component::Etcd, Phase::CannotPull("x".into())),
        ];
        assert_eq!(stranded_pods(&current).len(), 0);
        current.rollouts.get_mut(&Component::Etcd).unwrap().revision = Some("newer".into());
        assert_eq!(stranded_pods(&current).len(), 1);
    }
}
