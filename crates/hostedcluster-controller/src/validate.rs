//! Decides whether a cluster can proceed.

use hangar_blueprint::{
    inputs::InputError,
    record,
    release::ReleaseError,
    strategy::Publishing,
    validated::{OperatorConfig, ValidatedCluster},
    validation::{ClusterFacts, Finding, ResolvedSpec, running, validate_cluster},
};
use hangar_crds::{HostedCluster, conditions::reason};
use hangar_validation::Problems;

use crate::{
    observe::Observed,
    restore::{Request, Restoring},
};

/// Why nothing is changed for now. What already runs keeps running.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Blocked {
    #[error("{0}")]
    Invalid(Problems),
    #[error("{0}")]
    MissingInput(Problems),
    #[error("{0}")]
    Release(ReleaseError),
    #[error("{0}")]
    ForeignNamespace(String),
    #[error("waiting for the namespace {0} to finish terminating")]
    TerminatingNamespace(String),
    #[error(
        "the Secret {0}/{secret} is gone, and new keys could not read this cluster's data: \
         restore the Secret or a Backup, or delete the HostedCluster to start afresh",
        secret = record::SECRET
    )]
    LostRecord(String),
    #[error("{}", .0.condition.message)]
    Restoring(Restoring),
}

impl Blocked {
    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::Invalid(_) => reason::INVALID_CONFIGURATION,
            Self::MissingInput(_) => reason::SECRET_NOT_FOUND,
            Self::Release(_) => reason::INVALID_IMAGE,
            Self::ForeignNamespace(_) => "NamespaceConflict",
            Self::TerminatingNamespace(_) => "NamespaceTerminating",
            Self::LostRecord(_) => "RecordLost",
            Self::Restoring(open) => open.condition.reason,
        }
    }

    /// Whether it may clear up with no edit, as when GitOps has not yet applied the whole
    /// repository.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::MissingInput(_)
                | Self::Release(ReleaseError::Unknown { .. })
                | Self::TerminatingNamespace(_)
        ) || matches!(self, Self::Restoring(open) if !open.is_refused())
    }
}

impl From<Finding> for Blocked {
    fn from(finding: Finding) -> Self {
        match finding {
            Finding::Release(_, error) => Self::Release(error),
            Finding::Inputs(InputError::Missing(problems)) => Self::MissingInput(problems),
            other => Self::Invalid(other.problems()),
        }
    }
}

pub(crate) fn validate(
    cluster: &HostedCluster,
    observed: &Observed,
    operator_config: &OperatorConfig,
) -> Result<ValidatedCluster, Blocked> {
    let record = observed.record();
    let earlier = record.map(|record| record.in_force(cluster));
    let facts = ClusterFacts {
        earlier: earlier.as_ref(),
        running: record.map(running).unwrap_or_default(),
        record,
        releases: &observed.releases,
        contents: Some(&observed.contents),
        pools: &observed.pools,
        has_machines: observed.machines > 0,
    };
    let valid = match validate_cluster(cluster, &facts).map_err(|found| found.first.into()) {
        Err(invalid @ Blocked::Invalid(_)) => return Err(invalid),
        other => other,
    };
    check_namespace(cluster, observed)?;
    let ResolvedSpec { network, inputs, release, control_plane_release } = valid?;
    let chosen = record.and_then(|record| record.api_strategy.as_ref());
    let publishing = Publishing::choose(
        cluster,
        &network,
        &operator_config.publishing,
        &observed.published,
        chosen,
    )
    .map_err(Blocked::Invalid)?;

    let validated = ValidatedCluster {
        id: cluster.id(),
        cluster: cluster.clone(),
        network,
        publishing,
        inputs,
        release,
        control_plane_release,
        operator_config: operator_config.clone(),
        maintenance: record.map(|record| record.maintenance.clone()).unwrap_or_default(),
    };
    check_names(&validated, observed).map_err(Blocked::Invalid)?;
    Ok(validated)
}

fn check_namespace(cluster: &HostedCluster, observed: &Observed) -> Result<(), Blocked> {
    let id = cluster.id();
    let workloads = &observed.workloads;
    let has_run = cluster.completed_version().is_some()
        || !workloads.pvcs.is_empty()
        || !workloads.rollouts.is_empty();
    match &observed.namespace {
        Some(namespace) if namespace.is_terminating => {
            Err(Blocked::TerminatingNamespace(id.control_plane_namespace()))
        }
        Some(namespace) if !namespace.is_for(&id) => {
            Err(Blocked::ForeignNamespace(namespace.refusal(&id)))
        }
        _ if has_run && observed.record.is_none() && Request::open(cluster, observed).is_none() => {
            Err(Blocked::LostRecord(id.control_plane_namespace()))
        }
        _ => Ok(()),
    }
}

