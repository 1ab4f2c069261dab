//! Debian packages and root file systems, from the mirror that the machine itself uses.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use super::{cached, host};
use crate::oci::Layer;
use crate::process::Run;
use crate::{oci, paths};

/// The Debian release that machines run.
pub(crate) const NODE_SUITE: &str = "bookworm";

const MIRROR_VARIABLE: &str = "HANGAR_LAB_DEBIAN_MIRROR";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// A directory holding the files of `packages`, which are not installed on the machine.
pub(crate) fn unpacked(name: &str, suite: &str, packages: &[&str]) -> Result<PathBuf> {
    cached(&paths::user_cache()?, &format!("{name}-{suite}"), |entry| {
        unpack(suite, &["download"], packages, entry)
    })
}

/// `packages` with all that they depend on, so that they clash with nothing on the machine.
/// `launchers/` has a script for each of `programs`.
pub(crate) fn toolbox(name: &str, packages: &[&str], programs: &[&str]) -> Result<PathBuf> {
    let launcher = include_str!("../../assets/launcher.sh");
    let recipe = oci::sha256(format!("{packages:?} {programs:?} {launcher}").as_bytes());
    cached(&paths::user_cache()?, &format!("{name}-{NODE_SUITE}-{recipe:.12}"), |entry| {
        let fetch = ["install", "--download-only", "--no-install-recommends", "--yes"];
        unpack(NODE_SUITE, &fetch, packages, entry)?;
        let launchers =
            programs.iter().fold(Layer::default(), |all, name| all.text(name, launcher));
        launchers.write_directory(&entry.join("launchers"))
    })
}

/// A private copy of apt's state lets any user fetch from any suite, with signatures checked.
fn unpack(suite: &str, fetch: &[&str], packages: &[&str], into: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let state = scratch.path();
    let source = format!("deb [signed-by={KEYRING}] {} {suite} main\n", mirror()?);
    fs::write(state.join("sources.list"), source)?;
    let config = include_str!("../../assets/apt.conf");
    fs::write(state.join("apt.conf"), config.replace("@STATE@", &state.to_string_lossy()))?;
    fs::create_dir_all(state.join("lists/partial"))?;

    let apt = |verb: &[&str], packages: &[&str]| {
        let mut apt = Command::new("apt-get");
        apt.current_dir(state).args(["--config-file", "apt.conf"]).args(verb).args(packages).read()
    };
    apt(&["update"], &[])?;
    apt(fetch, packages)?;
    for file in fs::read_dir(state)? {
        let file = file?.path();
        if file.extension().is_some_and(|extension| extension == "deb") {
            Command::new("dpkg-deb").arg("--extract").arg(file).arg(into).read()?;
        }
    }
    Ok(())
}

/// A minimal Debian system with `packages` installed. Needs root.
pub(crate) fn root_file_system(packages: &[&str]) -> Result<PathBuf> {
    let packages = packages.join(",");
    let name = format!("node-{NODE_SUITE}-{:.12}", oci::sha256(packages.as_bytes()));
    cached(Path::new(paths::SYSTEM_CACHE), &name, |root| {
        host::require(&[("mmdebstrap", "mmdebstrap")])?;
        let proxies = Command::new("apt-config").args(["dump", "Acquire::http::Proxy"]).read()?;
        // In a mount namespace of its own, a killed run leaves no /dev or /proc in the cache.
        Command::new("unshare")
            .args(["--mount", "mmdebstrap", "--mode=root", "--variant=apt"])
            .args(proxies.lines().map(|proxy| format!("--aptopt={proxy}")))
            .args(["doc", "man", "locale"].map(exclude_from_usr_share))
            .args(["--dpkgopt=force-unsafe-io", &format!("--include={packages}"), NODE_SUITE])
            .arg(root)
            .arg(mirror()?)
            .read()
            .map(drop)
    })
}

fn exclude_from_usr_share(directory: &str) -> String {
    format!("--dpkgopt=path-exclude=/usr/share/{directory}/*")
}

fn mirror() -> Result<String> {
    if let Ok(mirror) = env::var(MIRROR_VARIABLE) {
        return Ok(mirror);
    }
    let sources = Command::new("apt-get")
        .args(["indextargets", "--no-release-info"])
        .args(["--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)"])
        .read()
        .context("the lab takes etcd and its nodes from Debian, and needs apt")?;
    main_archive(&sources)
        .map(str::to_owned)
        .with_context(|| format!("apt's sources name no Debian mirror; set {MIRROR_VARIABLE}"))
}

/// Picks Debian's own archive out of lines of `URI SUITE COMPONENT`.
///
/// Third parties use Debian's suite names too, but only Debian has a `SUITE-updates`.
fn main_archive(sources: &str) -> Option<&str> {
    const SUITES: [&str; 6] = ["bookworm", "trixie", "forky", "stable", "testing", "sid"];
    let uri_of = |suffix: &str| {
        sources.lines().find_map(|line| {
            let (uri, suite) = line.strip_suffix(" main")?.split_once(' ')?;
            SUITES.contains(&suite.strip_suffix(suffix)?).then_some(uri)
        })
    };
    uri_of("-updates").or_else(|| uri_of(""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mirror_is_neither_a_third_party_nor_the_security_archive() {
        let sources = "http://vendor.test/ bookworm main\n\
                       http://mirror.test/security/ bookworm-security main\n\
                       http://mirror.test/debian/ bookworm main\n\
                       http://mirror.test/debian/ bookworm-updates main\n";
        assert_eq!(main_archive(sources), Some("http://mirror.test/debian/"));
        assert_eq!(main_archive("http://mirror.test/ trixie main"), Some("http://mirror.test/"));
        assert_eq!(main_archive("http://mirror.test/ubuntu/ noble main"), None);
    }
}
