//! Ask for a task, do it, report, and ask again.

use std::{
    convert::Infallible,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use hangar_crds::bare_metal_host::DiskHints;
use hangar_egress::Egress;
use hangar_host_protocol::{Cleaning, Installation, Report, Task};

use super::{
    busybox,
    devices::Devices,
    hub::{Hub, OperationEnded},
    log, log_error, root, uefi,
};
use crate::{
    Downloader, Progress,
    checks::ExpectedNetwork,
    clean::{self, Erasure},
    hardware::{self, Drive},
    install,
};

const REPORT_INTERVAL: Duration = Duration::from_secs(3);

pub(super) struct Agent {
    pub hub: Hub,
    pub devices: Devices,
    pub expected: ExpectedNetwork,
}

impl Agent {
    /// Returns when the operation is over.
    pub(super) fn serve(&self) {
        let Err(OperationEnded) = self.do_tasks();
    }

    fn do_tasks(&self) -> Result<Infallible, OperationEnded> {
        let mut last: Option<(Task, Report)> = None;
        loop {
            let task = match self.hub.task()? {
                Ok(task) => task,
                Err(error) => {
                    self.hub
                        .deliver(&failure(anyhow!("the agent cannot read its task: {error}")))?;
                    thread::sleep(REPORT_INTERVAL);
                    continue;
                }
            };
            let report = match last {
                // The task is not repeated: the hub might cut the power halfway through a rewrite.
                Some((done, report)) if done == task => {
                    thread::sleep(REPORT_INTERVAL);
                    report
                }
                _ => catch_unwind(AssertUnwindSafe(|| self.perform(&task)))
                    .unwrap_or_else(|_| bail!("the agent has a bug: see the server's console"))
                    .unwrap_or_else(failure),
            };
            self.hub.deliver(&report)?;
            last = Some((task, report));
        }
    }

    fn perform(&self, task: &Task) -> Result<Report> {
        let has_its_disks = || {
            let drives = hardware::drives(&root());
            match task {
                Task::Inspect => !drives.is_empty(),
                Task::Clean(job) | Task::Erase(job) => {
                    clean::check_listed(&drives, job).and(clean::check_found(&drives, job)).is_ok()
                }
                Task::Write(job) => clean::root_drive(&drives, job).is_ok(),
            }
        };
        self.devices.settle(|| self.check_ports().is_ok() && has_its_disks());
        self.check_ports()?;
        match task {
            Task::Inspect => {
                log("inspecting");
                let addresses = busybox("ip -o address")?;
                Ok(Report::Inspected(Box::new(hardware::inventory(&root(), &addresses))))
            }
            Task::Clean(job) => clean::wipe(&fresh_drives(), job, log).map(|()| Report::Cleaned),
            Task::Erase(job) => self.erase(job).map(|()| Report::Erased),
            Task::Write(job) => self.write(job).map(|disk| Report::Written { disk }),
        }
    }

    fn check_ports(&self) -> Result<()> {
        let macs: Vec<String> = hardware::ports(&root()).into_iter().map(|port| port.mac).collect();
        self.expected.check_ports(&macs)
    }

    fn erase(&self, job: &Cleaning) -> Result<()> {
        let erasure = Erasure::open(&fresh_drives(), job)?;
        let report = || {
            let (erased, total) = erasure.progress();
            Report::Erasing { erased, total }
        };
        self.with_progress_reports(report, || erasure.stop(), || erasure.run(log))
    }

    /// Gives hints that find the disk again.
    fn write(&self, job: &Installation) -> Result<Option<DiskHints>> {
        let drives = fresh_drives();
        let progress = Progress::default();
        let (drive, hints) = clean::root_drive(&drives, job)?;
        let mut target = clean::open_unshared(drive, &job.sharing)?;
        log(&format!("writing {}", drive.path()));
        let downloader = Downloader::new(&Egress::default(), Duration::from_secs(1))?;
        let report = || {
            let (fetched, total) = progress.fetched();
            Report::Writing { fetched, total }
        };
        let work = || install(&downloader, &job.image, &job.config_drive, &mut target, &progress);
        let boot = self
            .with_progress_reports(report, || progress.stop(), work)
            .with_context(|| format!("writing {}", drive.path()))?;
        // Most firmware finds the loader without being told.
        uefi::boot_first(&boot).context("cannot add a UEFI boot entry").unwrap_or_else(log_error);
        log("written");
        Ok(hints)
    }

    /// Sends a `report` every few seconds of `work`, and calls `stop` if the operation is over.
    fn with_progress_reports<T>(
        &self,
        report: impl Fn() -> Report + Send,
        stop: impl Fn() + Send,
        work: impl FnOnce() -> T,
    ) -> T {
        thread::scope(|scope| {
            let (_working, ended) = mpsc::channel::<Infallible>();
            scope.spawn(move || {
                while ended.recv_timeout(REPORT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    if self.hub.try_deliver(&report()).is_err() {
                        stop();
                    }
                }
            });
            work()
        })
    }
}

/// An earlier task may have changed the partitions.
fn fresh_drives() -> Vec<Drive> {
    let drives = hardware::drives(&root());
    for drive in &drives {
        busybox(&format!("blockdev --rereadpt {}", drive.path())).map_or_else(log_error, drop);
    }
    drives
}

fn failure(error: anyhow::Error) -> Report {
    let message = format!("{error:#}");
    log(&message);
    Report::Failed { message }
}
