//! The components of a control plane, and the names and ports by which they reach each other.

use std::fmt;

use hangar_crds::{HostedCluster, hosted_cluster::AvailabilityPolicy, names::ClusterId};
use serde::{Deserialize, Serialize};

use self::Component::Etcd;

/// The port that API servers listen on, in their pods and on each worker's local address.
pub const API_PORT: u16 = 6443;
pub(crate) const ETCD_CLIENT_PORT: u16 = 2379;
pub(crate) const ETCD_PEER_PORT: u16 = 2380;
/// The port that tunnel pods listen on for API servers.
pub(crate) const EGRESS_PORT: u16 = 8090;
/// The port that tunnel pods listen on for node agents.
pub(crate) const AGENT_PORT: u16 = 8091;

/// The Service, and so the host name, by which API servers reach the tunnel.
pub(crate) const TUNNEL_EGRESS: &str = "tunnel-egress";
/// The name of etcd's volume claim template.
pub(crate) const ETCD_DATA_VOLUME: &str = "data";

/// The user as which the API server calls kubelets.
pub(crate) const API_SERVER_USER: &str = "system:kube-apiserver";
/// The user as which the API server calls aggregated APIs.
pub(crate) const FRONT_PROXY_USER: &str = "front-proxy-client";
/// The user as which the tunnel watches the hosted cluster's Nodes.
pub(crate) const TUNNEL_USER: &str = "system:hangar-tunnel";
/// The group of every bootstrap token.
pub(crate) const BOOTSTRAP_GROUP: &str = "system:bootstrappers:hangar";

/// One of the programs that a control plane runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    /// etcd, the only one that runs as a StatefulSet.
    Etcd,
    /// kube-apiserver.
    ApiServer,
    /// kube-controller-manager.
    ControllerManager,
    /// kube-scheduler.
    Scheduler,
    /// Hangar's tunnel server, which carries the API server's connections to workers.
    Tunnel,
}

impl Component {
    /// Every component, each after those that it depends on.
    pub const ALL: [Self; 5] =
        [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler, Self::Tunnel];

    /// Whether its image comes from the release. A cluster is available once all of those run.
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

    /// The inverse of [`Self::name`].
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

/// The API server's name inside the management cluster.
pub(crate) fn internal_host(cluster: &ClusterId) -> String {
    format!("{}.{}.svc", Component::ApiServer, cluster.control_plane_namespace())
}

/// The names and addresses of one etcd member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdMember {
    /// The member's name, which is also its pod's.
    pub name: String,
    /// Its DNS name under etcd's headless Service.
    pub host: String,
}

impl EtcdMember {
    /// The member with this StatefulSet ordinal.
    pub fn new(cluster: &ClusterId, ordinal: impl std::fmt::Display) -> Self {
        Self::named(cluster, format!("{Etcd}-{ordinal}"))
    }

    pub(crate) fn named(cluster: &ClusterId, name: String) -> Self {
        Self { host: format!("{name}.{Etcd}.{}.svc", cluster.control_plane_namespace()), name }
    }

    /// The URL at which it serves API servers and other clients.
    pub fn client_url(&self) -> String {
        format!("https://{}:{ETCD_CLIENT_PORT}", self.host)
    }

    /// The URL at which it serves the other members.
    pub fn peer_url(&self) -> String {
        format!("https://{}:{ETCD_PEER_PORT}", self.host)
    }

    /// The name of its PVC.
    pub fn pvc_name(&self) -> String {
        format!("{ETCD_DATA_VOLUME}-{}", self.name)
    }
}

/// A control plane's size class, which sets its resource requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Size {
    /// The class that a cluster starts in, tuned to use little memory.
    #[default]
    Small,
    /// Requests about eight times as much as the small class.
    Medium,
    /// Requests about four times as much as the medium class.
    Large,
}

impl Size {
    /// Every class, smallest first.
    pub const ALL: [Self; 3] = [Self::Small, Self::Medium, Self::Large];
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
