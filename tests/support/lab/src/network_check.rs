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
    let nodes = ready_nodes(kubeconfig)?;
    let [client_node, .., server_node] = nodes.as_slice() else {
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

/// The names of the nodes that are Ready and not cordoned.
pub fn ready_nodes(kubeconfig: &Path) -> Result<Vec<String>> {
    let list = Kubectl::new(kubeconfig)?.read(&["get", "nodes", "--output=json"])?;
    let list: Value = serde_json::from_str(&list)?;
    let nodes = list.get("items").and_then(Value::as_array).into_iter().flatten();
    let name = |node: &Value| Some(node.pointer("/metadata/name")?.as_str()?.to_owned());
    Ok(nodes.filter(|node| takes_pods(node)).filter_map(name).collect())
}

fn takes_pods(node: &Value) -> bool {
    let conditions = node.pointer("/status/conditions").and_then(Value::as_array);
    conditions.into_iter().flatten().any(|c| c["type"] == "Ready" && c["status"] == "True")
        && node.pointer("/spec/unschedulable") != Some(&Value::Bool(true))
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
    fn only_ready_uncordoned_nodes_take_part() {
        let node = |ready: &str, cordoned: bool| {
            let conditions = json!([{ "type": "Ready", "status": ready }]);
            json!({ "spec": { "unschedulable": cordoned }, "status": { "conditions": conditions } })
        };
        assert!(takes_pods(&node("True", false)));
        assert!(!takes_pods(&node("True", true)));
        assert!(!takes_pods(&node("Unknown", false)));
        assert!(!takes_pods(&json!({})));
    }
}
