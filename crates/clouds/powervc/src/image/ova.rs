//! Takes the disk out of an OVA in one pass: a tar archive, gzipped or not, of an OVF descriptor
//! and then the raw disk that it names.

use std::{
    cell::Cell,
    io::{self, Read},
};

use aws_lc_rs::digest;
use flate2::read::MultiGzDecoder;
use serde::Deserialize;

use crate::dialect;

const CHUNK_SIZE: u64 = 256 << 10;
/// For a descriptor, and for a tar header with its extensions. Both are read into memory.
const MAX_METADATA: u64 = 1 << 20;
const GZIP: &[u8] = b"\x1f\x8b";
const OTHER_FORMATS: [(&[u8], &str); 3] =
    [(b"KDMV", "VMDK"), (b"QFI\xfb", "qcow2"), (GZIP, "gzip")];

#[derive(Debug, PartialEq)]
pub(crate) struct Disk {
    pub size: u64,
    /// The descriptor's number for the operating system.
    pub system: Option<u32>,
}

pub(crate) trait Sink {
    fn take(&mut self, disk: &Disk, chunk: Vec<u8>) -> Result<(), Error>;
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("its SHA-256 is {0}: correct sha256, or the url")]
    Checksum(String),
    /// The cause is left out, as it may quote whatever the URL led to.
    #[error("it is not a whole tar archive, plain or gzipped: give the URL of an .ova or .ova.gz")]
    Unreadable(#[from] io::Error),
    #[error("it has no readable OVF descriptor followed by its disk: make it with pvsadm")]
    Layout,
    #[error("it has {0} disks: use an image with one")]
    Disks(usize),
    #[error("it is for {0:.20}: use an image for ppc64le")]
    Architecture(String),
    #[error("its disk is in the format {0}: use a raw one, as pvsadm writes")]
    Format(&'static str),
    #[error("its disk is no longer wanted")]
    Cancelled,
}

/// Returns the disk to `sink`. The last piece is held back until all of `source` has matched
/// `sha256`, so no whole disk ever comes of the wrong file.
pub(crate) fn unpack(source: impl Read, sha256: &str, sink: &mut impl Sink) -> Result<Disk, Error> {
    let mut source = HashingReader { inner: source, hash: digest::Context::new(&digest::SHA256) };
    let head = read_up_to(&mut source, GZIP.len() as u64)?;
    let whole = head.as_slice().chain(&mut source);
    let (disk, last) = if head == GZIP {
        copy_all_but_last_chunk(MultiGzDecoder::new(whole), sink)?
    } else {
        copy_all_but_last_chunk(whole, sink)?
    };
    io::copy(&mut source, &mut io::sink())?;
    let found = hex::encode(source.hash.finish());
    if found != sha256 {
        return Err(Error::Checksum(found));
    }
    sink.take(&disk, last).map(|()| disk)
}

fn copy_all_but_last_chunk(tar: impl Read, sink: &mut impl Sink) -> Result<(Disk, Vec<u8>), Error> {
    let remaining = Cell::new(MAX_METADATA);
    let mut archive = tar::Archive::new(LimitedReader { inner: tar, remaining: &remaining });
    let mut described = None;
    for entry in archive.entries()? {
        let mut entry = entry?;
        let size = entry.size();
        let path = entry.path()?.into_owned();
        remaining.set(size.saturating_add(MAX_METADATA));
        match &described {
            None if path.extension().is_some_and(|extension| extension == "ovf") => {
                described = Some(describe(&read_up_to(&mut entry, MAX_METADATA)?)?);
            }
            Some(Description { file, system }) if size > 0 && path.ends_with(file) => {
                let disk = Disk { size, system: *system };
                return copy_disk(entry, &disk, sink).map(|last| (disk, last));
            }
            _ => {}
        }
        io::copy(&mut entry, &mut io::sink())?;
        remaining.set(MAX_METADATA);
    }
    Err(Error::Layout)
}

fn copy_disk(mut data: impl Read, disk: &Disk, sink: &mut impl Sink) -> Result<Vec<u8>, Error> {
    let mut chunk = read_up_to(&mut data, CHUNK_SIZE)?;
    if let Some((_, format)) = OTHER_FORMATS.iter().find(|(magic, _)| chunk.starts_with(magic)) {
        return Err(Error::Format(format));
    }
    let mut copied = chunk.len() as u64;
    while copied < disk.size {
        sink.take(disk, chunk)?;
        chunk = read_up_to(&mut data, CHUNK_SIZE)?;
        if chunk.is_empty() {
            return Err(Error::Unreadable(io::ErrorKind::UnexpectedEof.into()));
        }
        copied += chunk.len() as u64;
    }
    Ok(chunk)
}

fn read_up_to(source: &mut impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(limit as usize);
    source.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

struct Description {
    file: String,
    system: Option<u32>,
}

fn describe(descriptor: &[u8]) -> Result<Description, Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Envelope {
        references: References,
        virtual_system: Option<System>,
        virtual_system_collection: Option<Collection>,
    }
    #[derive(Deserialize)]
    struct References {
        #[serde(rename = "File", default)]
        files: Vec<File>,
    }
    #[derive(Deserialize)]
    struct File {
        #[serde(rename = "@href")]
        href: String,
    }
    #[derive(Deserialize)]
    struct Collection {
        #[serde(rename = "VirtualSystem")]
        system: System,
    }
    #[derive(Deserialize)]
    struct System {
        #[serde(rename = "OperatingSystemSection", default)]
        software: Software,
    }
    #[derive(Default, Deserialize)]
    struct Software {
        #[serde(rename = "@id")]
        id: Option<u32>,
        architecture: Option<String>,
    }

    let envelope: Envelope = quick_xml::de::from_reader(descriptor).map_err(|_| Error::Layout)?;
    let [file] = <[File; 1]>::try_from(envelope.references.files)
        .map_err(|files| Error::Disks(files.len()))?;
    let system = envelope.virtual_system.or(envelope.virtual_system_collection.map(|c| c.system));
    let Software { id, architecture } = system.map(|system| system.software).unwrap_or_default();
    match architecture.filter(|architecture| !dialect::is_power(architecture.trim())) {
        Some(other) => Err(Error::Architecture(other)),
        None => Ok(Description { file: file.href, system: id }),
    }
}

struct HashingReader<R> {
    inner: R,
    hash: digest::Context,
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hash.update(buffer.get(..count).unwrap_or_default());
        Ok(count)
    }
}

