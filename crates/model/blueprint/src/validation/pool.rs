//! A NodePool, against its cluster and what it names.

use hangar_crds::{
    HostedCluster, NodePool,
    machine::MachineTemplate,
    release::{ReleaseSpec, Version},
};
use hangar_validation::new_problems_in_pool;

use super::{Finding, Findings, RELEASE};
use crate::{
    inputs::{InputError, NodeInputs},
    machine::template,
    machine_config::MachineConfig,
    release::{Pinned, check_skew, resolve},
};

/// What a caller knows about a pool, beyond its spec.
#[derive(Default)]
pub struct PoolFacts<'a> {
    /// The pool as it is stored.
    pub earlier: Option<&'a NodePool>,
    /// The HostedCluster that it belongs to, if that exists.
    pub cluster: Option<&'a HostedCluster>,
    /// The API server's version, which limits the pool's.
    pub control_plane: Option<Version>,
    /// The releases that the cluster has pinned.
    pub pinned: &'a [&'a Pinned],
    /// The Releases on the management cluster.
    pub releases: &'a [ReleaseSpec],
    /// The cluster-wide settings for workers. If None, the template is made without any.
    pub node: Option<&'a NodeInputs>,
}

impl<'a> PoolFacts<'a> {
    /// With the control plane that the cluster's spec asks for, whether or not that runs yet.
    pub fn asked_by(cluster: Option<&'a HostedCluster>, releases: &'a [ReleaseSpec]) -> Self {
        let control_plane = cluster.and_then(|HostedCluster { spec, .. }| {
            let asked = spec.control_plane_release.as_ref().unwrap_or(&spec.release);
            Some(resolve(&asked.image, [], releases).ok()?.spec.version)
        });
        Self { cluster, control_plane, releases, ..Self::default() }
    }
}

/// What the pool's new machines are made from. `config` is what its ConfigMaps were read as.
pub fn validate_pool(
    pool: &NodePool,
    config: Result<MachineConfig, InputError>,
    facts: &PoolFacts,
) -> Result<MachineTemplate, Findings> {
    let name = &pool.spec.release.image;
    let release = resolve(name, facts.pinned.iter().copied(), facts.releases);
    let version = release.as_ref().ok().map(|release| release.spec.version);
    let mut invalid = new_problems_in_pool(pool, facts.earlier);
    invalid.append(
        hangar_validation::validate_pool(pool, facts.cluster, version).err().unwrap_or_default(),
    );
    let mut found: Vec<_> = invalid.or(()).err().map(Finding::Invalid).into_iter().collect();
    let config = config.map_err(|error| found.push(error.into())).unwrap_or_default();

    let release = release.and_then(|Pinned { spec, .. }| {
        facts.control_plane.map_or(Ok(()), |version| check_skew(spec.version, version))?;
        // A pin holds the version. Node images and downloads matter only to new machines, so they
        // follow the Release, where an admin can fix them.
        let live = resolve(name, [], facts.releases).ok().map(|live| live.spec);
        Ok(live.filter(|live| live.version == spec.version).unwrap_or(spec))
    });
    let made = release.map_err(|error| Finding::Release(RELEASE, error)).and_then(|release| {
        let made = template(pool, facts.node.unwrap_or(&NodeInputs::default()), &config, &release)?;
        config.check_for(pool, made.user_data)?;
        Ok(made)
    });

    let mut found = found.into_iter();
    match found.next() {
        Some(first) => Err(Findings { first, rest: found.chain(made.err()).collect() }),
        None => Ok(made?),
    }
}
