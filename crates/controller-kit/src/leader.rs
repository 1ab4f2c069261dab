//! Leader election.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube_lease_manager::LeaseManagerBuilder;
use tokio::time::{Instant, sleep, timeout};

use crate::{Context, Error};

const LEASE_SECONDS: u64 = 30;
const RENEW_EVERY: Duration = Duration::from_secs(10);
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// A leader that has seen no renewal for this long stops, before another can take over.
const FENCE: Duration = Duration::from_secs(LEASE_SECONDS - 6);

/// Runs `work` once this process holds the lease, and gives the lease up afterwards.
pub(crate) async fn lead(context: &Context, work: impl Future<Output = ()>) -> Result<(), Error> {
    let manager = LeaseManagerBuilder::new(context.client.clone(), context.lease())
        .with_namespace(context.client.default_namespace())
        .with_identity(&context.instance)
        .with_duration(LEASE_SECONDS)
        .with_grace(LEASE_SECONDS - RENEW_EVERY.as_secs())
        .build()
        .await?;
    let (mut is_leader, renewal) = manager.watch().await;

    let elected = context.shutdown.run_until_cancelled(is_leader.wait_for(|&leads| leads)).await;
    if elected.is_some_and(|elected| elected.is_ok()) {
        tracing::info!("elected leader");
        context.metrics.leader.set(1);
        tokio::select! {
            () = work => {}
            _ = is_leader.wait_for(|&leads| !leads) => return Err(Error::LeaseLost),
            () = renewals_stop(context) => return Err(Error::LeaseLost),
        }
    }
    // Closing the channel releases the lease, so that a successor need not wait it out.
    drop(is_leader);
    timeout(CHECK_EVERY, renewal).await.ok();
    Ok(())
}

/// The lease manager keeps calling itself leader while it cannot reach the API, so this watches for
/// its renewals to land.
async fn renewals_stop(context: &Context) {
    let leases = Api::<Lease>::default_namespaced(context.client.clone());
    let (mut last_renewal, mut confirmed) = (None, Instant::now());
    while confirmed.elapsed() < FENCE {
        sleep(CHECK_EVERY).await;
        if let Ok(Ok(Lease { spec: Some(spec), .. })) =
            timeout(CHECK_EVERY, leases.get(&context.lease())).await
            && spec.holder_identity.as_ref() == Some(&context.instance)
            && spec.renew_time != last_renewal
        {
            (last_renewal, confirmed) = (spec.renew_time, Instant::now());
        }
    }
}
