//! Watches that keep only what a controller needs to know.

use std::{
    collections::BTreeMap,
    ops::{Bound, Deref},
    sync::Arc,
};

use kube::{Api, Client, Resource, api::PartialObjectMeta};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Key, ListWatch, Reservation,
    key::{pack, packed, split},
    list_watch::{Event, Failure, Sink},
    reflected::drop_bookkeeping,
};

type Entries<V> = BTreeMap<Box<str>, V>;
type IsSame<V> = fn(&V, &V) -> bool;
type Weigh<V> = fn(&V) -> usize;
/// A packed key, and its summary before and after.
type Change<V> = (Box<str>, Option<V>, Option<V>);

/// The most that the allocator adds to a key.
const KEY_OVERHEAD: usize = 32;

/// A summary `V` of each watched object. The watch ends when the cache is dropped.
///
/// Unlike a reflector, it holds no whole objects, reports no change that leaves the summary
/// as it was, leaves out an object that cannot be read, and reports objects that vanished while it
/// was disconnected. Like one, it lags.
pub struct Cache<V> {
    store: Store<V>,
    _watch: AbortOnDropHandle<()>,
}

/// What a [`Cache`] holds. It can be made and handed out before the cache that fills it.
pub struct Store<V> {
    shared: Arc<Shared<V>>,
}

struct Shared<V> {
    contents: RwLock<Contents<V>>,
    state_changed: Notify,
}

struct Contents<V> {
    entries: Entries<V>,
    state: State,
}

enum State {
    Listing,
    /// No list has come through, for this reason.
    Failed(Box<str>),
    Synced,
}

impl<V: Clone + PartialEq + Send + Sync + 'static> Cache<V> {
    /// Keeps what `summarize` makes of each object, and calls `changed` when a summary appears,
    /// changes or goes.
    pub fn watch<K: Resource + DeserializeOwned + 'static>(
        source: impl Into<ListWatch<K>>,
        summarize: impl Fn(K) -> Option<V> + Send + 'static,
        changed: impl Fn(&Key, &V) + Send + 'static,
    ) -> Self {
        Store::default().fill(source, summarize, changed)
    }

    /// The same, for a hosted cluster. `weigh` gives the bytes that a summary owns, which count
    /// against the cluster's budget as `what`. Past that, the cache holds nothing and says why.
    pub fn within_budget<K: Resource + DeserializeOwned + 'static>(
        source: ListWatch<K>,
        what: &'static str,
        summarize: impl Fn(K) -> Option<V> + Send + 'static,
        weigh: Weigh<V>,
        changed: impl Fn(&Key, &V) + Send + 'static,
    ) -> Self {
        Store::default().fill_by(source.called(what), V::eq, weigh, summarize, latest(changed))
    }
}

impl<K: Resource + Clone> Cache<Arc<K>> {
    /// Keeps whole objects, without the bookkeeping of those who applied them.
    pub fn whole(mut object: K) -> Option<Arc<K>> {
        drop_bookkeeping(&mut object);
        // A copy has none of the spare room that its lists grew while they were read.
        Some(Arc::new(object.clone()))
    }
}

impl<V> Cache<V> {
    pub(crate) fn spawn<K: Resource + DeserializeOwned + 'static>(
        store: Store<V>,
        source: ListWatch<K>,
        sink: impl Sink<K> + 'static,
    ) -> Self {
        Self { store, _watch: AbortOnDropHandle::new(source.follow(sink)) }
    }
}

impl<V> Deref for Cache<V> {
    type Target = Store<V>;

    fn deref(&self) -> &Store<V> {
        &self.store
    }
}

impl<V> Default for Store<V> {
    fn default() -> Self {
        let contents = Contents { entries: Entries::new(), state: State::Listing };
        Self {
            shared: Arc::new(Shared { contents: contents.into(), state_changed: Notify::new() }),
        }
    }
}

impl<V> Clone for Store<V> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared) }
    }
}

