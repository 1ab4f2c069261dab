//! Gives each LoadBalancer Service an address, which the lab routes to a node's kube-proxy.
//!
//! In a namespace annotated with [`PROXY_IDLE_SECONDS`], a Service gets only a hostname instead,
//! behind which a proxy drops idle connections.

mod proxy;

use std::collections::{BTreeSet, HashMap};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryFutureExt};
use hangar_lab::network::{self, PROXY_IDLE_SECONDS, hostname, load_balancer_addresses, proxy_of};
use hangar_lab::{Machine, NODES};
use k8s_openapi::api::core::v1::{Namespace, Service, ServiceSpec};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ListParams, Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use crate::{Failure, blocking, retry};

const LOAD_BALANCERS: &str = "spec.type=LoadBalancer";
const SERVICE_NAME: &str = "kubernetes.io/service-name";

struct Allocator {
    client: Client,
    /// The address given out last. Its lock is held for the whole of an allocation.
    last: Mutex<Ipv4Addr>,
    /// Each listens until its address is given out again.
    proxies: Mutex<HashMap<Ipv4Addr, JoinSet<()>>>,
}

pub(crate) async fn run(client: Client) {
    let (services, slices) = (Api::<Service>::all(client.clone()), Api::all(client.clone()));
    let service_of = |slice: EndpointSlice| {
        Some(ObjectRef::new(slice.labels().get(SERVICE_NAME)?).within(&slice.namespace()?))
    };
    let last = Mutex::new(Ipv4Addr::UNSPECIFIED);
    let allocator = Arc::new(Allocator { client, last, proxies: Mutex::default() });
    Controller::new(services, watcher::Config::default().fields(LOAD_BALANCERS))
        .watches(slices, watcher::Config::default(), service_of)
        .run(|service, allocator| reconcile(service, allocator).map_err(Failure), retry, allocator)
        .for_each(async |_| ())
        .await;
}

async fn reconcile(service: Arc<Service>, allocator: Arc<Allocator>) -> Result<Action> {
    let spec = service.spec.as_ref().filter(|spec| spec.load_balancer_class.is_none());
    match (spec, address_of(&service)) {
        (Some(spec), None) => allocator.allocate(&service, spec).await?,
        (Some(spec), Some(address)) if spec.external_traffic_policy.as_deref() == Some("Local") => {
            allocator.steer(&service, address).await?;
        }
        _ => {}
    }
    Ok(Action::await_change())
}

impl Allocator {
    async fn allocate(&self, service: &Service, spec: &ServiceSpec) -> Result<()> {
        let mut last = self.last.lock().await;
        // The cache may lack the address that was given out a moment ago.
        let services = Api::<Service>::all(self.client.clone());
        let services = services.list(&ListParams::default().fields(LOAD_BALANCERS)).await?;
        let taken: BTreeSet<_> = services.iter().filter_map(address_of).collect();
        let address = match &spec.load_balancer_ip {
            Some(asked) => (load_balancer_addresses().filter(|address| !taken.contains(address)))
                .find(|address| address.to_string() == *asked)
                .with_context(|| format!("{asked} is taken, or is no load balancer's address"))?,
            None => {
                *last = next_free(*last, &taken).context("every load balancer address is taken")?;
                *last
            }
        };

        let namespace = service.namespace().unwrap_or_default();
        let home = Api::<Namespace>::all(self.client.clone()).get_metadata(&namespace).await?;
        let ingress = match home.annotations().get(PROXY_IDLE_SECONDS) {
            Some(seconds) => {
                let idle_limit = Duration::from_secs(seconds.parse().context(PROXY_IDLE_SECONDS)?);
                self.start_proxy(proxy_of(address), spec, idle_limit).await?;
                json!({ "hostname": hostname("lb", proxy_of(address)) })
            }
            None => json!({ "ip": address, "ipMode": "VIP" }),
        };
        let patch = json!({
            "metadata": { "resourceVersion": service.resource_version() },
            "status": { "loadBalancer": { "ingress": [ingress] } },
        });
        Api::<Service>::namespaced(self.client.clone(), &namespace)
            .patch_status(&service.name_any(), &PatchParams::default(), &Patch::Merge(patch))
            .await?;
        Ok(())
    }

    async fn start_proxy(
        &self,
        address: Ipv4Addr,
        spec: &ServiceSpec,
        idle_limit: Duration,
    ) -> Result<()> {
        let mut proxies = self.proxies.lock().await;
        let (listeners, node) = (proxies.entry(address).or_default(), Machine::find(NODES[0])?);
        listeners.shutdown().await;
        for port in spec.ports.iter().flatten() {
            let node_port = u16::try_from(port.node_port.context("a proxy needs node ports")?)?;
            let listener = TcpListener::bind((address, u16::try_from(port.port)?)).await?;
            listeners.spawn(proxy::serve(listener, (node.address(), node_port).into(), idle_limit));
        }
        Ok(())
    }

    /// Under the `Local` policy, only a node that runs one of the Service's pods takes its traffic.
    async fn steer(&self, service: &Service, address: Ipv4Addr) -> Result<()> {
        let namespace = service.namespace().unwrap_or_default();
        let its_own =
            ListParams::default().labels(&format!("{SERVICE_NAME}={}", service.name_any()));
        let slices = Api::<EndpointSlice>::namespaced(self.client.clone(), &namespace);
        let endpoints = slices.list(&its_own).await?.into_iter().flat_map(|slice| slice.endpoints);
        let ready =
            endpoints.filter(|at| at.conditions.as_ref().is_some_and(|c| c.ready == Some(true)));
        let Some(node) = ready.filter_map(|endpoint| endpoint.node_name).min() else {
            return Ok(());
        };
        blocking(move || network::route(&format!("{address}/32"), Machine::find(&node)?.address()))
            .await
    }
}

fn address_of(service: &Service) -> Option<Ipv4Addr> {
    let ingress = service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?;
    match &ingress.hostname {
        Some(name) => load_balancer_addresses().find(|&at| hostname("lb", proxy_of(at)) == *name),
        None => ingress.ip.as_ref()?.parse().ok(),
    }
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
