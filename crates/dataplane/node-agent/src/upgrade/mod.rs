//! Upgrades the node that it runs on, or puts it back as it was.
//!
//! It runs once, in a privileged pod on a drained node, and outlives the restart of the kubelet.
//! The node checks the upgrade itself, since a kubelet that cannot reach its API could not be told
//! to roll back. The result is the pod's termination message.
//!
//! [`trust`] changes a kubelet's CAs and certificates in the same way, with no drain, and
//! [`restart`] only restarts it.

mod health;
pub mod restart;
mod services;
mod ssh;
mod transaction;
pub mod trust;

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::chroot,
    path::{Path, PathBuf},
};

use hangar_blueprint::user_data::{INVENTORY, Inventory, UPGRADED, Upgrade};

use crate::upgrade::{services::Units, transaction::Transaction};

const JOURNAL: &str = "/var/lib/hangar/upgrade.json";
const LOCK: &str = "/run/hangar-node.lock";
const KUBELET: &str = "/opt/hangar/bin/kubelet";

/// The upgrade's command line.
#[derive(clap::Args, Debug)]
pub struct Options {
    /// What the node is to become
    #[arg(long, value_name = "FILE")]
    upgrade: PathBuf,
    /// Where the node's root is mounted
    #[arg(long, value_name = "DIR")]
    host: PathBuf,
    /// Where to write the result
    #[arg(long = "verdict", value_name = "FILE", default_value = "/dev/termination-log")]
    termination_log: PathBuf,
}

/// Why a job could not change the node.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read, parsed or written.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file's path, on the node or in the pod.
        path: PathBuf,
        /// What the operating system or the parser reported.
        cause: io::Error,
    },
    /// A program of the node failed or timed out.
    #[error("{what} failed: {output}")]
    Command {
        /// The command line, or words for it.
        what: String,
        /// The start of its standard error, or why it did not finish.
        output: String,
    },
    /// The restarted kubelet did not become healthy, for this reason.
    #[error("{0}")]
    Unhealthy(String),
    /// The certificate at this path was not renewed, for this reason.
    #[error("cannot renew {0}: {1}")]
    Renewal(&'static str, String),
}

impl Error {
    /// Names the file that an I/O error is about.
    fn file(path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.as_ref().into(), cause }
    }
}

/// Upgrades the node or rolls it back, and writes which to the termination log. An error means that
/// the node may be half changed, and that this has to run again.
pub async fn run(options: Options) -> Result<(), Error> {
    let text = fs::read(&options.upgrade).map_err(Error::file(&options.upgrade))?;
    let upgrade: Upgrade = serde_json::from_slice(&text)
        .map_err(io::Error::from)
        .map_err(Error::file(&options.upgrade))?;
    let mut termination_log = fs::File::create(&options.termination_log)
        .map_err(Error::file(&options.termination_log))?;
    let _lock = chroot_and_lock(&options.host)?;

    let was_interrupted = Transaction::recover(Path::new(JOURNAL))?;
    let before = fs::read(INVENTORY).ok().and_then(|text| serde_json::from_slice(&text).ok());
    let before: Inventory = before.unwrap_or_default();
    let outcome = match stage(&upgrade, &before).await {
        Ok(transaction) => attempt(transaction, &upgrade, &before).await?,
        Err(error) if was_interrupted => {
            restore(&upgrade, &before, Units::new()).await?;
            Err(error)
        }
        Err(error) => Err(error),
    };
    let message = outcome.map_or_else(|error| error.to_string(), |()| UPGRADED.into());
    tracing::info!("{message}");
    termination_log.write_all(message.as_bytes()).map_err(Error::file(&options.termination_log))
}

/// Changes root to the node's, and waits until no other job of Hangar's is changing the node: each
/// would take the other's restart of the kubelet for a crash.
fn chroot_and_lock(host: &Path) -> Result<fs::File, Error> {
    chroot(host).and_then(|()| std::env::set_current_dir("/")).map_err(Error::file(host))?;
    fs::File::create(LOCK).and_then(|lock| lock.lock().map(|()| lock)).map_err(Error::file(LOCK))
}

/// Writes each new file next to the one that it replaces, and changes nothing yet.
async fn stage(upgrade: &Upgrade, before: &Inventory) -> Result<Transaction, Error> {
    let mut transaction = Transaction::new(Path::new(JOURNAL));
    if let Some(download) = &upgrade.kubelet {
        services::download(
            &download.url,
            &download.sha256,
            &transaction.stage(Path::new(KUBELET))?,
        )
        .await?;
    }
    for file in &upgrade.files {
        transaction.write(Path::new(&file.path), &file.content.0, file.mode)?;
    }
    for path in before.files.difference(&upgrade.inventory.files) {
        transaction.remove(Path::new(path));
    }
    ssh::replace_keys(&mut transaction, &before.ssh_keys, &upgrade.inventory.ssh_keys)?;
    Ok(transaction)
}

/// Applies the upgrade. The inner error is why it was rolled back, and the outer one means that the
/// rollback or the commit failed.
async fn attempt(
    transaction: Transaction,
    upgrade: &Upgrade,
    before: &Inventory,
) -> Result<Result<(), Error>, Error> {
    let states = services::states(&upgrade.inventory).await;
    let switch = async {
        services::deactivate(before, &upgrade.inventory).await;
        transaction.apply()?;
        services::activate(&upgrade.inventory.units).await?;
        health::await_kubelet(&upgrade.node, Some(upgrade.version)).await
    };
    let outcome = switch.await;
    if let Err(error) = &outcome {
        tracing::warn!(%error, "putting the node back");
        restore(upgrade, before, states).await?;
    } else {
        transaction.commit()?;
    }
    Ok(outcome)
}

/// `units` are the earlier states of those that the upgrade named.
async fn restore(upgrade: &Upgrade, before: &Inventory, mut units: Units) -> Result<(), Error> {
    units.extend(before.units.clone());
    services::deactivate(&upgrade.inventory, before).await;
    Transaction::recover(Path::new(JOURNAL))?;
    // The files are back. What is wrong now was wrong before, and running again would not help.
    let restarted = async {
        services::activate(&units).await?;
        health::await_kubelet(&upgrade.node, None).await
    };
    restarted.await.unwrap_or_else(|error| tracing::warn!(%error, "the node is still unhealthy"));
    Ok(())
}
