//! What Hangar keeps applied inside every hosted cluster.

mod coredns;
mod ingress;
mod kube_proxy;
mod node_agent;
mod node_job;
mod rbac;
mod registry;
pub mod restart;
#[cfg(test)]
mod tests;
pub mod trust;
pub mod upgrade;

use k8s_openapi::api::{
    apps::v1::{DaemonSet, DaemonSetSpec},
    core::v1::{
        ConfigMapVolumeSource, EndpointAddress, EndpointPort, EndpointSubset, Endpoints,
        HostPathVolumeSource, PodSpec, PodTemplateSpec, Toleration, Volume,
    },
    discovery::v1 as discovery,
};
use kube::api::{ApiResource, ObjectMeta};

pub use self::node_job::is_node_job;
use crate::{
    Error, Manifest,
    access::Access,
    component::API_PORT,
    manifest::{map, named},
    mirrors::mirrored,
    record::Record,
    validated::ValidatedCluster,
    workload::label_selector,
};

/// The hosted cluster's namespace for all add-ons.
pub const NAMESPACE: &str = "kube-system";

/// The add-ons that every cluster has: RBAC, the `kubernetes` endpoints, the node agent, kube-proxy
/// and CoreDNS.
pub fn manifests(validated: &ValidatedCluster, access: &Access) -> Result<Vec<Manifest>, Error> {
    Ok([
        rbac::joining(&validated.id),
        rbac::tunnel(&validated.id),
        api_endpoints(validated),
        node_agent::manifests(validated, access),
        kube_proxy::manifests(validated, access)?,
        coredns::manifests(validated, access),
    ]
    .concat())
}

/// Whether `manifest` runs one of the release's images, which may never be ahead of the control plane.
pub fn follows_the_release(manifest: &Manifest) -> bool {
    let workload = (&*manifest.resource.kind, &*manifest.name);
    [("DaemonSet", kube_proxy::NAME), ("Deployment", coredns::NAME)].contains(&workload)
}

/// An add-on that a spec may ask for, and later drop. All its objects have one name.
pub struct Optional {
    /// The name of each of its objects.
    pub name: &'static str,
    /// The kinds to delete when it is dropped, besides the ConfigMap that shows that it was
    /// applied.
    pub kinds: Vec<ApiResource>,
    /// Its objects. Empty unless the spec asks for it.
    pub manifests: Vec<Manifest>,
}

/// The ingress certificate and the image registry, whether or not the spec asks for them.
pub fn optional(validated: &ValidatedCluster, record: &Record) -> [Optional; 2] {
    [ingress::add_on(validated, record), registry::add_on(validated, record)]
}

/// Points the `kubernetes` Service at the address that the node agent serves on every worker.
fn api_endpoints(validated: &ValidatedCluster) -> Vec<Manifest> {
    let address = validated.network.node_local_api;
    let labelled = |key, value| ObjectMeta {
        labels: Some(map([(key, value)])),
        ..named("default", "kubernetes")
    };
    let name = Some("https".to_owned());
    let port = API_PORT.into();
    let slice = discovery::EndpointSlice {
        metadata: labelled("kubernetes.io/service-name", "kubernetes"),
        address_type: if address.is_ipv4() { "IPv4" } else { "IPv6" }.into(),
        endpoints: vec![discovery::Endpoint {
            addresses: vec![address.to_string()],
            conditions: Some(discovery::EndpointConditions {
                ready: Some(true),
                ..Default::default()
            }),
            ..Default::default()
        }],
        ports: Some(vec![discovery::EndpointPort {
            name: name.clone(),
            port: Some(port),
            ..Default::default()
        }]),
    };
    let endpoints = Endpoints {
        metadata: labelled("endpointslice.kubernetes.io/skip-mirror", "true"),
        subsets: Some(vec![EndpointSubset {
            addresses: Some(vec![EndpointAddress {
                ip: address.to_string(),
                ..Default::default()
            }]),
            ports: Some(vec![EndpointPort { name, port, ..Default::default() }]),
            not_ready_addresses: None,
        }]),
    };
    vec![Manifest::new(&validated.id, slice), Manifest::new(&validated.id, endpoints)]
}

fn image(validated: &ValidatedCluster, image: &str) -> Option<String> {
    Some(mirrored(image, &validated.cluster.spec.image_content_sources))
}

/// Runs `pod` on the host network of every node, whatever the node's taints.
fn daemon_set(name: &str, pod: PodSpec) -> DaemonSet {
    let labels = map([("k8s-app", name)]);
    let any_taint = Toleration { operator: Some("Exists".into()), ..Toleration::default() };
    let spec = PodSpec {
        host_network: Some(true),
        service_account_name: Some(name.into()),
        priority_class_name: Some("system-node-critical".into()),
        node_selector: Some(map([("kubernetes.io/os", "linux")])),
        tolerations: Some(vec![any_taint]),
        ..pod
    };
    DaemonSet {
        metadata: named(NAMESPACE, name),
        spec: Some(DaemonSetSpec {
            selector: label_selector(labels.clone()),
            template: PodTemplateSpec {
                metadata: Some(ObjectMeta { labels: Some(labels), ..ObjectMeta::default() }),
                spec: Some(spec),
            },
            ..DaemonSetSpec::default()
        }),
        status: None,
    }
}

fn host_volume(name: &str, path: &str, kind: &str) -> Volume {
    let source = HostPathVolumeSource { path: path.into(), type_: Some(kind.into()) };
    Volume { name: name.into(), host_path: Some(source), ..Volume::default() }
}

fn config_volume(name: &str) -> Volume {
    let source = ConfigMapVolumeSource { name: name.into(), ..ConfigMapVolumeSource::default() };
    Volume { name: name.into(), config_map: Some(source), ..Volume::default() }
}
