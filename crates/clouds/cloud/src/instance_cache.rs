//! Wraps a [`Cloud`] so that one list serves all of a cluster's machines, and so that a new
//! instance that is not listed yet is not taken for gone.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use hangar_crds::Machine;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{
    Cloud, Creation, Deletion, Error, ErrorClass, Instance, State, error::sanitize, sweep::Strays,
};

/// The last list of one cluster's instances. Nothing in it has to outlive the process: a new cache
/// only waits longer before it believes that an instance is gone.
pub struct InstanceCache {
    cloud: Arc<dyn Cloud>,
    opened: Timestamp,
    listed: Mutex<Arc<[Instance]>>,
    launches: Mutex<HashMap<String, Launch>>,
    pub(crate) strays: Mutex<Strays>,
}

/// What is known of the instance that a machine asked for.
#[derive(Clone, Copy)]
enum Launch {
    /// The time of the last call that may have created it.
    Requested(Timestamp),
    /// A list has shown it.
    Seen,
}

/// What its cloud says of a machine's instance.
#[derive(Debug, PartialEq)]
pub enum Presence {
    /// Not listed, nor known to be gone.
    Expected,
    /// The last poll showed this instance, or the platform presumes it.
    Listed(Instance),
    /// It existed, and a direct read confirms that it no longer does.
    Gone,
}

impl InstanceCache {
    /// Makes an empty cache. Until [`Cloud::lag`] after `now`, it assumes that an earlier process
    /// may just have asked for any machine's instance.
    pub fn new(cloud: Arc<dyn Cloud>, now: Timestamp) -> Self {
        Self {
            cloud,
            opened: now,
            listed: Mutex::default(),
            launches: Mutex::default(),
            strays: Mutex::default(),
        }
    }

    /// The cloud itself, for the calls that the cache has no part in.
    pub fn cloud(&self) -> &dyn Cloud {
        &*self.cloud
    }

    /// The instances of the last [`InstanceCache::poll`].
    pub fn instances(&self) -> Arc<[Instance]> {
        Arc::clone(&self.listed.lock())
    }

    /// Lists the instances, and returns the keys of those that have changed since the last time.
    pub async fn poll(&self) -> Result<BTreeSet<String>, Error> {
        let mut new = self.cloud.observe().await?;
        new.sort_by(|a, b| a.provider_id.cmp(&b.provider_id));
        // Pages may overlap while instances come and go.
        new.dedup_by(|a, b| a.provider_id == b.provider_id);
        for Instance { state, .. } in &mut new {
            if let State::Changing(message) | State::Erasing(message) | State::Stuck(message) =
                state
            {
                *message = sanitize(message);
            }
        }
        let new = Arc::<[_]>::from(new);
        let old = std::mem::replace(&mut *self.listed.lock(), Arc::clone(&new));
        let changed: BTreeSet<_> =
            missing_from(&old, &new).chain(missing_from(&new, &old)).collect();
        self.launches.lock().extend(changed.iter().map(|key| (key.clone(), Launch::Seen)));
        Ok(changed)
    }

    /// Calls [`Cloud::create`] and records when. Any user data is removed from the error.
    pub async fn create(
        &self,
        machine: &Machine,
        user_data: &str,
        now: Timestamp,
    ) -> Result<Creation, Error> {
        let key = &machine.spec.key;
        let is_listed = self.instances().iter().any(|instance| instance.key == *key);
        let launch = if is_listed { Launch::Seen } else { Launch::Requested(now) };
        let before = self.launches.lock().insert(key.clone(), launch);
        self.cloud.create(machine, user_data).await.map_err(|error| {
            if error.class != ErrorClass::Transient {
                // The cloud refused and created nothing, so the machine can be deleted without
                // delay.
                self.launches
                    .lock()
                    .insert(key.clone(), before.unwrap_or(Launch::Requested(self.opened)));
            }
            error.redact(user_data)
        })
    }

    /// Looks for a machine's instance in the last poll, and asks the cloud before calling it gone.
    pub async fn presence(&self, machine: &Machine, now: Timestamp) -> Result<Presence, Error> {
        if let Some(presumed) = self.cloud.presumed(machine) {
            return Ok(Presence::Listed(presumed));
        }
        let instances = self.instances();
        let id = machine.spec.provider_id.as_ref();
        let own = instances.iter().filter(|instance| instance.key == machine.spec.key);
        if let Some(instance) =
            own.max_by_key(|i| (i.state == State::Running, Some(&i.provider_id) == id))
        {
            return Ok(Presence::Listed(instance.clone()));
        }
        let is_expected =
            id.is_none() || self.may_yet_appear(machine, now) || self.cloud.exists(machine).await?;
        Ok(if is_expected { Presence::Expected } else { Presence::Gone })
    }

    /// Calls [`Cloud::delete`], and does not finish while a requested instance may still appear.
    pub async fn delete(&self, machine: &Machine, now: Timestamp) -> Result<Deletion, Error> {
        match self.cloud.delete(machine.into()).await? {
            Deletion::Finished if self.may_yet_appear(machine, now) => {
                Ok(Deletion::WaitingFor("any instance that its cloud has yet to show".into()))
            }
            deletion => Ok(deletion),
        }
    }

    /// Drops the launches whose key belongs to none of `machines` and to no listed instance.
    pub fn forget_all_but(&self, machines: &[Arc<Machine>]) {
        let instances = self.instances();
        let in_use: BTreeSet<_> = (machines.iter().map(|machine| &machine.spec.key))
            .chain(instances.iter().map(|instance| &instance.key))
            .collect();
        self.launches.lock().retain(|key, _| in_use.contains(key));
    }

    fn may_yet_appear(&self, machine: &Machine, now: Timestamp) -> bool {
        // An earlier process may have asked just before it stopped.
        let launch = self.launches.lock().get(&machine.spec.key).copied();
        match launch.unwrap_or(Launch::Requested(self.opened)) {
            Launch::Requested(at) => !machine.spec.registered && since(at, now) < self.cloud.lag(),
            Launch::Seen => false,
        }
    }
}

/// The keys of the instances in `these` that `sorted` lacks, or has in another form.
fn missing_from<'a>(
    sorted: &'a [Instance],
    these: &'a [Instance],
) -> impl Iterator<Item = String> + 'a {
    let is_in = |instance: &Instance| {
        let place = sorted.binary_search_by(|other| other.provider_id.cmp(&instance.provider_id));
        place.is_ok_and(|place| sorted.get(place) == Some(instance))
    };
    these.iter().filter(move |instance| !is_in(instance)).map(|instance| instance.key.clone())
}

pub(crate) fn since(then: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(then).try_into().unwrap_or_default()
}
