//! Proof that a cluster's pod network, Services and DNS work.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use crate::Kubectl;
use crate::process::{Run, wait_until};
use crate::registry::PROBE_IMAGE;

const CLIENT: &str = include_str!("../assets/network-check.sh");
const SERVER: &str = r#"{ echo "answered by a pod on $NODE"; busybox seq 5000; } >/tmp/index.html
exec httpd -f -p 8080 -h /tmp"#;

/// Has a pod reach, by its DNS name, a Service backed by a pod on another node, and then the API
/// through `kubernetes.default`. Returns what the pod printed.
///
/// The cluster needs two Ready nodes. Whatever the outcome, the check's namespace is deleted.
pub fn check_network(kubeconfig: &Path) -> Result<String> {
    let kubectl = Kubectl::new(kubeconfig)?;
    let nodes: Value = serde_json::from_str(&kubectl.read(&["get", "nodes", "--output=json"])?)?;
    let [client_node, .., server_node] = ready_nodes(&nodes)[..] else {
        bail!("the network check needs two Ready nodes");
    };
    let namespace = json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": { "generateName": "network-check-" },
    });
    let namespace = kubectl
        .command()
        .args(["create", "--filename=-", "--output=jsonpath={.metadata.name}"])
        .feed(&namespace.to_string())?;

    let outcome = kubectl
        .apply(&manifest(&namespace, client_node, server_node).to_string())
        .and_then(|()| client_output(&kubectl, &namespace));
    let cleanup = kubectl.read(&["delete", "namespace", &namespace, "--wait=false"]);
    outcome.and_then(|output| cleanup.map(|_| output))
}

fn client_output(kubectl: &Kubectl, namespace: &str) -> Result<String> {
    let read =
        |arguments: &[&str]| kubectl.command().args(["-n", namespace]).args(arguments).read();
    let mut phase = String::new();
    let finished = wait_until("the client pod to finish", Duration::from_secs(240), || {
        phase = read(&["get", "pod/client", "--output=jsonpath={.status.phase}"])?;
        Ok(phase == "Succeeded" || phase == "Failed")
    });
    let output = read(&["logs", "client"]);
    ensure!(
        finished.is_ok() && phase == "Succeeded",
        "the network check's client is {phase}, and printed:\n{}\n{}",
        output.unwrap_or_else(|error| error.to_string()),
        read(&["get", "pods,events", "--output=wide"]).unwrap_or_default()
    );
    output
}

fn ready_nodes(list: &Value) -> Vec<&str> {
    let is_ready = |node: &&Value| {
        let conditions = node.pointer("/status/conditions").and_then(Value::as_array);
        conditions.into_iter().flatten().any(|c| c["type"] == "Ready" && c["status"] == "True")
    };
    let nodes = list["items"].as_array().into_iter().flatten();
    nodes.filter(is_ready).filter_map(|node| node.pointer("/metadata/name")?.as_str()).collect()
}

fn manifest(namespace: &str, client_node: &str, server_node: &str) -> Value {
    let object = |kind: &str, name: &str, spec: Option<Value>| {
        let metadata = json!({ "name": name, "namespace": namespace, "labels": { "role": name } });
        match spec {
            Some(spec) => {
                json!({ "apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec })
            }
            None => json!({ "apiVersion": "v1", "kind": kind, "metadata": metadata }),
        }
    };
    let pod = |name: &str, node: &str, script: &str| {
        let container = json!({
            "name": name,
            "image": PROBE_IMAGE,
            "command": ["sh", "-c", script],
            "env": [{ "name": "NODE", "value": node }],
        });
        let spec = json!({
            "nodeName": node,
            "serviceAccountName": "check",
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "containers": [container],
        });
        object("Pod", name, Some(spec))
    };
    let service =
        json!({ "selector": { "role": "server" }, "ports": [{ "port": 80, "targetPort": 8080 }] });
    let items = [
        object("ServiceAccount", "check", None),
        object("Service", "server", Some(service)),
        pod("server", server_node, SERVER),
        pod("client", client_node, CLIENT),
    ];
    json!({ "apiVersion": "v1", "kind": "List", "items": items })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ready_nodes_take_part() {
        let node = |name: &str, status: &str| {
            let conditions = json!([{ "type": "Ready", "status": status }]);
            json!({ "metadata": { "name": name }, "status": { "conditions": conditions } })
        };
        let new = json!({ "metadata": { "name": "new" } });
        let list = json!({ "items": [node("lost", "Unknown"), node("up", "True"), new] });
        assert_eq!(ready_nodes(&list), ["up"]);
    }
}
