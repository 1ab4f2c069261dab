//! Leader election.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Api;
use kube_lease_manager::LeaseManagerBuilder;
use tokio::time::{Instant, sleep, timeout};

use crate::{Context, Error};

const LEASE_SECONDS: u64 = 30;
const RENEW_INTERVAL: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A leader that has seen no renewal for this long stops, before another can take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(LEASE_SECONDS - 6);

/// Runs `work` once this process holds the lease, and gives the lease up afterwards.
pub(crate) async fn lead(context: &Context, work: impl Future<Output = ()>) -> Result<(), Error> {
    let manager = LeaseManagerBuilder::new(context.leases.clone(), context.lease())
        .with_namespace(context.client.default_namespace())
        .with_identity(&context.instance)
        .with_duration(LEASE_SECONDS)
        .with_grace(LEASE_SECONDS - RENEW_INTERVAL.as_secs())
        .build()
        .await?;
    if context.shutdown.run_until_cancelled(until_lease_is_free(context)).await.is_none() {
        return Ok(());
    }
    let (mut is_leader, renewal) = manager.watch().await;

    let elected = context.shutdown.run_until_cancelled(is_leader.wait_for(|&leads| leads)).await;
    if elected.is_some_and(|elected| elected.is_ok()) {
        tracing::info!("elected leader");
        context.metrics.leader.set(1);
        context.note_active();
        tokio::select! {
            () = work => {}
            _ = is_leader.wait_for(|&leads| !leads) => return Err(Error::LeaseLost),
            () = until_renewals_stop(context) => return Err(Error::LeaseLost),
        }
    }
    // Closing the channel releases the lease, so that a successor need not wait it out.
    drop(is_leader);
    timeout(CHECK_INTERVAL, renewal).await.ok();
    Ok(())
}

/// The lease manager sleeps until a held lease would expire, and so would miss its release.
async fn until_lease_is_free(context: &Context) {
    let is_held = |lease: LeaseSpec| {
        let age = lease.renew_time.map(|renewed| Timestamp::now().duration_since(renewed.0));
        lease.holder_identity.is_some_and(|holder| !holder.is_empty() && holder != context.instance)
            && age.is_some_and(|age| age.unsigned_abs().as_secs() < LEASE_SECONDS)
    };
    while read(context).await.is_some_and(is_held) {
        sleep(CHECK_INTERVAL).await;
    }
}

/// The lease manager keeps calling itself leader while it cannot reach the API, so this watches for
/// its renewals to land.
async fn until_renewals_stop(context: &Context) {
    let mut last_renewal = None;
    let mut confirmed = Instant::now();
    while confirmed.elapsed() < RENEW_DEADLINE {
        sleep(CHECK_INTERVAL).await;
        if let Some(lease) = read(context).await
            && lease.holder_identity.as_ref() == Some(&context.instance)
            && lease.renew_time != last_renewal
        {
            (last_renewal, confirmed) = (lease.renew_time, Instant::now());
        }
    }
}

async fn read(context: &Context) -> Option<LeaseSpec> {
    let leases = Api::<Lease>::default_namespaced(context.leases.clone());
    timeout(CHECK_INTERVAL, leases.get(&context.lease())).await.ok()?.ok()?.spec
}
