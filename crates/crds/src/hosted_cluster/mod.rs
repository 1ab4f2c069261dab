//! HostedCluster: a control plane.

mod authentication;
mod autoscaling;
mod configuration;
mod etcd;
mod networking;
mod services;
mod status;
mod workloads;

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    authentication::*, autoscaling::*, configuration::*, etcd::*, networking::*, services::*,
    status::*, workloads::*,
};
use crate::{
    common::{LocalRef, Opaque, Pause, PausedUntil, ReleaseRef},
    platform::ClusterPlatform,
    schema::{DNS_NAME_OR_EMPTY, ends_in_tld, fixed_at_creation, immutable, not_removable, rule},
};

/// The issuer of service account tokens when `spec.issuerURL` is left out.
pub const DEFAULT_ISSUER_URL: &str = "https://kubernetes.default.svc";

/// The cluster that the user asks for. Hangar never writes here.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hypershift.openshift.io",
    version = "v1beta1",
    kind = "HostedCluster",
    namespaced,
    status = "HostedClusterStatus",
    shortname = "hc",
    shortname = "hcs",
    doc = "A Kubernetes cluster whose control plane runs as pods in the namespace \
           <namespace>-<name>. NodePools give it workers.",
    derive = "PartialEq",
    printcolumn(
        name = "Version",
        type_ = "string",
        json_path = r#".status.version.history[?(@.state=="Completed")].version"#
    ),
    printcolumn(
        name = "CP Version",
        type_ = "string",
        json_path = r#".status.controlPlaneVersion.history[?(@.state=="Completed")].version"#
    ),
    printcolumn(name = "KubeConfig", type_ = "string", json_path = ".status.kubeconfig.name"),
    printcolumn(
        name = "Progress",
        type_ = "string",
        json_path = r#".status.version.history[?(@.state!="")].state"#
    ),
    printcolumn(
        name = "Available",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Available")].status"#
    ),
    printcolumn(
        name = "Progressing",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Progressing")].status"#
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Available")].message"#
    ),
    printcolumn(
        name = "CP Progress",
        type_ = "string",
        json_path = ".status.controlPlaneVersion.history[0].state",
        priority = "1"
    ),
    printcolumn(
        name = "DP Progress",
        type_ = "string",
        json_path = ".status.version.history[0].state",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = not_removable("infraID"),
    transform = not_removable("clusterID"),
    transform = not_removable("secretEncryption"),
    transform = fixed_at_creation("services"),
)]
pub struct HostedClusterSpec {
    /// The Kubernetes version to run.
    pub release: ReleaseRef,
    /// The control plane's version, where it differs from that of the add-ons on the workers.
    pub control_plane_release: Option<ReleaseRef>,
    /// Where the workers come from.
    pub platform: ClusterPlatform,
    /// `HighlyAvailable` runs three etcd members and API servers on separate hosts.
    /// `SingleReplica` runs one of each.
    #[serde(default = "AvailabilityPolicy::highly_available")]
    #[schemars(transform = immutable)]
    pub controller_availability_policy: AvailabilityPolicy,
    /// How many replicas of CoreDNS run on the workers: one, or two on separate nodes.
    #[serde(default)]
    pub infrastructure_availability_policy: AvailabilityPolicy,
    /// The cluster's address ranges and pod network.
    #[serde(default)]
    pub networking: Networking,
    /// How the control plane is published. Without an entry, Hangar picks what works on this
    /// management cluster for the API, and the tunnel goes the same way.
    #[serde(default)]
    #[schemars(length(max = 6), transform = immutable, transform = services::hosts_are_qualified)]
    pub services: Vec<ServicePublishing>,
    /// Where the cluster's state is stored.
    #[serde(default)]
    pub etcd: Etcd,
    /// The key that encrypts Secrets in etcd. Without one, Hangar generates a key.
    pub secret_encryption: Option<SecretEncryption>,
    /// A Secret with `.dockerconfigjson`, for the images of the control plane and the workers.
    pub pull_secret: Option<LocalRef>,
    /// A Secret whose `id_rsa.pub` holds the public keys that may log in to new workers.
    pub ssh_key: Option<LocalRef>,
    /// Labels that management nodes must have to run the control plane.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 20))]
    pub node_selector: BTreeMap<String, String>,
    /// Taints of management nodes that the control plane tolerates.
    #[serde(default)]
    #[schemars(length(max = 25))]
    pub tolerations: Vec<Toleration>,
    /// Extra labels for the control plane's pods.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 20))]
    pub labels: BTreeMap<String, String>,
    /// Suspends changes to the cluster: `"true"`, or until an RFC 3339 time. Deletion proceeds.
    pub paused_until: Option<PausedUntil>,
    /// The issuer in service account tokens.
    #[serde(rename = "issuerURL", default = "default_issuer_url")]
    #[schemars(
        length(max = 255),
        transform = immutable,
        transform = rule("isURL(self)", "must be a URL such as https://issuer.example.com"),
    )]
    pub issuer_url: String,
    /// A Secret whose `key` holds the PEM private key that signs service account tokens. Without
    /// one, Hangar generates a key.
    pub service_account_signing_key: Option<LocalRef>,
    /// A Secret whose `webhook-kubeconfig` says where to send audit events.
    pub audit_webhook: Option<LocalRef>,
    /// A further name for the API. It goes into the serving certificate and into the kubeconfig
    /// `<name>-custom-admin-kubeconfig`; the DNS record is yours to make.
    #[serde(rename = "kubeAPIServerDNSName")]
    #[schemars(length(max = 253), pattern(DNS_NAME_OR_EMPTY), transform = ends_in_tld)]
    pub kube_api_server_dns_name: Option<String>,
    /// Mirrors that workers pull images from. They do not apply to the control plane.
    #[serde(default)]
    #[schemars(length(max = 255))]
    pub image_content_sources: Vec<ImageContentSource>,
    /// A ConfigMap whose `ca-bundle.crt` holds CAs that new workers trust.
    pub additional_trust_bundle: Option<LocalRef>,
    /// Settings of the API server, authentication and the proxy.
    pub configuration: Option<Configuration>,
    /// ConfigMaps and Secrets of manifests that Hangar keeps applied to the cluster.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub custom_manifests: Vec<ManifestSource>,
    /// How pools with `autoScaling` grow and shrink.
    pub autoscaling: Option<Autoscaling>,
    /// Gives the cluster the names `api.<name>.<baseDomain>` and `*.apps.<name>.<baseDomain>`.
    pub dns: Option<Dns>,
    /// Keeps credentials and the platform's endpoint in the cluster, where the platform's own CSI
    /// driver looks for them. The driver itself is yours to bring.
    pub storage_driver: Option<StorageDriver>,
    /// Runs an image registry in the cluster, which its workers know as `localhost:5000`.
    pub image_registry: Option<ImageRegistry>,
    /// A name for the cluster's infrastructure. Hangar finds resources by a random mark instead.
    #[serde(rename = "infraID")]
    #[schemars(
        length(min = 1, max = 253),
        pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"),
        transform = immutable,
    )]
    pub infra_id: Option<String>,
    /// A UUID for OpenShift's telemetry.
    #[serde(rename = "clusterID")]
    #[schemars(
        length(min = 36, max = 36),
        pattern(r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"),
        transform = immutable,
    )]
    pub cluster_id: Option<String>,
    /// Asks for FIPS-validated cryptography, which Hangar refuses because it cannot provide it.
    #[schemars(transform = immutable)]
    pub fips: Option<bool>,
    /// OpenShift's optional components. Stored, not acted on.
    #[schemars(transform = immutable)]
    pub capabilities: Option<Opaque>,
    /// OpenShift's update channel. Stored, not acted on.
    #[schemars(length(min = 1, max = 100))]
    pub channel: Option<String>,
    /// OpenShift's update service. Stored, not acted on.
    pub update_service: Option<String>,
    /// Where OpenShift's operator catalogs run. Stored, not acted on.
    #[schemars(length(max = 63), transform = immutable)]
    pub olm_catalog_placement: Option<String>,
    /// Settings of OpenShift's operators. Stored, not acted on.
    pub operator_configuration: Option<Opaque>,
    /// OpenShift's monitoring. Stored, not acted on.
    pub monitoring: Option<Opaque>,
    /// Karpenter. Stored, not acted on.
    pub auto_node: Option<Opaque>,
}

