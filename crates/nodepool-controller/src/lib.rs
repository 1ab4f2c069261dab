//! Runs node pools and their machines.
//!
//! Two reconcilers share one process and meet in `Machine` objects: [`pool`] decides which machines
//! should exist, and [`machine`] takes each from nothing to a Ready Node and back.

mod guest;
mod machine;
mod pool;
mod target;
mod watches;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream::select_all};
use hangar_cloud::{Class, Cloud};
use hangar_controller_kit::{Context, Process, Queue, Waker, explain};
use hangar_crds::{Machine, hosting_definitions, platform::PlatformType};
use hangar_guest::Guests;
use kube::runtime::controller::Action;

use crate::{guest::GuestWatches, machine::Machines, pool::Pools, watches::Watches};

/// The backend for each platform that can make machines.
pub type Clouds = BTreeMap<PlatformType, Arc<dyn Cloud>>;

/// How soon to ask a cloud again when only a person can change its answer.
const AWAITING_A_PERSON: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{}", explain(.0))]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Blueprint(#[from] hangar_blueprint::Error),
    #[error(transparent)]
    Cloud(#[from] hangar_cloud::Error),
    #[error(transparent)]
    Guest(#[from] hangar_guest::Error),
    #[error("waiting for the cluster's credentials, which its HostedCluster's conditions explain")]
    NoAccess,
}

impl Error {
    /// The class of a cloud's error decides the retry. Everything else backs off.
    fn retry(self) -> Result<Action, Self> {
        match &self {
            Self::Cloud(error)
                if matches!(error.class, Class::Auth | Class::Capacity | Class::Invalid) =>
            {
                Ok(Action::requeue(AWAITING_A_PERSON))
            }
            _ => Err(self),
        }
    }
}

/// Runs until shutdown.
pub async fn run(process: &Process, clouds: Clouds) -> Result<(), hangar_controller_kit::Error> {
    process.run_controller(&hosting_definitions(), lead(process.context(), clouds)).await
}

async fn lead(context: Context, clouds: Clouds) {
    let ((pools, pool_waker), (machines, machine_waker)) = (Queue::new(), Queue::new());
    let hints = select_all(clouds.values().map(|cloud| cloud.changes()));
    let shared = Arc::new(Shared {
        watches: Watches::start(&context.client, &pool_waker, &machine_waker),
        context: context.clone(),
        clouds,
        guests: Guests::default(),
        machine_waker: machine_waker.clone(),
    });
    if context.shutdown.run_until_cancelled(shared.watches.synced()).await.is_none() {
        return;
    }
    let follow_hints =
        hints.for_each(async |hint| machine_waker.wake(&hint.namespace, &hint.machine));
    futures::join!(
        pools.run(Pools::new(Arc::clone(&shared)), context.clone()),
        machines.run(Machines(Arc::clone(&shared)), context.clone()),
        context.shutdown.run_until_cancelled(follow_hints),
    );
}

struct Shared {
    context: Context,
    clouds: Clouds,
    watches: Watches,
    guests: Guests<GuestWatches>,
    machine_waker: Waker<Machine>,
}

impl Shared {
    fn cloud(&self, platform: PlatformType) -> Result<&dyn Cloud, hangar_cloud::Error> {
        let missing = || {
            hangar_cloud::Error::new(
                Class::Invalid,
                format!("this Hangar cannot make machines on {platform}"),
            )
        };
        self.clouds.get(&platform).map(|cloud| &**cloud).ok_or_else(missing)
    }
}
