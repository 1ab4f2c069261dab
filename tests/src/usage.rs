//! What a process has taken.

use std::{fs, time::Duration};

use anyhow::{Context, Result};

/// A process's memory and processor time, from `/proc`.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The part of its resident memory that no file backs.
    pub anonymous_mib: f64,
    /// All of its resident memory.
    pub resident_mib: f64,
    /// Its processor time so far, in user and kernel mode together.
    pub processor: Duration,
}

impl Usage {
    /// Reads the figures of the process `pid`. Fails if it has exited.
    pub fn of(pid: u32) -> Result<Self> {
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}"));
        let (status, stat) = (read("status")?, read("stat")?);
        let mib = |field: &str| {
            let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
            anyhow::Ok(kib.context("the process has exited")?.trim().parse::<f64>()? / 1024.0)
        };
        // User and system time, in hundredths of a second.
        let ticks: u64 = stat.split(' ').skip(13).take(2).flat_map(str::parse::<u64>).sum();
        let processor = Duration::from_millis(ticks * 10);
        Ok(Self { anonymous_mib: mib("RssAnon:")?, resident_mib: mib("VmRSS:")?, processor })
    }
}
