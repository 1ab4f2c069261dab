//! How much of a shared controller's memory and processor one hosted cluster may take.
//!
//! Whatever holds a cluster's data holds a [`Reservation`] for its bytes, and gives the data up if
//! that cannot grow.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::throttle::Throttle;

const MIB: usize = 1 << 20;
const BASE: usize = 128 * MIB;
/// Enough for a Node with 250 pods, or 110 that each have a volume and an anti-affinity.
const PER_MACHINE: usize = 2 * MIB;
const MAX: usize = 2048 * MIB;

/// Decoding a cluster's lists and watches may take one part in this many of the time.
const DECODING_SHARE: u32 = 10;
/// How long it may go on at full speed before that applies, for each [`BASE`] of the budget. A
/// list that is slowed down too much expires before its end.
const DECODING_BURST: Duration = Duration::from_secs(5);

/// A hosted cluster's objects need more memory than its [`Budget`] allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the cluster's objects do not fit in its memory budget of {} MiB, half of which is for caches, \
     and its {largest} take the most: delete the largest or make them smaller, and Hangar goes on \
     by itself",
    limit / MIB
)]
pub struct OverBudget {
    limit: usize,
    largest: &'static str,
}

/// The memory and decoding time that one hosted cluster may take in one process.
pub struct Budget {
    state: Mutex<State>,
    on_excess: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct State {
    limit: usize,
    cached: usize,
    /// All bytes, cached or not, by what they are of.
    held: Vec<(&'static str, usize)>,
    excesses: Vec<OverBudget>,
    decoding: Throttle,
}

/// Bytes that count against a budget until this is dropped.
pub struct Reservation {
    /// None for the management cluster, which has no budget.
    budget: Option<Arc<Budget>>,
    what: &'static str,
    is_cached: bool,
    bytes: usize,
}

/// Makes a budget report that it is exceeded, until this is dropped.
pub struct Excess {
    budget: Arc<Budget>,
    over: OverBudget,
}

impl Budget {
    /// `on_excess` is called whenever [`Budget::excess`] may have changed.
    pub fn new(on_excess: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        let state = State { limit: BASE, ..State::default() }.into();
        Arc::new(Self { state, on_excess: Box::new(on_excess) })
    }

    /// A larger cluster may hold more. Its Machines tell its size, since it cannot make those up.
    pub fn allow_for(&self, machines: usize) {
        self.state.lock().limit = BASE + machines.saturating_mul(PER_MACHINE).min(MAX - BASE);
    }

    /// For bytes that are held for a moment. `what` is a plural, such as `pods`.
    pub fn lease(self: &Arc<Self>, what: &'static str) -> Reservation {
        Reservation::new(Some(self), what)
    }

    /// The bytes that caches hold.
    pub fn cached(&self) -> usize {
        self.state.lock().cached
    }

    /// Makes [`Budget::excess`] report `over` until the result is dropped.
    pub fn note_excess(self: &Arc<Self>, over: OverBudget) -> Excess {
        self.state.lock().excesses.push(over);
        (self.on_excess)();
        Excess { budget: Arc::clone(self), over }
    }

    /// Why something stays undone, if anything does.
    pub fn excess(&self) -> Option<OverBudget> {
        self.state.lock().excesses.first().copied()
    }

    /// Counts the time since `start` as decoding, and says how long to pause for it.
    pub(crate) fn pause_after_decoding(&self, start: Instant) -> Duration {
        let mut state = self.state.lock();
        let now = Instant::now().into();
        let burst = DECODING_BURST.mul_f64(state.limit as f64 / BASE as f64);
        state.decoding.charge(start.elapsed() * DECODING_SHARE, now);
        state.decoding.wait(burst * DECODING_SHARE, now)
    }
}

impl State {
    fn count(&mut self, lease: &Reservation, before: usize, after: usize) {
        if lease.is_cached {
            self.cached = self.cached - before + after;
        }
        match self.held.iter_mut().find(|(what, _)| *what == lease.what) {
            Some((_, held)) => *held = *held - before + after,
            None => self.held.push((lease.what, after)),
        }
    }
}

impl Reservation {
    pub(crate) fn new(budget: Option<&Arc<Budget>>, what: &'static str) -> Self {
        Self { budget: budget.cloned(), what, is_cached: false, bytes: 0 }
    }

    /// An empty reservation for the same objects. Caches get only half of a budget, so that full ones
    /// leave room for calls.
    pub(crate) fn another(&self, is_cached: bool) -> Self {
        Self { budget: self.budget.clone(), what: self.what, is_cached, bytes: 0 }
    }

    pub(crate) fn budget(&self) -> Option<&Arc<Budget>> {
        self.budget.as_ref()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// If there is no room, it stays as it was. Shrinking always succeeds.
    pub fn resize(&mut self, bytes: usize) -> Result<(), OverBudget> {
        let Some(budget) = self.budget.as_ref().filter(|_| bytes != self.bytes) else {
            return Ok(());
        };
        // No more than this can fit, and sums of it cannot overflow.
        let mut state = budget.state.lock();
        let bytes = bytes.min(MAX + 1);
        state.count(self, self.bytes, bytes);
        let total: usize = state.held.iter().map(|(_, held)| held).sum();
        let fits = total <= state.limit && (!self.is_cached || state.cached <= state.limit / 2);
        if !fits && bytes > self.bytes {
            let largest = state.held.iter().max_by_key(|(_, held)| *held);
            let largest = largest.map_or(self.what, |(what, _)| what);
            state.count(self, bytes, self.bytes);
            return Err(OverBudget { limit: state.limit, largest });
        }
        drop(state);
        self.bytes = bytes;
        Ok(())
    }

    pub(crate) fn release(&mut self) {
        self.resize(0).ok();
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.release();
    }
}

impl Drop for Excess {
    fn drop(&mut self) {
        let mut state = self.budget.state.lock();
        if let Some(place) = state.excesses.iter().position(|over| *over == self.over) {
            state.excesses.remove(place);
        }
        drop(state);
        (self.budget.on_excess)();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leases_share_one_limit_and_caches_half_of_it() {
        let budget = Budget::new(|| {});
        let [mut pods, mut nodes] = ["pods", "Nodes"].map(|what| budget.lease(what).another(true));
        pods.resize(BASE / 2).unwrap();
        assert_eq!(nodes.resize(1), Err(OverBudget { limit: BASE, largest: "pods" }));

        let mut response = budget.lease("answers");
        response.resize(BASE / 2).unwrap();
        assert_eq!(
            response.resize(usize::MAX),
            Err(OverBudget { limit: BASE, largest: "answers" })
        );
        drop(pods);
        nodes.resize(1).unwrap();
        assert_eq!((budget.cached(), response.bytes()), (1, BASE / 2));
    }

    #[test]
    fn the_limit_grows_with_the_machines_up_to_a_most() {
        let budget = Budget::new(|| {});
        let mut lease = budget.lease("pods");
        for (machines, mib) in [(usize::MAX, 2048), (100, 328), (0, 128)] {
            budget.allow_for(machines);
            // One that is too large for a lowered limit can still shrink.
            lease.resize(mib * MIB).unwrap();
            assert!(lease.resize(mib * MIB + 1).is_err());
        }
    }

    #[test]
    fn decoding_pauses_after_a_burst_that_grows_with_the_machines() {
        let budget = Budget::new(|| {});
        let after = |seconds| {
            budget.pause_after_decoding(Instant::now() - Duration::from_secs(seconds)).as_secs()
        };
        assert_eq!(after(4), 0);
        assert!((20..=30).contains(&after(4)));
        budget.allow_for(300);
        assert_eq!(after(20), 0);
    }
}
