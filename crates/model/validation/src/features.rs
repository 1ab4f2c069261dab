//! The things that a platform may or may not offer.

use std::fmt;

use serde::Serialize;

/// How far a feature can be relied on, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum SupportLevel {
    /// Off.
    Unavailable,
    /// On, and untested.
    Unsupported,
    DevPreview,
    TechPreview,
    Supported,
}

impl fmt::Display for SupportLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Machines,
    SingleReplicaControlPlane,
    NetworkTypeSelection,
    CustomManifests,
    Oidc,
    Proxy,
    Autoscaling,
    AutoRepair,
    InPlaceUpgrades,
    UserManagedLoadBalancer,
    IngressVip,
    ServiceLoadBalancers,
    StorageDriver,
    Day2Hosts,
    AdditionalNtpSources,
    SecurityGroups,
    SpotInstances,
    LiveMigration,
}

impl Feature {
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
        self.names().0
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
        f.write_str(self.names().1)
    }
}
