//! Whole objects of one kind, in a kube-runtime reflector that several controllers can share.

use std::sync::Arc;

use kube::{
    Resource,
    runtime::{
        reflector::{self, Lookup, store::Writer},
        watcher,
    },
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::{
    Cache, Key, ListWatch, Store,
    list_watch::{Event, Sink},
};

/// The objects that a `Controller` reconciles. It can be handed out before it is filled.
///
/// A reflector's store can only be searched whole, and reports neither what an object was before a
/// change nor what vanished during a gap. So a [`Store`] indexes the same objects by namespace.
pub struct Reflected<K: Resource<DynamicType = ()> + Clone + 'static> {
    pub(crate) reader: reflector::Store<K>,
    writer: Arc<Mutex<Writer<K>>>,
    pub(crate) index: Store<Arc<K>>,
}

impl<K: Resource<DynamicType = ()> + Clone> Default for Reflected<K> {
    fn default() -> Self {
        let (reader, writer) = reflector::store();
        Self { reader, writer: Arc::new(Mutex::new(writer)), index: Store::default() }
    }
}

impl<K: Resource<DynamicType = ()> + Clone> Clone for Reflected<K> {
    fn clone(&self) -> Self {
        Self {
            reader: self.reader.clone(),
            writer: Arc::clone(&self.writer),
            index: self.index.clone(),
        }
    }
}

impl<K> Reflected<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Send + Sync + 'static,
{
    /// Starts the watch. `trim` drops what no reconciler reads from each object. `changed` is given
    /// each object that appears, changes or goes, as it was before and as it is after.
    pub fn fill(
        &self,
        source: impl Into<ListWatch<K>>,
        trim: impl Fn(&mut K) + Send + 'static,
        changed: impl Fn(&Key, Option<&K>, Option<&K>) + Send + 'static,
    ) -> Cache<Arc<K>> {
        let source = source.into();
        let is_same = |old: &Arc<K>, new: &Arc<K>| old.resource_version() == new.resource_version();
        let report = move |key: &Key, old: Option<&Arc<K>>, new: Option<&Arc<K>>| {
            changed(key, old.map(Arc::as_ref), new.map(Arc::as_ref));
        };
        let reader = self.reader.clone();
        let shared = move |object: K| reader.get(&object.to_object_ref(()));
        let index = self.index.clone().sink(source.reservation(), is_same, |_| 0, shared, report);
        Cache::spawn(self.index.clone(), source, self.sink(trim, index))
    }

    /// Each event reaches the reflector first, so whoever the index tells of a change finds it there.
    fn sink<T, I>(&self, trim: T, mut index: I) -> impl Sink<K> + use<K, T, I>
    where
        T: Fn(&mut K) + Send,
        I: Sink<K>,
    {
        let Self { reader, writer, .. } = self.clone();
        let trimmed = move |mut object: K| {
            drop_bookkeeping(&mut object);
            trim(&mut object);
            object
        };
        move |event: Event<K>| {
            let apply = |event| writer.lock().apply_watcher_event(&event);
            match event {
                Event::Listing => apply(watcher::Event::Init),
                Event::Item(object) => apply(watcher::Event::InitApply(trimmed(object))),
                Event::Listed => {
                    apply(watcher::Event::InitDone);
                    index(Event::Listing)?;
                    for object in reader.state() {
                        index(Event::Item(K::clone(&object)))?;
                    }
                    index(Event::Listed)?;
                }
                Event::Changed(object) => {
                    let event = watcher::Event::Apply(trimmed(object));
                    writer.lock().apply_watcher_event(&event);
                    if let watcher::Event::Apply(object) = event {
                        index(Event::Changed(object))?;
                    }
                }
                Event::Gone(metadata) => {
                    if let Some(last) = reader.get(&Key::of_metadata(metadata).to_ref()) {
                        apply(watcher::Event::Delete(K::clone(&last)));
                    }
                    index(Event::Gone(metadata))?;
                }
                Event::Failed(failure) => index(Event::Failed(failure))?,
            }
            Ok(())
        }
    }
}

/// Removes the records of those who applied `object`, which can be most of its size.
pub(crate) fn drop_bookkeeping(object: &mut impl Resource) {
    let metadata = object.meta_mut();
    metadata.managed_fields = None;
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    metadata.annotations.take_if(|annotations| annotations.is_empty());
}
