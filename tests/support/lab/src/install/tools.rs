//! The programs that the lab runs or packs. Each function installs its program on first use.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;

pub use super::node::node_programs;
pub use super::python::python_environment;
use super::{cached, debian, host};
use crate::process::Run;
use crate::releases::Release;
use crate::{boot, oci, paths};

const ACTIONLINT_VERSION: &str = "1.7.12";
const CARGO_DENY_VERSION: &str = "0.19.0";
const HELM_VERSION: &str = "4.2.0";
const COREDNS_VERSION: &str = "1.8.4";
const SEAWEEDFS_VERSION: &str = "4.18";
const KUBERNETES_PROGRAMS: [&str; 6] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
    "kubelet",
    "kubectl",
];

/// Installs everything that a lab with `releases` takes from the user's cache.
///
/// Called before sudo, it keeps the cache the user's own and finds the user's conda.
pub fn install_all(releases: &[Release]) -> Result<()> {
    for release in releases {
        kubernetes(&release.version, "kubelet")?;
    }
    let tools = [
        kubectl,
        helm,
        etcd,
        coredns,
        node_extras,
        ca_certificates,
        keepalived,
        haproxy,
        registry,
        boot::iso::drivers,
    ];
    tools.iter().try_for_each(|tool| tool().map(drop))
}

/// kubectl, of the newest release.
pub fn kubectl() -> Result<PathBuf> {
    kubernetes(&Release::newest()?.version, "kubectl")
}

/// Helm.
pub fn helm() -> Result<PathBuf> {
    let url = format!("https://get.helm.sh/helm-v{HELM_VERSION}-linux-amd64.tar.gz");
    single_program("helm", HELM_VERSION, "kubernetes-helm", &url, &format!("{url}.sha256sum"))
}

pub(crate) fn coredns() -> Result<PathBuf> {
    let url = format!(
        "https://github.com/coredns/coredns/releases/download/\
         v{COREDNS_VERSION}/coredns_{COREDNS_VERSION}_linux_amd64.tgz"
    );
    single_program("coredns", COREDNS_VERSION, "coredns", &url, &format!("{url}.sha256"))
}

/// cargo-deny.
pub fn cargo_deny() -> Result<PathBuf> {
    let url = format!(
        "https://github.com/EmbarkStudios/cargo-deny/releases/download/\
         {CARGO_DENY_VERSION}/cargo-deny-{CARGO_DENY_VERSION}-x86_64-unknown-linux-musl.tar.gz"
    );
    single_program("cargo-deny", CARGO_DENY_VERSION, "cargo-deny", &url, &format!("{url}.sha256"))
}

/// actionlint, which checks the GitHub workflows.
pub fn actionlint() -> Result<PathBuf> {
    let release = format!(
        "https://github.com/rhysd/actionlint/releases/download/\
         v{ACTIONLINT_VERSION}/actionlint_{ACTIONLINT_VERSION}"
    );
    let url = format!("{release}_linux_amd64.tar.gz");
    let checksums = format!("{release}_checksums.txt");
    single_program("actionlint", ACTIONLINT_VERSION, "actionlint", &url, &checksums)
}

/// SeaweedFS, which is the tests' S3 service.
pub fn seaweedfs() -> Result<PathBuf> {
    let url = format!(
        "https://github.com/seaweedfs/seaweedfs/releases/download/\
         {SEAWEEDFS_VERSION}/linux_amd64.tar.gz"
    );
    single_program("weed", SEAWEEDFS_VERSION, "seaweedfs", &url, &format!("{url}.md5"))
}

/// etcd 3.5, with `etcdctl` and `etcdutl` beside it. Bookworm and conda-forge have only 3.4.
pub fn etcd() -> Result<PathBuf> {
    Ok(debian::unpacked("etcd", "trixie", &["etcd-server", "etcd-client"])?.join("usr/bin/etcd"))
}

/// promtool, which tests alert rules. conda-forge's is years older.
pub fn promtool() -> Result<PathBuf> {
    Ok(debian::unpacked("promtool", "trixie", &["promtool"])?.join("usr/bin/promtool"))
}

/// One of Kubernetes' own programs, such as `kube-apiserver`, at a version such as `1.34.3`.
pub fn kubernetes(version: &str, program: &str) -> Result<PathBuf> {
    let entry = cached(&paths::user_cache()?, &format!("kubernetes-{version}"), |entry| {
        if let Some(conda) = conda() {
            let packages =
                ["server", "node", "client"].map(|part| format!("kubernetes-{part}={version}"));
            return from_conda(&conda, &packages, &KUBERNETES_PROGRAMS, entry);
        }
        KUBERNETES_PROGRAMS.iter().try_for_each(|program| {
            let url = format!("https://dl.k8s.io/release/v{version}/bin/linux/amd64/{program}");
            let file = entry.join(program);
            download(&url, &format!("{url}.sha256"), &file)?;
            Ok(fs::set_permissions(file, Permissions::from_mode(0o755))?)
        })
    })?;
    Ok(entry.join(program))
}

/// A directory with HAProxy in `usr/sbin`, and the libraries that a machine may lack.
pub fn haproxy() -> Result<PathBuf> {
    let packages = ["haproxy", "liblua5.3-0", "libopentracing-c-wrapper0", "libopentracing1"];
    debian::unpacked("haproxy", debian::NODE_SUITE, &packages)
}

/// A directory with keepalived in `usr/sbin`, and the libraries that a machine may lack.
pub(crate) fn keepalived() -> Result<PathBuf> {
    let packages = "keepalived libffi8 libglib2.0-0 libgssapi-krb5-2 libk5crypto3 libkeyutils1 \
        libkrb5-3 libkrb5support0 libmnl0 libnftnl11 libnl-3-200 libnl-genl-3-200 libnsl2 libpci3 \
        libperl5.36 libsensors5 libsnmp40 libssl3 libtirpc3 libwrap0";
    debian::unpacked("keepalived", debian::NODE_SUITE, &Vec::from_iter(packages.split(' ')))
}

