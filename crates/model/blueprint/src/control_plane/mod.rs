//! A control plane's objects on the management cluster.

mod api_server;
mod audit;
mod controllers;
mod etcd;
mod kubeconfigs;
mod oidc;
mod pod;
pub mod recovery;
pub mod restore;
mod sizes;
#[cfg(test)]
mod tests;
mod tls;
mod tunnel;

use std::{collections::BTreeSet, fmt};

use hangar_crds::{
    HostedCluster,
    hosted_cluster::{AvailabilityPolicy, Endpoint, ImageContentSource},
    names::ClusterId,
};
use hangar_validation::{Network, Problems};
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;

pub use self::{
    api_server::{LOADED_KEYS, VERSION},
    etcd::EtcdMember,
};
pub(crate) use self::{
    tls::TlsSettings,
    tunnel::{EGRESS_PORT, TUNNEL_EGRESS, TUNNEL_USER},
};
use crate::{
    Error, Manifest,
    access::Access,
    inputs::Inputs,
    isolation,
    manifest::{Files, files_in, named, secret, strings},
    publishing::{self, Publishing},
    record::{MaintenanceState, Record},
    release::Pinned,
};

/// The port that API servers listen on, in their pods and on each worker's local address.
pub const API_PORT: u16 = 6443;
/// Whom kubelets see when the API server calls them.
pub(crate) const API_SERVER_USER: &str = "system:kube-apiserver";
pub(crate) const FRONT_PROXY_USER: &str = "front-proxy-client";
const PULL_SECRET: &str = "pull-secret";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    Tunnel,
}

impl Component {
    /// In the order that they depend on each other.
    pub const ALL: [Self; 5] =
        [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler, Self::Tunnel];

    /// Whether its image is the release's. A cluster is available once those run.
    pub fn is_upstream(self) -> bool {
        self != Self::Tunnel
    }

