//! Upgrades the node that it runs on, or puts it back as it was.
//!
//! It runs once, in a privileged pod on a drained node, and outlives the restart of the kubelet.
//! The node judges the upgrade itself, since a kubelet that cannot reach its API could not be told
//! to roll back. The verdict is the pod's termination message.
//!
//! [`trust`] changes a kubelet's authorities and certificates in the same way, with no drain, and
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

#[derive(clap::Args, Debug)]
pub struct Options {
    /// What the node is to become
    #[arg(long, value_name = "FILE")]
    pub upgrade: PathBuf,
    /// Where the node's root is mounted
    #[arg(long, value_name = "DIR")]
    pub host: PathBuf,
    /// Where to write the verdict
    #[arg(long, value_name = "FILE", default_value = "/dev/termination-log")]
    pub verdict: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{what} failed: {output}")]
    Command { what: String, output: String },
    #[error("{0}")]
    Unhealthy(String),
    #[error("cannot renew {0}: {1}")]
    Renewal(&'static str, String),
}

/// Names the file that an I/O error is about.
fn about(path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::File { path: path.as_ref().into(), cause }
}

/// An error means that the node may be half changed, and that this has to run again.
pub async fn run(options: Options) -> Result<(), Error> {
    let text = fs::read(&options.upgrade).map_err(about(&options.upgrade))?;
    let upgrade: Upgrade =
        serde_json::from_slice(&text).map_err(io::Error::from).map_err(about(&options.upgrade))?;
    let mut verdict = fs::File::create(&options.verdict).map_err(about(&options.verdict))?;
    let _turn = enter(&options.host)?;

    let was_interrupted = Transaction::recover(Path::new(JOURNAL))?;
    let before = fs::read(INVENTORY).ok().and_then(|text| serde_json::from_slice(&text).ok());
    let before: Inventory = before.unwrap_or_default();
    let outcome = match stage(&upgrade, &before).await {
        Ok(transaction) => attempt(transaction, &upgrade, &before).await?,
        Err(error) if was_interrupted => {
            restore(&upgrade, &before, Units::new()).await.and(Ok(Err(error)))?
        }
        Err(error) => Err(error),
    };
    let words = outcome.map_or_else(|error| error.to_string(), |()| UPGRADED.into());
    tracing::info!("{words}");
    verdict.write_all(words.as_bytes()).map_err(about(&options.verdict))
}

/// Makes the node's root this process's, and waits until nothing else of Hangar's is changing it:
/// each would take the other's restart of the kubelet for a crash.
fn enter(host: &Path) -> Result<fs::File, Error> {
    chroot(host).and_then(|()| std::env::set_current_dir("/")).map_err(about(host))?;
    fs::File::create(LOCK).and_then(|lock| lock.lock().map(|()| lock)).map_err(about(LOCK))
}

/// Gets everything ready beside its place, and changes nothing yet.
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

async fn attempt(
    transaction: Transaction,
    upgrade: &Upgrade,
    before: &Inventory,
) -> Result<Result<(), Error>, Error> {
    let states = services::states(&upgrade.inventory).await;
    let switch = async {
        services::retire(before, &upgrade.inventory).await;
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
    services::retire(&upgrade.inventory, before).await;
    Transaction::recover(Path::new(JOURNAL))?;
    // The files are back. What is wrong now was wrong before, and running again would not help.
    let restarted = async {
        services::activate(&units).await?;
        health::await_kubelet(&upgrade.node, None).await
    };
    restarted.await.unwrap_or_else(|error| tracing::warn!(%error, "the node is still unwell"));
    Ok(())
}
