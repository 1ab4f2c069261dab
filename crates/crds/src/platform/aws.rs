//! Amazon Web Services.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    common::{LocalRef, Opaque},
    schema::{rule, rule_for_edits},
};

const TAG: &str = "^[-0-9A-Za-z_.:/=+@]+$";

/// A cluster's settings for workers on EC2.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    /// The workers' region.
    #[schemars(length(max = 255))]
    pub region: String,
    /// A Secret with an access key. Without one, Hangar assumes `rolesRef.nodePoolManagementARN`.
    pub credentials_secret: Option<LocalRef>,
    /// A ConfigMap whose `ca-bundle.crt` verifies the endpoints. Without one, the system's roots.
    pub trust_bundle: Option<LocalRef>,
    /// The IAM roles of the cluster's components.
    pub roles_ref: Option<Roles>,
    /// The VPC, and a default subnet.
    pub cloud_provider_config: Option<CloudProviderConfig>,
    /// Who can reach the API. Hangar refuses anything but `Public`.
    #[serde(default)]
    pub endpoint_access: EndpointAccess,
    /// Tags for the cluster's resources.
    #[serde(default)]
    #[schemars(length(max = 25))]
    pub resource_tags: Vec<Tag>,
    /// Endpoints to use in place of Amazon's own.
    #[serde(default)]
    #[schemars(length(max = 50))]
    pub service_endpoints: Vec<ServiceEndpoint>,
    /// Principals that may use a private endpoint.
    #[serde(default)]
    #[schemars(length(max = 25), inner(length(max = 255)))]
    pub additional_allowed_principals: Vec<String>,
    /// Whether pools of several architectures are expected.
    pub multi_arch: Option<bool>,
    /// A VPC of another account. Stored, not acted on.
    #[serde(rename = "sharedVPC")]
    pub shared_vpc: Option<Opaque>,
    /// The queue that announces spot interruptions.
    #[serde(rename = "terminationHandlerQueueURL")]
    #[schemars(length(max = 512))]
    pub termination_handler_queue_url: Option<String>,
}

/// The ARNs of the IAM roles that a cluster's components assume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Roles {
    /// The role that makes and deletes instances.
    #[serde(rename = "nodePoolManagementARN")]
    #[schemars(length(max = 2048))]
    pub node_pool_management: Option<String>,
    /// The role of a cloud controller manager.
    #[serde(rename = "kubeCloudControllerARN")]
    #[schemars(length(max = 2048))]
    pub kube_cloud_controller: Option<String>,
    /// The role of OpenShift's control plane operator.
    #[serde(rename = "controlPlaneOperatorARN")]
    #[schemars(length(max = 2048))]
    pub control_plane_operator: Option<String>,
    /// The role of OpenShift's image registry.
    #[serde(rename = "imageRegistryARN")]
    #[schemars(length(max = 2048))]
    pub image_registry: Option<String>,
    /// The role of OpenShift's ingress operator.
    #[serde(rename = "ingressARN")]
    #[schemars(length(max = 2048))]
    pub ingress: Option<String>,
    /// The role of OpenShift's network operator.
    #[serde(rename = "networkARN")]
    #[schemars(length(max = 2048))]
    pub network: Option<String>,
    /// The role of a storage driver.
    #[serde(rename = "storageARN")]
    #[schemars(length(max = 2048))]
    pub storage: Option<String>,
}

/// The VPC that a cluster's workers run in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CloudProviderConfig {
    /// The VPC's id.
    #[schemars(length(max = 255))]
    pub vpc: String,
    /// The subnet for load balancers.
    pub subnet: Option<ResourceRef>,
    /// That subnet's zone.
    #[schemars(length(max = 255))]
    pub zone: Option<String>,
}

/// The networks from which a cluster's API can be reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EndpointAccess {
    /// A public endpoint only.
    #[default]
    Public,
    /// A public endpoint and AWS PrivateLink, which Hangar refuses.
    PublicAndPrivate,
    /// AWS PrivateLink only, which Hangar refuses.
    Private,
}

/// A tag for AWS resources.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tag {
    /// The tag's key: letters, digits and `-_.:/=+@`.
    #[schemars(length(min = 1, max = 128), pattern(TAG))]
    pub key: String,
    /// The tag's value, of the same characters.
    #[schemars(length(min = 1, max = 256), pattern(TAG))]
    pub value: String,
    /// On a cluster's tag: whether a pool may give it another value.
    pub override_policy: Option<OverridePolicy>,
}

/// Whether a pool's tag may override the cluster's tag with the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::plain_enum)]
pub enum OverridePolicy {
    /// A pool may give the tag another value.
    Allow,
    /// The cluster's value applies to every pool.
    Deny,
}

/// A URL to use for one AWS service, in place of Amazon's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceEndpoint {
    /// The service, such as `ec2`.
    #[schemars(length(max = 255))]
    pub name: String,
    /// Its URL.
    #[schemars(length(max = 2048), pattern(r"^https://"))]
    pub url: String,
}

/// A resource, by its id or by filters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(transform = rule(
    "!has(self.id) || !has(self.filters) || size(self.filters) == 0",
    "set id or filters, not both",
))]
pub struct ResourceRef {
    /// The resource's id.
    #[schemars(length(max = 255))]
    pub id: Option<String>,
    /// EC2 filters that find it.
    #[schemars(length(max = 50))]
    pub filters: Vec<Filter>,
}