    /// The name of its program, its container, its workload and its Secret.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Tunnel => "tunnel",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|component| component.name() == name)
    }

    /// How many replicas `cluster` runs. Etcd has none when it is unmanaged.
    pub fn replicas(self, cluster: &HostedCluster) -> i32 {
        match (self, cluster.spec.controller_availability_policy) {
            (Self::Etcd, _) if cluster.spec.etcd.managed.is_none() => 0,
            (_, AvailabilityPolicy::SingleReplica) => 1,
            (Self::Etcd | Self::ApiServer, AvailabilityPolicy::HighlyAvailable) => 3,
            (_, AvailabilityPolicy::HighlyAvailable) => 2,
        }
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What the operator's installation decides for every cluster.
#[derive(Clone, Debug, Default)]
pub struct OperatorConfig {
    /// Hangar's own image, which runs as the node agent and as the tunnel.
    pub agent_image: String,
    /// What a cluster with `imageRegistry` runs.
    pub registry_image: String,
    /// For what runs on the management cluster, where a tenant's mirrors have no say.
    pub control_plane_mirrors: Vec<ImageContentSource>,
    /// OpenShift gives each namespace its user ids, and refuses pods that choose their own.
    pub assigns_user_ids: bool,
    pub publishing: publishing::Settings,
    pub isolation: isolation::Settings,
}

/// A valid spec, with everything that it names looked up.
#[derive(Clone)]
pub struct ValidatedCluster {
    pub id: ClusterId,
    pub cluster: HostedCluster,
    pub network: Network,
    pub publishing: Publishing,
    pub inputs: Inputs,
    /// For the add-ons.
    pub release: Pinned,
    pub control_plane_release: Pinned,
    pub operator_config: OperatorConfig,
    pub maintenance: MaintenanceState,
}

/// A control plane's objects, in the order to apply them.
pub struct ControlPlane {
    /// Secrets, Services and the like, which the workloads need.
    pub supporting: Vec<Manifest>,
    pub workloads: Vec<(Component, Manifest)>,
}

impl ControlPlane {
    /// Until the API has an address there is no API server: its certificate must hold that address.
    pub fn new(validated: &ValidatedCluster, record: &Record) -> Result<Self, Error> {
        let mut plane = Self { supporting: publishing::services(validated), workloads: vec![] };
        plane.supporting.extend(publishing::routes(validated, record));
        plane.supporting.extend(pull_secret(validated));
        etcd::add(&mut plane, validated, record);
        if let Some(access) = Access::new(record, &validated.inputs.node) {
            api_server::add(&mut plane, validated, record, &access.endpoint);
            controllers::add(&mut plane, validated, record)?;
            tunnel::add(&mut plane, validated, record)?;
            plane.supporting.extend(kubeconfigs::manifests(validated, record, &access.endpoint)?);
            plane.supporting.push(access.manifest(&validated.id));
        }
        Ok(plane)
    }

    pub fn workload(&self, component: Component) -> Option<&Manifest> {
        self.workloads.iter().find(|(own, _)| *own == component).map(|(_, workload)| workload)
    }

    pub fn replace_workload(&mut self, component: Component, workload: Manifest) {
        if let Some((_, old)) = self.workloads.iter_mut().find(|(own, _)| *own == component) {
            *old = workload;
        }
    }

    /// What the component's pods have mounted.
    pub fn files(&self, component: Component) -> Files {
        let found = self.supporting.iter().find(|manifest| holds_files_of(component, manifest));
        let secret = found.and_then(|manifest| Secret::deserialize(&manifest.body).ok());
        secret.map(files_in).unwrap_or_default()
    }

    /// Adds to those, or replaces them.
    pub fn add_files(&mut self, validated: &ValidatedCluster, component: Component, more: Files) {
        let files = self.files(component).into_iter().chain(more).collect();
        if let Some(old) = self.supporting.iter_mut().find(|old| holds_files_of(component, old)) {
            *old = Manifest::new(&validated.id, secret(validated.named(component.name()), files));
        }
    }
}

fn holds_files_of(component: Component, manifest: &Manifest) -> bool {
    manifest.resource.kind == "Secret" && manifest.name == component.name()
}

fn pull_secret(validated: &ValidatedCluster) -> Option<Manifest> {
    let files = [(".dockerconfigjson".into(), validated.inputs.node.pull_secret.clone()?)];
    let secret = secret(validated.named(PULL_SECRET), files.into());
    let type_ = Some("kubernetes.io/dockerconfigjson".into());
    Some(Manifest::new(&validated.id, Secret { type_, ..secret }))
}

/// The API server's name inside the management cluster.
pub fn internal_host(cluster: &ClusterId) -> String {
    format!("{}.{}.svc", Component::ApiServer, cluster.control_plane_namespace())
}

impl ValidatedCluster {
    pub(crate) fn named(&self, name: &str) -> kube::api::ObjectMeta {
        named(&self.id.control_plane_namespace(), name)
    }

    /// Whether it serves no API. The etcd of one that is owned elsewhere runs on, for a last backup.
    pub fn is_stopped(&self) -> bool {
        self.maintenance.is_asleep || self.cluster.is_owned_elsewhere()
    }

    /// The names under which its releases are pinned.
    pub fn release_names(&self) -> BTreeSet<String> {
        [&self.release, &self.control_plane_release].map(|pinned| pinned.reference.clone()).into()
    }

    pub fn custom_dns_name(&self) -> Option<&str> {
        self.cluster.spec.kube_api_server_dns_name.as_deref().filter(|name| !name.is_empty())
    }

    /// The names by which the cluster's own parts call the API, trusting only its authority.
    fn own_names(&self, endpoint: Option<&Endpoint>) -> Vec<String> {
        let mut names = strings([
            "kubernetes",
            "kubernetes.default",
            "kubernetes.default.svc",
            "kubernetes.default.svc.cluster.local",
            Component::ApiServer.name(),
            // For `kubectl port-forward`.
            "localhost",
            "127.0.0.1",
        ]);
        names.push(internal_host(&self.id));
        names.extend(strings([self.network.kubernetes_service, self.network.node_local_api]));
        names.extend(endpoint.map(|endpoint| endpoint.host.clone()));
        names
    }

    pub(crate) fn api_server_names(&self, endpoint: Option<&Endpoint>) -> Vec<String> {
        let mut names = self.own_names(endpoint);
        names.extend(self.custom_dns_name().map(String::from));
        names
    }

    /// Refuses a user's certificate for a name that workers and pods use: they would not trust it.
    pub fn check_named_certificates(&self, endpoint: Option<&Endpoint>) -> Result<(), Problems> {
        let mut problems = Problems::default();
        for (index, named) in self.inputs.named_certificates.iter().enumerate() {
            if let Some(name) = self.own_names(endpoint).iter().find(|name| named.covers(name)) {
                problems.add(
                    format!("spec.configuration.apiServer.servingCerts.namedCertificates[{index}]"),
                    format!(
                        "it would be served for {name}, where workers expect the cluster's own \
                         certificate: list other names, such as kubeAPIServerDNSName"
                    ),
                );
            }
        }
        problems.or(())
    }
}
