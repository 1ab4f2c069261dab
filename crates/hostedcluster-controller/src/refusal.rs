//! Keeps the last accepted spec in force while a newer one is refused, or waits.

use hangar_blueprint::{
    accepted::Accepted,
    inputs::Contents,
    publishing::claims,
    record::Record,
    validated::{OperatorConfig, ValidatedCluster},
};
use hangar_controller_kit::Applier;
use hangar_crds::{
    HostedCluster,
    conditions::{ConditionStatus, RECONCILIATION_SUCCEEDED},
};

use crate::{
    Error,
    observe::{Observed, Observer},
    validate::Blocked,
};

/// Why the latest spec is not applied, and what is applied instead.
pub(crate) struct Refusal {
    pub(crate) cause: Blocked,
    pub(crate) in_force: HostedCluster,
}

/// The last accepted spec, and what is observed for it. None if there is none, or it cannot be
/// applied.
pub(crate) async fn fall_back(
    observer: &Observer,
    applier: &Applier,
    operator_config: &OperatorConfig,
    latest: &HostedCluster,
    observed: &Observed,
) -> Result<Option<(ValidatedCluster, Observed)>, Error> {
    let Some(record) = with_accepted_spec(latest, observed) else { return Ok(None) };
    // It names other Secrets and hostnames than the latest spec does.
    let observed = observer.observe(applier, &record.in_force(latest)).await?;
    Ok(accepted_cluster(latest, &observed, operator_config).map(|validated| (validated, observed)))
}

/// An older record has no accepted spec. The latest spec takes its place if the status says that it
/// was applied, even where a newer rule refuses it.
fn with_accepted_spec(latest: &HostedCluster, observed: &Observed) -> Option<Record> {
    let mut record = observed.record()?.clone();
    if record.accepted.is_none() {
        latest.condition(RECONCILIATION_SUCCEEDED).filter(|reported| {
            reported.status == ConditionStatus::True
                && reported.observed_generation == latest.metadata.generation
        })?;
        record.accepted = Some(Accepted::of(latest).into());
    }
    Some(record)
}

/// The Secrets and ConfigMaps of the accepted spec are followed for as long as all are usable, so
/// that a user's certificate is still renewed. Otherwise they count as they were last accepted.
fn accepted_cluster(
    latest: &HostedCluster,
    observed: &Observed,
    operator_config: &OperatorConfig,
) -> Option<ValidatedCluster> {
    let is_terminating = observed.namespace.as_ref().is_none_or(|found| found.is_terminating);
    let may_write = !is_terminating && observed.taken_secrets.is_empty();
    let record = &with_accepted_spec(latest, observed).filter(|_| may_write)?;
    let with = |contents: &Contents| {
        record.accepted_cluster(latest, contents, operator_config, &observed.published)
    };
    with(&observed.contents)
        .filter(|validated| validated.check_named_certificates(record.endpoint.as_ref()).is_ok())
        .or_else(|| with(&record.accepted_inputs.contents()))
        // Of two clusters that ask for one hostname at the same moment, both specs are accepted.
        .filter(|validated| {
            let holders = &observed.published.holders;
            let wanted = claims(validated, record, &observed.published);
            wanted
                .iter()
                .all(|claim| holders.get(&claim.hostname).is_none_or(|id| *id == validated.id))
        })
}

#[cfg(test)]
mod tests {
    use hangar_blueprint::inputs::Reference;
    use hangar_crds::{
        hosted_cluster::SourceKind,
        names::annotation::{ETCD_QUOTA, HIBERNATE},
    };
    use jiff::SignedDuration;
    use kube::ResourceExt;
    use serde_json::json;

    use super::*;
    use crate::{
        plan::plan,
        samples::{NOW, cluster, operator_config, running, running_with},
        validate::validate,
    };

    #[test]
    fn no_part_of_a_refused_spec_is_planned_and_certificates_are_still_renewed() {
        let mut observed = running(&cluster(json!({})));
        observed.releases.clear();
        let mut latest = cluster(json!({ "nodeSelector": { "disk": "fast" } }));
        let annotations = [(ETCD_QUOTA, "4GB"), (HIBERNATE, "true")];
        latest.annotations_mut().extend(annotations.map(|(key, value)| (key.into(), value.into())));
        assert!(validate(&latest, &observed, &operator_config()).is_err());

        let validated = accepted_cluster(&latest, &observed, &operator_config()).unwrap();
        assert!(!validated.cluster.is_hibernating());
        let old = observed.record().unwrap();
        let today = plan(&validated, &observed, NOW).unwrap();
        assert_eq!((today.rolling_out, &today.record), (None, old));

        let later =
            plan(&validated, &observed, NOW + SignedDuration::from_hours(300 * 24)).unwrap();
        assert_ne!(later.record.leaves.etcd_member, old.leaves.etcd_member);
        assert_eq!(later.rolling_out, None);
    }

    #[test]
    fn a_spec_that_ran_before_any_was_recorded_stays_in_force() {
        for (status, generation, is_in_force) in
            [("True", 2, true), ("True", 1, false), ("False", 2, false)]
        {
            let mut latest = cluster(json!({}));
            let mut observed = running(&latest);
            observed.record.as_mut().unwrap().record.accepted = None;
            let reported = json!({
                "type": RECONCILIATION_SUCCEEDED, "status": status, "observedGeneration": generation,
            });
            latest.metadata.generation = Some(2);
            latest.status = serde_json::from_value(json!({ "conditions": [reported] })).unwrap();
            assert_eq!(
                accepted_cluster(&latest, &observed, &operator_config()).is_some(),
                is_in_force
            );
        }
    }

    #[test]
    fn a_secret_is_followed_while_it_is_usable_and_remembered_when_it_is_not() {
        let holding = |text: &str| {
            let reference = Reference { kind: SourceKind::Secret, name: "pull".into() };
            Contents::from([(reference, [(".dockerconfigjson".into(), text.into())].into())])
        };
        let cluster = cluster(json!({ "pullSecret": { "name": "pull" } }));
        let mut observed = running_with(&cluster, holding(r#"{"first":1}"#));
        for (contents, expected) in [
            (Contents::new(), "first"),
            (holding("not JSON"), "first"),
            (holding(r#"{"second":1}"#), "second"),
        ] {
            observed.contents = contents;
            let validated = accepted_cluster(&cluster, &observed, &operator_config()).unwrap();
            assert!(validated.inputs.node.pull_secret.unwrap().contains(expected));
        }
    }

    #[test]
    fn someone_elses_secret_is_not_overwritten_for_the_accepted_spec_either() {
        let cluster = cluster(json!({}));
        let taken_secrets = vec!["one-admin-kubeconfig".into()];
        let observed = Observed { taken_secrets, ..running(&cluster) };
        assert!(accepted_cluster(&cluster, &observed, &operator_config()).is_none());
    }
}
