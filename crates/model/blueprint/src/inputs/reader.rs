//! Reads referenced objects, and gathers every problem instead of stopping at the first.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use hangar_crds::{common::LocalRef, hosted_cluster::SourceKind};
use hangar_pki::{Credential, check_certificates};
use hangar_validation::Problems;

use super::{Contents, InputError, Reference, Snapshot};
use crate::yaml;

pub(super) struct Reader<'a> {
    contents: &'a Contents,
    references: BTreeSet<Reference>,
    snapshot: Snapshot,
    missing: Problems,
    invalid: Problems,
}

/// An object that exists, and the field that named it.
pub(super) struct Source<'a> {
    path: String,
    reference: Reference,
    data: &'a BTreeMap<String, Vec<u8>>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(contents: &'a Contents) -> Self {
        Self {
            contents,
            references: BTreeSet::new(),
            snapshot: Snapshot::default(),
            missing: Problems::default(),
            invalid: Problems::default(),
        }
    }

    pub(super) fn secret(&mut self, path: &str, named: Option<&LocalRef>) -> Option<Source<'a>> {
        self.open(SourceKind::Secret, path, named)
    }

    /// The certificates in a ConfigMap's `ca-bundle.crt`.
    pub(super) fn ca_bundle(&mut self, path: &str, named: Option<&LocalRef>) -> Option<String> {
        let source = self.open(SourceKind::ConfigMap, path, named)?;
        self.certificates(&source, "ca-bundle.crt")
    }

    fn open(
        &mut self,
        kind: SourceKind,
        path: &str,
        named: Option<&LocalRef>,
    ) -> Option<Source<'a>> {
        let name = &named.filter(|named| !named.name.is_empty())?.name;
        let reference = Reference { kind, name: name.clone() };
        if !reference.is_well_formed() {
            self.refuse(path, format!("{name:?} cannot name a {kind:?}: use a-z, 0-9, - and ."));
            return None;
        }
        self.references.insert(reference.clone());
        let Some(data) = self.contents.get(&reference) else {
            let message = format!("waiting for the {reference}: create it beside the cluster");
            self.missing.add(path, message);
            return None;
        };
        Some(Source { path: path.into(), reference, data })
    }

    /// Parses the value under `key`. The parser's errors must not quote it.
    pub(super) fn bytes<T, E: Display>(
        &mut self,
        source: &Source,
        key: &str,
        parse: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Option<T> {
        let object = &source.reference;
        let found = source.data.get(key).inspect(|bytes| self.snapshot.add(object, key, bytes));
        let message = match found.map(|bytes| parse(bytes)) {
            Some(Ok(value)) => return Some(value),
            Some(Err(error)) => format!("correct {key} in the {object}: {error}"),
            None => format!("the {object} needs the key {key}"),
        };
        self.refuse(&source.path, message);
        None
    }

    pub(super) fn text<T, E: Display>(
        &mut self,
        source: &Source,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        self.bytes(source, key, |bytes| {
            let text = yaml::strict_text(bytes)?;
            // A tool that adds a byte order mark may have kept the one that was there.
            let text =
                text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
            parse(&text).map_err(|error| error.to_string())
        })
    }

    pub(super) fn certificates(&mut self, source: &Source, key: &str) -> Option<String> {
        self.text(source, key, |pem| check_certificates(pem).map(|()| format!("{}\n", pem.trim())))
    }

    /// The pair `<stem>.crt` and `<stem>.key`.
    pub(super) fn credential(&mut self, source: &Source, stem: &str) -> Option<Credential> {
        let certificate = self.certificates(source, &format!("{stem}.crt"))?;
        self.text(source, &format!("{stem}.key"), |key| Credential::parse(&certificate, key))
    }

    pub(super) fn checked<T: Default>(&mut self, result: Result<T, Problems>) -> T {
        result.map_err(|problems| self.invalid.append(problems)).unwrap_or_default()
    }

    pub(super) fn refuse(&mut self, path: &str, message: impl Into<String>) {
        self.invalid.add(path, message);
    }

    /// Every value that was read so far.
    pub(super) fn take_snapshot(&mut self) -> Snapshot {
        std::mem::take(&mut self.snapshot)
    }

    pub(super) fn into_references(self) -> BTreeSet<Reference> {
        self.references
    }

    pub(super) fn finish<T>(self, value: T) -> Result<T, InputError> {
        self.invalid.or(()).map_err(InputError::Invalid)?;
        self.missing.or(value).map_err(InputError::Missing)
    }
}
