//! KubeVirt's APIs, without KubeVirt.

use std::env;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::Kubectl;
use crate::process::wait_until;

/// Names a folder whose `kubevirt-crds/` holds KubeVirt's own CRDs.
pub const CONFORMANCE_VARIABLE: &str = "HANGAR_CONFORMANCE_DIR";

/// Installs the VirtualMachine, VirtualMachineInstance and DataVolume CRDs, and waits for them.
///
/// They have KubeVirt's own schemas if [`CONFORMANCE_VARIABLE`] is set, and accept anything if not.
pub fn install_crds(kubeconfig: &Path) -> Result<()> {
    let kubectl = Kubectl::new(kubeconfig)?;
    match env::var_os(CONFORMANCE_VARIABLE) {
        Some(folder) => {
            let folder = Path::new(&folder).join("kubevirt-crds");
            ensure!(folder.is_dir(), "{CONFORMANCE_VARIABLE} is set, but {folder:?} is missing");
            kubectl.read(&["apply", "--server-side", "--filename", &folder.to_string_lossy()])?;
        }
        None => kubectl.apply(&permissive_crds().to_string())?,
    }
    // Not `kubectl wait`, which fails on a CRD that has no conditions yet.
    wait_until("KubeVirt's APIs", Duration::from_secs(60), || {
        Ok(kubectl.read(&["get", "virtualmachines,virtualmachineinstances,datavolumes"]).is_ok())
    })
}

fn permissive_crds() -> Value {
    let items = [
        crd("kubevirt.io", "v1", "VirtualMachine", "vm", json!({ "status": {} })),
        crd("kubevirt.io", "v1", "VirtualMachineInstance", "vmi", json!({})),
        crd("cdi.kubevirt.io", "v1beta1", "DataVolume", "dv", json!({ "status": {} })),
    ];
    json!({ "apiVersion": "v1", "kind": "List", "items": items })
}

fn crd(group: &str, version: &str, kind: &str, short_name: &str, subresources: Value) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let anything = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{group}") },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": plural, "shortNames": [short_name] },
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": subresources,
                "schema": { "openAPIV3Schema": anything },
            }],
        },
    })
}
