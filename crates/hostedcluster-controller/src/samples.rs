//! Clusters and observations for this crate's tests.

use std::collections::BTreeMap;

use hangar_blueprint::{
    component::Component, control_plane::ControlPlane, inputs::Contents, strategy::ServiceState,
    validated::OperatorConfig,
};
use hangar_crds::{HostedCluster, release::ReleaseSpec};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    namespace::{self, NamespaceState},
    observe::{Observed, StoredRecord},
    plan::plan,
    validate::validate,
    workloads::{Phase, PodState, Rollout},
};

pub(crate) const NOW: Timestamp = Timestamp::constant(1_900_000_000, 0);

pub(crate) fn releases() -> Vec<ReleaseSpec> {
    let text = include_str!("../../../charts/hangar/files/releases.yaml");
    serde_saphyr::from_str::<BTreeMap<String, ReleaseSpec>>(text).unwrap().into_values().collect()
}

pub(crate) fn operator_config() -> OperatorConfig {
    OperatorConfig { agent_image: "hangar.test/hangar:1".into(), ..OperatorConfig::default() }
}

pub(crate) fn cluster(changes: Value) -> HostedCluster {
    let mut spec = json!({
        "release": { "image": "kubernetes:v1.34" },
        "platform": { "type": "KubeVirt" },
        "controllerAvailabilityPolicy": "SingleReplica",
    });
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let metadata = json!({ "namespace": "clusters", "name": "one" });
    serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
}

pub(crate) fn pod(component: Component, phase: Phase) -> (String, PodState) {
    (
        format!("{component}-0"),
        PodState {
            component,
            uid: None,
            revision: None,
            node: None,
            image: None,
            version: None,
            is_ready: phase == Phase::Running,
            phase,
            member: None,
        },
    )
}

/// What would be observed once `cluster` has settled.
pub(crate) fn running(cluster: &HostedCluster) -> Observed {
    running_with(cluster, Contents::new())
}

/// Likewise, for a cluster that names Secrets or ConfigMaps.
pub(crate) fn running_with(cluster: &HostedCluster, contents: Contents) -> Observed {
    let mut observed = Observed { releases: releases(), contents, ..Observed::default() };
    let load_balancer = vec!["192.0.2.1".into()];
    let service = ServiceState { load_balancer, port: 6443, ..ServiceState::default() };
    observed.published.services.insert("kube-apiserver".into(), service);
    let validated = validate(cluster, &observed, &operator_config()).unwrap();
    let mut record = plan(&validated, &observed, NOW).unwrap().record;
    record.etcd_bootstrapped = true;
    record.releases_run = validated.release_names();
    record.newest_version_run = Some(validated.control_plane_release.spec.version);
    for (component, manifest) in ControlPlane::new(&validated, &record).unwrap().workloads {
        let ready = component.replicas(cluster);
        let rollout =
            Rollout { digest: manifest.digest, ready, is_complete: true, ..Default::default() };
        observed.workloads.rollouts.insert(component, rollout);
    }
    observed.namespace = Some(NamespaceState::of(&namespace::manifest(&validated.id).metadata));
    let renderings = record.rendered.take().unwrap().components;
    let record = record.rendered_as(renderings);
    observed.record = Some(StoredRecord { record, resource_version: None });
    observed
}
