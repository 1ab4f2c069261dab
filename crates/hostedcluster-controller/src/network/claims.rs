//! Takes hostnames, first come first served.

use hangar_blueprint::Manifest;
use hangar_controller_kit::Applier;
use hangar_crds::names::ClusterId;
use kube::{
    Api,
    api::{DynamicObject, PostParams},
};
use serde::Deserialize;

use super::NetworkWatches;
use crate::Error;

/// Succeeds only if this cluster holds every one of `claims`. Nothing may use a hostname before
/// that.
pub(crate) async fn take_hostnames(
    applier: &Applier,
    network: &NetworkWatches,
    id: &ClusterId,
    claims: &[Manifest],
) -> Result<(), Error> {
    // All clusters take claims in the same order, so that two cannot each take one that the other
    // needs.
    let mut claims: Vec<_> = claims.iter().collect();
    claims.sort_by_key(|claim| &claim.name);
    for claim in claims {
        if network.holder(&claim.name).as_ref() != Some(id) {
            let api = applier.api(&claim.resource, claim.namespace.as_deref());
            take(&api, id, claim).await?;
        }
        applier.apply(claim).await?;
    }
    Ok(())
}

/// Creating fails if the name has been taken meanwhile, where applying would steal it.
async fn take(api: &Api<DynamicObject>, id: &ClusterId, claim: &Manifest) -> Result<(), Error> {
    let object = DynamicObject::deserialize(&claim.body).map_err(kube::Error::SerdeError)?;
    let held = match api.create(&PostParams::default(), &object).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => api.get(&claim.name).await?,
        created => created?,
    };
    if ClusterId::owner_of(&held.metadata).as_ref() == Some(id) {
        Ok(())
    } else {
        Err(Error::Claimed(claim.name.clone()))
    }
}
