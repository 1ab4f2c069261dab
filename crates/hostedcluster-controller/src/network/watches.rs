//! What the controller keeps of the management cluster's network.

use std::{net::SocketAddr, sync::Arc};

use hangar_blueprint::{
    isolation::{Backend, Management},
    publishing::{Claim, ROUTER_SERVICE, route_resource},
    strategy::{Published, RouteState, ServiceState, Settings, overlap, requested_hostnames},
};
use hangar_controller_kit::{Cache, Key, ListWatch, QueueHandle, Store, owner_of};
use hangar_crds::{
    HostedCluster,
    names::{ClusterId, label},
};
use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::{Node, Service},
    discovery::v1::EndpointSlice,
};
use kube::{Api, Client, api::DynamicObject};

use crate::{
    namespace::NamespaceState,
    watches::{Owned, Sources, of},
};

pub(crate) struct NetworkWatches {
    settings: Settings,
    namespaces: Store<NamespaceState>,
    services: Cache<Owned<ServiceState>>,
    /// Other people's Services, which a spec's URLs may name.
    backends: Cache<Arc<Backend>>,
    routes: Option<Cache<Owned<RouteState>>>,
    router: Cache<ServiceState>,
    claims: Cache<Claim>,
    nodes: Cache<NodeNetwork>,
    management_api: Cache<Vec<SocketAddr>>,
}

#[derive(Clone, PartialEq)]
struct NodeNetwork {
    /// None unless it is Ready.
    address: Option<String>,
    pods: Vec<IpNet>,
}

impl NetworkWatches {
    pub(crate) fn start(
        client: &Client,
        queue: &QueueHandle<HostedCluster>,
        settings: &Settings,
        namespaces: Store<NamespaceState>,
    ) -> Self {
        let on_claim = queue.clone();
        let own_settings = settings.clone();
        let on_backend = queue.clone();
        Self {
            services: Sources { client, queue }.owned(|service: Service| Some(service.into())),
            backends: Cache::watch(
                ListWatch::from(Api::all(client.clone())).labelled(&format!(
                    "{}!={}",
                    label::MANAGED_BY,
                    label::HANGAR
                )),
                |service| Backend::of(service).map(Arc::new),
                move |_, _| on_backend.enqueue_where(may_name_a_service),
            ),
            routes: settings.has_openshift_routes.then(|| routes(client, queue.clone())),
            router: Cache::watch(
                ListWatch::from(Api::<Service>::namespaced(client.clone(), &settings.namespace))
                    .named(ROUTER_SERVICE),
                |service| Some(service.into()),
                enqueue_all(queue),
            ),
            claims: Cache::watch(
                ListWatch::from(Api::namespaced(client.clone(), &settings.namespace))
                    .labelled(label::HOSTNAME_CLAIM),
                Claim::from_config_map,
                move |_, claim| {
                    on_claim.enqueue_where(|c| {
                        overlaps_any(claim, &requested_hostnames(c, &own_settings))
                    })
                },
            ),
            nodes: Cache::watch(
                Api::all(client.clone()),
                |node| Some(NodeNetwork { pods: pod_ranges(&node), address: ready_address(node) }),
                enqueue_all(queue),
            ),
            management_api: Cache::watch(
                ListWatch::from(Api::namespaced(client.clone(), "default")).named("kubernetes"),
                |slice| Some(addresses(&slice)),
                enqueue_all(queue),
            ),
            settings: settings.clone(),
            namespaces,
        }
    }

    pub(crate) async fn synced(&self) {
        futures::join!(
            self.services.synced(),
            self.backends.synced(),
            self.router.synced(),
            self.claims.synced(),
            self.nodes.synced(),
            self.management_api.synced(),
        );
        if let Some(routes) = &self.routes {
            routes.synced().await;
        }
    }

