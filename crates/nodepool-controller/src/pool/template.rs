//! What a pool's new machines are made from, once its manifests and its cloud both accept it.

use std::sync::{Arc, Weak};

use hangar_blueprint::{machine::machine, machine_config::MachineConfig};
use hangar_cloud::{Class, MachineCapacity, Preparation};
use hangar_controller_kit::Key;
use hangar_crds::{Machine, NodePool, machine::MachineTemplate};
use hangar_validation::Network;

use super::{
    PoolReconciler,
    validate::{Blocked, validate},
};
use crate::{Error, account::CloudSession, cluster::read_pool_config};

/// A machine template that has passed validation and that the cloud has accepted.
#[derive(PartialEq)]
pub(crate) struct ResolvedTemplate {
    pub(super) mark: String,
    pub(crate) template: MachineTemplate,
    pub(crate) capacity: MachineCapacity,
}

/// What a pool's cloud last accepted, and its answer.
pub(super) struct PreparedCapacity {
    account: Weak<CloudSession>,
    revision: String,
    capacity: MachineCapacity,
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

impl PoolReconciler {
    pub(super) async fn resolved(
        &self,
        pool: &NodePool,
    ) -> Result<Result<Arc<ResolvedTemplate>, Blocked>, Error> {
        let shared = &self.shared;
        let id = pool.cluster_id();
        let published = shared.published(&id).await?;
        let config = MachineConfig::read(pool, &read_pool_config(&shared.context, pool).await?);
        let releases: Vec<_> =
            shared.watches.releases.values().iter().map(|spec| (**spec).clone()).collect();
        let valid =
            validate(pool, shared.cluster(&id).as_deref(), published.as_ref(), &releases, config);
        let (template, published) = match valid {
            Ok(valid) => valid,
            Err(blocked) => return Ok(Err(blocked)),
        };
        let sample = machine(pool, &published.access.mark, &template)?;
        Ok(match self.prepare(pool, &sample, &published.network).await {
            Ok(Preparation::Ready(capacity)) => {
                Ok(ResolvedTemplate { mark: sample.spec.mark, template, capacity }.into())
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
        let open = self.shared.healthy_account(&sample.spec.cluster).await?;
        let account = Arc::downgrade(&open);
        let revision = sample.spec.template.revision.clone();
        if let Some(last) = self.prepared.lock().get(&Key::of(pool))
            && last.account.ptr_eq(&account)
            && last.revision == revision
        {
            return Ok(Preparation::Ready(last.capacity.clone()));
        }
        let preparation = open.instance_cache.cloud().prepare(sample, network).await?;
        if let Preparation::Ready(capacity) = &preparation {
            let prepared = PreparedCapacity { account, revision, capacity: capacity.clone() };
            self.prepared.lock().insert(Key::of(pool), prepared);
        }
        Ok(preparation)
    }
}
