//! What a platform does for the workloads in a cluster.

use std::collections::BTreeMap;

use ipnet::IpNet;

use crate::Error;

/// The load balancers and ingress that lead to a cluster's machines. Nothing else of a tenant's
/// Service reaches a backend.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exposure {
    /// The load balancers, by a key of letters and digits.
    pub balancers: BTreeMap<String, Balancer>,
    /// The node port that the management cluster's router sends the cluster's applications to.
    pub ingress: Option<u16>,
}

/// The load balancer for one Service of type LoadBalancer in the guest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Balancer {
    /// The `namespace/name` of the Service that asks for it.
    pub service: String,
    /// The ports that it listens on.
    pub ports: Vec<Port>,
    /// The Service's `loadBalancerSourceRanges`. An empty list admits every client.
    pub allowed_clients: Vec<IpNet>,
}

/// One port of a load balancer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    /// `TCP`, `UDP` or `SCTP`.
    pub protocol: &'static str,
    /// The port that clients connect to.
    pub port: u16,
    /// The port on the machines that the traffic is sent to.
    pub node_port: u16,
}

/// Where a load balancer is reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ingress {
    /// Its IP address, if it has one.
    pub ip: Option<String>,
    /// Its DNS name, if it has one.
    pub hostname: Option<String>,
}

/// The Secret that a cluster's owner names for its storage driver.
pub struct DriverLogin {
    /// The Secret's name, for error messages.
    pub name: String,
    /// The Secret's data, as text.
    pub keys: BTreeMap<String, String>,
}

impl DriverLogin {
    /// Returns the value of `key` in the Secret, or an error that asks for it.
    pub fn require(&self, key: &str) -> Result<&str, Error> {
        let missing =
            || Error::invalid(format!("the Secret {} has no key {key}: add it", self.name));
        self.keys.get(key).map(String::as_str).ok_or_else(missing)
    }
}

/// What a storage driver reads, under the names that its own manifests use.
pub struct DriverSetup {
    /// The namespace in the guest that the driver runs in.
    pub namespace: &'static str,
    /// The Secret with the driver's credentials.
    pub secret: DriverConfig,
    /// The ConfigMap with its other settings, if it reads one.
    pub config_map: Option<DriverConfig>,
}

/// A Secret or ConfigMap that a storage driver reads.
pub struct DriverConfig {
    /// The name that the driver's manifests refer to it by.
    pub name: &'static str,
    /// Its keys and values, not encoded.
    pub data: BTreeMap<String, String>,
}

impl DriverConfig {
    /// Makes one from pairs of a key and a value.
    pub fn new<'a>(name: &'static str, data: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self {
            name,
            data: data.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
        }
    }
}
