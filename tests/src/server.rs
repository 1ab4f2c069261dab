//! A program that serves until it is dropped, or this process dies in any way.

use std::{
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use hangar_lab::process::TETHER;

/// Only a failure takes this long.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Server(Child);

impl Server {
    /// Waits until it prints a line that holds `words`, and gives that too.
    pub(crate) fn start(
        program: &Path,
        prepare: impl FnOnce(&mut Command) -> &mut Command,
        words: &'static str,
    ) -> Result<(Self, String)> {
        let mut shell = Command::new("/bin/sh");
        prepare(shell.args(["-c", TETHER]).arg(program)).process_group(0);
        let mut server = Self(shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let output = BufReader::new(server.0.stdout.take().context("its output is no pipe")?);
        let (sender, lines) = mpsc::channel();
        let wanted = output.lines().map_while(Result::ok).filter(move |line| line.contains(words));
        thread::spawn(move || wanted.for_each(|line| drop(sender.send(line))));
        let line = lines.recv_timeout(WAIT_TIMEOUT);
        Ok((server, line.with_context(|| format!("{} did not start", program.display()))?))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // `wait` closes the tether first.
        self.0.wait().ok();
    }
}
