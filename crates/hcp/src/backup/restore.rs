//! `hcp restore`

use std::{ops::ControlFlow, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args};
use hangar_backup::objects::{of_kind, user_kinds};
use hangar_crds::{
    Backup, HostedCluster,
    backup::{
        BackupPhase, RESTORE_FROM, RESTORE_REFUSED, RESTORE_REJOINING, RESTORE_STARTING, RESTORED,
    },
    conditions::{Condition, ConditionStatus},
    names::ClusterId,
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, PostParams},
};

use super::{StorageSecrets, open, timestamp};
use crate::{
    cli::ClusterName,
    management::{Management, Target, call, has_status},
    output::{self, Confirmation, Format, printable},
    view::Conditions,
    wait::{WaitOptions, watch_until},
};

#[derive(Args)]
#[command(group(ArgGroup::new("request").required(true).args(["from", "release"])))]
pub(crate) struct Options {
    #[command(flatten)]
    cluster: ClusterName,
    /// A Backup, or the s3:// URL of a stored one, from which a cluster that is not here is created.
    #[arg(long, value_name = "BACKUP")]
    from: Option<String>,
    /// Cancels a restore that has yet to load, or stops one from waiting for instances that no
    /// NodePool can adopt, which are then deleted.
    #[arg(long)]
    release: bool,
    #[command(flatten)]
    secrets: StorageSecrets,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    wait_options: WaitOptions,
}

pub(crate) async fn run(target: &Target, options: Options) -> Result<()> {
    let management = target.connect().await?;
    let id = options.cluster.id(target);
    let Some(from) = &options.from else {
        ensure!(options.release, "give --from or --release");
        let cluster = management.cluster(&id).await?;
        if cluster.holds_machines() && cluster.is_rejoining() {
            options.confirmation.ask(&format!(
                "The restore of {id} has loaded, and cannot be cancelled. Release its machines? \
                 Any instance that has no Machine is then deleted."
            ))?;
        }
        return management.annotate(&id, RESTORE_FROM, None).await;
    };
    let (name, storage, url) = if from.starts_with("s3://") {
        let storage = options.secrets.storage(&management, &id, Some(from)).await?;
        (format!("{}-imported-{}", id.name, timestamp()), storage, from.clone())
    } else {
        let backup: Backup = management.existing(&id.namespace, from).await?;
        ensure!(backup.cluster_id() == id, "backup/{from} is of {}", backup.cluster_id());
        let phase = backup.phase();
        let url = backup.stored_at().unwrap_or_default().to_owned();
        ensure!(phase == BackupPhase::Completed, "backup/{from} is {phase:?}: use a completed one");
        (from.clone(), backup.spec.storage, url)
    };
    let request = format!("{name}/{}", timestamp());

    let clusters = management.api::<HostedCluster>(&id.namespace);
    let existing = call(clusters.get_opt(&id.name)).await?;
    if let Some(cluster) = &existing {
        let remedy = "restore it there, or delete it here first";
        ensure!(!cluster.is_owned_elsewhere(), "another management cluster has {id}: {remedy}");
        options
            .confirmation
            .ask(&format!("Restore {id}? All that it stored since the backup is lost."))?;
        super::ensure(&management, &id, &name, storage, true).await?;
        management.annotate(&id, RESTORE_FROM, Some(&request)).await?;
    } else {
        output::progress(format!("checking {}", printable(&url)));
        let repository = open(&management, &id, &storage).await?;
        let (head, _) = repository.load(&url.parse()?, std::io::sink()).await?;
        let owner = &head.summary.cluster;
        let taken = head.summary.taken_at;
        ensure!(*owner == id, "it is a backup of {owner}: give that namespace and name");
        options.confirmation.ask(&format!(
            "Restore {id} here, as of {taken:.0}? Any other management cluster stops serving it."
        ))?;
        super::ensure(&management, &id, &name, storage, true).await?;
        create_all(&management, &id, &head.objects, &user_kinds(), &request).await?;
    }
    if options.wait_options.wait {
        // A cluster's workers reach its new home only once someone has moved its address.
        let stage = if existing.is_some() { Stage::Complete } else { Stage::Serving };
        until_restore_is(stage, &management, &id, &request, options.wait_options.timeout).await?;
        output::progress(format!("{id} is restored"));
    }
    if existing.is_none() {
        output::progress("its workers come back once the API's address leads here");
    }
    Ok(())
}

