//! Which disks a task may write, and wiping them.

mod erase;
mod nvme;
mod shared;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, bail, ensure};
use hangar_crds::bare_metal_host::{DiskHints, annotation};
use hangar_host_protocol::{
    Cleaning, Installation,
    disks::{Sharing, identity, stable_names},
    pin, root_disk,
};

pub(crate) use self::erase::Erasure;
use crate::{Target, checks::check_disks, hardware::Drive};

/// Removes partition tables and signatures. It goes on past a disk that fails or is missing.
pub(crate) fn wipe(drives: &[Drive], job: &Cleaning, log: impl Fn(&str)) -> Result<()> {
    check_listed(drives, job)?;
    let wipe = |drive: &Drive| {
        let mut target = open_unshared(drive, &job.sharing)?;
        log(&format!("cleaning {}", drive.path()));
        target.wipe().with_context(|| format!("cannot clean {}", drive.path()))
    };
    collect_errors(unshared(drives, &job.sharing).map(wipe).chain([check_found(drives, job)]))
}

/// Whether every disk that the job expects is there.
pub(crate) fn check_found(drives: &[Drive], job: &Cleaning) -> Result<()> {
    let expected = job.inspected.iter().filter(|disk| !job.sharing.is_shared(disk)).cloned();
    let found = unshared(drives, &job.sharing).map(|drive| drive.disk.clone());
    check_disks(&expected.collect::<Vec<_>>(), found.collect())
}

/// Whether each name in the list of shared disks is a disk's. A mistyped one would protect nothing.
pub(crate) fn check_listed(drives: &[Drive], job: &Cleaning) -> Result<()> {
    let found = || drives.iter().map(|drive| &drive.disk);
    let names = || found().chain(&job.inspected).flat_map(stable_names);
    let is_unknown = |listed: &&String| !names().any(|name| name.eq_ignore_ascii_case(listed));
    let Some(unknown) = job.sharing.shared.iter().find(is_unknown) else { return Ok(()) };
    bail!(
        "every disk is left alone, since none is the {unknown} that the annotation {} lists: \
         correct that name, or connect that disk. The server has {}",
        annotation::SHARED_DISKS,
        found().map(root_disk::summary).collect::<Vec<_>>().join("; "),
    )
}

/// The disk for the image, and hints that find it again.
pub(crate) fn root_drive<'a>(
    drives: &'a [Drive],
    job: &Installation,
) -> Result<(&'a Drive, Option<DiskHints>)> {
    let own: Vec<_> = unshared(drives, &job.sharing).collect();
    let disks: Vec<_> = own.iter().map(|drive| &drive.disk).collect();
    let index = root_disk::choose(&disks, job.hints.as_ref(), job.keeps_data)?;
    let drive = *own.get(index).context("no disk")?;
    let all: Vec<_> = drives.iter().map(|drive| drive.disk.clone()).collect();
    Ok((drive, pin::identify(&drive.disk, &all)))
}

/// Opens a disk, unless other servers may be using it. That is an error, because skipping it
/// silently would leave its data to the next tenant if they are not.
pub(crate) fn open_unshared(drive: &Drive, sharing: &Sharing) -> Result<Target> {
    let unreadable = || format!("cannot read {}", drive.path());
    let target = drive.open().with_context(unreadable)?;
    let evidence = match identity(&drive.disk).and_then(|it| sharing.other_hosts.get(&it)) {
        _ if sharing.is_own(&drive.disk) => None,
        Some(host) => Some(format!("also a disk of the host {host}")),
        None if drive.is_on_an_array() => Some("a volume of an external SAS array".into()),
        None => shared::cluster_format(&target).with_context(unreadable)?.map(String::from),
    };
    let Some(evidence) = evidence else { return Ok(target) };
    bail!(
        "{} is left alone, since it is {evidence} and other servers may be using it: list {} in the \
         host's annotation {} if they are, or else in {}",
        root_disk::summary(&drive.disk),
        stable_names(&drive.disk).next().map_or("its serial number", String::as_str),
        annotation::SHARED_DISKS,
        annotation::OWN_DISKS,
    )
}

fn unshared<'a>(drives: &'a [Drive], sharing: &Sharing) -> impl Iterator<Item = &'a Drive> {
    drives.iter().filter(|drive| !sharing.is_shared(&drive.disk))
}

/// Goes through all the outcomes, and names every failure.
fn collect_errors(outcomes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let failures = outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}"));
    let failures: Vec<_> = failures.collect();
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}