fn default_issuer_url() -> String {
    DEFAULT_ISSUER_URL.into()
}

/// How many replicas a group of components runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AvailabilityPolicy {
    /// Several, on separate hosts.
    HighlyAvailable,
    /// One of each component.
    #[default]
    SingleReplica,
}

impl AvailabilityPolicy {
    fn highly_available() -> Self {
        Self::HighlyAvailable
    }
}

/// As in a pod's spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Toleration {
    /// The taint's key. Empty, with the operator `Exists`, matches every taint.
    pub key: Option<String>,
    /// `Equal`, the default, or `Exists`.
    pub operator: Option<String>,
    /// The taint's value, for `Equal`.
    pub value: Option<String>,
    /// The taint's effect. Empty matches every effect.
    pub effect: Option<String>,
    /// How long a pod stays on a node after a `NoExecute` taint appears.
    pub toleration_seconds: Option<i64>,
}

/// How Secrets are encrypted in etcd.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = rule("self.type != 'aescbc' || has(self.aescbc)", "type aescbc needs the aescbc block"))]
pub struct SecretEncryption {
    /// `aescbc`. Hangar refuses `kms`.
    #[serde(rename = "type")]
    pub kind: SecretEncryptionType,
    /// The keys, for type `aescbc`.
    pub aescbc: Option<Aescbc>,
    /// A key management service, for type `kms`.
    pub kms: Option<Opaque>,
}

