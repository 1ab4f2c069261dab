//! `hcp migrate`
//!
//! ```text
//! check → stop the source's API → back up → restore at the destination → retire the source → release
//! ```
//!
//! The two management clusters hold all of its state, and each step can be repeated. So the same
//! command finishes what an interrupted one began. One side is stopped before the other starts.

mod checks;
mod marker;
mod side;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use hangar_backup::objects::{gather, user_kinds};
use hangar_crds::{
    HostedCluster,
    backup::{OWNED_ELSEWHERE, RESTORE_FROM},
};
use hangar_validation::parse_duration;
use serde_json::json;

use self::{
    marker::{Direction, Migration},
    side::Side,
};
use super::{
    StorageOptions,
    restore::{Stage, create_all, until_restore_is},
    timestamp,
};
use crate::{
    cli::ClusterName,
    management::{Target, call},
    output::{self, Confirmation},
};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    cluster: ClusterName,
    /// The kubeconfig of the management cluster to move it to.
    #[arg(long, value_name = "KUBECONFIG")]
    to: PathBuf,
    /// Ends once the destination serves, while rolling back is still possible.
    #[arg(long)]
    keep_source: bool,
    /// Gives the cluster back to the source, with whatever the destination has stored.
    #[arg(long, conflicts_with = "keep_source")]
    rollback: bool,
    /// How long to wait for each step.
    #[arg(long, default_value = "30m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: Duration,
    #[command(flatten)]
    storage_options: StorageOptions,
    #[command(flatten)]
    confirmation: Confirmation,
}

struct Migrator<'a> {
    source: Side,
    destination: Side,
    options: &'a Options,
}

pub(crate) async fn run(target: &Target, options: Options) -> Result<()> {
    let id = options.cluster.id(target);
    let side = |management| Side { management, id: id.clone(), timeout: options.timeout };
    let destination = Target::in_file(&options.to).connect().await.context("--to is unusable")?;
    let source = side(target.connect().await?);
    let migrator = Migrator { source, destination: side(destination), options: &options };

    let Some(cluster) = migrator.source.cluster().await? else {
        return migrator.finish_without_source().await;
    };
    let migration = match Migration::of(&cluster) {
        Some(migration) => migration,
        None if options.rollback => return migrator.confirm_at_source().await,
        None => migrator.begin(&cluster).await?,
    };
    let bound_for = &migration.destination;
    let given = &migrator.destination.management.server;
    ensure!(bound_for == given, "{id} is being migrated to {bound_for}: give that one as --to");
    let is_retiring = cluster.metadata.deletion_timestamp.is_some();
    match (options.rollback, migration.direction) {
        (true, _) if is_retiring => bail!("the source is being retired: finish, and migrate back"),
        (true, _) => migrator.roll_back(migration).await,
        (false, Direction::Back) => bail!("{id} is being rolled back: finish with --rollback"),
        (false, Direction::Out) => migrator.proceed(&cluster, &migration).await,
    }
}

