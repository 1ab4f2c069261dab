//! A pseudo-terminal, from util-linux's `script`.

use std::{
    io::{Read, Write},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
};

use anyhow::{Context, Result};
use hangar_lab::process::{Run, wait_until};

use crate::harness::WAIT_TIMEOUT;

pub(super) const DOWN: &str = "j";

pub(super) struct Terminal {
    script: Child,
    output: Receiver<Vec<u8>>,
    shown: Vec<u8>,
    /// How much of it earlier calls have waited for.
    seen: usize,
}

impl Terminal {
    /// No word of `command` may hold a single quote.
    pub(super) fn run(command: &Command) -> Result<Self> {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let words = String::from_iter(words.map(|word| format!(" '{}'", word.display())));
        let mut script = Command::new("/usr/bin/script")
            .args([
                "--quiet",
                "--return",
                "--command",
                &format!("/usr/bin/tty; exec{words}"),
                "/dev/null",
            ])
            .env_clear()
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .env("TERM", "xterm")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (mut screen, (sender, output)) =
            (script.stdout.take().context("no output")?, mpsc::channel());
        thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(size @ 1..) = screen.read(&mut chunk) {
                sender.send(chunk.iter().take(size).copied().collect()).ok();
            }
        });
        Ok(Self { script, output, shown: Vec::new(), seen: 0 })
    }

    pub(super) fn screen(&self) -> String {
        String::from_utf8_lossy(&self.shown).into()
    }

    /// Waits for `words` to be shown, after whatever was last waited for.
    pub(super) fn expect(&mut self, words: &str) -> Result<&mut Self> {
        loop {
            let mut windows = self.shown.windows(words.len()).skip(self.seen);
            if let Some(start) = windows.position(|window| window == words.as_bytes()) {
                self.seen += start + words.len();
                return Ok(self);
            }
            let more = self.output.recv_timeout(WAIT_TIMEOUT);
            self.shown.extend(more.with_context(|| format!("no {words:?} in: {}", self.screen()))?);
        }
    }

    /// Types `keys`, and Enter.
    pub(super) fn answer(&mut self, question: &str, keys: &str) -> Result<&mut Self> {
        self.expect(question)?.enter(keys)
    }

    /// Whatever is typed before the echo goes off is thrown away.
    pub(super) fn answer_unseen(&mut self, question: &str, keys: &str) -> Result<&mut Self> {
        let screen = self.expect(question)?.screen();
        let device = screen.lines().next().unwrap_or_default();
        wait_until("the echo to go off", WAIT_TIMEOUT, || {
            let settings = Command::new("stty").args(["--all", "--file", device]).read()?;
            Ok(settings.split_whitespace().any(|setting| setting == "-echo"))
        })?;
        self.enter(keys)
    }

    fn enter(&mut self, keys: &str) -> Result<&mut Self> {
        write!(self.script.stdin.as_mut().context("no input")?, "{keys}\r")?;
        Ok(self)
    }

    /// Whether the command succeeded.
    pub(super) fn finish(&mut self) -> Result<bool> {
        while let Ok(more) = self.output.recv_timeout(WAIT_TIMEOUT) {
            self.shown.extend(more);
        }
        wait_until("the command to end", WAIT_TIMEOUT, || Ok(self.script.try_wait()?.is_some()))
            .with_context(|| self.screen())?;
        Ok(self.script.wait()?.success())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.script.kill().and_then(|()| self.script.wait()).ok();
    }
}