/// A filter, as EC2's `Describe` calls take it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Filter {
    /// The filter, such as `tag:Name`.
    #[schemars(length(max = 255))]
    pub name: String,
    /// Any of these matches.
    #[schemars(length(max = 50), inner(length(max = 255)))]
    pub values: Vec<String>,
}

/// A pool's settings for EC2 instances.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    /// The instance type, such as `m6a.large`.
    #[schemars(length(max = 255))]
    pub instance_type: String,
    /// The instances' subnet.
    #[schemars(transform = rule_for_edits(
        "has(self.id) && self.id.startsWith('subnet-') || has(self.filters) && size(self.filters) > 0",
        "names no subnet: set an id such as subnet-0123456789abcdef0, or filters",
    ))]
    pub subnet: ResourceRef,
    /// The node image. Without one, the release's.
    #[schemars(length(max = 255))]
    pub ami: Option<String>,
    /// The node image's operating system.
    pub image_type: Option<ImageType>,
    /// The instances' IAM instance profile.
    #[schemars(length(max = 255))]
    pub instance_profile: Option<String>,
    /// The instances' security groups.
    #[serde(default)]
    #[schemars(length(max = 50))]
    pub security_groups: Vec<ResourceRef>,
    /// Each instance's disk.
    pub root_volume: Option<Volume>,
    /// Tags for the pool's resources.
    #[serde(default)]
    #[schemars(length(max = 25))]
    pub resource_tags: Vec<Tag>,
    /// Tenancy, reservations and spot.
    pub placement: Option<Placement>,
}

/// The operating system of a node image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::plain_enum)]
pub enum ImageType {
    /// A Linux image.
    Linux,
    /// A Windows image, which needs `arch: amd64`.
    Windows,
}

/// The EBS volume that an instance boots from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    /// The size in GiB.
    #[schemars(range(min = 8))]
    pub size: i64,
    /// The volume type, such as `gp3`.
    #[serde(rename = "type")]
    #[schemars(length(max = 255))]
    pub kind: String,
    /// Provisioned operations per second.
    pub iops: Option<i64>,
    /// Whether it is encrypted.
    pub encrypted: Option<bool>,
    /// The KMS key that encrypts it.
    #[schemars(length(max = 2048))]
    pub encryption_key: Option<String>,
}

/// Where a pool's instances are placed, and how they are bought.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = rule(
        "!has(self.capacityReservation) || self.?tenancy.orValue('default') != 'host'",
        "a capacityReservation cannot be used with tenancy: host",
    ),
    transform = rule(
        "!has(self.spot) || self.?marketType.orValue('') == 'Spot'",
        "spot needs marketType: Spot",
    ),
    transform = rule(
        "self.?marketType.orValue('') != 'Spot' || !has(self.capacityReservation) && self.?tenancy.orValue('default') == 'default'",
        "marketType: Spot takes no capacityReservation, and only tenancy: default",
    ),
)]
pub struct Placement {
    /// Whether the instances share their hardware.
    pub tenancy: Option<Tenancy>,
    /// How the instances are bought.
    pub market_type: Option<MarketType>,
    /// For `marketType: Spot`.
    pub spot: Option<Spot>,
    /// Reserved capacity to launch into.
    pub capacity_reservation: Option<CapacityReservation>,
}

/// Whether instances share their hardware with other AWS accounts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(transform = crate::schema::plain_enum)]
pub enum Tenancy {
    /// Shared hardware.
    Default,
    /// Dedicated Instances, on hardware that only this account uses.
    Dedicated,
    /// A Dedicated Host.
    Host,
}

/// How instances are bought.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::plain_enum)]
pub enum MarketType {
    /// The empty string, which means the same as no market type.
    #[serde(rename = "")]
    Unset,
    /// At the on-demand price.
    OnDemand,
    /// From spare capacity, which AWS can take back.
    Spot,
    /// From a Capacity Block that was reserved for a period.
    CapacityBlocks,
}

/// Settings for Spot Instances.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spot {
    /// The most to pay, in dollars an hour. Without one, the on-demand price.
    #[schemars(length(min = 1, max = 20), pattern(r"^[0-9]+(\.[0-9]+)?$"))]
    pub max_price: Option<String>,
}

/// The EC2 capacity reservation that instances launch into.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(
    "!has(self.id) || !(self.?preference.orValue('') in ['Open', 'None'])",
    "an id cannot be used with the preferences Open and None",
))]
pub struct CapacityReservation {
    /// The reservation.
    #[schemars(length(max = 20), pattern(r"^cr-[0-9a-f]{17}$"))]
    pub id: Option<String>,
    /// The older place for `placement.marketType`.
    pub market_type: Option<MarketType>,
    /// What to do when no reservation has room.
    pub preference: Option<ReservationPreference>,
}

/// Whether instances use capacity reservations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::plain_enum)]
pub enum ReservationPreference {
    /// The empty string, which means the same as no preference.
    #[serde(rename = "")]
    Unset,
    /// They use no reservation, even if one matches.
    None,
    /// They launch only into a reservation.
    CapacityReservationsOnly,
    /// They use an open reservation that matches, or else on-demand capacity.
    Open,
}
