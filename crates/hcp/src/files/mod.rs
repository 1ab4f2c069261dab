//! Users' files, as they save them.

mod yaml;

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;

pub(crate) use self::yaml::{Document, SyntaxError};

const MAX_BYTES: u64 = 16 << 20;
const STDIN: &str = "-";
const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

#[derive(Args)]
pub(crate) struct Manifests {
    /// Files, directories of them, or - for standard input.
    #[arg(long, short, required = true, num_args = 1.., value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Also reads directories within directories.
    #[arg(long, short = 'R')]
    recursive: bool,
}

impl Manifests {
    /// Every object, and what is wrong with the files that cannot be parsed.
    pub(crate) fn read(&self) -> Result<(Vec<Document>, Vec<SyntaxError>)> {
        let mut objects = Vec::new();
        let mut syntax_errors = Vec::new();
        for path in &self.filename {
            for file in self.files_in(path)? {
                match yaml::parse(&name(&file), &text(&file)?) {
                    Ok(documents) => {
                        objects.extend(documents.into_iter().flat_map(Document::items))
                    }
                    Err(error) => syntax_errors.push(error),
                }
            }
        }
        ensure!(
            !objects.is_empty() || !syntax_errors.is_empty(),
            "there is no manifest in {}",
            self.filename.iter().map(|path| name(path)).collect::<Vec<_>>().join(" or ")
        );
        Ok((objects, syntax_errors))
    }

    fn files_in(&self, path: &Path) -> Result<Vec<PathBuf>> {
        if !path.is_dir() {
            return Ok(vec![path.into()]);
        }
        let unreadable = || format!("cannot read {}", path.display());
        let mut files = Vec::new();
        for entry in fs::read_dir(path).with_context(unreadable)? {
            let entry = entry?;
            let path = entry.path();
            let extension = path.extension().unwrap_or_default();
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            } else if self.recursive && entry.file_type()?.is_dir() {
                files.extend(self.files_in(&path)?);
            } else if path.is_file() && EXTENSIONS.iter().any(|e| extension.eq_ignore_ascii_case(e))
            {
                files.push(path);
            }
        }
        files.sort();
        Ok(files)
    }
}

fn name(path: &Path) -> String {
    if path == STDIN { "standard input".into() } else { path.display().to_string() }
}

/// Decodes UTF-8, or the UTF-16 that a byte order mark announces, as Windows' tools write it.
pub(crate) fn decode(bytes: &[u8]) -> String {
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(bytes);
    text.into_owned()
}

/// Reads a file, or standard input for `-`, as text with Unix line ends.
pub(crate) fn text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let mut read = |from: &mut dyn Read| from.take(MAX_BYTES + 1).read_to_end(&mut bytes);
    let size = if path == STDIN {
        read(&mut io::stdin())
    } else {
        File::open(at_home(path)).and_then(|mut file| read(&mut file))
    };
    let size = size.with_context(|| format!("cannot read {}", name(path)))?;
    ensure!(size as u64 <= MAX_BYTES, "{} is over 16 MiB: check its name, or split it", name(path));
    let text = decode(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    // Files that were joined with `cat` each bring their byte order mark.
    Ok(text.replace("\n\u{feff}", "\n"))
}

/// No shell expands the `~` in `--flag=~/file`, or in an answer to a question.
fn at_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

/// A file that holds one YAML or JSON document.
pub(crate) fn document(path: &Path) -> Result<Document> {
    let mut documents = yaml::parse(&name(path), &text(path)?)?;
    ensure!(documents.len() < 2, "{} holds several documents: keep one", name(path));
    documents.pop().with_context(|| format!("{} is empty", name(path)))
}

#[cfg(test)]
pub(crate) fn parse(text: &str) -> Vec<Document> {
    yaml::parse("file", text).unwrap().into_iter().flat_map(Document::items).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(path: &Path, recursive: bool) -> Result<Vec<serde_json::Value>> {
        let (objects, syntax_errors) =
            Manifests { filename: vec![path.into()], recursive }.read()?;
        assert!(syntax_errors.is_empty(), "{syntax_errors:?}");
        Ok(objects.into_iter().map(|object| object.value).collect())
    }

    #[test]
    fn every_way_of_saving_a_manifest_reads_the_same() {
        let utf16 = "\u{feff}kind: Ä\r\nn: 1\r\n".encode_utf16().flat_map(u16::to_le_bytes);
        let saved: [&[u8]; 8] = [
            "\u{feff}# one file\n\u{feff}kind: Ä\nn: 1\n".as_bytes(),
            r#"{ "kind": "List", "items": [] } { "kind": "Ä", "n": 1 }"#.as_bytes(),
            "\u{feff}# note\r\nkind: Ä # note\r\nn: 1\r\n".as_bytes(),
            &Vec::from_iter(utf16),
            "---\n---\n# none\n---\n<<: &base { kind: Ä }\nn: 1\n---\n".as_bytes(),
            "{\n\t\"kind\": \"\\u00c4\",\n\t\"n\": 1\n}".as_bytes(),
            "kind: List\nitems: [{ kind: Ä, n: 1 }]".as_bytes(),
            "kind: Ä\rn: 1\r".as_bytes(),
        ];
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in saved {
            fs::write(&file, bytes).unwrap();
            assert_eq!(read(file.path(), false).unwrap(), [json!({ "kind": "Ä", "n": 1 })]);
        }
    }

    #[test]
    fn a_directory_gives_its_manifests_in_order() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path();
        assert!(read(path, true).unwrap_err().to_string().contains("no manifest"));
        fs::create_dir(path.join("c")).unwrap();
        for name in ["b.YML", "a.json", "c/d.yaml", "._a.json", "README.md"] {
            fs::write(path.join(name), format!("\"{name}\"")).unwrap();
        }
        assert_eq!(read(path, false).unwrap(), ["a.json", "b.YML"]);
        assert_eq!(read(path, true).unwrap(), ["a.json", "b.YML", "c/d.yaml"]);
    }

    #[test]
    fn a_file_over_the_limit_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_BYTES + 1).unwrap();
        assert!(text(file.path()).unwrap_err().to_string().contains("over 16 MiB"));
    }
}