/// The provider that encrypts Secrets in etcd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SecretEncryptionType {
    /// An external key management service, which Hangar refuses.
    Kms,
    /// AES-CBC, with keys from Secrets.
    Aescbc,
}

/// The keys that encrypt Secrets with AES-CBC.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Aescbc {
    /// A Secret whose `key` holds the 16, 24 or 32 bytes that encrypt new writes. Hangar keeps
    /// every earlier key, so what they encrypted stays readable.
    pub active_key: LocalRef,
    /// A Secret with a further key that only decrypts.
    pub backup_key: Option<LocalRef>,
}

/// A registry or repository, and the mirrors that workers pull its images from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ImageContentSource {
    /// A registry or repository, such as `registry.k8s.io`.
    #[schemars(length(max = 255))]
    pub source: String,
    /// What replaces it in image names. Hangar uses the first.
    #[serde(default)]
    #[schemars(length(max = 255), inner(length(max = 255)))]
    pub mirrors: Vec<String>,
}

/// A ConfigMap or Secret in the cluster's namespace. Each of its keys holds YAML documents.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ManifestSource {
    /// `ConfigMap` or `Secret`.
    #[serde(default)]
    pub kind: SourceKind,
    /// The object's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// The kind of an object that a spec reads data from.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum SourceKind {
    /// A ConfigMap in the cluster's namespace.
    #[default]
    ConfigMap,
    /// A Secret in the cluster's namespace.
    Secret,
}

/// The DNS domain of a cluster's API and applications.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dns {
    /// The domain under which the cluster's names are made.
    #[schemars(
        length(max = 253),
        pattern(DNS_NAME_OR_EMPTY),
        transform = ends_in_tld,
        transform = rule("oldSelf == '' || self == oldSelf", "cannot be changed once set: restore the old value"),
    )]
    pub base_domain: String,
    /// What goes before `baseDomain`. The default is the cluster's name.
    #[schemars(length(max = 253), pattern(DNS_NAME_OR_EMPTY), transform = ends_in_tld, transform = immutable)]
    pub base_domain_prefix: Option<String>,
    /// The public DNS zone.
    #[serde(rename = "publicZoneID")]
    #[schemars(length(min = 1, max = 258))]
    pub public_zone_id: Option<String>,
    /// The private DNS zone.
    #[serde(rename = "privateZoneID")]
    #[schemars(length(min = 1, max = 265))]
    pub private_zone_id: Option<String>,
}

impl HostedCluster {
    /// The pause that `spec.pausedUntil` puts in force at `now`, if any.
    pub fn pause(&self, now: Timestamp) -> Option<Pause> {
        self.spec.paused_until.as_ref()?.at(now)
    }
}
