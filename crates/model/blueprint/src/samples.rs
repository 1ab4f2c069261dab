//! Specs for this crate's tests.

use std::collections::BTreeMap;

use hangar_crds::{
    HostedCluster, NodePool,
    hosted_cluster::{Endpoint, SourceKind},
    release::ReleaseSpec,
};
use hangar_validation::Network;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    inputs::{Contents, Inputs, Reference},
    record::{Progress, Record},
    release::resolve,
    strategy::{Publishing, Settings, Strategy},
    validated::IsolationSettings,
    validated::{OperatorConfig, ValidatedCluster},
};

pub(crate) const NOW: Timestamp = Timestamp::constant(1_900_000_000, 0);

/// The Releases that the chart ships, oldest first.
pub(crate) fn releases() -> Vec<ReleaseSpec> {
    let text = include_str!("../../../../charts/hangar/files/releases.yaml");
    serde_saphyr::from_str::<BTreeMap<String, ReleaseSpec>>(text).unwrap().into_values().collect()
}

fn object<K: DeserializeOwned>(mut spec: Value, changes: Value) -> K {
    spec["release"] = json!({ "image": "kubernetes:v1.34" });
    spec["platform"] = json!({ "type": "KubeVirt" });
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let metadata = json!({ "namespace": "clusters", "name": "one" });
    serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
}

pub(crate) fn cluster(changes: Value) -> HostedCluster {
    object(json!({ "controllerAvailabilityPolicy": "SingleReplica" }), changes)
}

pub(crate) fn pool(changes: Value) -> NodePool {
    object(json!({ "clusterName": "one", "management": { "upgradeType": "Replace" } }), changes)
}

/// Secrets of one key each, as name, key and value.
pub(crate) fn secrets<const N: usize>(entries: [(&str, &str, &str); N]) -> Contents {
    let secret = |(name, key, value): (&str, &str, &str)| {
        let reference = Reference { kind: SourceKind::Secret, name: name.into() };
        (reference, [(key.into(), value.into())].into())
    };
    entries.map(secret).into()
}

pub(crate) fn validated(changes: Value) -> ValidatedCluster {
    let cluster = cluster(changes);
    let release = resolve(&cluster.spec.release.image, [], &releases()).unwrap();
    ValidatedCluster {
        id: cluster.id(),
        network: Network::parse(&cluster.spec.networking).unwrap(),
        inputs: Inputs::read(&cluster, &Contents::new()).unwrap(),
        control_plane_release: release.clone(),
        release,
        publishing: Publishing {
            api: Strategy::LoadBalancer { hostname: None },
            tunnel: None,
            reconsider_at: None,
        },
        operator_config: OperatorConfig {
            agent_image: "hangar.test/hangar:1".into(),
            publishing: Settings { namespace: "hangar-system".into(), ..Settings::default() },
            isolation: IsolationSettings { is_enabled: true, denied: Vec::new() },
            ..OperatorConfig::default()
        },
        maintenance: Default::default(),
        cluster,
    }
}

pub(crate) fn endpoint(host: &str) -> Endpoint {
    Endpoint { host: host.into(), port: 6443 }
}

/// The record of a cluster that is published and running.
pub(crate) fn settled(validated: &ValidatedCluster) -> Record {
    let observed = Progress {
        endpoint: Some(endpoint("192.0.2.1")),
        tunnel_endpoint: Some(Endpoint { port: 8091, ..endpoint("192.0.2.1") }),
        etcd_has_quorum: true,
        ..Progress::default()
    };
    Record::new(validated, NOW).unwrap().advanced(validated, &observed, NOW).unwrap()
}
