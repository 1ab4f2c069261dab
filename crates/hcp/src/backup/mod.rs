//! `hcp backup`

pub(crate) mod migrate;
pub(crate) mod restore;

use std::{ops::ControlFlow, time::Duration};

use anyhow::{Context, Result, bail};
use clap::Args;
use hangar_backup::{Address, Repository};
use hangar_blueprint::inputs::Contents;
use hangar_crds::{
    Backup, BackupSchedule,
    backup::{BackupPhase, BackupSpec, BackupStorage},
    common::LocalRef,
    names::ClusterId,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::PostParams};
use serde_json::json;

use crate::{
    cli::ClusterName,
    egress,
    list::age,
    management::{Management, Target, call, list},
    output::{self, Output, heading, printable, table},
    wait::{WaitOptions, watch_until},
};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    cluster: ClusterName,
    /// Lists the cluster's backups, and takes none.
    #[arg(long, conflicts_with_all = ["storage", "wait"])]
    list: bool,
    #[command(flatten)]
    storage_options: StorageOptions,
    #[command(flatten)]
    wait_options: WaitOptions,
    #[command(flatten)]
    output: Output,
}

/// Whatever is left out is as in the cluster's BackupSchedule, or else its newest Backup.
#[derive(Args)]
struct StorageOptions {
    /// Where backups go, as s3://BUCKET/PREFIX [default: where the cluster's others do]
    #[arg(long, value_name = "URL")]
    storage: Option<String>,
    #[command(flatten)]
    secrets: StorageSecrets,
}

#[derive(Args)]
struct StorageSecrets {
    /// The Secret with the storage's credentials.
    #[arg(long, value_name = "NAME")]
    credentials_secret: Option<String>,
    /// The Secret with the key that encrypts backups.
    #[arg(long, value_name = "NAME")]
    key_secret: Option<String>,
}

impl StorageSecrets {
    async fn storage(
        &self,
        management: &Management,
        id: &ClusterId,
        url: Option<&str>,
    ) -> Result<BackupStorage> {
        let schedules = list(&management.api::<BackupSchedule>(&id.namespace), "").await?;
        let schedule = schedules.into_iter().find(|schedule| schedule.cluster_id() == *id);
        let usual = match schedule {
            Some(schedule) => Some(schedule.spec.storage),
            None => {
                let mut earlier = backups_of(management, id).await?;
                earlier.retain(|backup| !backup.spec.existing && backup.stored_at().is_some());
                earlier.pop().map(|backup| backup.spec.storage)
            }
        };
        let or_usual = |given: Option<&str>, flag: &str, field: fn(&BackupStorage) -> &str| {
            let chosen = given.or(usual.as_ref().map(field)).map(String::from);
            chosen.with_context(|| format!("{id} has no backup to take it from: give {flag}"))
        };
        let credentials = self.credentials_secret.as_deref();
        let key = self.key_secret.as_deref();
        let storage = BackupStorage {
            url: or_usual(url, "--storage", |s| &s.url)?,
            credentials_secret: LocalRef {
                name: or_usual(credentials, "--credentials-secret", |s| {
                    &s.credentials_secret.name
                })?,
            },
            key_secret: LocalRef { name: or_usual(key, "--key-secret", |s| &s.key_secret.name)? },
        };
        storage.url.parse::<Address>()?;
        Ok(storage)
    }
}

pub(crate) async fn run(target: &Target, options: Options) -> Result<()> {
    let management = target.connect().await?;
    let id = options.cluster.id(target);
    if options.list {
        let backups = backups_of(&management, &id).await?;
        if backups.is_empty() && options.output.format.is_none() {
            output::progress(format!("{id} has no backups"));
            return Ok(());
        }
        return options.output.show(&json!({ "items": backups }), |_| {
            let head = heading("NAME PHASE BYTES AGE URL MESSAGE");
            table([head].into_iter().chain(backups.iter().map(row)))
        });
    }
    management.cluster(&id).await?;
    let StorageOptions { storage, secrets } = &options.storage_options;
    let storage = secrets.storage(&management, &id, storage.as_deref()).await?;
    let name = format!("{}-{}", id.name, timestamp());
    let mut backup = ensure(&management, &id, &name, storage, false).await?;
    if options.wait_options.wait {
        backup = until_completed(&management, &id, &name, options.wait_options.timeout).await?;
    }
    options.output.show(&backup, |_| format!("{name}\n"))
}

/// A suffix that makes each request's name unique.
fn timestamp() -> String {
    Timestamp::now().strftime("%Y%m%d-%H%M%S%3f").to_string()
}

fn row(backup: &Backup) -> Vec<String> {
    let status = backup.status.clone().unwrap_or_default();
    vec![
        backup.name_any(),
        format!("{:?}", status.phase),
        status.size_bytes.map_or("-".into(), |size| size.to_string()),
        age(status.taken_at.or(backup.creation_timestamp()).map(|time| time.0)),
        printable(status.url.as_deref().unwrap_or("-")),
        printable(&status.message.unwrap_or_default()),
    ]
}

/// The cluster's Backups, oldest first.
async fn backups_of(management: &Management, id: &ClusterId) -> Result<Vec<Backup>> {
    let mut backups = list(&management.api::<Backup>(&id.namespace), "").await?;
    backups.retain(|backup| backup.cluster_id() == *id);
    backups.sort_by_key(ResourceExt::creation_timestamp);
    Ok(backups)
}

/// Creates a Backup unless there is one of this name.
async fn ensure(
    management: &Management,
    id: &ClusterId,
    name: &str,
    storage: BackupStorage,
    existing: bool,
) -> Result<Backup> {
    let api = management.api::<Backup>(&id.namespace);
    if let Some(found) = call(api.get_opt(name)).await? {
        return Ok(found);
    }
    let backup = Backup::new(name, BackupSpec { cluster_name: id.name.clone(), storage, existing });
    let created = call(api.create(&PostParams::default(), &backup)).await?;
    output::progress(format!("backup/{name} created"));
    Ok(created)
}

async fn until_completed(
    management: &Management,
    id: &ClusterId,
    name: &str,
    timeout: Option<Duration>,
) -> Result<Backup> {
    let evaluate = |mut found: Vec<Backup>| {
        let backup = found.pop().with_context(|| format!("backup/{name} has been deleted"))?;
        let reported = backup.status.as_ref().and_then(|status| status.message.clone());
        Ok(match backup.phase() {
            BackupPhase::Completed => ControlFlow::Break(backup),
            BackupPhase::Failed => bail!("backup/{name} failed: {}", reported.unwrap_or_default()),
            phase => ControlFlow::Continue(reported.unwrap_or(format!("backup/{name}: {phase:?}"))),
        })
    };
    watch_until(management.api(&id.namespace), Some(name), timeout, evaluate).await
}

/// Opens the storage from this machine, with the Secrets on the management cluster.
async fn open(management: &Management, id: &ClusterId, at: &BackupStorage) -> Result<Repository> {
    let mut found = Contents::new();
    for reference in Repository::secrets(at) {
        let secret: Secret = management.existing(&id.namespace, &reference.name).await?;
        let keys = secret.data.into_iter().flatten().map(|(key, value)| (key, value.0));
        found.insert(reference, keys.collect());
    }
    Ok(Repository::open(at, &found, &egress::from_environment())?)
}
