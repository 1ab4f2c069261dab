use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{immutable, rule};

const CIDR: &str = r"^(([0-9]{1,3}\.){3}[0-9]{1,3}/[0-9]{1,2}|([0-9a-fA-F]{0,4}:){2,7}[0-9a-fA-F]{0,4}/[0-9]{1,3})$";

/// A cluster's address ranges, pod network and API address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(
    transform = rule(
        "!has(self.allocateNodeCIDRs) || self.allocateNodeCIDRs != 'Enabled' || self.networkType == 'Other'",
        "allocateNodeCIDRs: Enabled needs networkType: Other",
    ),
    transform = rule(
        "self.serviceNetwork.all(s, self.clusterNetwork.all(c, c.cidr != s.cidr))",
        "clusterNetwork and serviceNetwork need ranges of their own",
    ),
    transform = rule(
        "!has(self.machineNetwork) || self.machineNetwork.all(m, self.clusterNetwork.all(c, c.cidr != m.cidr) && self.serviceNetwork.all(s, s.cidr != m.cidr))",
        "machineNetwork needs ranges of its own",
    ),
    transform = rule(
        "self.?apiServer.?port.orValue(6443) == oldSelf.?apiServer.?port.orValue(6443)",
        "apiServer.port cannot be changed: workers would lose the API",
    ),
    // The API server cannot bound the cost of comparing strings that come out of `orValue`.
    transform = rule(
        "(has(self.apiServer) && has(self.apiServer.advertiseAddress) ? self.apiServer.advertiseAddress : '172.20.0.1') == (has(oldSelf.apiServer) && has(oldSelf.apiServer.advertiseAddress) ? oldSelf.apiServer.advertiseAddress : '172.20.0.1')",
        "apiServer.advertiseAddress cannot be changed: pods would lose the API",
    ),
)]
pub struct Networking {
    /// `Other` leaves the pod network to you. Every other value gets Hangar's own VXLAN network,
    /// which does not enforce NetworkPolicy. Only a cluster with no machines can switch.
    pub network_type: NetworkType,
    /// The pods' addresses.
    #[schemars(length(min = 1, max = 2), transform = immutable)]
    pub cluster_network: Vec<ClusterRange>,
    /// The Services' addresses.
    #[schemars(length(min = 1, max = 2), transform = immutable)]
    pub service_network: Vec<Range>,
    /// The workers' addresses.
    #[schemars(length(min = 1, max = 2), transform = immutable)]
    pub machine_network: Vec<Range>,
    /// With `networkType: Other`, whether each Node is given a `podCIDR`. It is, unless `Disabled`.
    #[serde(rename = "allocateNodeCIDRs")]
    #[schemars(transform = immutable)]
    pub allocate_node_cidrs: Option<Switch>,
    /// How the API is reached.
    pub api_server: Option<ApiServerNetworking>,
}

impl Default for Networking {
    fn default() -> Self {
        Self {
            network_type: NetworkType::OVNKubernetes,
            cluster_network: vec![ClusterRange {
                cidr: Cidr("10.132.0.0/14".into()),
                host_prefix: None,
            }],
            service_network: vec![Range { cidr: Cidr("172.31.0.0/16".into()) }],
            machine_network: Vec::new(),
            allocate_node_cidrs: None,
            api_server: None,
        }
    }
}

/// The pod network that a manifest asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::plain_enum)]
pub enum NetworkType {
    /// OpenShift's older network plugin. Hangar's own network runs in its place.
    OpenShiftSDN,
    /// Calico. Hangar's own network runs in its place.
    Calico,
    /// OpenShift's default network plugin. Hangar's own network runs in its place.
    OVNKubernetes,
    /// No pod network: the user installs one.
    Other,
}

/// A setting that is either on or off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::plain_enum)]
pub enum Switch {
    /// The setting is on.
    Enabled,
    /// The setting is off.
    Disabled,
}

/// An address range as the user wrote it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cidr(#[schemars(length(max = 43), pattern(CIDR))] pub String);

/// A range of addresses for Services or workers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Range {
    /// A range such as `172.31.0.0/16`.
    pub cidr: Cidr,
}

/// A range of addresses for pods, which is divided among the nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRange {
    /// A range such as `10.132.0.0/14`.
    pub cidr: Cidr,
    /// The prefix length of each node's share. The default is 23 for IPv4 and 64 for IPv6.
    pub host_prefix: Option<i32>,
}

/// The address, port and allowed clients of the API.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiServerNetworking {
    /// The address on every worker through which pods reach the API. The default is 172.20.0.1.
    #[schemars(length(max = 255))]
    pub advertise_address: Option<String>,
    /// The port of the API's Service, and so of its load balancer. The default is 6443.
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
    /// The only clients that the load balancer or the router admits. Include the workers.
    #[serde(rename = "allowedCIDRBlocks")]
    #[schemars(length(max = 500))]
    pub allowed_cidr_blocks: Vec<Cidr>,
}
