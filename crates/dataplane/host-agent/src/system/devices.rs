//! Loads a driver for each device, whenever it appears.

use std::{
    collections::BTreeSet,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{busybox, network::Network, root};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const QUIET_PERIOD: Duration = Duration::from_secs(3);
/// How long to wait for a device that is expected, or for one that never stops coming and going.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub(super) struct Devices {
    /// Since when the kernel has announced nothing. None while drivers are being loaded.
    quiet_since: Arc<Mutex<Option<Instant>>>,
}

impl Devices {
    pub(super) fn watch(mut network: Network) -> Self {
        let devices = Self::default();
        let watcher = devices.clone();
        thread::spawn(move || {
            let start = Instant::now();
            let mut events = None;
            let mut known = BTreeSet::new();
            loop {
                if watcher.is_settled(start, || true) {
                    network.settle();
                }
                let latest = root().text("sys/kernel/uevent_seqnum");
                if latest == events {
                    thread::sleep(POLL_INTERVAL);
                    continue;
                }
                events = latest;
                *watcher.quiet_since.lock() = None;
                let new: Vec<_> = aliases().filter(|alias| known.insert(alias.clone())).collect();
                if !new.is_empty() {
                    // Most devices have no driver here, and need none.
                    busybox(&format!("modprobe -qa {}", new.join(" "))).ok();
                }
                network.connect_new_ports();
                *watcher.quiet_since.lock() = Some(Instant::now());
            }
        });
        devices
    }

    /// Waits until controllers have found their disks, so that none is missed or mixed up.
    pub(super) fn settle(&self, is_complete: impl Fn() -> bool) {
        let start = Instant::now();
        while !self.is_settled(start, &is_complete) {
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn is_settled(&self, start: Instant, is_complete: impl Fn() -> bool) -> bool {
        let quiet = self.quiet_since.lock().map(|since| since.elapsed());
        quiet >= Some(QUIET_PERIOD) && is_complete()
            || quiet.is_some() && start.elapsed() > SETTLE_TIMEOUT
    }
}

fn aliases() -> impl Iterator<Item = String> {
    let devices = root().children("sys/bus").into_iter().flat_map(|bus| bus.children("devices"));
    devices.filter_map(|device| device.text("modalias")).filter(|alias| !alias.contains(' '))
}
