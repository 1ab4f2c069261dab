//! Changes to files that are kept together or undone together, even across a power cut.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use crate::upgrade::Error;

pub(super) struct Transaction {
    journal: PathBuf,
    changes: Vec<Change>,
}

struct Change {
    path: PathBuf,
    /// Whether a new file waits beside `path`. If not, `path` is to be removed.
    is_staged: bool,
}

/// Each path that may have changed, and whether it existed before.
type Journal = Vec<(PathBuf, bool)>;

impl Transaction {
    pub(super) fn new(journal: &Path) -> Self {
        Self { journal: journal.into(), changes: Vec::new() }
    }

    /// Where to put the file that is to replace `path`.
    pub(super) fn stage(&mut self, path: &Path) -> Result<PathBuf, Error> {
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(Error::file(path))?;
        self.changes.push(Change { path: path.into(), is_staged: true });
        Ok(hidden_sibling(path, "new"))
    }

    /// Stages `content` for `path`, and returns the staged file's path.
    pub(super) fn write(
        &mut self,
        path: &Path,
        content: &[u8],
        mode: u32,
    ) -> Result<PathBuf, Error> {
        let staged = self.stage(path)?;
        write_durably(&staged, content, mode).map(|()| staged).map_err(Error::file(path))
    }

    pub(super) fn remove(&mut self, path: &Path) {
        self.changes.push(Change { path: path.into(), is_staged: false });
    }

    pub(super) fn apply(&self) -> Result<(), Error> {
        let mut journal = Journal::new();
        for Change { path, .. } in &self.changes {
            // A link keeps the owner, the mode and the security label.
            let kept = remove(&hidden_sibling(path, "old"))
                .and_then(|()| fs::hard_link(path, hidden_sibling(path, "old")));
            journal.push((path.clone(), was_found(kept).map_err(Error::file(path))?));
        }
        let text = serde_json::json!(journal).to_string();
        let staged = hidden_sibling(&self.journal, "new");
        (self.journal.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| write_durably(&staged, text.as_bytes(), 0o600))
            .and_then(|()| fs::rename(staged, &self.journal))
            .map_err(Error::file(&self.journal))?;
        self.changes.iter().try_for_each(|Change { path, is_staged }| {
            if *is_staged { fs::rename(hidden_sibling(path, "new"), path) } else { remove(path) }
                .map_err(Error::file(path))
        })
    }

    pub(super) fn commit(self) -> Result<(), Error> {
        remove(&self.journal).map_err(Error::file(&self.journal))?;
        self.changes.iter().try_for_each(|Change { path, .. }| {
            remove(&hidden_sibling(path, "old")).map_err(Error::file(path))
        })
    }

    /// Undoes a transaction that was applied and not committed, and says whether there was one.
    pub(super) fn recover(journal: &Path) -> Result<bool, Error> {
        let entries: Journal = match fs::read(journal) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            read => read
                .and_then(|text| Ok(serde_json::from_slice(&text)?))
                .map_err(Error::file(journal))?,
        };
        for (path, existed) in entries {
            let old = hidden_sibling(&path, "old");
            // Renaming does nothing if both are still the same file.
            let undone =
                if existed { was_found(fs::rename(&old, &path)).map(drop) } else { remove(&path) };
            undone.and_then(|()| remove(&old)).map_err(Error::file(&path))?;
        }
        remove(journal).map(|()| true).map_err(Error::file(journal))
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // Removes what was staged and never applied. If that fails, the next attempt overwrites it.
        for Change { path, .. } in &self.changes {
            remove(&hidden_sibling(path, "new")).ok();
        }
    }
}

/// A dotfile next to `path`, which programs that read a whole directory skip.
fn hidden_sibling(path: &Path, suffix: &str) -> PathBuf {
    path.with_file_name(format!(
        ".{}.hangar-{suffix}",
        path.file_name().unwrap_or_default().display()
    ))
}

fn write_durably(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    // Created afresh, so that a symlink left at this path is not followed.
    remove(path)?;
    let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(content)?;
    file.set_permissions(fs::Permissions::from_mode(mode))?;
    file.sync_all()
}

fn remove(path: &Path) -> io::Result<()> {
    was_found(fs::remove_file(path)).map(drop)
}

fn was_found(outcome: io::Result<()>) -> io::Result<bool> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each file as `name:mode:text`.
    fn contents(directory: &Path) -> Vec<String> {
        let describe = |entry: fs::DirEntry| {
            let mode = entry.metadata().unwrap().permissions().mode() & 0o777;
            format!(
                "{}:{mode:o}:{}",
                entry.file_name().display(),
                fs::read_to_string(entry.path()).unwrap()
            )
        };
        let mut files: Vec<_> = fs::read_dir(directory).unwrap().flatten().map(describe).collect();
        files.sort();
        files
    }

    fn applied(directory: &Path) -> Transaction {
        for name in ["changed", "removed"] {
            write_durably(&directory.join(name), b"old", 0o640).unwrap();
        }
        let mut transaction = Transaction::new(&directory.join("journal"));
        for name in ["changed", "added"] {
            transaction.write(&directory.join(name), b"new", 0o755).unwrap();
        }
        transaction.remove(&directory.join("removed"));
        transaction.apply().unwrap();
        transaction
    }

    #[test]
    fn a_commit_keeps_every_change_and_nothing_else() {
        let directory = tempfile::tempdir().unwrap();
        applied(directory.path()).commit().unwrap();
        assert!(!Transaction::recover(&directory.path().join("journal")).unwrap());
        assert_eq!(contents(directory.path()), ["added:755:new", "changed:755:new"]);
    }

    #[test]
    fn another_process_can_undo_what_was_not_committed() {
        let directory = tempfile::tempdir().unwrap();
        std::mem::forget(applied(directory.path()));
        assert!(Transaction::recover(&directory.path().join("journal")).unwrap());
        assert_eq!(contents(directory.path()), ["changed:640:old", "removed:640:old"]);
    }
}
