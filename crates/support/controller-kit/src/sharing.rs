//! Keeping little of what is known of many objects.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
    sync::{Arc, LazyLock, Weak},
};

use hangar_crds::names::ClusterId;
use kube::api::ObjectMeta;
use parking_lot::Mutex;

/// Stands for a value that is only ever compared. Its key is random, so nobody can aim a collision.
pub fn fingerprint(value: &(impl Hash + ?Sized)) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(value)
}

/// One copy of each value, for as long as anything holds it.
pub struct Interner<T>(Mutex<HashMap<u64, Weak<T>>>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: PartialEq> Interner<T> {
    /// `value`, or an equal one that was shared under the same `key`.
    pub fn share(&self, key: &impl Hash, value: &Arc<T>) -> Arc<T> {
        let key = fingerprint(key);
        let mut known = self.0.lock();
        if let Some(same) = known.get(&key).and_then(Weak::upgrade).filter(|same| same == value) {
            return same;
        }
        if known.len() == known.capacity() {
            known.retain(|_, value| value.strong_count() > 0);
        }
        known.insert(key, Arc::downgrade(value));
        Arc::clone(value)
    }
}

/// [`ClusterId::owner_of`], for a summary that is kept.
pub fn owner_of(object: &ObjectMeta) -> Option<Arc<ClusterId>> {
    static OWNERS: LazyLock<Interner<ClusterId>> = LazyLock::new(Interner::default);
    let owner = Arc::new(ClusterId::owner_of(object)?);
    Some(OWNERS.share(&owner, &owner))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_shared_and_unused_ones_are_let_go() {
        let interner = Interner::default();
        let [first, second, other] = [1, 1, 2].map(|value| interner.share(&"key", &value.into()));
        assert!(Arc::ptr_eq(&first, &second));
        assert_eq!(*other, 2);

        (0..1000).for_each(|key| drop(interner.share(&key, &key.into())));
        assert!(interner.0.lock().len() < 10);
    }
}
