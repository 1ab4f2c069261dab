//! A HostedCluster, against its past, its pools and what it names.

use hangar_crds::{
    HostedCluster, NodePool,
    hosted_cluster::{NetworkType, Running},
    release::{ReleaseSpec, Version},
};
use hangar_validation::{Network, Problems, new_problems_in_cluster};
use kube::ResourceExt;

use super::{Finding, Findings, RELEASE};
use crate::{
    inputs::{Contents, InputError, Inputs},
    record::Record,
    release::{
        Pinned, ReleaseError, check_etcd_upgrade, check_pool, check_skew, check_upgrade, resolve,
    },
};

/// What a caller knows about a cluster, beyond its spec.
#[derive(Default)]
pub struct ClusterFacts<'a> {
    /// The cluster as it was last accepted or, for those who cannot read its record, stored.
    pub earlier: Option<&'a HostedCluster>,
    /// The versions and the network type that have run.
    pub running: Running,
    /// The cluster's record, which pins the releases that have run.
    pub record: Option<&'a Record>,
    /// The Releases on the management cluster.
    pub releases: &'a [ReleaseSpec],
    /// The Secrets and ConfigMaps that the spec names. If None, all count as missing.
    pub contents: Option<&'a Contents>,
    /// The cluster's NodePools.
    pub pools: &'a [PoolVersions],
    /// Whether it has any Machine, in which case its pod network cannot be swapped.
    pub has_machines: bool,
}

/// The versions of a NodePool, which a control plane upgrade must not leave too far behind.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolVersions {
    /// The NodePool's name.
    pub name: String,
    /// Its `spec.release.image`.
    pub release: String,
    /// From its status. None until that reports a version.
    pub oldest_kubelet: Option<Version>,
}

impl From<&NodePool> for PoolVersions {
    fn from(pool: &NodePool) -> Self {
        let oldest_kubelet = pool.status.as_ref().and_then(|s| s.version.as_ref()?.parse().ok());
        Self { name: pool.name_any(), release: pool.spec.release.image.clone(), oldest_kubelet }
    }
}

/// What validating a cluster has parsed and looked up.
pub struct ResolvedSpec {
    /// `spec.networking`, parsed and with its defaults.
    pub network: Network,
    /// What the spec's Secrets, ConfigMaps and annotations hold.
    pub inputs: Inputs,
    /// The release that `spec.release` names.
    pub release: Pinned,
    /// From `spec.controlPlaneRelease`, or else the same as `release`.
    pub control_plane_release: Pinned,
}

/// What `record` knows of a cluster's past. The cluster's status repeats it for everyone else.
pub fn running(record: &Record) -> Running {
    Running {
        kubernetes_version: record.newest_version_run,
        etcd_version: record.maintenance.newest_etcd_run,
        network_type: record.accepted.as_ref().map(|last| last.spec.networking.network_type),
    }
}

/// Checks a cluster's spec, and looks up its releases and inputs.
pub fn validate_cluster(
    cluster: &HostedCluster,
    facts: &ClusterFacts,
) -> Result<ResolvedSpec, Findings> {
    let releases = releases(cluster, facts);
    let version = releases.as_ref().ok().map(|[_, control_plane]| control_plane.spec.version);
    let mut invalid = Problems::default();
    let mut missing = Problems::default();
    let network = hangar_validation::validate_cluster(cluster, version)
        .map_err(|problems| invalid.append(problems));
    let inputs = Inputs::read(cluster, facts.contents.unwrap_or(&Contents::new()));
    let inputs = inputs.map_err(|error| match error {
        InputError::Invalid(problems) => invalid.append(problems),
        InputError::Missing(problems) => missing.append(problems),
    });
    invalid.append(new_problems_in_cluster(cluster, facts.earlier));
    invalid.append(check_network_type(cluster, facts));

    // What only the user can fix is reported before what may resolve itself.
    let Some(network) = network.ok().filter(|_| invalid.is_empty()) else {
        return Err(Findings { first: invalid.into(), rest: releases.err().into_iter().collect() });
    };
    let [release, control_plane_release] = releases?;
    let inputs = inputs.map_err(|()| Finding::Inputs(InputError::Missing(missing)))?;
    Ok(ResolvedSpec { network, inputs, release, control_plane_release })
}

/// Every type but `Other` is Hangar's own network, so a change among those changes nothing.
fn check_network_type(cluster: &HostedCluster, facts: &ClusterFacts) -> Problems {
    let is_other = |kind| kind == NetworkType::Other;
    let asked = cluster.spec.networking.network_type;
    match facts.running.network_type {
        Some(running) if facts.has_machines && is_other(running) != is_other(asked) => {
            Problems::one(
                "spec.networking.networkType",
                format!(
                    "cannot change from {running:?} to {asked:?} while the cluster has machines, whose \
                 pods would lose their network: restore {running:?}, or first hibernate the cluster \
                 or scale its pools to 0"
                ),
            )
        }
        _ => Problems::default(),
    }
}

