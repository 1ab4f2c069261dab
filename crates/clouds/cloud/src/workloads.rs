//! What a platform does for the workloads in a cluster.

use std::collections::BTreeMap;

use ipnet::IpNet;

use crate::Error;

/// The ways in to a cluster's machines. Nothing else of a tenant's Service reaches a backend.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exposure {
    /// By a key of letters and digits.
    pub balancers: BTreeMap<String, Balancer>,
    /// The node port that the management cluster's router sends the cluster's applications to.
    pub ingress: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Balancer {
    /// The `namespace/name` of the Service that asks for it.
    pub service: String,
    pub ports: Vec<Port>,
    /// Empty admits all.
    pub allowed_clients: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    /// `TCP`, `UDP` or `SCTP`.
    pub protocol: &'static str,
    pub port: u16,
    pub node_port: u16,
}

/// Where a load balancer is reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ingress {
    pub ip: Option<String>,
    pub hostname: Option<String>,
}

/// The Secret that a cluster's owner names for its storage driver.
pub struct DriverLogin {
    pub name: String,
    pub keys: BTreeMap<String, String>,
}

impl DriverLogin {
    pub fn require(&self, key: &str) -> Result<&str, Error> {
        let missing =
            || Error::invalid(format!("the Secret {} has no key {key}: add it", self.name));
        self.keys.get(key).map(String::as_str).ok_or_else(missing)
    }
}

/// What a storage driver reads, under the names that its own manifests use.
pub struct DriverSetup {
    pub namespace: &'static str,
    pub secret: DriverConfig,
    pub config_map: Option<DriverConfig>,
}

pub struct DriverConfig {
    pub name: &'static str,
    pub data: BTreeMap<String, String>,
}

impl DriverConfig {
    pub fn new<'a>(name: &'static str, data: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self {
            name,
            data: data.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
        }
    }
}
