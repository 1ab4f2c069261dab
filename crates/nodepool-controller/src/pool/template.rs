//! What a pool's new machines are made from, once its manifests and its cloud both accept it.

use std::sync::{Arc, Weak};

use hangar_blueprint::machine::machine;
use hangar_cloud::{Class, MachineCapacity, Preparation};
use hangar_controller_kit::Key;
use hangar_crds::{Machine, NodePool, machine::MachineTemplate};
use hangar_validation::Network;

use super::{
    Pools,
    validate::{Blocked, validate},
};
use crate::{Error, account::Open};

#[derive(PartialEq)]
pub(crate) struct Recipe {
    pub(super) mark: String,
    pub(crate) template: MachineTemplate,
    pub(crate) offer: MachineCapacity,
}

/// What a pool's cloud last accepted, and its answer.
pub(super) struct Prepared {
    account: Weak<Open>,
    revision: String,
    offer: MachineCapacity,
}

impl Blocked {
    /// Whether the spec is at fault, or names something that is missing. No part of it is acted on.
    pub(super) fn is_refusal(&self) -> bool {
        match self {
            Self::Invalid(_) | Self::Config(_) | Self::Release(_) | Self::Image(_) => true,
            Self::Cloud(error) => error.class == Class::Invalid,
            Self::NoCluster(_) | Self::Unavailable(_) | Self::Upgrading(_) | Self::Preparing(_) => {
                false
            }
        }
    }
}

impl Pools {
    pub(super) async fn recipe(
        &self,
        pool: &NodePool,
    ) -> Result<Result<Arc<Recipe>, Blocked>, Error> {
        let (shared, id) = (&self.shared, pool.cluster_id());
        let (target, config) = (shared.target(&id).await?, shared.machine_config(pool).await?);
        let releases: Vec<_> =
            shared.watches.releases.values().iter().map(|spec| (**spec).clone()).collect();
        let valid =
            validate(pool, shared.cluster(&id).as_deref(), target.as_ref(), &releases, config);
        let (template, target) = match valid {
            Ok(valid) => valid,
            Err(blocked) => return Ok(Err(blocked)),
        };
        let sample = machine(pool, &target.access.mark, &template)?;
        Ok(match self.prepare(pool, &sample, &target.network).await {
            Ok(Preparation::Ready(offer)) => {
                Ok(Recipe { mark: sample.spec.mark, template, offer }.into())
            }
            Ok(Preparation::WaitingFor(what)) => Err(Blocked::Preparing(what)),
            Err(Error::Cloud(refusal)) => Err(refusal.into()),
            Err(other) => return Err(other),
        })
    }

    /// Asks the cloud once for each revision and set of credentials.
    async fn prepare(
        &self,
        pool: &NodePool,
        sample: &Machine,
        network: &Network,
    ) -> Result<Preparation, Error> {
        let open = self.shared.sound_account(&sample.spec.cluster).await?;
        let (account, revision) = (Arc::downgrade(&open), sample.spec.template.revision.clone());
        if let Some(last) = self.prepared.lock().get(&Key::of(pool))
            && last.account.ptr_eq(&account)
            && last.revision == revision
        {
            return Ok(Preparation::Ready(last.offer.clone()));
        }
        let preparation = open.instance_cache.cloud().prepare(sample, network).await?;
        if let Preparation::Ready(offer) = &preparation {
            let prepared = Prepared { account, revision, offer: offer.clone() };
            self.prepared.lock().insert(Key::of(pool), prepared);
        }
        Ok(preparation)
    }
}
