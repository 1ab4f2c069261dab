//! What the site's own load balancer must serve.

use std::net::{IpAddr, Ipv4Addr};

use hangar_crds::hosted_cluster::{Endpoint, Frontend, LoadBalancerStatus};

use super::API;
use crate::{strategy::Published, validated::ValidatedCluster};

/// None unless the load balancer is the user's to manage. `workers` are the machines' addresses.
pub fn frontends(
    validated: &ValidatedCluster,
    observed: &Published,
    workers: &[IpAddr],
) -> Option<LoadBalancerStatus> {
    let platform = &validated.cluster.spec.platform;
    let vips = platform.is_user_managed().then(|| platform.vips())?;
    let api_ports = vips.api.and(observed.services.get(API)).into_iter().flat_map(|api| &api.ports);
    // The tunnel is there only if it shares the API's Service.
    let control_plane = ["api", "tunnel"].into_iter().zip(api_ports).filter_map(|(name, port)| {
        Some(frontend(name, vips.api, port.port, &observed.node_addresses, port.node_port?))
    });
    let ingress = [("http", 80), ("https", 443)]
        .map(|(name, port)| frontend(name, vips.ingress, port, workers, port));
    Some(LoadBalancerStatus { frontends: control_plane.chain(ingress).collect() })
}

fn frontend(
    name: &str,
    vip: Option<Ipv4Addr>,
    port: i32,
    hosts: &[impl ToString],
    backend_port: i32,
) -> Frontend {
    let backends = hosts.iter().map(|host| Endpoint { host: host.to_string(), port: backend_port });
    Frontend {
        name: name.into(),
        address: vip.map(|vip| vip.to_string()),
        port,
        backends: backends.map(|backend| backend.authority()).collect(),
    }
}
