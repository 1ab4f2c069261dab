//! Running other programs, and waiting for what they bring about.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// A shell script that runs its arguments, and kills their process group when its input closes.
pub const TETHER: &str = r#"exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$0" "$@""#;

/// A command for `program` under [`TETHER`]: it ends when its `Child` is waited for or dropped.
pub fn tethered(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", TETHER]).arg(program).process_group(0).stdin(Stdio::piped());
    command
}

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Ways to run a command to its end, where failure is an error that names the command.
pub trait Run {
    /// Runs with this process's own output.
    fn run(&mut self) -> Result<()>;

    /// Runs quietly and returns standard output. An error carries standard error.
    fn read(&mut self) -> Result<String>;

    /// Like [`read`](Run::read), with `input` on standard input.
    fn feed(&mut self, input: &str) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| cannot_start(self))?;
        standard_output(self, &output)
    }

    fn feed(&mut self, input: &str) -> Result<String> {
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().with_context(|| cannot_start(self))?;
        let mut stdin = child.stdin.take().context("standard input is not a pipe")?;
        let output = thread::scope(|scope| {
            // A program that stops reading early explains itself better than a broken pipe does.
            scope.spawn(move || stdin.write_all(input.as_bytes()).ok());
            child.wait_with_output()
        })?;
        standard_output(self, &output)
    }
}

fn standard_output(command: &Command, output: &Output) -> Result<String> {
    ensure!(
        output.status.success(),
        "`{}` failed ({}): {}",
        describe(command),
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

/// Polls `condition` until it holds, fails, or `limit` has passed.
///
/// It rests at least as long as a poll takes, so a costly condition cannot starve what it awaits.
pub fn wait_until(
    what: &str,
    limit: Duration,
    mut condition: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let start = Instant::now();
    loop {
        let poll = Instant::now();
        if condition().with_context(|| format!("while waiting for {what}"))? {
            return Ok(());
        }
        ensure!(start.elapsed() < limit, "waited {limit:?} for {what}");
        thread::sleep(POLL_INTERVAL.max(poll.elapsed()));
    }
}

/// Announces `work` on standard error, and how long it took.
pub fn step<T>(what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    eprintln!("lab: {what} ...");
    let start = Instant::now();
    let value = work().with_context(|| format!("{what} failed"))?;
    eprintln!("lab: {what} took {:.1} s", start.elapsed().as_secs_f32());
    Ok(value)
}

/// The end of a log file, to go in an error.
pub fn tail(log: &std::path::Path) -> String {
    let text = std::fs::read_to_string(log).unwrap_or_default();
    let mut lines: Vec<&str> = text.lines().rev().take(15).collect();
    lines.reverse();
    format!("{} ends with:\n{}", log.display(), lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_names_the_command_and_its_complaint() {
        let error = Command::new("sh").args(["-c", "cat >&2; exit 3"]).feed("no").unwrap_err();
        assert_eq!(error.to_string(), "`sh -c cat >&2; exit 3` failed (exit status: 3): no");
    }

    #[test]
    fn a_missed_deadline_says_what_was_awaited() {
        let error = wait_until("rain", Duration::ZERO, || Ok(false)).unwrap_err();
        assert_eq!(error.to_string(), "waited 0ns for rain");
    }
}
