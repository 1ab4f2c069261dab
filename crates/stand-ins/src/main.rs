//! What a real management cluster has and the lab does not: load balancers, storage, a hypervisor.
//!
//! The lab runs this as root, in its network. No stand-in writes a Node or a Hangar status.

mod kubevirt;
mod load_balancers;
mod volumes;

use std::sync::Arc;
use std::time::Duration;

use kube::runtime::controller::Action;
use kube::{Client, ResourceExt};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_ansi(false).init();
    // An error means that a provider is installed already.
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let client = Client::try_default().await?;
    tokio::join!(
        load_balancers::run(client.clone()),
        volumes::run(client.clone()),
        kubevirt::run(client)
    );
    Ok(())
}

/// `anyhow::Error` as a `std::error::Error`, which kube's controllers ask for.
#[derive(Debug)]
struct Failure(anyhow::Error);

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}

impl std::error::Error for Failure {}

fn retry<K: ResourceExt, C>(object: Arc<K>, failure: &Failure, _: Arc<C>) -> Action {
    tracing::warn!(namespace = object.namespace(), name = object.name_any(), "{failure}");
    Action::requeue(Duration::from_secs(1))
}

/// Runs one of the lab's synchronous steps off the runtime's thread.
async fn blocking<T: Send + 'static>(
    step: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(step).await?
}

/// Takes the API server's answer `code` as success, for a step that someone has already taken.
fn tolerate<T>(code: u16, result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == code => Ok(()),
        other => other.map(drop),
    }
}
