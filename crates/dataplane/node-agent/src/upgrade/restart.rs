//! Restarts this node's kubelet, which then registers again. Its pods run on.

use std::path::PathBuf;

use crate::upgrade::{Error, chroot_and_lock, health, services::systemctl};

/// The restart's command line.
#[derive(clap::Args, Debug)]
pub struct Options {
    /// The name of this Node
    #[arg(long)]
    node: String,
    /// Where the node's root is mounted
    #[arg(long, value_name = "DIR")]
    host: PathBuf,
}

/// Ends once the new kubelet reports to the API.
pub async fn run(Options { node, host }: Options) -> Result<(), Error> {
    let _lock = chroot_and_lock(&host)?;
    systemctl(&["restart", "kubelet"]).await?;
    health::await_kubelet(&node, None).await
}
