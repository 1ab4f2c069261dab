//! Gives each LoadBalancer Service an address. The lab routes those to a node's kube-proxy.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::{StreamExt, TryFutureExt};
use hangar_lab::network::load_balancer_addresses;
use k8s_openapi::api::core::v1::Service;
use kube::api::{ListParams, Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::sync::Mutex;

use crate::{Failure, retry};

const LOAD_BALANCERS: &str = "spec.type=LoadBalancer";

struct Allocator {
    client: Client,
    /// The address given out last. Its lock is held for the whole of an allocation.
    last: Mutex<Ipv4Addr>,
}

pub(crate) async fn run(client: Client) {
    let services = Api::<Service>::all(client.clone());
    let allocator = Arc::new(Allocator { client, last: Mutex::new(Ipv4Addr::UNSPECIFIED) });
    Controller::new(services, watcher::Config::default().fields(LOAD_BALANCERS))
        .run(|service, allocator| reconcile(service, allocator).map_err(Failure), retry, allocator)
        .for_each(async |_| ())
        .await;
}

async fn reconcile(service: Arc<Service>, allocator: Arc<Allocator>) -> Result<Action> {
    let is_ours = service.spec.as_ref().is_some_and(|spec| spec.load_balancer_class.is_none());
    if !is_ours || address_of(&service).is_some() {
        return Ok(Action::await_change());
    }
    let mut last = allocator.last.lock().await;
    // The cache may lack the address that was given out a moment ago.
    let services = Api::<Service>::all(allocator.client.clone());
    let services = services.list(&ListParams::default().fields(LOAD_BALANCERS)).await?;
    let taken = services.iter().filter_map(address_of).collect();
    let address = next_free(*last, &taken).context("every load balancer address is taken")?;

    let patch = json!({
        "metadata": { "resourceVersion": service.resource_version() },
        "status": { "loadBalancer": { "ingress": [{ "ip": address, "ipMode": "VIP" }] } },
    });
    Api::<Service>::namespaced(allocator.client.clone(), &service.namespace().unwrap_or_default())
        .patch_status(&service.name_any(), &PatchParams::default(), &Patch::Merge(patch))
        .await?;
    *last = address;
    Ok(Action::await_change())
}

fn address_of(service: &Service) -> Option<Ipv4Addr> {
    let ingress = service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?;
    ingress.first()?.ip.as_ref()?.parse().ok()
}

/// Goes round the range, so that a freed address rests while clients forget it.
fn next_free(last: Ipv4Addr, taken: &BTreeSet<Ipv4Addr>) -> Option<Ipv4Addr> {
    let mut free = load_balancer_addresses().filter(|address| !taken.contains(address));
    free.clone().find(|address| *address > last).or_else(|| free.next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_go_round_and_skip_those_in_use() {
        let all: Vec<Ipv4Addr> = load_balancer_addresses().collect();
        let end = all[all.len() - 1];
        assert_eq!(next_free(all[0], &[all[1]].into()), Some(all[2]));
        assert_eq!(next_free(end, &[all[0]].into()), Some(all[1]));
        assert_eq!(next_free(end, &all.iter().copied().collect()), None);
    }
}
