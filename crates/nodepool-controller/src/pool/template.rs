//! What a pool's new machines are made from, once its manifests and its cloud both accept it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use hangar_blueprint::{machine::machine, machine_config::MachineConfig};
use hangar_cloud::{MachineCapacity, Preparation};
use hangar_controller_kit::Key;
use hangar_crds::{Machine, NodePool, machine::MachineTemplate};
use hangar_validation::Network;
use parking_lot::Mutex;

use super::validate::{Blocked, validate};
use crate::{Error, Shared, account::CloudSession, cluster::read_pool_config};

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

/// The last [`PreparedCapacity`] of each pool.
pub(super) type PreparedCache = Mutex<HashMap<Key, PreparedCapacity>>;

/// The template of each pool that has been reconciled, from which the autoscaler predicts its next
/// Node. It is None while the pool cannot make machines. After a restart each is resolved again.
pub(crate) type TemplateCache = Mutex<HashMap<Key, Option<Arc<ResolvedTemplate>>>>;

/// Whether one spec of a pool can make machines.
pub(super) enum Resolution {
    Ready(Arc<ResolvedTemplate>),
    Blocked(Blocked),
}

impl Resolution {
    pub(super) fn template(&self) -> Option<&Arc<ResolvedTemplate>> {
        match self {
            Self::Ready(template) => Some(template),
            Self::Blocked(_) => None,
        }
    }

    pub(super) fn blocked(&self) -> Option<&Blocked> {
        match self {
            Self::Ready(_) => None,
            Self::Blocked(blocked) => Some(blocked),
        }
    }
}

/// Reads what the pool's spec refers to, validates it, and has the cloud check the result.
pub(super) async fn resolve(
    shared: &Shared,
    prepared: &PreparedCache,
    pool: &NodePool,
) -> Result<Resolution, Error> {
    let id = pool.cluster_id();
    let published = shared.published(&id).await?;
    let config = MachineConfig::read(pool, &read_pool_config(&shared.context, pool).await?);
    let releases: Vec<_> =
        shared.watches.releases.values().iter().map(|spec| (**spec).clone()).collect();
    let valid =
        validate(pool, shared.cluster(&id).as_deref(), published.as_ref(), &releases, config);
    let (template, published) = match valid {
        Ok(valid) => valid,
        Err(blocked) => return Ok(Resolution::Blocked(blocked)),
    };
    let sample = machine(pool, &published.access.mark, &template)?;
    let preparation = match shared.healthy_account(&id).await {
        Ok(session) => {
            prepare(&session, prepared, Key::of(pool), &sample, &published.network).await
        }
        Err(Error::Cloud(error)) => Err(error),
        Err(other) => return Err(other),
    };
    Ok(match preparation {
        Ok(Preparation::Ready(capacity)) => Resolution::Ready(
            ResolvedTemplate { mark: sample.spec.mark, template, capacity }.into(),
        ),
        Ok(Preparation::WaitingFor(what)) => Resolution::Blocked(Blocked::Preparing(what)),
        Err(error) => Resolution::Blocked(error.into()),
    })
}

/// Asks the cloud once for each revision and set of credentials.
async fn prepare(
    session: &Arc<CloudSession>,
    prepared: &PreparedCache,
    pool: Key,
    sample: &Machine,
    network: &Network,
) -> Result<Preparation, hangar_cloud::Error> {
    let account = Arc::downgrade(session);
    let revision = sample.spec.template.revision.clone();
    if let Some(last) = prepared.lock().get(&pool)
        && last.account.ptr_eq(&account)
        && last.revision == revision
    {
        return Ok(Preparation::Ready(last.capacity.clone()));
    }
    let preparation = session.instance_cache.cloud().prepare(sample, network).await?;
    if let Preparation::Ready(capacity) = &preparation {
        prepared
            .lock()
            .insert(pool, PreparedCapacity { account, revision, capacity: capacity.clone() });
    }
    Ok(preparation)
}