/// Fails once more has been read than was allowed.
struct LimitedReader<'a, R> {
    inner: R,
    remaining: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let remaining = self.remaining.get().checked_sub(count as u64);
        self.remaining.set(remaining.ok_or(io::ErrorKind::InvalidData)?);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Compression, read::GzEncoder};
    use tar::{Builder, Header};

    use super::*;

    const DESCRIPTOR: &str = r#"<o:Envelope xmlns:o="ovf">
        <o:References><o:File o:href="disk"/></o:References>
        <o:VirtualSystem><o:OperatingSystemSection o:id="79">
            <p:architecture xmlns:p="ibmpvc">ppc64le</p:architecture>
        </o:OperatingSystemSection></o:VirtualSystem></o:Envelope>"#;

    impl Sink for Vec<u8> {
        fn take(&mut self, _: &Disk, chunk: Vec<u8>) -> Result<(), Error> {
            assert!(chunk.len() as u64 <= CHUNK_SIZE);
            self.extend(chunk);
            Ok(())
        }
    }

    fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
        let mut builder = Builder::new(Vec::new());
        for (name, data) in files {
            let mut header = Header::new_gnu();
            header.set_size(data.len() as u64);
            builder.append_data(&mut header, name, *data).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn ova(descriptor: &str, disk: &[u8]) -> Vec<u8> {
        archive(&[("a.ovf", descriptor.as_bytes()), ("a.meta", b"notes"), ("disk", disk)])
    }

    fn sha256(file: &[u8]) -> String {
        hex::encode(digest::digest(&digest::SHA256, file))
    }

    #[test]
    fn the_disk_comes_out_whole_only_if_the_checksum_matches() {
        for size in [1, CHUNK_SIZE, 5 * CHUNK_SIZE + 7] {
            let data: Vec<_> = (0..size).map(|at| (at % 251) as u8).collect();
            let plain = ova(DESCRIPTOR, &data);
            let gzipped = read_up_to(&mut GzEncoder::new(&*plain, Compression::fast()), 9 << 20);
            for file in [&plain, &gzipped.unwrap()] {
                let mut whole = Vec::new();
                let mut partial = Vec::new();
                let disk = unpack(&**file, &sha256(file), &mut whole).unwrap();
                assert!(disk == Disk { size, system: Some(79) } && whole == data);

                let error = unpack(&**file, &sha256(b""), &mut partial).unwrap_err();
                assert!(error.to_string().contains(&sha256(file)) && partial.len() < data.len());
            }
        }
    }

    /// Go, in which pvsadm is written, does this for a disk of 8 GiB or more.
    #[test]
    fn a_size_may_be_in_a_pax_header() {
        let mut builder = Builder::new(archive(&[("a.ovf", DESCRIPTOR.as_bytes())]));
        builder.get_mut().truncate(1024);
        builder.append_pax_extensions([("size", &b"4"[..])]).unwrap();
        let mut header = Header::new_ustar();
        header.set_size(0);
        builder.append_data(&mut header, "disk", &b"boot"[..]).unwrap();
        let file = builder.into_inner().unwrap();
        let mut disk = Vec::new();
        unpack(&*file, &sha256(&file), &mut disk).unwrap();
        assert_eq!(disk, b"boot");
    }

    #[test]
    fn each_wrong_file_is_named_for_what_it_is() {
        let two = DESCRIPTOR.replace("<o:File", r#"<o:File o:href="data"/><o:File"#);
        let long_name = "x".repeat(2 << 20);
        for (file, expected) in [
            (b"<html>Sign in</html>".repeat(99), "not a whole tar archive"),
            (ova(DESCRIPTOR, &[0; 9000])[..8000].to_vec(), "not a whole tar archive"),
            (archive(&[(&long_name, b"")]), "not a whole tar archive"),
            (Vec::new(), "no readable OVF descriptor"),
            (ova("<a/>", b"boot"), "no readable OVF descriptor"),
            (archive(&[("disk", b"boot"), ("a.ovf", DESCRIPTOR.as_bytes())]), "followed by"),
            (ova(&two, b"boot"), "it has 2 disks"),
            (ova(&DESCRIPTOR.replace("ppc64le", "x86_64"), b"boot"), "it is for x86_64"),
            (ova(DESCRIPTOR, b"KDMV...."), "in the format VMDK"),
        ] {
            let error = unpack(&*file, &sha256(&file), &mut Vec::new()).unwrap_err().to_string();
            assert!(error.contains(expected), "{expected}: {error}");
        }
    }

    #[test]
    fn a_corrupt_archive_or_descriptor_does_no_harm() {
        let unpacks = |file: &[u8]| unpack(file, &sha256(file), &mut Vec::new()).is_ok();
        let plain = ova(DESCRIPTOR, b"boot");
        let gzipped =
            read_up_to(&mut GzEncoder::new(&*plain, Compression::fast()), 1 << 20).unwrap();
        [plain, gzipped].iter().for_each(|file| hangar_generators::bytes(file, 4 << 20, unpacks));
        hangar_generators::text(DESCRIPTOR, 4 << 20, |descriptor| {
            unpacks(&ova(descriptor, b"boot"))
        });
    }
}
