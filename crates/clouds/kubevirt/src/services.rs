//! The Services that lead to a cluster's VMs.
//!
//! They select the VMs' pods. Endpoints made from the addresses that a guest reports would let it
//! aim a load balancer at anything.

use std::collections::BTreeMap;

use hangar_cloud::{Error, Exposure, Ingress, Port};
use hangar_crds::names::{INGRESS_SERVICE, label};
use ipnet::IpNet;
use kube::{
    ResourceExt,
    api::{DynamicObject, PostParams},
};
use serde_json::{Value, json};

use crate::{
    api::SERVICE,
    host_ports,
    json::{items, text},
    namespace::VmNamespace,
};

/// Tells the infrastructure cluster's admin which Service in the guest a load balancer is for.
const GUEST_SERVICE: &str = "hangar.dev/guest-service";
/// A tenant's server can report any number.
const MAX_ADDRESSES: usize = 16;

impl VmNamespace {
    pub(crate) async fn sync_services(
        &self,
        wanted: &Exposure,
    ) -> Result<BTreeMap<String, Result<Vec<Ingress>, Error>>, Error> {
        let existing = self.api.list(SERVICE, &self.cluster_selector()).await?;
        let mut wanted = wanted.clone();
        let mut outcomes = BTreeMap::new();
        if !wanted.balancers.is_empty() && self.balancers.are_on_nodes(&self.api, &existing).await?
        {
            wanted.balancers.retain(|key, asked| {
                let Some(refusal) = host_ports::refusal(asked, &self.host_ports) else {
                    return true;
                };
                outcomes.insert(key.clone(), Err(refusal));
                false
            });
        }
        let ingress = wanted.ingress.map(|node_port| self.ingress(node_port));
        let balancers: Vec<_> = (wanted.balancers.iter())
            .map(|(key, asked)| {
                let ports = asked.ports.iter().map(|port| {
                    service_port(&format!("{}-{}", port.protocol.to_lowercase(), port.port), *port)
                });
                let name = format!("lb-{}-{key}", self.mark);
                let mut service =
                    self.service(name, "LoadBalancer", ports.collect(), &asked.allowed_clients);
                service.annotations_mut().insert(GUEST_SERVICE.into(), asked.service.clone());
                (key, service)
            })
            .collect();
        let all: Vec<_> = balancers.iter().map(|(_, service)| service).chain(&ingress).collect();
        self.delete_services_but(&existing, &all).await?;
        let live = |service: &DynamicObject| {
            existing.iter().find(|e| e.metadata.name == service.metadata.name)
        };

        if let Some(ingress) = &ingress {
            self.apply_service(ingress, live(ingress)).await?;
        }
        // One that is being deleted still holds its address, and so still counts.
        let held = existing.iter().filter(|service| service.name_any() != INGRESS_SERVICE).count();
        let mut remaining = self.load_balancer_limit.saturating_sub(held);
        for (key, service) in &balancers {
            let outcome = match live(service) {
                None if remaining == 0 => Ok(Vec::new()),
                live => {
                    remaining -= usize::from(live.is_none());
                    self.apply_service(service, live)
                        .await
                        .map(|()| live.map(addresses).unwrap_or_default())
                }
            };
            outcomes.insert((*key).clone(), outcome);
        }
        self.ensure_ingress_policy(&wanted).await?;
        Ok(outcomes)
    }

    /// Deletes all of the cluster's Services, and returns those that were there.
    pub(crate) async fn delete_services(&self) -> Result<Vec<DynamicObject>, Error> {
        let existing = self.api.list(SERVICE, &self.cluster_selector()).await?;
        self.delete_services_but(&existing, &[]).await?;
        Ok(existing)
    }

    async fn delete_services_but(
        &self,
        existing: &[DynamicObject],
        kept: &[&DynamicObject],
    ) -> Result<(), Error> {
        for service in existing {
            if kept.iter().all(|kept| kept.metadata.name != service.metadata.name) {
                self.api.delete(SERVICE, service).await?;
            }
        }
        Ok(())
    }

    async fn apply_service(
        &self,
        wanted: &DynamicObject,
        live: Option<&DynamicObject>,
    ) -> Result<(), Error> {
        let name = wanted.name_any();
        match live {
            Some(live) if owned_fields(live) == owned_fields(wanted) => Ok(()),
            Some(_) => self.api.merge_patch(SERVICE, &name, &wanted.data).await,
            None if self.api.create(SERVICE, wanted, &PostParams::default()).await? => Ok(()),
            None => Err(Error::invalid(format!(
                "a Service named {name} exists beside the VMs and is not this cluster's: delete it"
            ))),
        }
    }

    fn ingress(&self, node_port: u16) -> DynamicObject {
        let port = service_port("https", Port { protocol: "TCP", port: 443, node_port });
        self.service(INGRESS_SERVICE.into(), "ClusterIP", vec![port], &[])
    }

    fn service(
        &self,
        name: String,
        kind: &str,
        ports: Vec<Value>,
        clients: &[IpNet],
    ) -> DynamicObject {
        // By the cluster's labels, hostedcluster-controller sees what to route and to let through.
        let mut labels =
            if self.watches.is_some() { self.cluster.labels() } else { BTreeMap::new() };
        labels.insert(label::MARK.into(), self.mark.clone());
        let spec = json!({
            "type": kind,
            "selector": { label::MARK: self.mark, "kubevirt.io": "virt-launcher" },
            "ports": ports,
            "loadBalancerSourceRanges": (!clients.is_empty()).then_some(clients),
        });
        SERVICE.object(name, labels, json!({ "spec": spec }))
    }
}

fn service_port(name: &str, port: Port) -> Value {
    json!({ "name": name, "protocol": port.protocol, "port": port.port, "targetPort": port.node_port })
}

/// The part of a Service that Hangar decides.
fn owned_fields(service: &DynamicObject) -> Value {
    let port =
        |port: &Value| json!(["protocol", "port", "targetPort"].map(|field| port.get(field)));
    let ports: Value = items(&service.data, "/spec/ports").map(port).collect();
    let fields = ["/spec/type", "/spec/selector", "/spec/loadBalancerSourceRanges"];
    json!([ports, fields.map(|field| service.data.pointer(field))])
}

pub(crate) fn addresses(service: &DynamicObject) -> Vec<Ingress> {
    let entries = items(&service.data, "/status/loadBalancer/ingress").take(MAX_ADDRESSES);
    let ingress = |entry| Ingress {
        ip: text(entry, "/ip").map(String::from),
        hostname: text(entry, "/hostname").map(String::from),
    };
    entries.map(ingress).collect()
}
