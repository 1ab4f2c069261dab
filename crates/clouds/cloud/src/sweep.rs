//! Removes instances that carry a cluster's mark and belong to none of its machines.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use hangar_crds::Machine;
use jiff::Timestamp;

use crate::{Deletion, Error, Instance, InstanceCache, State, instance_cache::since};

/// Limits the damage that a mistaken sweep can do before someone notices.
const MAX_CONCURRENT_DELETIONS: usize = 3;

/// The instances that belong to no Machine.
#[derive(Default)]
pub(crate) struct Strays {
    /// When each was first seen, by provider ID. Its age is counted from then, on our own clock.
    first_seen: HashMap<String, Timestamp>,
    /// Those that are being deleted, by provider ID. Each is kept until nothing of it is left,
    /// which may be after it leaves the list.
    deleting: BTreeMap<String, Instance>,
}

#[derive(Debug, PartialEq)]
enum Stray {
    /// No Machine has its key.
    Orphan,
    /// Its Machine has recorded another instance. That one is listed too, and is running if this
    /// one is.
    Duplicate,
}

/// Tells which instances belong to the machines that exist.
struct Owners<'a> {
    recorded: HashMap<&'a str, Option<&'a str>>,
    listed: HashMap<&'a str, &'a State>,
}

impl<'a> Owners<'a> {
    fn new(machines: &'a [Arc<Machine>], instances: &'a [Instance]) -> Self {
        Self {
            recorded: (machines.iter().map(|machine| &machine.spec))
                .map(|spec| (&*spec.key, spec.provider_id.as_deref()))
                .collect(),
            listed: instances
                .iter()
                .map(|instance| (&*instance.provider_id, &instance.state))
                .collect(),
        }
    }

    fn classify(&self, instance: &Instance) -> Option<Stray> {
        match self.recorded.get(&*instance.key) {
            None => Some(Stray::Orphan),
            Some(Some(id)) if *id != instance.provider_id => {
                let is_no_worse =
                    |state: &&State| **state == State::Running || instance.state != State::Running;
                self.listed.get(id).is_some_and(is_no_worse).then_some(Stray::Duplicate)
            }
            Some(_) => None,
        }
    }
}

impl Strays {
    /// Records the strays in one list, and returns the provider IDs of those that are now old
    /// enough to be deleted.
    fn record(
        &mut self,
        instances: &[Instance],
        owners: &Owners,
        min_age: Duration,
        now: Timestamp,
    ) -> Vec<String> {
        self.deleting.retain(|_, instance| owners.classify(instance).is_some());
        let earlier = std::mem::take(&mut self.first_seen);
        let mut started = Vec::new();
        for stray in instances.iter().filter(|instance| owners.classify(instance).is_some()) {
            let id = &stray.provider_id;
            let first = earlier.get(&stray.provider_id).copied();
            self.first_seen.insert(id.clone(), first.unwrap_or(now));
            if first.is_some_and(|first| since(first, now) >= min_age)
                && self.deleting.len() < MAX_CONCURRENT_DELETIONS
                && self.deleting.insert(id.clone(), stray.clone()).is_none()
            {
                started.push(id.clone());
            }
        }
        started
    }
}

impl InstanceCache {
    /// Whether [`InstanceCache::sweep`] has anything to do. Cached machines are good enough to tell.
    pub fn needs_sweep(&self, machines: &[Arc<Machine>]) -> bool {
        let instances = self.instances();
        let strays = self.strays.lock();
        let owners = Owners::new(machines, &instances);
        !strays.first_seen.is_empty()
            || !strays.deleting.is_empty()
            || instances.iter().any(|instance| owners.classify(instance).is_some())
    }

