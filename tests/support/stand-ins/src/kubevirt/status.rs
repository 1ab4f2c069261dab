//! What KubeVirt would report of a VirtualMachine and its instance.

use std::net::Ipv4Addr;

use hangar_lab::NODES;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::spec::Request;

/// How a VirtualMachine stands.
#[derive(Debug)]
pub(super) enum State {
    Refused(String),
    Stopped,
    UnknownImage(String),
    AwaitingUserData(String),
    Crashed(String),
    Running,
}

impl State {
    /// The VirtualMachine's status.
    pub(super) fn status(&self) -> Value {
        let (printable, failure) = match self {
            Self::Refused(why) => ("Stopped", Some(("FailedCreate", why))),
            Self::Stopped => ("Stopped", None),
            Self::UnknownImage(why) => ("ErrImagePull", Some(("ErrImagePull", why))),
            Self::AwaitingUserData(why) => ("Starting", Some(("FailedMount", why))),
            Self::Crashed(why) => ("CrashLoopBackOff", Some(("FailedBoot", why))),
            Self::Running => ("Running", None),
        };
        let running = matches!(self, Self::Running);
        let ready = json!({ "type": "Ready", "status": if running { "True" } else { "False" } });
        let failure = failure.map(|(reason, message)| {
            json!({ "type": "Failure", "status": "True", "reason": reason, "message": message })
        });
        let conditions: Vec<Value> = std::iter::once(ready).chain(failure).collect();
        json!({
            "printableStatus": printable,
            "created": running,
            "ready": running,
            "conditions": conditions,
        })
    }
}

/// The instance of a VirtualMachine whose machine has `address`.
pub(super) fn instance(vm: &DynamicObject, request: &Request, address: Ipv4Addr) -> Value {
    let template = |pointer: &str| vm.data.pointer(&format!("/spec/template{pointer}"));
    let owner = json!({
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachine",
        "name": vm.name_any(),
        "uid": vm.uid(),
        "controller": true,
    });
    let interface = json!({
        "name": request.interface,
        "interfaceName": "eth0",
        "ipAddress": address,
        "ipAddresses": [address],
    });
    json!({
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachineInstance",
        "metadata": {
            "name": vm.name_any(),
            "labels": template("/metadata/labels"),
            "annotations": template("/metadata/annotations"),
            "ownerReferences": [owner],
        },
        "spec": template("/spec"),
        "status": {
            "phase": "Running",
            // Machines run on the host. Their instances are spread over the nodes in name only.
            "nodeName": NODES.get(address.to_bits() as usize % NODES.len()),
            "interfaces": [interface],
            "conditions": [{ "type": "Ready", "status": "True" }],
        },
    })
}
