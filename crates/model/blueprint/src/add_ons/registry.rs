//! An image registry, which the node agent serves on each worker's loopback.
//!
//! Container runtimes pull from there without TLS, so no worker needs configuring or replacing.
//! The registry cannot ask for a login on writes alone, so two run on the one volume: one that anyone
//! may read, and one with a login that takes pushes.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use hangar_crds::hosted_cluster::ImageRegistry;
use ipnet::IpAdd;
use k8s_openapi::api::{
    apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy},
    core::v1::{
        ConfigMap, Container, KeyToPath, PersistentVolumeClaim, PersistentVolumeClaimSpec,
        PersistentVolumeClaimVolumeSource, PodSecurityContext, PodSpec, PodTemplateSpec, Probe,
        Secret, SecretVolumeSource, Service, ServiceSpec, Volume, VolumeMount,
        VolumeResourceRequirements,
    },
};
use kube::api::{ApiResource, ObjectMeta};
use sha2::{Digest, Sha256};

use super::{NAMESPACE, Optional, config_volume, image};
use crate::{
    Manifest,
    manifest::{map, named, secret, strings},
    record::Record,
    validated::ValidatedCluster,
    workload::{
        NON_ROOT, http_probe, label_selector, mount, resource_requests,
        restricted_security_context, service_port,
    },
};

const NAME: &str = "hangar-registry";
const PORT: u16 = 5000;
const PUSH_PORT: u16 = 5001;
const USER: &str = "push";
/// bcrypt's minimum. A password of 128 random bits needs no stretching.
const BCRYPT_COST: u32 = 4;

/// The address of the registry's Service: the one after cluster DNS's. Kubernetes allocates such
/// low addresses last.
pub(super) fn address(validated: &ValidatedCluster) -> SocketAddr {
    let host: IpAddr = match validated.network.dns_service {
        IpAddr::V4(dns) => dns.saturating_add(1).into(),
        IpAddr::V6(dns) => dns.saturating_add(1).into(),
    };
    SocketAddr::new(host, PORT)
}

pub(super) fn add_on(validated: &ValidatedCluster, record: &Record) -> Optional {
    let id = &validated.id;
    let manifests = validated.cluster.spec.image_registry.as_ref().map(|asked| {
        let config = ConfigMap {
            metadata: named(NAMESPACE, NAME),
            data: Some(map([
                ("pull.yml", include_str!("registry-pull.yml")),
                ("push.yml", include_str!("registry-push.yml")),
            ])),
            ..ConfigMap::default()
        };
        vec![
            Manifest::new(id, config),
            Manifest::new(id, login(validated, record)),
            Manifest::new(id, pvc(asked)),
            Manifest::new(id, service(validated)),
            Manifest::new(id, deployment(validated)),
        ]
    });
    // The PVC is not deleted, so that the images survive a mistake in the spec.
    let kinds = vec![
        ApiResource::erase::<Deployment>(&()),
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<Secret>(&()),
    ];
    Optional { name: NAME, kinds, manifests: manifests.unwrap_or_default() }
}

/// The login for pushes. It is derived from the key that signs tokens, so it is restored and
/// rotated with that key.
fn login(validated: &ValidatedCluster, record: &Record) -> Secret {
    let key = record.token_keys.signing_key(validated).pem();
    let derive = |purpose: &str| {
        let digest = Sha256::digest([NAME, purpose, &record.mark, key].join("\n"));
        digest.first_chunk::<16>().copied().unwrap_or_default()
    };
    let password = hex::encode(derive("password"));
    // Only a cost out of range fails, and an empty file would admit nobody.
    let hash = bcrypt::hash_with_salt(&password, BCRYPT_COST, derive("salt"));
    let htpasswd = hash.map(|hash| format!("{USER}:{hash}\n")).unwrap_or_default();
    let files = map([("username", USER), ("password", &password), ("htpasswd", &htpasswd)]);
    let type_ = Some("kubernetes.io/basic-auth".into());
    Secret { type_, ..secret(named(NAMESPACE, NAME), files) }
}

fn labels() -> BTreeMap<String, String> {
    map([("k8s-app", NAME)])
}

