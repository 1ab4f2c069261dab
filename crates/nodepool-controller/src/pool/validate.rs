//! Decides whether a pool can make machines.

use hangar_blueprint::{
    inputs::InputError,
    machine::NoImage,
    machine_config::MachineConfig,
    release::ReleaseError,
    validation::{Finding, PoolFacts, validate_pool},
};
use hangar_cloud::ErrorClass;
use hangar_crds::{
    HostedCluster, NodePool, conditions::cluster::AVAILABLE, machine::MachineTemplate,
    release::ReleaseSpec,
};
use hangar_validation::Problems;

use crate::cluster::PublishedCluster;

/// Why no machine is added for now. Those that exist keep running.
#[derive(Debug, thiserror::Error)]
pub(super) enum Blocked {
    #[error("waiting for the HostedCluster {0} to exist")]
    NoCluster(String),
    #[error("waiting for the HostedCluster {0} to be available")]
    Unavailable(String),
    #[error("waiting for the HostedCluster {0} to finish its upgrade")]
    Upgrading(String),
    #[error("waiting for {0}")]
    Preparing(String),
    #[error(transparent)]
    Invalid(#[from] Problems),
    #[error(transparent)]
    Config(#[from] InputError),
    #[error(transparent)]
    Release(#[from] ReleaseError),
    #[error(transparent)]
    Image(#[from] NoImage),
    #[error(transparent)]
    Cloud(#[from] hangar_cloud::Error),
}

impl Blocked {
    /// Whether the spec is at fault, or names something that is missing. No part of it is acted on.
    pub(super) fn is_refusal(&self) -> bool {
        match self {
            Self::Invalid(_) | Self::Config(_) | Self::Release(_) | Self::Image(_) => true,
            Self::Cloud(error) => error.class == ErrorClass::Invalid,
            Self::NoCluster(_) | Self::Unavailable(_) | Self::Upgrading(_) | Self::Preparing(_) => {
                false
            }
        }
    }
}

impl From<Finding> for Blocked {
    fn from(finding: Finding) -> Self {
        match finding {
            Finding::Invalid(problems) => problems.into(),
            Finding::Inputs(error) => error.into(),
            Finding::Release(_, error) => error.into(),
            Finding::Image(error) => error.into(),
        }
    }
}

pub(super) fn validate<'a>(
    pool: &NodePool,
    cluster: Option<&HostedCluster>,
    published: Option<&'a PublishedCluster>,
    releases: &[ReleaseSpec],
    config: Result<MachineConfig, InputError>,
) -> Result<(MachineTemplate, &'a PublishedCluster), Blocked> {
    let access = published.map(|published| &published.access);
    let pinned = access.into_iter().flat_map(|a| [&a.release, &a.control_plane_release]);
    let facts = PoolFacts {
        earlier: Some(pool),
        cluster,
        control_plane: access.map(|access| access.control_plane_release.spec.version),
        pinned: &pinned.collect::<Vec<_>>(),
        releases,
        node: access.map(|access| &access.node),
    };
    let made = match validate_pool(pool, config, &facts).map_err(|found| found.first.into()) {
        Err(own @ (Blocked::Invalid(_) | Blocked::Config(_))) => return Err(own),
        other => other,
    };

    let name = || pool.spec.cluster_name.clone();
    let cluster = cluster.ok_or_else(|| Blocked::NoCluster(name()))?;
    let published = published
        .filter(|published| published.is(AVAILABLE))
        .ok_or_else(|| Blocked::Unavailable(name()))?;
    // One commit often upgrades a cluster and its pools, and the control plane has to go first.
    let asked = cluster.spec.control_plane_release.as_ref().unwrap_or(&cluster.spec.release);
    let must_wait = match &made {
        Ok(made) => {
            cluster.completed_version().is_some_and(|done| made.version.minors_ahead_of(done) > 0)
        }
        Err(Blocked::Release(error)) => {
            error.is_ahead() && asked.image != published.access.control_plane_release.reference
        }
        Err(_) => false,
    };
    if must_wait {
        return Err(Blocked::Upgrading(name()));
    }
    Ok((made?, published))
}
