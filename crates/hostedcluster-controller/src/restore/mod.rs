//! Restores a cluster from a Backup, or starts one from a snapshot.
//!
//! ```text
//! request → a Job writes a new data directory → commit: owner, Machines, record → rejoin
//! ```
//!
//! Until the record is written, the Job is all that there is of a restore, and the cluster runs on
//! as it was. From then on the usual plan starts etcd on the new data, and [`rejoin()`] brings the
//! workers back.

mod commit;
mod job;
mod machines;
mod rejoin;
mod request;
#[cfg(test)]
mod samples;

use hangar_backup::{Service, fetch::Source};
use hangar_blueprint::{
    component::Component, control_plane::restore::JOB, inputs::Reference,
    validated::ValidatedCluster,
};
use hangar_controller_kit::{ConditionUpdate, Context, delete};
use hangar_crds::{
    Backup, HostedCluster,
    backup::{BackupPhase, RESTORE_REFUSED, RESTORE_STARTING, SNAPSHOT_CREDENTIALS},
    conditions::reason,
    hosted_cluster::SourceKind,
};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;

use self::job::State;
pub(crate) use self::{
    job::{RestoreJobs, RestoreWatches},
    rejoin::{Rejoining, rejoin},
    request::Request,
};
use crate::{
    Error,
    backups::Storage,
    observe::{Observed, Observer},
};

/// The state of a request that has not been committed, or only just.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Restoring {
    pub(crate) condition: ConditionUpdate,
    /// There is no record, or a newer one than was observed, so nothing may be planned.
    pub(crate) is_blocking: bool,
}

enum Step {
    Waiting(String),
    Refused(String),
    Committed,
}

impl Restoring {
    pub(crate) fn is_refused(&self) -> bool {
        self.condition.reason == RESTORE_REFUSED
    }

    /// What failed, if trying again could help.
    pub(crate) fn retry(&self) -> Option<String> {
        (self.condition.reason == reason::RECONCILE_ERROR).then(|| self.condition.message.clone())
    }
}

/// Takes a step of the open request, if there is one. A failure holds up nothing else in a cluster
/// that already runs.
pub(crate) async fn restore(
    storage: &Storage,
    jobs: &RestoreJobs<'_>,
    validated: &ValidatedCluster,
    observed: &Observed,
    now: Timestamp,
) -> Result<Option<Restoring>, Error> {
    let Some(request) = Request::open(&validated.cluster, observed) else {
        jobs.clear(&validated.id).await?;
        return Ok(None);
    };
    let step = Box::pin(take_step(storage, jobs, &request, validated, observed, now)).await;
    let is_blocking = observed.record.is_none() || matches!(step, Ok(Step::Committed));
    let (reason, message) = match step {
        Ok(Step::Waiting(message)) => ("Restoring", message),
        Ok(Step::Refused(message)) => (RESTORE_REFUSED, message),
        Ok(Step::Committed) => (RESTORE_STARTING, "starting on the restored data".into()),
        Err(error) => (reason::RECONCILE_ERROR, error.to_string()),
    };
    let condition = ConditionUpdate::new(false, reason, format!("{}: {message}", request.text));
    Ok(Some(Restoring { condition, is_blocking }))
}

/// Stops the API of a cluster that is owned elsewhere, where no plan can be applied to do so.
pub(crate) async fn stop_api_if_owned_elsewhere(
    observer: &Observer,
    cluster: &HostedCluster,
) -> Result<(), Error> {
    let id = cluster.id();
    if cluster.is_owned_elsewhere() && observer.has_own_namespace(&id) {
        let deployments = observer.context.api::<Deployment>(&id.control_plane_namespace());
        delete(&deployments, Component::ApiServer.name()).await?;
    }
    Ok(())
}

