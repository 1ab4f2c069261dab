//! Keeps what belongs inside a hosted cluster applied there.

use std::time::Duration;

use hangar_blueprint::{
    access::Access,
    add_ons::{self, Optional, follows_the_release},
    component::Component,
    validated::ValidatedCluster,
};
use hangar_controller_kit::guest::with_deadline;
use hangar_controller_kit::{Applier, delete};
use hangar_crds::release::Version;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Client, api::ApiResource};
use tokio::time::{Instant, sleep};

use crate::{
    Error, custom_manifests::Faults, guests::GuestConnections, observe::Observed, plan::Plan,
};

/// A ready pod takes a moment to appear behind its Service, and no event says when it has.
const CONTACT_TIMEOUT: Duration = Duration::from_secs(2);
const CONTACT_INTERVAL: Duration = Duration::from_millis(50);

/// What came of applying the add-ons and custom manifests to a hosted cluster.
pub(crate) enum GuestReport {
    /// No API server is ready.
    Down,
    Unreachable(Error),
    Reached {
        version: Option<Version>,
        add_ons: Result<(), Error>,
        custom_manifests: Faults,
    },
}

/// Applies the add-ons and custom manifests, if an API server is ready.
pub(crate) async fn sync_guest(
    guests: &GuestConnections,
    validated: &ValidatedCluster,
    observed: &Observed,
    plan: &Plan,
) -> GuestReport {
    if validated.is_stopped() {
        guests.disconnect(&validated.id);
        return GuestReport::Down;
    }
    match Access::new(&plan.record, &validated.inputs.node) {
        Some(access) if observed.workloads.ready(Component::ApiServer) > 0 => {
            let report = apply_in_guest(guests, validated, observed, plan, &access).await;
            report.unwrap_or_else(GuestReport::Unreachable)
        }
        _ => GuestReport::Down,
    }
}

async fn apply_in_guest(
    guests: &GuestConnections,
    validated: &ValidatedCluster,
    observed: &Observed,
    plan: &Plan,
    access: &Access,
) -> Result<GuestReport, Error> {
    let guest = guests.connect(&validated.id, validated.network.api_port, access)?;
    let version = with_deadline(api_server_version(&guest.client())).await??;

    let mut manifests = add_ons::manifests(validated, access)?;
    let optional = add_ons::optional(validated, &plan.record);
    manifests.extend(optional.iter().flat_map(|add_on| add_on.manifests.clone()));
    manifests.retain(|manifest| !(plan.is_upgrading && follows_the_release(manifest)));
    let converge = async {
        guest.apply_all(&manifests).await?;
        Ok::<_, Error>(delete_unwanted(&guest, &optional).await?)
    };
    let add_ons = with_deadline(converge).await.unwrap_or_else(|late| Err(late.into()));
    let custom = crate::custom_manifests::apply(&guest, validated, &observed.contents, &manifests);
    let custom_manifests = with_deadline(custom).await.unwrap_or_else(Faults::transient);
    Ok(GuestReport::Reached { version, add_ons, custom_manifests })
}

/// Deletes the optional add-ons that are no longer asked for. Each has a ConfigMap, and those are
/// watched anyway, so an add-on that was never installed costs no call.
async fn delete_unwanted(guest: &Applier, optional: &[Optional]) -> kube::Result<()> {
    let config_maps = ApiResource::erase::<ConfigMap>(&());
    for Optional { name, kinds, .. } in optional.iter().filter(|add_on| add_on.manifests.is_empty())
    {
        if guest.owner(&config_maps, add_ons::NAMESPACE, name).await?.is_some() {
            for kind in kinds.iter().chain([&config_maps]) {
                delete(&guest.api(kind, Some(add_ons::NAMESPACE)), name).await?;
            }
        }
    }
    Ok(())
}

/// The version that the API server says it is.
async fn api_server_version(client: &Client) -> kube::Result<Option<Version>> {
    let started = Instant::now();
    loop {
        match client.apiserver_version().await {
            Err(_) if started.elapsed() < CONTACT_TIMEOUT => sleep(CONTACT_INTERVAL).await,
            answer => return Ok(answer?.git_version.parse().ok()),
        }
    }
}
