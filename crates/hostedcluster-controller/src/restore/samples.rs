//! Machines for this module's tests.

use hangar_crds::Machine;
use serde_json::json;

/// One that has joined, and whose Node was last seen with these pod ranges.
pub(super) fn machine(name: &str, pod_ranges: &[&str]) -> Machine {
    let template = json!({
        "revision": "1",
        "version": "1.34.3",
        "arch": "amd64",
        "image": "node",
        "userData": "CloudInit",
        "platform": { "type": "KubeVirt" },
    });
    serde_json::from_value(json!({
        "metadata": { "name": name },
        "spec": {
            "cluster": { "namespace": "clusters", "name": "one" },
            "pool": "workers",
            "mark": "mark",
            "key": format!("keyof{name}"),
            "template": template,
            "providerID": format!("kubevirt://{name}"),
            "registered": true,
        },
        "status": { "node": { "uid": format!("uid-of-{name}"), "podCIDRs": pod_ranges } },
    }))
    .unwrap()
}
