//! Who holds each hostname, and where the router sends it.
//!
//! A claim is a ConfigMap in Hangar's namespace, named after its hostname. Creating it succeeds for
//! one cluster only, and no tenant can write there to forge one.

use std::net::SocketAddr;

use hangar_crds::names::{ClusterId, INGRESS_SERVICE, label};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{API, TUNNEL, dns_records, names::Purpose};
use crate::{
    Manifest, digest,
    manifest::{map, named},
    record::Record,
    strategy::{Published, hostnames},
    validated::ValidatedCluster,
};

const KEY: &str = "claim.json";

/// One cluster's exclusive use of a hostname.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// The cluster that holds the name.
    pub cluster: ClusterId,
    /// In lower case. It may be a wildcard.
    pub hostname: String,
    /// Where Hangar's router sends the name. None if it does not pass through that router.
    pub destination: Option<Destination>,
}

/// Where the router sends the connections for one hostname.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    /// A Service's cluster IP, so that routing needs no DNS.
    pub backend: SocketAddr,
    /// The source ranges that may connect. Empty allows all.
    pub allowed_clients: Vec<IpNet>,
    /// Whether the name comes in a node agent's envelope, ahead of a pod's own TLS ClientHello.
    pub is_enveloped: bool,
}

impl Claim {
    /// The name of the claim's ConfigMap. It uses a digest, since a hostname can be too long for a
    /// name.
    pub fn object_name(hostname: &str) -> String {
        format!("hostname-{}", digest(&hostname))
    }

    /// None if `object` holds no claim, or is not named after the hostname in it.
    pub fn from_config_map(object: ConfigMap) -> Option<Self> {
        let claim: Self = serde_json::from_str(object.data?.get(KEY)?).ok()?;
        (object.metadata.name? == Self::object_name(&claim.hostname)).then_some(claim)
    }

    /// The claim's ConfigMap, in Hangar's `namespace`.
    pub fn manifest(&self, namespace: &str) -> Manifest {
        let object = ConfigMap {
            metadata: ObjectMeta {
                labels: Some(map([(label::HOSTNAME_CLAIM, "true")])),
                ..named(namespace, &Self::object_name(&self.hostname))
            },
            data: Some(map([(KEY, &json!(self).to_string())])),
            ..ConfigMap::default()
        };
        Manifest::new(&self.cluster, object)
    }
}

/// The cluster's claims. A name is claimed at once, and gets a destination when its Service exists.
pub fn claims(validated: &ValidatedCluster, record: &Record, observed: &Published) -> Vec<Claim> {
    let by_hangar = !validated.operator_config.publishing.has_openshift_routes;
    let claim =
        |hostname, destination| Claim { cluster: validated.id.clone(), hostname, destination };
    let to = |service: &str, allowed_clients: &[IpNet], is_enveloped| {
        let service = observed.services.get(service)?;
        let backend = SocketAddr::new(service.cluster_ip?, service.port.try_into().ok()?);
        Some(Destination { backend, allowed_clients: allowed_clients.into(), is_enveloped })
    };
    let clients = &validated.network.allowed_clients;

    let mut claims = Vec::new();
    for taken in hostnames::taken(&validated.cluster, &validated.publishing) {
        let destination =
            to(API, clients, false).filter(|_| by_hangar && taken.leads_to_api_by_route);
        claims.push(claim(taken.hostname, destination));
    }
    for listing in
        dns_records(validated, record, observed).into_iter().flatten().filter(|l| l.is_new)
    {
        let destination = match listing.purpose {
            Purpose::Api => to(API, clients, false),
            Purpose::Apps => to(INGRESS_SERVICE, &[], false),
        };
        claims
            .push(claim(listing.hostname, destination.filter(|_| by_hangar && listing.is_routed)));
    }
    if validated.publishing.api.is_route() {
        claims.push(claim(record.envelope_name(), to(API, clients, true)));
    }
    if by_hangar && validated.publishing.routes_the_tunnel() {
        claims.push(claim(record.tunnel_server_name.clone(), to(TUNNEL, &[], false)));
    }
    claims
}