impl Migrator<'_> {
    /// Checks and rehearses the migration. The cluster runs on undisturbed until the last step,
    /// which annotates it.
    async fn begin(&self, cluster: &HostedCluster) -> Result<Migration> {
        let Self { source, destination, options } = self;
        let id = &source.id;
        let StorageOptions { storage, secrets } = &options.storage_options;
        checks::check_source(source, cluster).await?;
        let storage = secrets.storage(&source.management, id, storage.as_deref()).await?;
        let objects = call(gather(&source.management.client, cluster, None)).await?;
        checks::check_destination(destination, cluster, &objects).await?;
        let migration = Migration::new(id, &timestamp(), &destination.management.server);
        options.confirmation.ask(&format!(
            "Move {id} to {}? Its API is down until its address leads there.",
            migration.destination
        ))?;

        source.share_secrets(&storage, destination).await?;
        for schedule in source.schedules().await? {
            source.share_secrets(&schedule.spec.storage, destination).await?;
        }
        let rehearsal = source.back_up(&migration.rehearsal(), storage).await?;
        destination.import(&rehearsal).await?;
        destination.until_completed(&migration.rehearsal()).await?;
        checks::machines_are_settled(source).await?;
        source.annotate_if_unchanged(cluster, &migration).await?;
        Ok(migration)
    }

    async fn proceed(&self, cluster: &HostedCluster, migration: &Migration) -> Result<()> {
        let Self { source, destination, options } = self;
        let id = &source.id;
        let request = &migration.backup;
        if destination.cluster().await?.is_none() {
            let is_retiring = cluster.metadata.deletion_timestamp.is_some();
            ensure!(!is_retiring, "{id} is being deleted: restore it from backup/{request}");
            source.until_stopped().await?;
            let storage = source.until_completed(&migration.rehearsal()).await?.spec.storage;
            destination.import(&source.back_up(request, storage).await?).await?;
            let objects = call(gather(&source.management.client, cluster, None)).await?;
            create_all(&destination.management, id, &objects, &user_kinds(), request).await?;
        } else if destination.backup(request).await?.is_none() {
            destination.import(&source.until_completed(request).await?).await?;
        }
        let timeout = Some(options.timeout);
        until_restore_is(Stage::Serving, &destination.management, id, request, timeout).await?;
        output::progress(format!(
            "{} serves {id}: lead {} there",
            migration.destination,
            checks::address(cluster)
        ));
        if options.keep_source {
            output::progress("then run this again without --keep-source, or with --rollback");
            return Ok(());
        }
        options.confirmation.ask("Retire the source? After that there is no rolling back.")?;
        self.retire_source().await
    }

    async fn finish_without_source(&self) -> Result<()> {
        let Self { source, destination, options } = self;
        let Some(there) = destination.cluster().await? else {
            return source.management.cluster(&source.id).await.map(drop);
        };
        ensure!(!options.rollback, "the source has been retired: migrate {} back", source.id);
        if Migration::any_created(&there) {
            return self.retire_source().await;
        }
        output::progress(format!("{} is at the destination already", source.id));
        Ok(())
    }

    async fn confirm_at_source(&self) -> Result<()> {
        let id = &self.source.id;
        let is_there_too = self.destination.cluster().await?.is_some();
        ensure!(!is_there_too, "both sides have a {id}, and no migration is under way");
        self.source.until_available().await?;
        output::progress(format!("the source serves {id}: lead its address there"));
        Ok(())
    }

    async fn retire_source(&self) -> Result<()> {
        self.source.retire().await?;
        self.destination.annotate(json!({ RESTORE_FROM: null })).await?;
        output::progress(format!("{} is migrated", self.source.id));
        Ok(())
    }

    async fn roll_back(&self, migration: Migration) -> Result<()> {
        let Self { source, destination, options } = self;
        let id = &source.id;
        let back = Migration { direction: Direction::Back, ..migration };
        let there = destination.cluster().await?;
        let is_foreign = there.as_ref().is_some_and(|there| !back.created(there));
        ensure!(!is_foreign, "the destination's {id} is no longer this migration's: look at both");
        options.confirmation.ask(&format!("Give {id} back to {}?", source.management.server))?;
        source.annotate(json!({ OWNED_ELSEWHERE: back.to_string() })).await?;

        if there.is_some_and(|there| there.metadata.deletion_timestamp.is_none()) {
            let stop = json!({ OWNED_ELSEWHERE: back.to_string(), RESTORE_FROM: null });
            destination.annotate(stop).await?;
            if Stage::of(&destination.until_stopped().await?, &back.backup).is_some() {
                let storage = source.until_completed(&back.rehearsal()).await?.spec.storage;
                source.import(&destination.back_up(&back.return_backup(), storage).await?).await?;
                source.until_completed(&back.return_backup()).await?;
            }
        }
        destination.retire().await?;

        // A backup that reached the destination may have raised the owner epoch there. Only a
        // restore raises the source's above it.
        let was_sent = destination.backup(&back.backup).await?.is_some();
        let newest = match source.backup(&back.return_backup()).await? {
            Some(_) => Some(back.return_backup()),
            None => was_sent.then(|| back.backup.clone()),
        };
        if let Some(request) = &newest {
            source.annotate(json!({ RESTORE_FROM: request })).await?;
            let timeout = Some(options.timeout);
            until_restore_is(Stage::Loaded, &source.management, id, request, timeout).await?;
        }
        // The request stays, so that the restore holds the machines until it has sorted them out.
        source.annotate(json!({ OWNED_ELSEWHERE: null })).await?;
        self.confirm_at_source().await
    }
}
