//! What runs on a bare server before it has a system: PID 1 of the initramfs on Hangar's ISO.
//!
//! ```text
//! init ── keeps alive ──▶ work ──┬─ a thread: drivers and addresses, as devices appear
//!                                └─ ask the hub ─▶ inspect, clean, erase or write ─▶ report
//! ```
//!
//! Only [`system`] acts on the machine that it runs on. The rest takes paths, so tests give it files.

mod checks;
mod clean;
mod error;
mod hardware;
mod network_data;
mod port_setup;
pub mod system;
#[cfg(test)]
mod tls_server;
mod write;

pub use crate::{
    error::Error,
    write::{BootPartition, ChecksumError, Downloader, Progress, Signature, Target, install},
};
