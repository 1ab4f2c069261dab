//! The command line between the library and the `hangar-lab` program.
//!
//! Namespaces can only be entered safely by a process with one thread, which the library's callers
//! are not, so the library starts this program for those steps.

use std::process::Command;

use anyhow::{Result, bail};

use crate::{daemon, gateway, machine, paths};

/// Runs the step that `arguments` name. This is the whole of the `hangar-lab` program.
pub fn supervise(arguments: &[String]) -> Result<()> {
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments.as_slice() {
        ["daemon", name, program, rest @ ..] => daemon::become_daemon(name, program, rest),
        ["gateway"] => gateway::run(),
        ["power-on", id] => machine::firmware::power_on(id),
        ["init", id] => machine::firmware::init(id),
        _ => bail!("this program is a part of the lab; use `cargo xtask lab` instead"),
    }
}

/// A command that runs one step, with nothing of the caller's environment.
pub(crate) fn step(name: &str) -> Command {
    let mut command = Command::new(paths::bin().join("hangar-lab"));
    command.arg(name).env_clear().env("PATH", paths::SYSTEM_PATH).current_dir("/");
    command
}