/// The cluster's release, and its control plane's.
fn releases(cluster: &HostedCluster, facts: &ClusterFacts) -> Result<[Pinned; 2], Finding> {
    let ClusterFacts { record, releases, .. } = *facts;
    let pinned = record.iter().flat_map(|record| [&record.release, &record.control_plane_release]);
    // Until a release has run, its Release may need fixing, so the pin is only a fallback.
    let has_run =
        |reference: &str| record.is_some_and(|record| record.releases_run.contains(reference));
    let lookup = |reference: &str| match resolve(reference, [], releases) {
        Ok(live) if !has_run(reference) => Ok(live),
        _ => resolve(reference, pinned.clone(), releases),
    };
    let at = |path| move |error| Finding::Release(path, error);

    let spec = &cluster.spec;
    let (path, asked) = match &spec.control_plane_release {
        Some(own) => ("spec.controlPlaneRelease.image", own),
        None => (RELEASE, &spec.release),
    };
    let control_plane = lookup(&asked.image).map_err(at(path))?;
    check_upgrade_path(&control_plane.spec, facts).map_err(at(path))?;
    let release = lookup(&spec.release.image).map_err(at(RELEASE))?;
    check_skew(release.spec.version, control_plane.spec.version).map_err(at(RELEASE))?;
    Ok([release, control_plane])
}

fn check_upgrade_path(
    control_plane: &ReleaseSpec,
    facts: &ClusterFacts,
) -> Result<(), ReleaseError> {
    let Running { kubernetes_version, etcd_version, .. } = facts.running;
    let to = control_plane.version;
    if let Some(from) = kubernetes_version {
        check_upgrade(from, to)?;
        // Once the new minor has run there is no way back, and holding the rest up would help nobody.
        for pool in facts.pools.iter().filter(|_| to.minors_ahead_of(from) > 0) {
            let asked = resolve(&pool.release, [], facts.releases).map(|r| r.spec.version);
            let oldest = asked.into_iter().chain(pool.oldest_kubelet).min();
            oldest.map_or(Ok(()), |workers| check_pool(&pool.name, workers, to))?;
        }
    }
    etcd_version.map_or(Ok(()), |from| check_etcd_upgrade(from, &control_plane.images.etcd))
}

#[cfg(test)]
mod tests {
    use hangar_crds::backup::RESTORE_FROM;
    use serde_json::json;

    use super::*;
    use crate::samples::{cluster, releases};

    fn refusal(cluster: &HostedCluster, facts: ClusterFacts) -> String {
        let checked = validate_cluster(cluster, &ClusterFacts { releases: &releases(), ..facts });
        checked.err().map(|all| all.problems(Finding::is_refusal).to_string()).unwrap_or_default()
    }

    #[test]
    fn the_pod_network_changes_only_without_machines() {
        use NetworkType::{Calico, OVNKubernetes, Other};
        for (from, to, has_machines, is_refused) in [
            (OVNKubernetes, Other, true, true),
            (Other, Calico, true, true),
            (OVNKubernetes, Other, false, false),
            (OVNKubernetes, Calico, true, false),
            (Other, Other, true, false),
        ] {
            let running = Running { network_type: Some(from), ..Running::default() };
            let cluster = cluster(json!({ "networking": { "networkType": to } }));
            let said =
                refusal(&cluster, ClusterFacts { running, has_machines, ..Default::default() });
            assert_eq!(said.contains(&format!("restore {from:?}")), is_refused, "{said}");
        }
    }

    #[test]
    fn what_may_arrive_later_is_no_refusal_and_hides_none() {
        let late = json!({ "release": { "image": "late" }, "pullSecret": { "name": "late" } });
        let mut cluster = cluster(late);
        assert_eq!(refusal(&cluster, ClusterFacts::default()), "");
        cluster.annotations_mut().insert("hangar.dev/hibernate".into(), "yes".into());
        assert_eq!(
            refusal(&cluster, ClusterFacts::default()),
            r#"metadata.annotations[hangar.dev/hibernate]: write "true" or "false""#
        );
    }

    #[test]
    fn a_new_cluster_with_a_malformed_request_to_restore_is_refused() {
        let mut cluster = cluster(json!({}));
        cluster.annotations_mut().insert(RESTORE_FROM.into(), "s3://bucket/nightly".into());
        assert!(refusal(&cluster, ClusterFacts::default()).contains("write a Backup's name"));
    }
}
