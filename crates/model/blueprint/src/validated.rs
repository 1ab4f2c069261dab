//! A cluster whose spec has passed validation: what everything else is rendered from.

use std::collections::BTreeSet;

use hangar_crds::{
    HostedCluster,
    hosted_cluster::{Endpoint, ImageContentSource},
    names::ClusterId,
};
use hangar_validation::{Network, Problems};
use ipnet::IpNet;

use crate::{
    component::{
        Component::{self, Etcd},
        EtcdMember, internal_host,
    },
    inputs::Inputs,
    maintenance::MaintenanceState,
    manifest::{comma_separated, named, strings},
    release::{Pinned, version_in_tag},
    strategy::{self, Publishing},
};

/// The installation's settings for NetworkPolicies.
#[derive(Clone, Debug, Default)]
pub struct IsolationSettings {
    /// Whether NetworkPolicies are rendered at all.
    pub is_enabled: bool,
    /// Address ranges that no tenant's pod may reach.
    pub denied: Vec<IpNet>,
}

/// The installation's settings, which apply to every cluster.
#[derive(Clone, Debug, Default)]
pub struct OperatorConfig {
    /// Hangar's own image, which runs as the node agent and as the tunnel.
    pub agent_image: String,
    /// The image that a cluster with `spec.imageRegistry` runs.
    pub registry_image: String,
    /// Mirrors for images that run on the management cluster, where a tenant's mirrors do not
    /// apply.
    pub control_plane_mirrors: Vec<ImageContentSource>,
    /// Whether pods leave their user IDs unset. OpenShift gives each namespace its IDs, and refuses
    /// pods that choose their own.
    pub assigns_user_ids: bool,
    /// How APIs and tunnels may be published.
    pub publishing: strategy::Settings,
    /// How tenants' networks are kept apart.
    pub isolation: IsolationSettings,
}

/// A valid spec, with everything that it names looked up.
#[derive(Clone)]
pub struct ValidatedCluster {
    /// The HostedCluster's namespace and name.
    pub id: ClusterId,
    /// The HostedCluster, with the spec that is in force.
    pub cluster: HostedCluster,
    /// `spec.networking`, parsed and with its defaults.
    pub network: Network,
    /// The strategies chosen for the API and the tunnel.
    pub publishing: Publishing,
    /// What the spec's Secrets, ConfigMaps and annotations hold.
    pub inputs: Inputs,
    /// The release that the add-ons run.
    pub release: Pinned,
    /// From `spec.controlPlaneRelease`, or else the same as `release`.
    pub control_plane_release: Pinned,
    /// The installation's settings.
    pub operator_config: OperatorConfig,
    /// The size class, hibernation and etcd recovery to render.
    pub maintenance: MaintenanceState,
}

impl ValidatedCluster {
    /// Metadata for an object in the control plane namespace.
    pub(crate) fn named(&self, name: &str) -> kube::api::ObjectMeta {
        named(&self.id.control_plane_namespace(), name)
    }

    /// Whether it serves no API, being hibernated or owned elsewhere. In the second case etcd keeps
    /// running, for a last backup.
    pub fn is_stopped(&self) -> bool {
        self.maintenance.is_asleep || self.cluster.is_owned_elsewhere()
    }

    /// The names under which its releases are pinned.
    pub fn release_names(&self) -> BTreeSet<String> {
        [&self.release, &self.control_plane_release].map(|pinned| pinned.reference.clone()).into()
    }

    /// `spec.kubeAPIServerDNSName`, unless it is missing or empty.
    pub fn custom_dns_name(&self) -> Option<&str> {
        self.cluster.spec.kube_api_server_dns_name.as_deref().filter(|name| !name.is_empty())
    }

    /// The names by which the cluster's own components call the API, trusting only the cluster's
    /// CA.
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

    fn etcd_members(&self) -> impl Iterator<Item = EtcdMember> {
        (0..Etcd.replicas(&self.cluster)).map(|ordinal| EtcdMember::new(&self.id, ordinal))
    }

    /// Whether its etcd is 3.6 or later. An image with no version in its tag is assumed to be 3.5.
    pub(crate) fn has_etcd_3_6(&self) -> bool {
        let version = version_in_tag(&self.control_plane_release.spec.images.etcd);
        version.is_some_and(|version| (version.major, version.minor) >= (3, 6))
    }

    pub(crate) fn etcd_client_urls(&self) -> String {
        comma_separated(self.etcd_members().map(|member| member.client_url()))
    }

    pub(crate) fn etcd_names(&self) -> Vec<String> {
        let members = self.etcd_members().map(|member| member.host);
        members.chain(strings(["localhost", "127.0.0.1"])).collect()
    }
}