/// Creates those of `objects` that are of `kinds` and are missing. The HostedCluster is annotated
/// with the restore `request`.
pub(super) async fn create_all(
    management: &Management,
    id: &ClusterId,
    objects: &[Vec<u8>],
    kinds: &[ApiResource],
    request: &str,
) -> Result<()> {
    for kind in kinds {
        let api =
            Api::<DynamicObject>::namespaced_with(management.client.clone(), &id.namespace, kind);
        for mut object in of_kind(objects, &kind.kind) {
            if kind.kind == "HostedCluster" {
                object.annotations_mut().insert(RESTORE_FROM.into(), request.into());
            }
            let name = format!("{}/{}", kind.kind.to_lowercase(), object.name_any());
            match call(api.create(&PostParams::default(), &object)).await {
                Ok(_) => output::progress(format!("{name} created")),
                Err(error) if has_status(&error, 409) => {
                    output::progress(format!("{name} exists, and is left as it is"));
                }
                // The API server validates before it looks for an existing object, and the user may
                // have created a fixed one already.
                Err(error) if is_invalid(kind, &error) => {
                    if call(api.get_opt(&object.name_any())).await?.is_none() {
                        object.metadata.namespace = Some(id.namespace.clone());
                        output::print(Format::Yaml.write(&object)?)?;
                        return Err(error.context(format!(
                            "cannot create {name}: fix the manifest on standard output, apply \
                             it, and unless it is the HostedCluster's, run this again"
                        )));
                    }
                }
                Err(error) => return Err(error.context(format!("cannot create {name}"))),
            }
        }
    }
    Ok(())
}

/// Whether a cluster or a pool was refused, as one that was saved under earlier rules can be.
fn is_invalid(kind: &ApiResource, error: &anyhow::Error) -> bool {
    let is_denied = has_status(error, 403) && error.to_string().contains("denied");
    ["HostedCluster", "NodePool"].contains(&&*kind.kind) && (is_denied || has_status(error, 422))
}

/// How far a restore has come, once it has replaced the cluster's data.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Stage {
    Loaded,
    Serving,
    /// Its workers are back.
    Complete,
}

impl Stage {
    pub(super) fn of(cluster: &HostedCluster, request: &str) -> Option<Self> {
        let (condition, _) = restored_condition(cluster, request)?;
        match condition {
            reported if reported.status == ConditionStatus::True => Some(Self::Complete),
            reported if reported.reason == RESTORE_REJOINING => Some(Self::Serving),
            reported => (reported.reason == RESTORE_STARTING).then_some(Self::Loaded),
        }
    }
}

/// The Restored condition if it is about `request`, and the rest of its message.
fn restored_condition<'a>(
    cluster: &'a HostedCluster,
    request: &str,
) -> Option<(&'a Condition, &'a str)> {
    let reported = cluster.condition(RESTORED)?;
    Some((reported, reported.message.strip_prefix(request)?.strip_prefix(": ")?))
}

pub(super) async fn until_restore_is(
    stage: Stage,
    management: &Management,
    id: &ClusterId,
    request: &str,
    timeout: Option<Duration>,
) -> Result<()> {
    let evaluate = |mut found: Vec<HostedCluster>| {
        let cluster = found.pop().with_context(|| format!("{id} has been deleted"))?;
        if Stage::of(&cluster, request) >= Some(stage) {
            return Ok(ControlFlow::Break(()));
        }
        let asked = cluster.annotations().get(RESTORE_FROM);
        ensure!(asked.is_some_and(|asked| asked == request), "the request has been withdrawn");
        if let Some(problem) = Conditions::of_cluster(&cluster).validation_error() {
            bail!("{id} cannot be restored as it is: {problem}");
        }
        let Some((reported, message)) = restored_condition(&cluster, request) else {
            return Ok(ControlFlow::Continue("waiting for Hangar to see the request".into()));
        };
        ensure!(reported.reason != RESTORE_REFUSED, "the restore is refused: {message}");
        Ok(ControlFlow::Continue(message.into()))
    };
    watch_until(management.api(&id.namespace), Some(&id.name), timeout, evaluate).await
}