impl<V: Clone + Send + Sync + 'static> Store<V> {
    /// [`Cache::watch`], into this store.
    pub fn fill<K: Resource + DeserializeOwned + 'static>(
        &self,
        source: impl Into<ListWatch<K>>,
        summarize: impl Fn(K) -> Option<V> + Send + 'static,
        changed: impl Fn(&Key, &V) + Send + 'static,
    ) -> Cache<V>
    where
        V: PartialEq,
    {
        self.fill_by(source.into(), V::eq, |_| 0, summarize, latest(changed))
    }

    pub(crate) fn fill_by<K: Resource + DeserializeOwned + 'static>(
        &self,
        source: ListWatch<K>,
        is_same: IsSame<V>,
        weigh: Weigh<V>,
        summarize: impl Fn(K) -> Option<V> + Send + 'static,
        changed: impl Fn(&Key, Option<&V>, Option<&V>) + Send + 'static,
    ) -> Cache<V> {
        let sink = self.clone().sink(source.reservation(), is_same, weigh, summarize, changed);
        Cache::spawn(self.clone(), source, sink)
    }

    pub(crate) fn sink<K: Resource>(
        self,
        reservation: Reservation,
        is_same: IsSame<V>,
        weigh: Weigh<V>,
        summarize: impl Fn(K) -> Option<V> + Send,
        changed: impl Fn(&Key, Option<&V>, Option<&V>) + Send,
    ) -> impl Sink<K> {
        let mut listed = Entries::new();
        let mut listing = reservation.another(true);
        let mut kept = reservation.another(true);
        let mut excess = None;
        // A map's nodes may be half empty.
        let size = move |key: &str, summary: &V| {
            2 * size_of::<(Box<str>, V)>() + key.len() + KEY_OVERHEAD + weigh(summary)
        };
        move |event: Event<K>| {
            let changed = |(key, old, new): Change<V>| {
                changed(&Key::unpack(&key), old.as_ref(), new.as_ref())
            };
            let entry = |object: K| (packed(object.meta()).into_boxed_str(), summarize(object));
            let (key, new) = match event {
                Event::Changed(object) => entry(object),
                Event::Gone(object) => (packed(object).into(), None),
                Event::Listing => {
                    listed.clear();
                    // A second list stands beside the first only until it replaces it.
                    listing = reservation.another(!self.is_synced());
                    return Ok(());
                }
                Event::Item(object) => {
                    if let (key, Some(summary)) = entry(object) {
                        listing.resize(listing.bytes() + size(&key, &summary))?;
                        listed.insert(key, summary);
                    }
                    return Ok(());
                }
                Event::Listed => {
                    let bytes = listing.bytes();
                    listing.release();
                    kept.resize(bytes)?;
                    let changes = self.replace_all(std::mem::take(&mut listed), is_same);
                    changes.into_iter().for_each(changed);
                    self.enter(State::Synced);
                    excess.take();
                    return Ok(());
                }
                // What was last seen is better than nothing, unless it is what is too much.
                Event::Failed(failure) => {
                    listed.clear();
                    listing.release();
                    if !self.is_synced() || matches!(failure, Failure::OverBudget(_)) {
                        self.enter(State::Failed(failure.to_string().into()));
                        self.replace_all(Entries::new(), is_same).into_iter().for_each(changed);
                        kept.release();
                    }
                    if let Failure::OverBudget(over) = failure {
                        excess = reservation.budget().map(|budget| budget.note_excess(*over));
                    }
                    return Ok(());
                }
            };
            let before =
                self.shared.contents.read().entries.get(&key).map_or(0, |old| size(&key, old));
            let after = new.as_ref().map_or(0, |new| size(&key, new));
            kept.resize((kept.bytes() + after).saturating_sub(before))?;
            self.replace((key, new), is_same).into_iter().for_each(changed);
            Ok(())
        }
    }

    /// Stores `new`, and gives the change if that was one.
    fn replace(&self, (key, new): (Box<str>, Option<V>), is_same: IsSame<V>) -> Option<Change<V>> {
        let entries = &mut self.shared.contents.write().entries;
        let old = match new {
            Some(new) => entries.insert(key.clone(), new),
            None => entries.remove(&key),
        };
        let new = entries.get(&key).cloned();
        match (old, new) {
            (Some(old), Some(new)) if is_same(&old, &new) => None,
            (None, None) => None,
            (old, new) => Some((key, old, new)),
        }
    }

    fn replace_all(&self, new: Entries<V>, is_same: IsSame<V>) -> Vec<Change<V>> {
        let entries = &mut self.shared.contents.write().entries;
        let mut before = std::mem::replace(entries, new);
        let changes = entries.iter().filter_map(|(key, new)| match before.remove(key) {
            Some(old) if is_same(&old, new) => None,
            old => Some((key.clone(), old, Some(new.clone()))),
        });
        let mut changes: Vec<_> = changes.collect();
        changes.extend(before.into_iter().map(|(key, old)| (key, Some(old), None)));
        changes
    }
}

