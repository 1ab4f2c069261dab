//! The table of features. A feature that a platform does not list is off, and it is listed only
//! once it works.

use hangar_crds::{
    common::Arch::{Amd64, Arm64, Ppc64le},
    platform::PlatformType,
};

use crate::{
    Catalog,
    Feature::{
        AdditionalNtpSources, AutoRepair, Autoscaling, CustomManifests, Day2Hosts, InPlaceUpgrades,
        IngressVip, Machines, NetworkTypeSelection, Oidc, Proxy, SecurityGroups,
        ServiceLoadBalancers, SingleReplicaControlPlane, SpotInstances, StorageDriver,
        UserManagedLoadBalancer,
    },
    FeatureSupport, Platform,
    SupportLevel::{Supported, TechPreview},
    form::questions,
    validate::{agent, aws, kubevirt, nutanix, powervc},
};

/// The platforms that Hangar supports.
pub static CATALOG: Catalog = Catalog(&[KUBEVIRT, AWS, NUTANIX, POWERVC, AGENT, NONE]);

/// Features that need only a control plane.
const CONTROL_PLANE: &[FeatureSupport] = &[
    FeatureSupport::new(SingleReplicaControlPlane, Supported),
    FeatureSupport::new(NetworkTypeSelection, Supported),
    FeatureSupport::new(CustomManifests, Supported),
    // The API server reads an authentication file by default from this version on.
    FeatureSupport::new(Oidc, Supported).since(30),
];

/// Features that need a platform on which Hangar can start machines.
const ELASTIC: &[FeatureSupport] =
    &[FeatureSupport::new(Autoscaling, TechPreview), FeatureSupport::new(AutoRepair, TechPreview)];

/// Features that need only user data.
const POOLS: &[FeatureSupport] = &[
    FeatureSupport::new(Machines, TechPreview),
    FeatureSupport::new(Proxy, TechPreview),
    FeatureSupport::new(InPlaceUpgrades, TechPreview),
    FeatureSupport::new(AdditionalNtpSources, TechPreview),
];

const OWN_HOSTS: &[FeatureSupport] = &[FeatureSupport::new(Day2Hosts, TechPreview)];

/// Features of the platforms whose workers share a network with the site.
const VIPS: &[FeatureSupport] = &[
    FeatureSupport::new(IngressVip, TechPreview),
    FeatureSupport::new(UserManagedLoadBalancer, TechPreview),
];

const STORAGE: &[FeatureSupport] = &[FeatureSupport::new(StorageDriver, TechPreview)];

const KUBEVIRT: Platform = Platform {
    kind: PlatformType::KubeVirt,
    name: "kubevirt",
    id: "KUBEVIRT_INTEGRATION",
    architectures: &[Amd64],
    offers: &[
        CONTROL_PLANE,
        POOLS,
        ELASTIC,
        STORAGE,
        &[FeatureSupport::new(ServiceLoadBalancers, TechPreview)],
    ],
    cluster_checks: &[kubevirt::check_credentials],
    pool_checks: &[kubevirt::check_networks, kubevirt::check_node_selector],
    questions: questions::KUBEVIRT,
    page: Some("kubevirt.md"),
};

const AWS: Platform = Platform {
    kind: PlatformType::AWS,
    name: "aws",
    id: "AWS_INTEGRATION",
    architectures: &[Amd64, Arm64],
    offers: &[
        CONTROL_PLANE,
        POOLS,
        ELASTIC,
        STORAGE,
        &[
            FeatureSupport::new(SecurityGroups, TechPreview),
            FeatureSupport::new(SpotInstances, TechPreview),
        ],
    ],
    cluster_checks: &[aws::check_cluster],
    pool_checks: &[aws::check_pool],
    questions: questions::AWS,
    page: Some("aws.md"),
};

const NUTANIX: Platform = Platform {
    kind: PlatformType::Nutanix,
    name: "nutanix",
    id: "NUTANIX_INTEGRATION",
    architectures: &[Amd64],
    offers: &[CONTROL_PLANE, POOLS, ELASTIC, VIPS, STORAGE],
    cluster_checks: &[nutanix::check_cluster],
    pool_checks: &[nutanix::check_pool],
    questions: questions::NUTANIX,
    page: Some("nutanix.md"),
};

const POWERVC: Platform = Platform {
    kind: PlatformType::PowerVC,
    name: "powervc",
    id: "POWERVC_INTEGRATION",
    architectures: &[Ppc64le],
    offers: &[
        CONTROL_PLANE,
        POOLS,
        ELASTIC,
        &[FeatureSupport::new(UserManagedLoadBalancer, TechPreview)],
    ],
    cluster_checks: &[powervc::check_cluster],
    pool_checks: &[powervc::check_pool],
    questions: questions::POWERVC,
    page: Some("powervc.md"),
};

const AGENT: Platform = Platform {
    kind: PlatformType::Agent,
    name: "baremetal",
    id: "BAREMETAL_PLATFORM",
    architectures: &[Amd64],
    offers: &[CONTROL_PLANE, POOLS, ELASTIC, OWN_HOSTS, VIPS],
    cluster_checks: &[agent::check_cluster],
    pool_checks: &[agent::check_pool],
    questions: questions::AGENT,
    page: Some("baremetal-pools.md"),
};

const NONE: Platform = Platform {
    kind: PlatformType::None,
    name: "none",
    id: "NONE_PLATFORM",
    architectures: &[Amd64, Arm64, Ppc64le],
    offers: &[CONTROL_PLANE, POOLS, OWN_HOSTS],
    cluster_checks: &[],
    pool_checks: &[],
    questions: &[],
    page: Some("baremetal-pools.md"),
};