    /// Takes one step in deleting the instances that have been strays for `min_age`. Returns the
    /// provider IDs that it has begun to delete, and the first failure.
    ///
    /// Call it once after each [`InstanceCache::poll`], with `machines` read from the API server
    /// after that poll. A Machine is stored before its instance is created, so such a read cannot
    /// miss an owner.
    pub async fn sweep(
        &self,
        machines: &[Arc<Machine>],
        min_age: Duration,
        now: Timestamp,
    ) -> (Vec<String>, Result<(), Error>) {
        let instances = self.instances();
        let owners = Owners::new(machines, &instances);
        let started = self.strays.lock().record(&instances, &owners, min_age, now);
        let deleting = self.strays.lock().deleting.clone();
        let mut outcome = Ok(());
        for (id, instance) in &deleting {
            let is_gone = match owners.classify(instance) {
                Some(Stray::Orphan) => {
                    self.cloud().delete(instance.into()).await.map(|d| d == Deletion::Finished)
                }
                Some(Stray::Duplicate) if owners.listed.contains_key(&**id) => {
                    self.cloud().discard(instance).await.map(|()| false)
                }
                _ => Ok(true),
            };
            if is_gone == Ok(true) {
                self.strays.lock().deleting.remove(id);
            }
            outcome = outcome.and(is_gone.map(drop));
        }
        (started, outcome)
    }

    /// For a cluster that is being deleted and has no Machine: takes a step towards nothing left.
    pub async fn release(&self) -> Result<Deletion, Error> {
        self.poll().await?;
        let instances = self.instances();
        for instance in instances.iter().take(MAX_CONCURRENT_DELETIONS) {
            self.cloud().delete(instance.into()).await?;
        }
        match instances.first() {
            Some(first) => Ok(Deletion::WaitingFor(format!("the instance {}", first.provider_id))),
            None => self.cloud().release().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Addresses, Topology};

    const MIN_AGE: Duration = Duration::from_secs(600);

    fn instance(key: &str, id: &str) -> Instance {
        Instance {
            key: key.into(),
            machine_name: None,
            provider_id: id.into(),
            state: State::Running,
            addresses: Addresses::Unknown,
            topology: Topology::default(),
        }
    }

    fn owners<'a>(recorded: &[(&'a str, Option<&'a str>)], listed: &'a [Instance]) -> Owners<'a> {
        Owners { recorded: recorded.iter().copied().collect(), ..Owners::new(&[], listed) }
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::constant(second, 0)
    }

    #[test]
    fn a_machines_only_instance_is_never_a_stray_whatever_its_id() {
        let listed = [("new", "1"), ("moved", "2"), ("twice", "3"), ("twice", "4"), ("lost", "5")]
            .map(|(key, id)| instance(key, id));
        let owners = owners(&[("new", None), ("moved", Some("0")), ("twice", Some("3"))], &listed);
        let classes = listed.each_ref().map(|instance| owners.classify(instance));
        assert_eq!(classes, [None, None, None, Some(Stray::Duplicate), Some(Stray::Orphan)]);
    }

    #[test]
    fn the_one_that_runs_is_kept_though_the_other_was_recorded() {
        let listed = [
            Instance { state: State::Stuck("ERROR".into()), ..instance("a", "1") },
            instance("a", "2"),
        ];
        assert_eq!(owners(&[("a", Some("1"))], &listed).classify(&listed[1]), None);
    }

    #[test]
    fn strays_go_a_few_at_a_time_once_seen_twice_and_for_long_enough() {
        let listed = ["a", "b", "c", "d"].map(|name| instance(name, name));
        let owners = owners(&[], &listed);
        let mut strays = Strays::default();
        assert_eq!(strays.record(&listed, &owners, Duration::ZERO, at(0)), [""; 0]);
        assert_eq!(strays.record(&listed, &owners, MIN_AGE, at(599)), [""; 0]);
        assert_eq!(strays.record(&listed, &owners, MIN_AGE, at(600)), ["a", "b", "c"]);
        assert_eq!(strays.record(&listed, &owners, MIN_AGE, at(700)), [""; 0]);
    }

    #[test]
    fn an_instance_is_kept_if_its_machine_comes_back() {
        let listed = [instance("a", "a")];
        let alone = owners(&[], &listed);
        let owned = owners(&[("a", Some("a"))], &listed);
        let mut strays = Strays::default();
        strays.record(&listed, &alone, MIN_AGE, at(0));
        assert_eq!(strays.record(&listed, &alone, MIN_AGE, at(600)), ["a"]);
        strays.record(&listed, &owned, MIN_AGE, at(601));
        strays.record(&listed, &alone, MIN_AGE, at(602));
        assert!(strays.deleting.is_empty());
    }
}
