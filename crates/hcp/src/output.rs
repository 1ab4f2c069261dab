//! Data goes to standard output, and everything else to standard error.

use std::{
    fmt::Display,
    fs,
    io::{self, ErrorKind, IsTerminal, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use console::{measure_text_width, style};
use serde::Serialize;

#[derive(Args, Clone, Copy)]
pub(crate) struct Output {
    /// A format for programs.
    #[arg(long = "output", short = 'o')]
    pub(crate) format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Json,
    Yaml,
}

impl Output {
    /// Prints `data` in the chosen format, or else as `for_people` words it.
    pub(crate) fn show<T: Serialize>(
        self,
        data: &T,
        for_people: impl Fn(&T) -> String,
    ) -> Result<()> {
        print(self.format.map_or_else(|| Ok(for_people(data)), |format| format.write(data))?)
    }
}

impl Format {
    pub(crate) fn write(self, data: &impl Serialize) -> Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(data)? + "\n",
            Self::Yaml => serde_saphyr::to_string(data)?,
        })
    }
}

/// Writes to standard output. A closed pipe, as `head` leaves, is not an error.
pub(crate) fn print(text: String) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub(crate) fn progress(message: impl Display) {
    say("", message);
}

pub(crate) fn warn(message: impl Display) {
    say(style("warning: ").for_stderr().yellow(), message);
}

pub(crate) fn error(message: impl Display) {
    say(style("error: ").for_stderr().red().bold(), message);
}

fn say(label: impl Display, message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(printable).collect();
    writeln!(io::stderr(), "{label}{}", lines.join("\n")).ok();
}

/// Replaces control characters. Messages come from tenants and their machines, and must not control
/// the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Aligns the rows in columns, as kubectl does.
pub(crate) fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let width = |column| {
        rows.iter().filter_map(|row| row.get(column)).map(|c: &String| measure_text_width(c)).max()
    };
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| {
            format!("{cell}{}", " ".repeat(width + 3 - measure_text_width(cell)))
        });
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

pub(crate) fn heading(words: &str) -> Vec<String> {
    words.split(' ').map(String::from).collect()
}

/// "1 machine", "2 machines".
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Replaces the file whole, with one that only its owner can read.
pub(crate) fn write_private(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || {
        // A device or a pipe cannot be replaced, and a link is meant to stay one.
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return fs::write(path, contents);
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        file.write_all(contents)?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub(crate) fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

#[derive(Args)]
pub(crate) struct Confirmation {
    /// Does not ask first. In a pipe, hcp never asks.
    #[arg(long, short)]
    yes: bool,
}

impl Confirmation {
    pub(crate) fn ask(&self, question: &str) -> Result<()> {
        let confirm = dialoguer::Confirm::new().with_prompt(question).default(false);
        let agrees = self.yes || !is_interactive() || confirm.wait_for_newline(true).interact()?;
        ensure!(agrees, "nothing was changed");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_characters() {
        let rows = [heading("NAME STATE"), heading("机器机器 up"), heading("a")];
        assert_eq!(table(rows), "NAME       STATE\n机器机器   up\na\n");
    }

    #[cfg(unix)]
    #[test]
    fn a_file_that_others_could_read_is_replaced_by_one_that_they_cannot() {
        use std::os::unix::fs::PermissionsExt;

        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("kubeconfig");
        fs::write(&path, "old and longer").unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        write_private(&path, b"new").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    }
}
