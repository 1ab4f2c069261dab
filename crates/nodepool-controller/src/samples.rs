//! Objects for tests.

use hangar_cloud::{Addresses, Instance, State, Topology};
use hangar_crds::{Machine, NodePool};
use serde_json::json;

pub(crate) fn machine(name: &str) -> Machine {
    let template = json!({
        "revision": "new",
        "version": "1.34.3",
        "arch": "amd64",
        "image": "node",
        "userData": "CloudInit",
        "platform": { "type": "KubeVirt" },
    });
    let spec = json!({
        "cluster": { "namespace": "clusters", "name": "one" },
        "pool": "workers",
        "mark": "mark",
        "key": name,
        "template": template,
    });
    Machine::new(name, serde_json::from_value(spec).unwrap())
}

pub(crate) fn instance(key: &str) -> Instance {
    Instance {
        key: key.into(),
        machine_name: None,
        provider_id: format!("id-of-{key}"),
        state: State::Running,
        addresses: Addresses::Unknown,
        topology: Topology::default(),
    }
}

pub(crate) fn pool(name: &str) -> NodePool {
    let spec = json!({
        "clusterName": "one",
        "release": { "image": "kubernetes:v1.34" },
        "platform": { "type": "None" },
        "management": { "upgradeType": "Replace" },
    });
    NodePool::new(name, serde_json::from_value(spec).unwrap())
}
