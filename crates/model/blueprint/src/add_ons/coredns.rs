//! CoreDNS.

use std::{collections::BTreeMap, net::IpAddr};

use hangar_crds::{hosted_cluster::AvailabilityPolicy, names::label};
use k8s_openapi::api::{
    apps::v1::{Deployment, DeploymentSpec},
    core::v1::{
        Affinity, ConfigMap, Container, PodAntiAffinity, PodSpec, PodTemplateSpec, Probe,
        SecurityContext, Service, ServiceSpec, Toleration, WeightedPodAffinityTerm,
    },
};
use kube::api::ObjectMeta;

use super::{NAMESPACE, config_volume, image, rbac, trust};
use crate::{
    Manifest,
    access::Access,
    digest,
    manifest::{map, named, strings},
    strategy::Names,
    validated::ValidatedCluster,
    workload::{
        CONFIG_DIGEST, NON_ROOT, affinity_term, http_probe, label_selector, mount,
        resource_requests, restricted_security_context, service_port,
    },
};

pub(super) const NAME: &str = "coredns";
/// The name and label by which other programs look for cluster DNS.
pub(super) const WELL_KNOWN_NAME: &str = "kube-dns";

pub(super) fn manifests(validated: &ValidatedCluster, access: &Access) -> Vec<Manifest> {
    let id = &validated.id;
    let own_zones = access.names.as_ref().map(zones).unwrap_or_default();
    let mut servers = deployment(validated, &own_zones);
    if let Some(spec) = &mut servers.spec {
        trust::annotate_for_restart(&mut spec.template, access);
    }
    let config = ConfigMap {
        metadata: named(NAMESPACE, NAME),
        data: Some(map([("Corefile", &[include_str!("Corefile"), &own_zones].concat())])),
        ..ConfigMap::default()
    };
    let watched: [(_, &[_]); 2] = [
        ("", &["endpoints", "services", "pods", "namespaces"]),
        ("discovery.k8s.io", &["endpointslices"]),
    ];
    let objects = vec![
        Manifest::new(id, config),
        Manifest::new(id, service(validated)),
        Manifest::new(id, servers),
    ];
    [rbac::read_only_account(id, NAME, &watched), objects].concat()
}

/// Corefile zones for the cluster's own names, so that they resolve without the site's DNS.
fn zones(names: &Names) -> String {
    let known = [(names.api_name(), &names.api), (names.apps_domain(), &names.apps)];
    known.iter().filter_map(|(name, target)| Some(zone(name, target.as_ref()?))).collect()
}

fn zone(name: &str, target: &str) -> String {
    let (asked, answer) = match target.parse() {
        Ok(IpAddr::V4(_)) => ("A", format!("A {target}")),
        Ok(IpAddr::V6(_)) => ("AAAA", format!("AAAA {target}")),
        Err(_) => ("ANY", format!("CNAME {target}.")),
    };
    format!(
        r#"{name}:53 {{
    errors
    template IN {asked} {{
        answer "{{{{ .Name }}}} 30 IN {answer}"
    }}
    template ANY ANY {{
        rcode NOERROR
    }}
}}
"#
    )
}

fn labels() -> BTreeMap<String, String> {
    map([("k8s-app", WELL_KNOWN_NAME)])
}

fn service(validated: &ValidatedCluster) -> Service {
    Service {
        metadata: ObjectMeta { labels: Some(labels()), ..named(NAMESPACE, WELL_KNOWN_NAME) },
        spec: Some(ServiceSpec {
            cluster_ip: Some(validated.network.dns_service.to_string()),
            selector: Some(labels()),
            ports: Some(vec![
                service_port("dns", "UDP", 53),
                service_port("dns-tcp", "TCP", 53),
                service_port("metrics", "TCP", 9153),
            ]),
            ..ServiceSpec::default()
        }),
        status: None,
    }
}

fn deployment(validated: &ValidatedCluster, own_zones: &str) -> Deployment {
    // A changed ConfigMap can take two minutes to be read, which a moved address should not wait for.
    let annotations = (!own_zones.is_empty()).then(|| map([(CONFIG_DIGEST, &digest(&own_zones))]));
    let replicas = match validated.cluster.spec.infrastructure_availability_policy {
        AvailabilityPolicy::SingleReplica => 1,
        AvailabilityPolicy::HighlyAvailable => 2,
    };
    Deployment {
        metadata: named(NAMESPACE, NAME),
        spec: Some(DeploymentSpec {
            replicas: Some(replicas),
            selector: label_selector(labels()),
            template: PodTemplateSpec {
                metadata: Some(ObjectMeta {
                    labels: Some(labels()),
                    annotations,
                    ..ObjectMeta::default()
                }),
                spec: Some(pod(validated)),
            },
            ..DeploymentSpec::default()
        }),
        status: None,
    }
}

fn pod(validated: &ValidatedCluster) -> PodSpec {
    let container = Container {
        name: NAME.into(),
        image: image(validated, &validated.release.spec.images.coredns),
        args: Some(strings(["-conf", "/etc/coredns/Corefile"])),
        resources: Some(resource_requests("50m", "70Mi")),
        security_context: Some(SecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(NON_ROOT),
            ..restricted_security_context(&["NET_BIND_SERVICE"])
        }),
        volume_mounts: Some(vec![mount(NAME, "/etc/coredns")]),
        liveness_probe: Some(Probe {
            failure_threshold: Some(6),
            ..http_probe("HTTP", 8080, "/health")
        }),
        readiness_probe: Some(Probe {
            period_seconds: Some(2),
            ..http_probe("HTTP", 8181, "/ready")
        }),
        ..Container::default()
    };
    let apart = WeightedPodAffinityTerm {
        weight: 100,
        pod_affinity_term: affinity_term(label::HOSTNAME, labels()),
    };
    let reserved_nodes = Toleration {
        key: Some("CriticalAddonsOnly".into()),
        operator: Some("Exists".into()),
        ..Toleration::default()
    };
    PodSpec {
        containers: vec![container],
        volumes: Some(vec![config_volume(NAME)]),
        service_account_name: Some(NAME.into()),
        priority_class_name: Some("system-cluster-critical".into()),
        // Use the node's resolver, since this pod is the cluster's.
        dns_policy: Some("Default".into()),
        node_selector: Some(map([("kubernetes.io/os", "linux")])),
        tolerations: Some(vec![reserved_nodes]),
        affinity: Some(Affinity {
            pod_anti_affinity: Some(PodAntiAffinity {
                preferred_during_scheduling_ignored_during_execution: Some(vec![apart]),
                required_during_scheduling_ignored_during_execution: None,
            }),
            ..Affinity::default()
        }),
        ..PodSpec::default()
    }
}
