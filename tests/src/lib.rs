//! What the API and end-to-end tests share. Both act as users do, through kubectl or a browser.

mod browser;
mod cluster;
mod console;
pub mod elsewhere;
pub mod failures;
pub mod faults;
pub mod fleet;
pub mod infrastructure;
pub mod lab;
mod management;
pub mod manifests;
mod object;
pub mod rack;
mod role;
pub mod s3;
mod server;
mod usage;
mod voters;
mod writer;

use std::{
    env,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use hangar_lab::paths;
use libtest_mimic::Trial;

pub use crate::{
    browser::Browser,
    cluster::Cluster,
    console::Console,
    management::{Management, render_chart},
    object::Object,
    role::{Environment, Role, get},
    usage::Usage,
    writer::Writer,
};

/// A test that fails with the whole chain of its error, and prints that at once: the run may be long.
pub fn trial(name: &str, test: fn() -> Result<()>) -> Trial {
    let label = name.to_owned();
    let run = move || test().inspect_err(|error| report(&format!("{label}: {error:#}\n")));
    Trial::test(name, move || run().map_err(|error| format!("{error:#}").into()))
}

/// In the lab it is also logged, to be shown again after the diagnostics that would bury it.
fn report(failure: &str) {
    eprint!("{failure}");
    let log = File::options().create(true).append(true).open(paths::logs().join("failures.log"));
    log.and_then(|mut log| log.write_all(failure.as_bytes())).ok();
}

/// A path in the checkout.
pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("").join(path)
}

/// One of the workspace's programs, from the same build as the running test.
pub fn program(name: &str) -> Result<PathBuf> {
    let mut path = env::current_exe()?;
    path.pop();
    Ok(path.with_file_name(name))
}

/// The folder of other projects' test data, if there is one.
pub fn conformance_dir() -> Option<PathBuf> {
    env::var_os("HANGAR_CONFORMANCE_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from)
}