fn check_names(validated: &ValidatedCluster, observed: &Observed) -> Result<(), Problems> {
    let published = observed.endpoints(validated).api.ok();
    let mut problems =
        validated.check_named_certificates(published.as_ref()).err().unwrap_or_default();
    for name in &observed.taken_secrets {
        let message = format!(
            "the kubeconfig goes in the Secret {name}, which exists and is not this cluster's: delete \
             it, or give the cluster another name"
        );
        problems.add("metadata.name", message);
    }
    problems.or(())
}

#[cfg(test)]
mod tests {
    use hangar_blueprint::validation::PoolVersions;
    use kube::ResourceExt;
    use serde_json::json;

    use super::*;
    use crate::{
        observe::StoredRecord,
        plan::plan,
        samples::{NOW, cluster, operator_config, running},
    };

    #[test]
    fn a_lost_record_is_not_replaced_over_existing_data() {
        let cluster = cluster(json!({}));
        let observed = Observed { record: None, ..running(&cluster) };
        let blocked = validate(&cluster, &observed, &operator_config()).err();
        assert_eq!(blocked, Some(Blocked::LostRecord("clusters-one".into())));
    }

    #[test]
    fn a_cluster_that_lost_its_namespace_is_not_silently_made_anew() {
        let entry =
            json!({ "image": "i", "version": "1.34.3", "state": "Completed", "startedTime": NOW });
        let version = json!({ "desired": entry, "history": [entry] });
        let mut cluster = cluster(json!({}));
        cluster.status = serde_json::from_value(json!({ "controlPlaneVersion": version })).unwrap();
        let blocked = validate(&cluster, &Observed::default(), &operator_config()).err();
        assert_eq!(blocked, Some(Blocked::LostRecord("clusters-one".into())));
    }

    #[test]
    fn an_upgrade_that_never_ran_can_be_fixed_or_undone_but_not_built_on() {
        let on =
            |minor| cluster(json!({ "release": { "image": format!("kubernetes:v1.{minor}") } }));
        let mut observed = running(&on(31));
        let record =
            plan(&validate(&on(32), &observed, &operator_config()).unwrap(), &observed, NOW)
                .unwrap()
                .record;
        observed.record = Some(StoredRecord { record, resource_version: None });
        observed.releases.iter_mut().for_each(|release| release.images.etcd = "fixed".into());

        let etcd_on = |minor| {
            Some(validate(&on(minor), &observed, &operator_config()).ok()?.release.spec.images.etcd)
        };
        assert_eq!([31, 32, 33].map(etcd_on), [Some("fixed".into()), Some("fixed".into()), None]);
    }

    #[test]
    fn an_upgrade_is_refused_for_a_pool_left_behind_or_a_jump_of_etcd() {
        let refusal = |release: &str, kubelet: &str, etcd: &str| {
            let mut observed =
                running(&cluster(json!({ "release": { "image": "kubernetes:v1.33" } })));
            let release = format!("kubernetes:{release}");
            let oldest_kubelet = kubelet.parse().ok();
            observed.pools.push(PoolVersions { name: "old".into(), release, oldest_kubelet });
            observed.record.as_mut().unwrap().record.maintenance.newest_etcd_run =
                etcd.parse().ok();
            let blocked = validate(&cluster(json!({})), &observed, &operator_config()).err();
            blocked.map(|blocked| blocked.to_string()).unwrap_or_default()
        };
        assert_eq!(refusal("v1.31", "1.31.4", "3.5.0"), "");
        assert!(refusal("v1.30", "", "3.5.0").contains("the NodePool old is at 1.30.3"));
        assert!(refusal("v1.33", "1.30.1", "3.5.0").contains("the NodePool old is at 1.30.1"));
        assert!(refusal("v1.33", "", "3.6.0").contains("etcd runs 3.6.0 and cannot go to 3.5.16"));
    }

    #[test]
    fn a_stray_annotation_stays_on_a_cluster_from_before_specs_were_recorded() {
        let mut cluster = cluster(json!({}));
        let mut observed = running(&cluster);
        cluster.annotations_mut().insert("hangar.dev/team".into(), "a".into());
        assert!(matches!(
            validate(&cluster, &observed, &operator_config()),
            Err(Blocked::Invalid(_))
        ));

        observed.record.as_mut().unwrap().record.accepted = None;
        let validated = validate(&cluster, &observed, &operator_config()).unwrap();
        let record = plan(&validated, &observed, NOW).unwrap().record;
        observed.record = Some(StoredRecord { record, resource_version: None });
        assert!(validate(&cluster, &observed, &operator_config()).is_ok());
    }

    #[test]
    fn a_running_cluster_keeps_its_pinned_release_and_cannot_go_back() {
        let mut observed = running(&cluster(json!({})));
        let older = cluster(json!({ "release": { "image": "kubernetes:v1.33" } }));
        let blocked = validate(&older, &observed, &operator_config()).err().unwrap();
        assert!(
            matches!(blocked, Blocked::Release(ReleaseError::Downgrade { .. }))
                && !blocked.is_transient()
        );

        observed.releases.clear();
        assert!(validate(&cluster(json!({})), &observed, &operator_config()).is_ok());
    }
}