/// The CNCF distribution registry.
pub(crate) fn registry() -> Result<PathBuf> {
    let package = debian::unpacked("registry", debian::NODE_SUITE, &["docker-registry"])?;
    Ok(package.join("usr/bin/docker-registry"))
}

/// A statically linked BusyBox.
pub(crate) fn busybox() -> Result<PathBuf> {
    Ok(node_extras()?.join("bin/busybox"))
}

/// One of the reference CNI plugins.
pub(crate) fn cni_plugin(name: &str) -> Result<PathBuf> {
    Ok(node_extras()?.join("usr/lib/cni").join(name))
}

pub(crate) fn ignition() -> Result<PathBuf> {
    Ok(node_extras()?.join("usr/lib/dracut/modules.d/30ignition/ignition"))
}

/// The folder of Debian's CA roots. This machine's own bundle may hold private ones.
pub(crate) fn ca_certificates() -> Result<PathBuf> {
    let package = debian::unpacked("ca-certificates", debian::NODE_SUITE, &["ca-certificates"])?;
    Ok(package.join("usr/share/ca-certificates/mozilla"))
}

/// Debian's kernel, and what makes boot media of it.
pub(crate) fn boot_tools() -> Result<PathBuf> {
    let packages = [
        "linux-image-amd64",
        "firmware-linux-free",
        "systemd-boot-efi",
        "xorriso",
        "mtools",
        "zstd",
    ];
    let programs = ["depmod", "modprobe", "xorriso", "mformat", "mcopy", "zstd"];
    debian::toolbox("boot-tools", &packages, &programs)
}

/// A directory of programs that make and read disk images.
pub fn disk_tools() -> Result<PathBuf> {
    let packages = ["qemu-utils", "fdisk", "util-linux", "e2fsprogs", "mtools", "xz-utils", "zstd"];
    let programs = ["qemu-img", "qemu-io", "sfdisk", "blkid", "mke2fs", "mtype", "xz", "zstd"];
    Ok(debian::toolbox("disk-tools", &packages, &programs)?.join("launchers"))
}

/// QEMU, its UEFI firmware, and a DHCP server.
pub(crate) fn emulator() -> Result<PathBuf> {
    let packages = ["qemu-system-x86", "ovmf", "dnsmasq-base"];
    debian::toolbox("emulator", &packages, &["qemu-system-x86_64", "dnsmasq"])
}

/// ChromeDriver, which finds Chromium. Both are installed on the machine, since Chromium starts
/// its helpers by its own path, and its sandbox must be root's.
pub fn chromedriver() -> Result<PathBuf> {
    host::require(&[("chromium", "chromium"), ("chromedriver", "chromium-driver")])?;
    host::find("chromedriver").context("chromium-driver brought no chromedriver")
}

fn node_extras() -> Result<PathBuf> {
    let packages = ["busybox-static", "containernetworking-plugins", "ignition"];
    debian::unpacked("extras", debian::NODE_SUITE, &packages)
}

/// A program that is one conda package, or one file in its project's archive at `url`.
fn single_program(
    name: &str,
    version: &str,
    package: &str,
    url: &str,
    checksums_url: &str,
) -> Result<PathBuf> {
    let entry = cached(&paths::user_cache()?, &format!("{name}-{version}"), |entry| {
        if let Some(conda) = conda() {
            return from_conda(&conda, &[format!("{package}={version}")], &[name], entry);
        }
        let archive = tempfile::NamedTempFile::new()?;
        download(url, checksums_url, archive.path())?;
        extract(archive.path(), name, entry).with_context(|| format!("cannot unpack {url}"))
    })?;
    Ok(entry.join(name))
}

fn conda() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(host::find)
}

fn from_conda(conda: &Path, packages: &[String], programs: &[&str], into: &Path) -> Result<()> {
    let prefix = into.join("environment");
    Command::new(conda)
        .args(["create", "--yes", "--quiet", "--no-deps"])
        .args(["--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(&prefix)
        .args(packages)
        .read()?;
    for program in programs {
        fs::rename(prefix.join("bin").join(program), into.join(program))
            .with_context(|| format!("{} did not bring {program}", packages.join(", ")))?;
    }
    Ok(fs::remove_dir_all(prefix)?)
}

/// Fetches `url` into `file`, and checks that its project publishes its checksum.
fn download(url: &str, checksums_url: &str, file: &Path) -> Result<()> {
    host::require(&[("curl", "curl")])?;
    let curl = |url: &str| {
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--silent", "--show-error", "--location", "--retry", "3", url]);
        curl
    };
    curl(url).arg("--output").arg(file).read()?;
    let published = curl(checksums_url).read()?;
    let actual = if checksums_url.ends_with(".md5") {
        Command::new("md5sum").arg(file).read()?.chars().take(32).collect()
    } else {
        oci::sha256_of_file(file)?
    };
    ensure!(
        published.split_whitespace().any(|word| word == actual),
        "{url} has the checksum {actual}, but its project publishes {}",
        published.trim()
    );
    Ok(())
}

fn extract(archive: &Path, program: &str, into: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(GzDecoder::new(File::open(archive)?));
    let mut member = archive
        .entries()?
        .flatten()
        .find(|member| member.path().is_ok_and(|path| path.ends_with(program)))
        .with_context(|| format!("it holds no {program}"))?;
    member.unpack(into.join(program))?;
    Ok(())
}
