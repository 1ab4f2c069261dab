//! The things that a platform may or may not offer.

use std::fmt;

use serde::Serialize;

/// How far a feature can be relied on, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum SupportLevel {
    /// The feature is off.
    Unavailable,
    /// The feature is on, but untested.
    Unsupported,
    /// The Assisted Installer's level for an early feature that may change or go.
    DevPreview,
    /// The Assisted Installer's level for a feature that works but is not yet meant for production.
    TechPreview,
    /// The feature is tested, and meant for production.
    Supported,
}

impl fmt::Display for SupportLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Something that a platform may or may not support.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// NodePools with more than zero machines.
    Machines,
    /// `controllerAvailabilityPolicy: SingleReplica`.
    SingleReplicaControlPlane,
    /// `networkType: Other`, with which the user installs the pod network.
    NetworkTypeSelection,
    /// Applying `spec.customManifests` in the guest.
    CustomManifests,
    /// Signing in to the guest through an OIDC provider.
    Oidc,
    /// An HTTP proxy for the workers, from `spec.configuration.proxy`.
    Proxy,
    /// Sizing a NodePool within the bounds of `spec.autoScaling`.
    Autoscaling,
    /// Replacing unhealthy machines.
    AutoRepair,
    /// Upgrading machines without replacing them.
    InPlaceUpgrades,
    /// Serving the VIPs from the site's own load balancer.
    UserManagedLoadBalancer,
    /// A virtual IP address for the guest's ingress.
    IngressVip,
    /// Load balancers for the guest's Services of type LoadBalancer.
    ServiceLoadBalancers,
    /// Passing credentials to a CSI driver in the guest, from `spec.storageDriver`.
    StorageDriver,
    /// Joining hosts that the user supplies.
    Day2Hosts,
    /// Extra time servers for a pool's machines.
    AdditionalNtpSources,
    /// Attaching the user's security groups to instances.
    SecurityGroups,
    /// Running a pool on spot instances.
    SpotInstances,
    /// Moving a running VM to another host.
    LiveMigration,
}

impl Feature {
    /// Every feature, in the order of the compatibility page.
    pub const ALL: [Self; 18] = [
        Self::Machines,
        Self::SingleReplicaControlPlane,
        Self::NetworkTypeSelection,
        Self::CustomManifests,
        Self::Oidc,
        Self::Proxy,
        Self::Autoscaling,
        Self::AutoRepair,
        Self::InPlaceUpgrades,
        Self::UserManagedLoadBalancer,
        Self::IngressVip,
        Self::ServiceLoadBalancers,
        Self::StorageDriver,
        Self::Day2Hosts,
        Self::AdditionalNtpSources,
        Self::SecurityGroups,
        Self::SpotInstances,
        Self::LiveMigration,
    ];

    /// Its name in the feature API: the Assisted Installer's, where that has the same feature.
    pub fn id(self) -> &'static str {
        let (id, _) = self.names();
        id
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Machines => ("MACHINES", "making machines"),
            Self::SingleReplicaControlPlane => {
                ("SINGLE_REPLICA_CONTROL_PLANE", "a single-replica control plane")
            }
            Self::NetworkTypeSelection => ("NETWORK_TYPE_SELECTION", "a pod network of your own"),
            Self::CustomManifests => ("CUSTOM_MANIFEST", "applying custom manifests"),
            Self::Oidc => ("OIDC_AUTHENTICATION", "OIDC authentication"),
            Self::Proxy => ("PROXY", "a proxy for workers"),
            Self::Autoscaling => ("AUTOSCALING", "autoscaling"),
            Self::AutoRepair => ("AUTO_REPAIR", "automatic repair"),
            Self::InPlaceUpgrades => ("IN_PLACE_UPGRADE", "upgrading in place"),
            Self::UserManagedLoadBalancer => {
                ("USER_MANAGED_LOAD_BALANCER", "user-managed load balancing")
            }
            Self::IngressVip => ("INGRESS_VIP", "an ingress VIP"),
            Self::ServiceLoadBalancers => {
                ("SERVICE_LOAD_BALANCERS", "giving Services load balancers")
            }
            Self::StorageDriver => ("STORAGE_DRIVER", "configuring a storage driver"),
            Self::Day2Hosts => ("DAY2_HOSTS", "joining hosts of your own"),
            Self::AdditionalNtpSources => ("ADDITIONAL_NTP_SOURCE", "adding NTP sources"),
            Self::SecurityGroups => ("SECURITY_GROUPS", "using security groups"),
            Self::SpotInstances => ("SPOT_INSTANCES", "using spot instances"),
            Self::LiveMigration => ("LIVE_MIGRATION", "live migration"),
        }
    }
}

/// The subject of a sentence, such as "automatic repair".
impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (_, subject) = self.names();
        f.write_str(subject)
    }
}
