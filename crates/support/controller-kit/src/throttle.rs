//! A token bucket that takes the time as an argument.

use std::time::Duration;

use tokio::time::Instant;

/// Costs are spans of time, and each second that passes pays off one second of them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Throttle {
    paid_at: Option<Instant>,
}

impl Throttle {
    pub(crate) fn charge(&mut self, cost: Duration, now: Instant) {
        self.paid_at = Some(self.paid_at.map_or(now, |paid_at| paid_at.max(now)) + cost);
    }

    /// How long it takes until no more than `burst` is owed.
    pub(crate) fn wait(&self, burst: Duration, now: Instant) -> Duration {
        self.paid_at.unwrap_or(now).saturating_duration_since(now).saturating_sub(burst)
    }
}
