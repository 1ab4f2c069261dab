//! The parts of Amazon's answers that Hangar reads.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use jiff::Timestamp;
use serde::Deserialize;

#[derive(Deserialize)]
pub(crate) struct Set<T> {
    #[serde(rename = "item", default = "Vec::new")]
    pub(crate) items: Vec<T>,
}

impl<T> Default for Set<T> {
    fn default() -> Self {
        Self { items: Vec::new() }
    }
}

/// The answer to any `Describe` call. Its set is there even when it is empty.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Page<T> {
    #[serde(
        alias = "addressesSet",
        alias = "availabilityZoneInfo",
        alias = "capacityReservationSet",
        alias = "imagesSet",
        alias = "instanceTypeOfferingSet",
        alias = "instanceTypeSet",
        alias = "internetGatewaySet",
        alias = "natGatewaySet",
        alias = "reservationSet",
        alias = "routeTableSet",
        alias = "securityGroupInfo",
        alias = "subnetSet",
        alias = "vpcSet"
    )]
    pub(crate) set: Set<T>,
    pub(crate) next_token: Option<String>,
}

/// An answer that says only that the call succeeded.
#[derive(Deserialize)]
pub(crate) struct EmptyResponse {}

/// The instances of one launch.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reservation {
    pub(crate) instances_set: Set<Instance>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Instance {
    pub(crate) instance_id: String,
    pub(crate) instance_type: Option<String>,
    pub(crate) instance_state: InstanceState,
    pub(crate) state_reason: Option<StateReason>,
    pub(crate) placement: Placement,
    private_ip_address: Option<String>,
    ipv6_address: Option<String>,
    ip_address: Option<String>,
    #[serde(default)]
    pub(crate) tag_set: Set<Tag>,
}

#[derive(Deserialize)]
pub(crate) struct InstanceState {
    pub(crate) name: String,
}

#[derive(Deserialize)]
pub(crate) struct StateReason {
    #[serde(default)]
    pub(crate) message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Placement {
    pub(crate) availability_zone: String,
}

#[derive(Deserialize)]
pub(crate) struct Tag {
    key: String,
    #[serde(default)]
    value: String,
}

impl Set<Tag> {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.items.iter().find(|tag| tag.key == key).map(|tag| tag.value.as_str())
    }
}

impl Instance {
    pub(crate) fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.placement.availability_zone, self.instance_id)
    }

    /// It stays listed for about an hour.
    pub(crate) fn is_terminated(&self) -> bool {
        self.instance_state.name == "terminated"
    }

    pub(crate) fn addresses(&self) -> Vec<IpAddr> {
        let given = [&self.private_ip_address, &self.ipv6_address, &self.ip_address];
        given.into_iter().flatten().filter_map(|address| address.parse().ok()).collect()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Image {
    pub(crate) image_id: String,
    pub(crate) image_state: String,
    pub(crate) architecture: String,
    pub(crate) creation_date: Option<String>,
    /// `windows`, or nothing.
    pub(crate) platform: Option<String>,
    pub(crate) root_device_name: Option<String>,
    #[serde(default)]
    pub(crate) block_device_mapping: Set<Mapping>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Mapping {
    pub(crate) device_name: String,
    pub(crate) ebs: Option<Ebs>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ebs {
    pub(crate) volume_size: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct InstanceType {
    pub(crate) processor_info: Processor,
    pub(crate) v_cpu_info: VirtualCpus,
    pub(crate) memory_info: Memory,
    pub(crate) gpu_info: Option<Gpus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Processor {
    pub(crate) supported_architectures: Set<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct VirtualCpus {
    pub(crate) default_v_cpus: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Memory {
    pub(crate) size_in_mi_b: u64,
}

#[derive(Deserialize)]
pub(crate) struct Gpus {
    pub(crate) gpus: Set<Gpu>,
}

#[derive(Deserialize)]
pub(crate) struct Gpu {
    pub(crate) manufacturer: String,
    #[serde(default)]
    pub(crate) count: u32,
}

#[derive(Deserialize)]
pub(crate) struct Offering {
    pub(crate) location: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CapacityReservation {
    pub(crate) state: String,
    pub(crate) instance_type: String,
    pub(crate) availability_zone: String,
    pub(crate) reservation_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Subnet {
    pub(crate) subnet_id: String,
    pub(crate) vpc_id: String,
    pub(crate) availability_zone: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Vpc {
    pub(crate) vpc_id: String,
    cidr_block_association_set: Set<Block>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Block {
    cidr_block: Ipv4Net,
    cidr_block_state: BlockState,
}

#[derive(Deserialize)]
struct BlockState {
    state: String,
}

impl Vpc {
    pub(crate) fn ranges(&self) -> impl Iterator<Item = IpNet> {
        let blocks = self.cidr_block_association_set.items.iter();
        blocks.filter(|b| b.cidr_block_state.state == "associated").map(|b| b.cidr_block.into())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SecurityGroup {
    pub(crate) group_id: String,
    pub(crate) vpc_id: Option<String>,
    #[serde(default)]
    pub(crate) ip_permissions: Set<Permission>,
    #[serde(default)]
    pub(crate) tag_set: Set<Tag>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Permission {
    pub(crate) ip_protocol: String,
    pub(crate) from_port: Option<i32>,
    pub(crate) to_port: Option<i32>,
    #[serde(default)]
    pub(crate) groups: Set<Source>,
    #[serde(default)]
    pub(crate) ip_ranges: Set<Source>,
}

#[derive(Deserialize)]
pub(crate) struct Source {
    #[serde(rename = "groupId", alias = "cidrIp")]
    pub(crate) name: Option<String>,
}

/// The answer to any call to STS.
#[derive(Deserialize)]
pub(crate) struct StsResponse<T> {
    #[serde(
        alias = "AssumeRoleResult",
        alias = "AssumeRoleWithWebIdentityResult",
        alias = "GetCallerIdentityResult"
    )]
    pub(crate) result: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Caller {
    pub(crate) account: String,
    pub(crate) arn: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Assumed {
    pub(crate) credentials: IssuedKeys,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct IssuedKeys {
    pub(crate) access_key_id: String,
    pub(crate) secret_access_key: String,
    pub(crate) session_token: String,
    pub(crate) expiration: Timestamp,
}