    pub(crate) fn published(&self, cluster: &HostedCluster) -> Published {
        let id = cluster.id();
        let hostnames = requested_hostnames(cluster, &self.settings);
        let claims = if hostnames.is_empty() { Vec::new() } else { self.claims.values() };
        let claims = claims.into_iter().filter(|claim| overlaps_any(claim, &hostnames));
        let node_addresses: Vec<_> =
            self.nodes.values().into_iter().filter_map(|node| node.address).collect();
        Published {
            services: of(&id, &self.services).collect(),
            routes: self.routes.iter().flat_map(|routes| of(&id, routes)).collect(),
            router: self.router.get(&self.settings.namespace, ROUTER_SERVICE),
            node_address: node_addresses.first().cloned(),
            node_addresses,
            holders: claims.map(|claim| (claim.hostname, claim.cluster)).collect(),
            seen_at: Timestamp::now(),
        }
    }

    pub(super) fn holder(&self, claim: &str) -> Option<ClusterId> {
        Some(self.claims.get(&self.settings.namespace, claim)?.cluster)
    }

    /// The management cluster's network, without the Services that no tenant may name.
    pub(crate) fn management(&self) -> Management {
        let pods = self.nodes.values().into_iter().flat_map(|node| node.pods).collect();
        let mut services = self.backends.values();
        services.retain(|service| !self.is_reserved(&service.namespace));
        Management { api: self.management_api.values().concat(), pods, services }
    }

    /// Whether `namespace` is Hangar's or a control plane's.
    pub(super) fn is_reserved(&self, namespace: &str) -> bool {
        namespace == self.settings.namespace
            || self.namespaces.get("", namespace).is_some_and(|found| found.hosts_a_control_plane())
    }
}

/// The audit webhook's URL is in a Secret, so this cannot tell which Service it names.
fn may_name_a_service(cluster: &HostedCluster) -> bool {
    let spec = &cluster.spec;
    let authentication = spec.configuration.iter().flat_map(|c| &c.authentication);
    spec.audit_webhook.as_ref().is_some_and(|secret| !secret.name.is_empty())
        || spec.etcd.unmanaged.is_some()
        || authentication.flat_map(|it| &it.oidc_providers).next().is_some()
}

fn overlaps_any(claim: &Claim, hostnames: &[String]) -> bool {
    hostnames.iter().any(|hostname| overlap(hostname, &claim.hostname))
}

fn enqueue_all<V>(queue: &QueueHandle<HostedCluster>) -> impl Fn(&Key, &V) + Send + use<V> {
    let queue = queue.clone();
    move |_, _| queue.enqueue_all()
}

fn routes(client: &Client, queue: QueueHandle<HostedCluster>) -> Cache<Owned<RouteState>> {
    Cache::watch(
        ListWatch::all_with(&client.clone().into(), &route_resource()).labelled(label::MANAGED),
        |route: DynamicObject| owner_of(&route.metadata).zip(RouteState::of(&route)),
        move |_, (owner, _)| queue.enqueue_cluster(owner),
    )
}

fn pod_ranges(node: &Node) -> Vec<IpNet> {
    let ranges = node.spec.iter().flat_map(|spec| spec.pod_cidrs.iter().flatten());
    ranges.flat_map(|range| range.parse()).collect()
}

fn ready_address(node: Node) -> Option<String> {
    let status = node.status?;
    status.conditions?.iter().find(|c| c.type_ == "Ready" && c.status == "True")?;
    let addresses = status.addresses?;
    let of_type = |kind| addresses.iter().find(|address| address.type_ == kind);
    Some(of_type("ExternalIP").or(of_type("InternalIP"))?.address.clone())
}

fn addresses(slice: &EndpointSlice) -> Vec<SocketAddr> {
    let ports = slice.ports.iter().flatten().filter_map(|port| u16::try_from(port.port?).ok());
    let hosts = slice.endpoints.iter().flat_map(|endpoint| &endpoint.addresses);
    let on =
        |port| hosts.clone().flat_map(|host| host.parse()).map(move |ip| SocketAddr::new(ip, port));
    ports.flat_map(on).collect()
}
