//! Gives a Service that selects VMs' pods the endpoints that it would have if they had pods.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryFutureExt};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{INSTANCE, resource};
use crate::{Failure, retry};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn run(client: Client) {
    Controller::new(Api::all(client.clone()), watcher::Config::default())
        .run(|service, client| reconcile(service, client).map_err(Failure), retry, Arc::new(client))
        .for_each(async |_| ())
        .await;
}

async fn reconcile(service: Arc<Service>, client: Arc<Client>) -> Result<Action> {
    let spec = service.spec.clone().unwrap_or_default();
    // A VM's pod has the labels of its instance, and this one.
    let mut selector = spec.selector.unwrap_or_default();
    if selector.remove("kubevirt.io").is_none_or(|role| role != "virt-launcher") {
        return Ok(Action::await_change());
    }
    let (client, namespace) = (Client::clone(&client), service.namespace().unwrap_or_default());
    let labels = Vec::from_iter(selector.iter().map(|(key, value)| format!("{key}={value}")));
    let instances = Api::namespaced_with(client.clone(), &namespace, &resource(INSTANCE));
    let mut endpoints = Vec::new();
    for instance in instances.list(&ListParams::default().labels(&labels.join(","))).await? {
        endpoints.extend(endpoint(&instance).await);
    }
    let ports = spec.ports.into_iter().flatten();
    let ports = ports.map(
        |port| json!({ "name": port.name, "protocol": port.protocol, "port": port.target_port }),
    );
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "name": service.name_any(),
            "labels": { "kubernetes.io/service-name": service.name_any() },
            "ownerReferences": [service.owner_ref(&())],
        },
        "addressType": "IPv4",
        "endpoints": endpoints,
        "ports": Value::from_iter(ports),
    });
    let (slices, params) =
        (Api::<EndpointSlice>::namespaced(client, &namespace), PatchParams::apply("lab"));
    slices.patch(&service.name_any(), &params, &Patch::Apply(slice)).await?;
    Ok(Action::requeue(PROBE_INTERVAL))
}

/// A readiness probe passes here once its port is open.
async fn endpoint(instance: &DynamicObject) -> Option<Value> {
    let address = instance.data.pointer("/status/interfaces/0/ipAddress")?.as_str()?;
    let address: Ipv4Addr = address.parse().ok()?;
    let is_ready = match instance.data.pointer("/spec/readinessProbe/httpGet/port") {
        Some(port) => {
            let probe = TcpStream::connect((address, u16::try_from(port.as_u64()?).ok()?));
            matches!(timeout(PROBE_INTERVAL, probe).await, Ok(Ok(_)))
        }
        None => true,
    };
    Some(json!({ "addresses": [address], "conditions": { "ready": is_ready } }))
}