async fn take_step(
    storage: &Storage,
    jobs: &RestoreJobs<'_>,
    request: &Request<'_>,
    validated: &ValidatedCluster,
    observed: &Observed,
    now: Timestamp,
) -> Result<Step, Error> {
    let backup = match backup_for(&storage.context, request, validated, observed).await? {
        Ok(backup) => backup,
        Err(step) => return jobs.clear(&validated.id).await.map(|()| step),
    };
    match jobs.state(&validated.id, request.text).await? {
        State::Absent => {
            let source = source(storage, validated, request, backup.as_ref()).await?;
            let revision = backup.and_then(|backup| backup.status?.revision);
            jobs.start(validated, observed, request.text, source, revision, now).await?;
            Ok(Step::Waiting(job::LOADING.into()))
        }
        State::Waiting(message) => Ok(Step::Waiting(message)),
        State::Failed(cause) => Ok(Step::Refused(format!(
            "{cause}. Nothing was changed; to try again, delete the Job {JOB}"
        ))),
        State::Done(restored) => {
            commit::commit(storage, validated, observed, backup, restored, now).await
        }
    }
}

/// The completed Backup, if the request names one, or why it cannot be used.
async fn backup_for(
    context: &Context,
    request: &Request<'_>,
    validated: &ValidatedCluster,
    observed: &Observed,
) -> kube::Result<Result<Option<Backup>, Step>> {
    let Some(name) = validated.cluster.backup_to_restore() else { return Ok(Ok(None)) };
    let as_secret = Reference { kind: SourceKind::Secret, name: name.into() };
    if name.is_empty() || !as_secret.is_well_formed() {
        let remedy = format!("{:?} names no Backup: write NAME or NAME/any-text", request.text);
        return Ok(Err(Step::Refused(remedy)));
    }
    let found = context.api::<Backup>(&validated.id.namespace).get_opt(name).await?;
    let Some(backup) = found else {
        return Ok(Err(Step::Waiting(format!("waiting for the Backup {name}: create it"))));
    };
    Ok(obstacle(&backup, validated, observed).map_or(Ok(Some(backup)), Err))
}

async fn source(
    storage: &Storage,
    validated: &ValidatedCluster,
    request: &Request<'_>,
    backup: Option<&Backup>,
) -> Result<Source, Error> {
    let namespace = &validated.id.namespace;
    let url = request.snapshot.unwrap_or_default();
    if let Some(backup) = backup {
        let repository = storage.open(namespace, &backup.spec.storage).await?;
        return Ok(Source::backup(repository, backup.stored_at().unwrap_or_default().parse()?));
    }
    if !url.starts_with("s3://") {
        let ca_bundle = Some(validated.inputs.node.trust_bundles.join("\n"));
        let ca_bundle = ca_bundle.filter(|bundle| !bundle.is_empty());
        return Ok(Source::Link { url: url.into(), ca_bundle });
    }
    let name = validated.cluster.annotations().get(SNAPSHOT_CREDENTIALS);
    let secret = name.map(|name| Reference { kind: SourceKind::Secret, name: name.clone() });
    let found = storage.context.read(namespace, secret.filter(|s| !s.name.is_empty())).await?;
    let Some((secret, keys)) = found.first_key_value() else {
        let remedy = format!("name a Secret with S3 credentials in {SNAPSHOT_CREDENTIALS}");
        return Err(Error::Unfinished(remedy));
    };
    let service = Service::from_secret(&secret.name, keys)?;
    Ok(Source::Object { service, address: url.parse()? })
}

fn obstacle(backup: &Backup, validated: &ValidatedCluster, observed: &Observed) -> Option<Step> {
    let name = backup.name_any();
    let status = backup.status.clone().unwrap_or_default();
    let detail = status.message.map(|message| format!(": {message}")).unwrap_or_default();
    let is_another = observed.record().is_some_and(|r| Some(&r.mark) != status.mark.as_ref());
    Some(match status.phase {
        _ if validated.cluster.spec.etcd.managed.is_none() => {
            Step::Refused("the cluster's etcd is unmanaged: restore it yourself".into())
        }
        _ if backup.cluster_id() != validated.id => {
            Step::Refused(format!("the Backup {name} is of {}", backup.cluster_id()))
        }
        BackupPhase::Pending | BackupPhase::Running => {
            Step::Waiting(format!("waiting for the Backup {name}{detail}"))
        }
        BackupPhase::Failed => Step::Refused(format!("the Backup {name} failed{detail}")),
        BackupPhase::Completed if is_another => Step::Refused(format!(
            "the Backup {name} is of an earlier cluster of this name: delete this HostedCluster, \
             and create it with the annotation"
        )),
        BackupPhase::Completed => return None,
    })
}
