//! Has glibc give back the memory that a burst of reconciles took. Left alone, it keeps its peak.

#![expect(unsafe_code, reason = "the allocator's settings have no safe interface")]

use std::{thread, time::Duration};

const TRIM_INTERVAL: Duration = Duration::from_secs(20);

/// Call it before any other thread starts.
pub(crate) fn trim_periodically() {
    // What one thread frees can then serve another.
    // SAFETY: it takes no pointer, and no other thread is allocating yet.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    // Small blocks then merge as they are freed, and not all at once when a large one is asked for.
    // SAFETY: as above.
    unsafe { libc::mallopt(libc::M_MXFAST, 0) };
    thread::spawn(|| {
        loop {
            thread::sleep(TRIM_INTERVAL);
            // SAFETY: it takes no pointer, and locks the arena as any allocation does.
            unsafe { libc::malloc_trim(0) };
        }
    });
}
