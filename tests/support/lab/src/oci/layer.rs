//! A tree of files, to be packed as an image layer or written out as a layer of an overlay.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tar::{EntryType, Header};

use super::{Blob, sha256, sha256_of_file};
use crate::process::Run;

/// `cap_net_bind_service=+ep` as the kernel stores it: revision 2, effective, capability 10.
const BIND_SERVICE: [u8; 20] = [1, 0, 0, 2, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// conda-forge's Go programs need this loader, though `ldd` calls them statically linked.
const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

/// Files by path, all of them root's. Parent directories are implied.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layer(BTreeMap<PathBuf, Entry>);

#[derive(Clone, Debug)]
enum Entry {
    Directory { mode: u32 },
    Text { content: String, mode: u32 },
    Program { source: PathBuf, binds_low_ports: bool },
    Symlink { target: PathBuf },
}

impl Layer {
    pub(crate) fn directory(self, path: impl AsRef<Path>, mode: u32) -> Self {
        self.with(path, Entry::Directory { mode })
    }

    /// A file that holds `content`, executable if it is a script.
    pub(crate) fn text(self, path: impl AsRef<Path>, content: &str) -> Self {
        let mode = if content.starts_with("#!") { 0o755 } else { 0o644 };
        self.with(path, Entry::Text { content: content.to_owned(), mode })
    }

    /// An executable copy of `source`.
    pub(crate) fn program(self, path: impl AsRef<Path>, source: &Path) -> Self {
        self.with(path, Entry::Program { source: source.to_owned(), binds_low_ports: false })
    }

    /// A program with the file capability `cap_net_bind_service=+ep`.
    pub(crate) fn low_port_program(self, path: impl AsRef<Path>, source: &Path) -> Self {
        self.with(path, Entry::Program { source: source.to_owned(), binds_low_ports: true })
    }

    pub(crate) fn symlink(self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> Self {
        self.with(path, Entry::Symlink { target: target.as_ref().to_owned() })
    }

    /// These files, and those of `upper` in place of their namesakes.
    pub(crate) fn under(mut self, upper: Self) -> Self {
        self.0.extend(upper.0);
        self
    }

    /// Adds a copy of every file under `source`.
    pub(crate) fn tree(mut self, path: &Path, source: &Path) -> Result<Self> {
        for entry in fs::read_dir(source).with_context(|| source.display().to_string())? {
            let entry = entry?;
            let (path, source) = (path.join(entry.file_name()), entry.path());
            self = if source.is_dir() {
                self.tree(&path, &source)?
            } else {
                self.program(path, &source)
            };
        }
        Ok(self)
    }

    /// Adds the shared libraries that `programs` load, from the system at `root`.
    pub(crate) fn libraries(mut self, root: &Path, programs: &[PathBuf]) -> Result<Self> {
        let mut ldd = Command::new(if root == "/" { "env" } else { "chroot" });
        ldd.arg(if root == "/" { Path::new("--") } else { root }).arg("ldd").args(programs);
        // ldd fails on a static program, and still lists the libraries of the others.
        let listing = ldd.env_remove("LD_LIBRARY_PATH").output().context("cannot start ldd")?;
        for library in libraries_in(&String::from_utf8_lossy(&listing.stdout)) {
            self = self.program(library, &resolve(root, Path::new(library)));
        }
        Ok(self)
    }

    /// Adds the program at `path` among the packages unpacked in `root`, and the libraries that it
    /// loads: theirs where they have one, and otherwise this machine's.
    pub(crate) fn unpacked_program(mut self, root: &Path, path: &str) -> Result<Self> {
        let directories = ["usr/lib", "lib"].map(|lib| root.join(lib).join("x86_64-linux-gnu"));
        let mut ldd = Command::new("ldd");
        ldd.arg(root.join(path)).env("LD_LIBRARY_PATH", std::env::join_paths(directories)?);
        for library in libraries_in(&ldd.read()?).map(Path::new) {
            self = self
                .program(library.strip_prefix(root).unwrap_or(library), &library.canonicalize()?);
        }
        Ok(self.program(path, &root.join(path)))
    }

    fn with(mut self, path: impl AsRef<Path>, entry: Entry) -> Self {
        let path = path.as_ref();
        let path = path.strip_prefix("/").unwrap_or(path);
        for parent in path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty()) {
            self.0.entry(parent.to_owned()).or_insert(Entry::Directory { mode: 0o755 });
        }
        self.0.insert(path.to_owned(), entry);
        self
    }

    /// Writes the files under `root`, without file capabilities.
    pub(crate) fn write_directory(&self, root: &Path) -> Result<()> {
        fs::create_dir_all(root)?;
        for (path, entry) in &self.0 {
            let path = root.join(path);
            let set_mode = |mode| fs::set_permissions(&path, Permissions::from_mode(mode));
            match entry {
                Entry::Directory { mode } => fs::create_dir_all(&path).and(set_mode(*mode)),
                Entry::Text { content, mode } => fs::write(&path, content).and(set_mode(*mode)),
                Entry::Program { source, .. } => fs::copy(source, &path).and(set_mode(0o755)),
                Entry::Symlink { target } => symlink(target, &path),
            }
            .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    /// Packs the layer into the blob store `store`, unless the same sources were packed before.
    pub(super) fn pack(&self, store: &Path) -> Result<Blob> {
        let memo = store.join(format!("layer-{}", self.fingerprint()?));
        if !memo.is_symlink() {
            let partial = tempfile::NamedTempFile::new_in(store)?;
            self.write_tar(partial.path())?;
            let sha256 = sha256_of_file(partial.path())?;
            partial.persist(store.join(&sha256))?;
            symlink(sha256, &memo)?;
        }
        let sha256 = fs::read_link(memo)?.to_string_lossy().into_owned();
        Ok(Blob { path: store.join(&sha256), sha256 })
    }

    /// Changes whenever the layer would, without reading the programs in it.
    pub(crate) fn fingerprint(&self) -> Result<String> {
        let mut stamps = Vec::new();
        for entry in self.0.values() {
            if let Entry::Program { source, .. } = entry {
                let metadata = fs::metadata(source)
                    .with_context(|| format!("cannot read {}", source.display()))?;
                stamps.push((metadata.len(), metadata.modified()?));
            }
        }
        Ok(sha256(format!("{self:?} {stamps:?}").as_bytes()))
    }

    /// The files as a cpio archive of the kind that the kernel unpacks.
    pub(crate) fn to_cpio(&self) -> Result<Vec<u8>> {
        let mut archive = Vec::new();
        let mut append = |name: &Path, mode: u32, content: &[u8]| {
            let name = [name.as_os_str().as_encoded_bytes(), b"\0"].concat();
            let fields = [0, mode as usize, 0, 0, 1, 0, content.len(), 0, 0, 0, 0, name.len(), 0];
            let header = fields.map(|field| format!("{field:08x}")).concat();
            for part in [&[b"070701", header.as_bytes(), &name].concat(), content] {
                archive.extend_from_slice(part);
                archive.resize(archive.len().next_multiple_of(4), 0);
            }
        };
        for (path, entry) in &self.0 {
            match entry {
                Entry::Directory { mode } => append(path, 0o040_000 | mode, &[]),
                Entry::Text { content, mode } => append(path, 0o100_000 | mode, content.as_bytes()),
                Entry::Program { source, .. } => append(path, 0o100_755, &fs::read(source)?),
                Entry::Symlink { target } => {
                    append(path, 0o120_777, target.as_os_str().as_encoded_bytes());
                }
            }
        }
        append(Path::new("TRAILER!!!"), 0, &[]);
        Ok(archive)
    }

    pub(super) fn write_tar(&self, file: &Path) -> io::Result<()> {
        let mut tar = tar::Builder::new(BufWriter::with_capacity(1 << 20, File::create(file)?));
        for (path, entry) in &self.0 {
            match entry {
                Entry::Directory { mode } => {
                    let mut header = header(EntryType::Directory, *mode, 0);
                    tar.append_data(&mut header, path, io::empty())?;
                }
                Entry::Text { content, mode } => {
                    let mut header = header(EntryType::Regular, *mode, content.len() as u64);
                    tar.append_data(&mut header, path, content.as_bytes())?;
                }
                Entry::Program { source, binds_low_ports } => {
                    if *binds_low_ports {
                        let key = "SCHILY.xattr.security.capability";
                        tar.append_pax_extensions([(key, BIND_SERVICE.as_slice())])?;
                    }
                    let source = File::open(source)?;
                    let mut header = header(EntryType::Regular, 0o755, source.metadata()?.len());
                    tar.append_data(&mut header, path, source)?;
                }
                Entry::Symlink { target } => {
                    tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?;
                }
            }
        }
        tar.into_inner()?.flush()
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

/// The library paths in `ldd`'s output.
fn libraries_in(listing: &str) -> impl Iterator<Item = &str> {
    listing.lines().filter_map(|line| match line.trim() {
        "statically linked" => Some(LOADER),
        line if line.ends_with(')') => line.split(' ').find(|word| word.starts_with('/')),
        _ => None,
    })
}

/// Follows the symlinks at `path` as a process whose root is `root` would.
fn resolve(root: &Path, path: &Path) -> PathBuf {
    let outside = root.join(path.strip_prefix("/").unwrap_or(path));
    match fs::read_link(&outside) {
        Ok(target) => resolve(root, &path.with_file_name("").join(target)),
        Err(_) => outside,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_read_from_ldd() {
        let listing = "/bin/tool:\n\
            \tlinux-vdso.so.1 (0x01)\n\
            \tlibc.so.6 => /lib/libc.so.6 (0x02)\n\
            /bin/go-tool:\n\
            \tstatically linked\n";
        assert_eq!(libraries_in(listing).collect::<Vec<_>>(), ["/lib/libc.so.6", LOADER]);
    }

    #[test]
    fn an_absolute_symlink_stays_inside_its_root() {
        let root = tempfile::tempdir().unwrap();
        let layer = Layer::default().symlink("/lib64/ld", "/lib/ld").symlink("/lib/ld", "ld.2");
        layer.write_directory(root.path()).unwrap();
        assert_eq!(resolve(root.path(), Path::new("/lib64/ld")), root.path().join("lib/ld.2"));
    }

    #[test]
    fn a_file_capability_travels_as_an_extended_attribute() {
        let store = tempfile::tempdir().unwrap();
        let layer = Layer::default().low_port_program("/coredns", Path::new("/dev/null"));
        let blob = layer.pack(store.path()).unwrap();

        let mut tar = tar::Archive::new(File::open(blob.path).unwrap());
        let mut entry = tar.entries().unwrap().next().unwrap().unwrap();
        let attribute = entry.pax_extensions().unwrap().unwrap().next().unwrap().unwrap();
        assert_eq!(attribute.key(), Ok("SCHILY.xattr.security.capability"));
        assert_eq!(attribute.value_bytes(), BIND_SERVICE);
    }
}
