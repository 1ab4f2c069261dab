//! The storage of a simulated API server.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use futures::{StreamExt, channel::mpsc};
use hangar_lab::clouds::merged;
use parking_lot::Mutex;
use serde_json::{Value, json};

/// How many changes a watch may start behind.
const HISTORY: usize = 256;

/// The objects of one simulated API server, with its watches and recent changes.
#[derive(Default)]
pub struct Objects(Mutex<State>);

#[derive(Default)]
struct State {
    version: u64,
    objects: BTreeMap<Place, Arc<Value>>,
    history: VecDeque<Change>,
    watches: Vec<(Place, mpsc::UnboundedSender<Change>)>,
    writes: u64,
}

/// An object. With an empty namespace or name it also stands for those of any.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub plural: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone)]
pub(super) struct Change {
    /// A watch event's type.
    pub(super) kind: &'static str,
    pub(super) place: Place,
    pub(super) object: Arc<Value>,
}

pub(super) type Changes = mpsc::UnboundedReceiver<Change>;

pub(super) fn place(plural: &str, namespace: &str, name: &str) -> Place {
    Place { plural: plural.into(), namespace: namespace.into(), name: name.into() }
}

pub(super) fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

impl Place {
    fn covers(&self, other: &Self) -> bool {
        let fits = |wanted: &str, found| wanted.is_empty() || wanted == found;
        self.plural == other.plural
            && fits(&self.namespace, &other.namespace)
            && fits(&self.name, &other.name)
    }
}

impl Objects {
    /// The key of every stored object.
    pub fn places(&self) -> Vec<Place> {
        self.0.lock().objects.keys().cloned().collect()
    }

    /// Stores an object as a user of the cluster would, or with none deletes it.
    pub fn put(&self, plural: &str, namespace: &str, name: &str, object: Option<Value>) {
        let place = place(plural, namespace, name);
        match object {
            Some(object) => drop(self.merge(&place, object)),
            None => drop(self.remove(&place)),
        }
    }

    /// How many writes the API has been asked for.
    pub fn writes(&self) -> u64 {
        self.0.lock().writes
    }

    pub(super) fn count_write(&self) {
        self.0.lock().writes += 1;
    }

    pub(super) fn version(&self) -> u64 {
        self.0.lock().version
    }

    pub(super) fn get(&self, place: &Place) -> Option<Arc<Value>> {
        self.0.lock().objects.get(place).cloned()
    }

    /// With the version that they are of.
    pub(super) fn list(&self, within: &Place) -> (Vec<Arc<Value>>, u64) {
        let state = self.0.lock();
        let found = state.objects.range(within..).take_while(|(place, _)| within.covers(place));
        (found.map(|(_, object)| Arc::clone(object)).collect(), state.version)
    }

    /// Applies a JSON merge patch to the object, or to an empty one.
    pub(super) fn merge(&self, place: &Place, patch: Value) -> Arc<Value> {
        let mut state = self.0.lock();
        let (old, version) = (state.objects.get(place).cloned(), state.version + 1);
        let namespace = Some(&place.namespace).filter(|namespace| !namespace.is_empty());
        let uid = format!("00000000-0000-4000-8000-{version:012x}");
        let blank =
            json!({ "metadata": { "name": place.name, "namespace": namespace, "uid": uid } });
        let new = merged(old.as_deref().cloned().unwrap_or(merged(json!({}), blank)), patch);
        match old {
            Some(old) if *old == new => old,
            _ => {
                let object =
                    state.record(if old.is_some() { "MODIFIED" } else { "ADDED" }, place, new);
                state.objects.insert(place.clone(), Arc::clone(&object));
                object
            }
        }
    }

    pub(super) fn remove(&self, place: &Place) -> Option<Arc<Value>> {
        let mut state = self.0.lock();
        let old = state.objects.remove(place)?;
        Some(state.record("DELETED", place, Arc::unwrap_or_clone(old)))
    }

    pub(super) fn clear(&self) {
        self.places().iter().for_each(|place| drop(self.remove(place)));
    }

    /// The changes after `version`, unless they are too long ago.
    pub(super) fn watch_since(&self, within: Place, version: u64) -> Option<Changes> {
        let (mut state, (sender, changes)) = (self.0.lock(), mpsc::unbounded());
        let missed = usize::try_from(state.version.checked_sub(version)?).ok()?;
        let replayed = state.history.iter().skip(state.history.len().checked_sub(missed)?);
        for change in replayed.filter(|change| within.covers(&change.place)) {
            sender.unbounded_send(change.clone()).ok()?;
        }
        state.watches.push((within, sender));
        Some(changes)
    }

    pub(super) fn watch(&self, within: Place) -> Changes {
        let (sender, changes) = mpsc::unbounded();
        self.0.lock().watches.push((within, sender));
        changes
    }

    /// Waits until the object exists and passes `test`.
    pub(super) async fn until(&self, place: &Place, test: impl Fn(&Value) -> bool) {
        let mut changes = self.watch(place.clone());
        while !self.get(place).is_some_and(|object| test(&object)) {
            changes.next().await;
        }
    }
}

impl State {
    fn record(&mut self, kind: &'static str, place: &Place, mut object: Value) -> Arc<Value> {
        self.version += 1;
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.insert("resourceVersion".into(), self.version.to_string().into());
        }
        let change = Change { kind, place: place.clone(), object: Arc::new(object) };
        self.watches.retain(|(within, watch)| {
            if within.covers(place) {
                watch.unbounded_send(change.clone()).is_ok()
            } else {
                !watch.is_closed()
            }
        });
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(change.clone());
        change.object
    }
}