/// Gives `changed` the new summary, or the last one of an object that is gone.
pub(crate) fn latest<V>(changed: impl Fn(&Key, &V)) -> impl Fn(&Key, Option<&V>, Option<&V>) {
    move |key, old, new| new.or(old).into_iter().for_each(|summary| changed(key, summary))
}

impl<V> Store<V> {
    fn enter(&self, state: State) {
        self.shared.contents.write().state = state;
        self.shared.state_changed.notify_waiters();
    }

    /// Whether it has had a list. Until then it is empty, which proves nothing.
    pub fn is_synced(&self) -> bool {
        matches!(self.shared.contents.read().state, State::Synced)
    }

    pub(crate) fn is_in_first_list(&self) -> bool {
        matches!(self.shared.contents.read().state, State::Listing)
    }

    /// Waits for the first complete list.
    pub async fn synced(&self) {
        self.until(|state| matches!(state, State::Synced).then_some(())).await;
    }

    /// Like [`Store::synced`], but a failure to list ends the wait, and says why.
    pub async fn listed(&self) -> Result<(), String> {
        let outcome = |state: &State| match state {
            State::Listing => None,
            State::Failed(cause) => Some(Err(cause.to_string())),
            State::Synced => Some(Ok(())),
        };
        self.until(outcome).await
    }

    async fn until<T>(&self, found: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let change = self.shared.state_changed.notified();
            if let Some(found) = found(&self.shared.contents.read().state) {
                return found;
            }
            change.await;
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.shared.contents.read().entries.len()
    }

    /// What `pick` makes of each packed key and summary, in `namespace` or in all.
    pub(crate) fn select<T>(
        &self,
        namespace: Option<&str>,
        pick: impl Fn(&str, &V) -> Option<T>,
    ) -> Vec<T> {
        let start = namespace.map(|namespace| pack(namespace, "")).unwrap_or_default();
        let entries = &self.shared.contents.read().entries;
        let from = entries.range::<str, _>((Bound::Included(&*start), Bound::Unbounded));
        let within = from.take_while(|(key, _)| key.starts_with(&start));
        within.filter_map(|(key, summary)| pick(key, summary)).collect()
    }
}

impl<V: Clone> Store<V> {
    /// The summary of one object. The namespace of a cluster-scoped object is empty.
    pub fn get(&self, namespace: &str, name: &str) -> Option<V> {
        self.shared.contents.read().entries.get(&*pack(namespace, name)).cloned()
    }

    /// The names and summaries in `namespace`.
    pub fn within(&self, namespace: &str) -> Vec<(String, V)> {
        self.select(Some(namespace), |key, summary| Some((split(key).1.into(), summary.clone())))
    }

    /// Every summary, in the order of namespaces and names.
    pub fn values(&self) -> Vec<V> {
        self.select(None, |_, summary| Some(summary.clone()))
    }
}

/// A watch that keeps nothing, for kinds of which only a few objects matter. It ends when
/// it is dropped.
pub struct ChangeWatcher(Cache<()>);