/// With no class named, Kubernetes fills in the default, even one that is made later.
fn pvc(asked: &ImageRegistry) -> PersistentVolumeClaim {
    let requests = Some([("storage".into(), asked.size.clone())].into());
    let spec = PersistentVolumeClaimSpec {
        access_modes: Some(strings(["ReadWriteOnce"])),
        resources: Some(VolumeResourceRequirements { requests, limits: None }),
        ..PersistentVolumeClaimSpec::default()
    };
    PersistentVolumeClaim { metadata: named(NAMESPACE, NAME), spec: Some(spec), status: None }
}

fn service(validated: &ValidatedCluster) -> Service {
    let spec = ServiceSpec {
        cluster_ip: Some(address(validated).ip().to_string()),
        selector: Some(labels()),
        ports: Some(vec![
            service_port("http", "TCP", PORT.into()),
            service_port("push", "TCP", PUSH_PORT.into()),
        ]),
        ..ServiceSpec::default()
    };
    Service { metadata: named(NAMESPACE, NAME), spec: Some(spec), status: None }
}

fn deployment(validated: &ValidatedCluster) -> Deployment {
    let spec = DeploymentSpec {
        replicas: Some(1),
        // Only one node at a time can mount the volume.
        strategy: Some(DeploymentStrategy { type_: Some("Recreate".into()), rolling_update: None }),
        selector: label_selector(labels()),
        template: PodTemplateSpec {
            metadata: Some(ObjectMeta { labels: Some(labels()), ..ObjectMeta::default() }),
            spec: Some(pod(validated)),
        },
        ..DeploymentSpec::default()
    };
    Deployment { metadata: named(NAMESPACE, NAME), spec: Some(spec), status: None }
}

fn server(
    validated: &ValidatedCluster,
    name: &str,
    port: u16,
    mut mounts: Vec<VolumeMount>,
) -> Container {
    mounts.push(mount(NAME, "/etc/registry"));
    Container {
        name: name.into(),
        image: image(validated, &validated.operator_config.registry_image),
        command: Some(strings(["registry", "serve", &format!("/etc/registry/{name}.yml")])),
        resources: Some(resource_requests("10m", "32Mi")),
        security_context: Some(restricted_security_context(&[])),
        volume_mounts: Some(mounts),
        readiness_probe: Some(Probe {
            period_seconds: Some(2),
            ..http_probe("HTTP", port.into(), "/")
        }),
        ..Container::default()
    }
}

fn pod(validated: &ValidatedCluster) -> PodSpec {
    let images = mount("data", "/var/lib/registry");
    let read_only = VolumeMount { read_only: Some(true), ..images.clone() };
    let hash = KeyToPath { key: "htpasswd".into(), path: "htpasswd".into(), mode: None };
    let login = SecretVolumeSource {
        secret_name: Some(NAME.into()),
        items: Some(vec![hash]),
        ..SecretVolumeSource::default()
    };
    let login = Volume { name: "login".into(), secret: Some(login), ..Volume::default() };
    let pvc = PersistentVolumeClaimVolumeSource { claim_name: NAME.into(), read_only: None };
    let data =
        Volume { name: "data".into(), persistent_volume_claim: Some(pvc), ..Volume::default() };
    PodSpec {
        containers: vec![
            server(validated, "pull", PORT, vec![read_only]),
            server(validated, "push", PUSH_PORT, vec![images, mount("login", "/etc/login")]),
        ],
        volumes: Some(vec![config_volume(NAME), data, login]),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(NON_ROOT),
            fs_group: Some(NON_ROOT),
            fs_group_change_policy: Some("OnRootMismatch".into()),
            ..PodSecurityContext::default()
        }),
        automount_service_account_token: Some(false),
        // The registry reads every variable that starts with `REGISTRY_` as a setting.
        enable_service_links: Some(false),
        node_selector: Some(map([("kubernetes.io/os", "linux")])),
        ..PodSpec::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::samples::{settled, validated};

    #[test]
    fn each_cluster_has_a_lasting_login_of_its_own() {
        let validated = validated(json!({}));
        let record = settled(&validated);
        let another = settled(&validated);
        let read = |record, key: &str| {
            String::from_utf8(login(&validated, record).data.unwrap()[key].0.clone()).unwrap()
        };
        let htpasswd = read(&record, "htpasswd");
        let hash = htpasswd.trim().strip_prefix("push:").unwrap();
        assert!(bcrypt::verify(read(&record, "password"), hash).unwrap());
        assert!(!bcrypt::verify(read(&another, "password"), hash).unwrap());
        assert_eq!(read(&record, "htpasswd"), htpasswd);
    }
}
