//! The host controller's Service and Deployment.

use std::collections::{BTreeMap, BTreeSet};

use hangar_crds::{Provisioning, names::label};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy},
        core::v1::{
            ContainerPort, KeyToPath, PodTemplateSpec, SecretVolumeSource, Service, ServicePort,
            ServiceSpec, Volume, VolumeMount,
        },
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{Resource, api::ObjectMeta};

use crate::{
    provisioning::{NAME, credentials},
    server_settings::TLS_PORT,
};

/// The chart's PodTemplate has these labels.
pub(super) const POD_SELECTOR: &str =
    "app.kubernetes.io/name=hangar,app.kubernetes.io/component=host-controller";
const CREDENTIALS: &str = "credentials";
const CREDENTIALS_PATH: &str = "/etc/hangar/host-controller";
/// On the pod, which is replaced when its credentials change.
const CREDENTIALS_DIGEST: &str = "hangar.dev/credentials";
/// Where OpenShift keeps the hosts of its own nodes.
const MACHINE_API: &str = "openshift-machine-api";

/// The inputs of the manifests.
pub(super) struct Manifests<'a> {
    pub provisioning: &'a Provisioning,
    /// Hangar's own namespace.
    pub namespace: &'a str,
}

impl Manifests<'_> {
    pub(super) fn service(&self, annotations: &BTreeMap<String, String>) -> Service {
        let external =
            Some(self.provisioning.spec.external_ips.clone()).filter(|ips| !ips.is_empty());
        let port = |(name, port): (&str, _)| ServicePort {
            name: Some(name.into()),
            port,
            ..ServicePort::default()
        };
        let spec = ServiceSpec {
            type_: Some(if external.is_some() { "ClusterIP" } else { "LoadBalancer" }.into()),
            external_ips: external,
            // An external address works only in a family that the Service has.
            ip_family_policy: Some("PreferDualStack".into()),
            selector: Some(pod_labels()),
            ports: Some(self.ports().map(port).collect()),
            ..ServiceSpec::default()
        };
        let metadata =
            ObjectMeta { annotations: Some(annotations.clone()), ..self.owned_metadata() };
        Service { metadata, spec: Some(spec), status: None }
    }

    /// Where BMCs and agents reach the Service. Empty while it waits for its load balancer.
    pub(super) fn media_hosts(&self, service: &Service) -> Vec<String> {
        if !self.provisioning.spec.external_ips.is_empty() {
            return self.provisioning.spec.external_ips.clone();
        }
        let balancer = service.status.as_ref().and_then(|status| status.load_balancer.clone());
        let ingress = balancer.and_then(|balancer| balancer.ingress).into_iter().flatten();
        // In a fixed order, or a load balancer that shuffles them would restart the pod. BMCs are
        // given the first, so IPv6 comes last.
        let hosts = ingress.filter_map(|it| it.ip.or(it.hostname));
        let hosts: BTreeSet<_> = hosts.map(|host| (host.contains(':'), host)).collect();
        hosts.into_iter().map(|(_, host)| host).collect()
    }

    /// The chart's `pod`, with what the Provisioning adds. None if it has no container.
    pub(super) fn deployment(
        &self,
        mut pod: PodTemplateSpec,
        hosts: &[String],
        credentials_digest: String,
    ) -> Option<Deployment> {
        let annotations = pod.metadata.get_or_insert_default().annotations.get_or_insert_default();
        annotations.insert(CREDENTIALS_DIGEST.into(), credentials_digest);
        let spec = pod.spec.as_mut()?;
        spec.volumes.get_or_insert_default().push(credentials_volume());

        let container = spec.containers.first_mut()?;
        container.args.get_or_insert_default().extend(self.arguments(hosts));
        container.volume_mounts.get_or_insert_default().push(VolumeMount {
            name: CREDENTIALS.into(),
            mount_path: CREDENTIALS_PATH.into(),
            read_only: Some(true),
            ..VolumeMount::default()
        });
        container.ports.get_or_insert_default().extend(self.ports().map(|(name, port)| {
            ContainerPort { name: Some(name.into()), container_port: port, ..Default::default() }
        }));

        let spec = DeploymentSpec {
            replicas: Some(1),
            selector: LabelSelector { match_labels: Some(pod_labels()), match_expressions: None },
            // The Service must never lead to a pod that only stands by.
            strategy: Some(DeploymentStrategy {
                type_: Some("Recreate".into()),
                rolling_update: None,
            }),
            template: pod,
            ..DeploymentSpec::default()
        };
        Some(Deployment { metadata: self.owned_metadata(), spec: Some(spec), status: None })
    }

    fn arguments(&self, hosts: &[String]) -> Vec<String> {
        let mut arguments = vec![format!("--credentials={CREDENTIALS_PATH}")];
        arguments.extend(hosts.iter().map(|host| format!("--media-host={host}")));
        arguments.extend(self.ports().map(|(name, port)| format!("--{name}-port={port}")));
        if self.provisioning.spec.watch_all_namespaces != Some(true) {
            let namespaces = BTreeSet::from([self.namespace, MACHINE_API]);
            arguments.extend(namespaces.iter().map(|name| format!("--namespace={name}")));
        }
        arguments
    }

    fn ports(&self) -> impl Iterator<Item = (&'static str, i32)> {
        let is_plain = self.provisioning.spec.disable_virtual_media_tls == Some(true);
        [("tls", i32::from(TLS_PORT))].into_iter().chain(is_plain.then_some(("plain", 6180)))
    }

    /// Metadata with an owner reference. The object is then deleted with the Provisioning even if
    /// this controller has gone first, so no finalizer is needed.
    fn owned_metadata(&self) -> ObjectMeta {
        let owner = self.provisioning.owner_ref(&());
        ObjectMeta { owner_references: owner.map(|owner| vec![owner]), ..metadata() }
    }
}

pub(super) fn metadata() -> ObjectMeta {
    let mut labels = pod_labels();
    labels.insert(label::MANAGED_BY.into(), label::HANGAR.into());
    ObjectMeta { name: Some(NAME.into()), labels: Some(labels), ..ObjectMeta::default() }
}

fn pod_labels() -> BTreeMap<String, String> {
    let terms = POD_SELECTOR.split(',').filter_map(|term| term.split_once('='));
    terms.map(|(key, value)| (key.into(), value.into())).collect()
}

fn credentials_volume() -> Volume {
    let item = |file: &str| KeyToPath { key: file.into(), path: file.into(), mode: None };
    let secret = SecretVolumeSource {
        secret_name: Some(NAME.into()),
        items: Some(credentials::MOUNTED.map(item).into()),
        ..SecretVolumeSource::default()
    };
    Volume { name: CREDENTIALS.into(), secret: Some(secret), ..Volume::default() }
}
