//! What a real management cluster has and the lab does not: load balancers, storage, a hypervisor.
//!
//! The lab runs this as root, in its network. No stand-in writes a Node or a Hangar status.
//!
//! With a cloud's name it is that cloud instead. `install CLOUD` fetches what the cloud needs,
//! which it cannot do from inside the lab. `kubevirt` is the hypervisor alone, for a second cluster,
//! and `volumes` the provisioner alone, for a hosted one.

mod kubevirt;
mod load_balancers;
mod volumes;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use hangar_lab::clouds::Cloud;
use kube::runtime::controller::Action;
use kube::{Client, ResourceExt};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_ansi(false).init();
    // An error means that a provider is installed already.
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [] => management().await,
        [only] if only == "kubevirt" => {
            kubevirt::run(Client::try_default().await?).await;
            Ok(())
        }
        [only] if only == "volumes" => {
            volumes::run(Client::try_default().await?).await;
            Ok(())
        }
        [cloud] => serve(cloud.parse()?).await,
        [verb, cloud] if verb == "install" => install(cloud.parse()?),
        _ => bail!("this program is a part of the lab; use `cargo xtask lab` instead"),
    }
}

fn install(cloud: Cloud) -> Result<()> {
    match cloud {
        // moto.
        Cloud::Aws => hangar_stand_ins::aws::install().map(drop),
        // The simulator is part of this program.
        Cloud::Nutanix => Ok(()),
        // OpenStack.
        Cloud::PowerVc => hangar_stand_ins::powervc::install(),
        // sushy-tools and QEMU.
        Cloud::BareMetal => hangar_stand_ins::server::install(),
    }
}

async fn serve(cloud: Cloud) -> Result<()> {
    match cloud {
        // moto, behind a front.
        Cloud::Aws => hangar_stand_ins::aws::serve_lab().await,
        // A simulator of Prism Central.
        Cloud::Nutanix => hangar_stand_ins::nutanix::serve().await,
        // OpenStack's own services.
        Cloud::PowerVc => hangar_stand_ins::powervc::serve().await,
        // sushy-tools, in front of an emulated server.
        Cloud::BareMetal => hangar_stand_ins::server::serve().await,
    }
}

async fn management() -> Result<()> {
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
    step: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(step).await?
}

/// Takes the API server's answer `code` as success, for a step that someone has already taken.
fn tolerate<T>(code: u16, result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == code => Ok(()),
        other => other.map(drop),
    }
}