impl ChangeWatcher {
    /// Calls `touched` for each object of the kind that changes or goes, and `missed` after a gap in
    /// which any may have.
    pub fn watch<K: Resource<DynamicType = ()> + 'static>(
        client: &Client,
        touched: impl Fn(&Key) + Send + 'static,
        missed: impl Fn() + Send + 'static,
    ) -> Self {
        let source = ListWatch::from(Api::<PartialObjectMeta<K>>::all(client.clone()));
        let store = Store::default();
        let own = store.clone();
        let sink = move |event: Event<PartialObjectMeta<K>>| {
            match event {
                Event::Changed(object) => touched(&Key::of(&object)),
                Event::Gone(object) => touched(&Key::unpack(&packed(object))),
                Event::Listed if own.is_synced() => missed(),
                Event::Listed => own.enter(State::Synced),
                Event::Listing | Event::Item(_) | Event::Failed(_) => {}
            }
            Ok(())
        };
        Self(Cache::spawn(store, source, sink))
    }

    /// Waits until no later change can go unseen.
    pub async fn synced(&self) {
        self.0.synced().await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::api::ObjectMeta;

    use super::*;
    use crate::Budget;

    fn object(namespace: &str, name: &str, generation: i64) -> ConfigMap {
        let namespace = Some(namespace.into());
        let name = Some(name.into());
        let metadata =
            ObjectMeta { namespace, name, generation: Some(generation), ..Default::default() };
        ConfigMap { metadata, ..Default::default() }
    }

    fn generation(object: ConfigMap) -> Option<i64> {
        object.metadata.generation
    }

    #[test]
    fn only_changes_are_reported_and_a_relist_finds_what_vanished() {
        let events = [
            Event::Listing,
            Event::Item(object("a", "kept", 1)),
            Event::Item(object("a", "vanishes", 1)),
            Event::Listed,
            Event::Changed(object("a", "kept", 1)),
            Event::Changed(object("a", "kept", 2)),
            Event::Failed(&Failure::InvalidResponse),
            Event::Listing,
            Event::Item(object("a", "kept", 2)),
            Event::Item(object("a-b", "apart", 1)),
            Event::Listed,
        ];
        let (sender, reported) = mpsc::channel();
        let store = Store::default();
        let report =
            move |key: &Key, seen: &i64| sender.send(format!("{} {seen}", key.name)).unwrap();
        events
            .into_iter()
            .try_for_each(store.clone().sink(
                Reservation::new(None, ""),
                i64::eq,
                |_| 0,
                generation,
                latest(report),
            ))
            .unwrap();

        let reported = Vec::from_iter(reported);
        assert_eq!(reported, ["kept 1", "vanishes 1", "kept 2", "apart 1", "vanishes 1"]);
        assert_eq!(store.within("a"), [("kept".to_owned(), 2)]);
    }

    #[tokio::test]
    async fn past_its_budget_a_cache_holds_nothing_and_says_why_until_a_list_fits() {
        let (sender, reported) = mpsc::channel();
        let store = Store::default();
        let report = move |key: &Key, _: &i64| sender.send(key.name.clone()).unwrap();
        let budget = Budget::new(|| {});
        let mebibytes = |size: &i64| (*size as usize) << 20;
        let mut sink = store.clone().sink(
            budget.lease("maps"),
            i64::eq,
            mebibytes,
            generation,
            latest(report),
        );
        let list = || [Event::Listing, Event::Item(object("a", "one", 40)), Event::Listed];
        // Neither a second list nor a change counts an object twice.
        list().into_iter().chain(list()).try_for_each(&mut sink).unwrap();
        sink(Event::Changed(object("a", "one", 41))).unwrap();
        assert_eq!((store.listed().await, budget.cached() >> 20), (Ok(()), 41));

        let failure = sink(Event::Changed(object("a", "two", 23))).unwrap_err();
        sink(Event::Failed(&failure)).unwrap();
        assert!(store.listed().await.unwrap_err().contains("its maps take the most"));
        assert_eq!((store.len(), budget.cached(), budget.excess().is_some()), (0, 0, true));
        assert_eq!(Vec::from_iter(reported.try_iter()), ["one"; 3]);

        list().into_iter().try_for_each(&mut sink).unwrap();
        assert_eq!((store.listed().await, budget.excess()), (Ok(()), None));
        sink(Event::Gone(&object("a", "one", 40).metadata)).unwrap();
        assert_eq!(budget.cached(), 0);
    }
}
