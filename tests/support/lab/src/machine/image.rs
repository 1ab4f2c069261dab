//! What machines boot from: Debian, a layer that makes it a node, and a layer for each flavour.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::install::debian;
use crate::network::Network;
use crate::oci::Layer;
use crate::releases::Release;
use crate::{images, paths, product, tools};

const PACKAGES: [&str; 12] = [
    "systemd",
    "systemd-resolved",
    "dbus",
    "cloud-init",
    "containerd",
    "runc",
    "iptables",
    "conntrack",
    "iproute2",
    "procps",
    "curl",
    "ca-certificates",
];

/// Units that would act on the host, or only burn its cores.
const MASKED_UNITS: [&str; 22] = [
    "apt-daily-upgrade.timer",
    "apt-daily.timer",
    "cloud-init-hotplugd.socket",
    "dev-hugepages.mount",
    "dpkg-db-backup.timer",
    "fstrim.timer",
    "getty.target",
    "proc-sys-fs-binfmt_misc.automount",
    "sys-fs-fuse-connections.mount",
    "sys-kernel-config.mount",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "systemd-binfmt.service",
    "systemd-firstboot.service",
    "systemd-journald-audit.socket",
    "systemd-logind.service",
    "systemd-modules-load.service",
    "systemd-pstore.service",
    "systemd-random-seed.service",
    "systemd-sysctl.service",
    "systemd-timesyncd.service",
    "systemd-udevd.service",
];

const FILES: [(&str, &str); 8] = [
    ("/usr/lib/systemd/system/kubelet.service", include_str!("../../assets/node/kubelet.service")),
    (
        "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
        include_str!("../../assets/node/10-kubeadm.conf"),
    ),
    ("/etc/default/kubelet", include_str!("../../assets/node/kubelet.env")),
    ("/etc/containerd/config.toml", include_str!("../../assets/node/containerd.toml")),
    (
        "/etc/systemd/system/containerd.service.d/lab.conf",
        include_str!("../../assets/node/containerd-limits.conf"),
    ),
    ("/etc/systemd/journald.conf.d/lab.conf", include_str!("../../assets/node/journald.conf")),
    ("/etc/systemd/resolved.conf.d/lab.conf", include_str!("../../assets/node/resolved.conf")),
    ("/etc/cloud/cloud.cfg.d/90_lab.cfg", include_str!("../../assets/node/cloud.cfg")),
];

/// A node image, told apart by how it takes its user data. Both have the newest release's kubelet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeImage {
    /// Like Cluster API's Ubuntu images.
    CloudInit,
    /// Like Flatcar or CoreOS, with a read-only `/usr`.
    Ignition,
}

impl NodeImage {
    /// The image name that stands for [`NodeImage::Ignition`].
    pub const IGNITION: &str = "lab.test/ignition-node:latest";

    /// The image that `reference` stands for, if the lab knows it.
    pub fn named(reference: &str) -> Result<Option<Self>> {
        if reference == Self::IGNITION {
            return Ok(Some(Self::Ignition));
        }
        let mut shipped = Release::all()?.into_iter().flat_map(|release| release.node_images);
        Ok(shipped.any(|entry| entry.image == reference).then_some(Self::CloudInit))
    }
}

/// What a machine is for, which decides its top layer and its network.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Flavour {
    Management,
    Guest(NodeImage),
}

impl Flavour {
    pub(super) fn network(self) -> Network {
        match self {
            Self::Management => Network::MANAGEMENT,
            Self::Guest(_) => Network::GUESTS,
        }
    }

    /// The layers of the machine's overlay, topmost first.
    pub(super) fn layers(self) -> Vec<PathBuf> {
        let own = match self {
            Self::Management => Some("management"),
            Self::Guest(NodeImage::Ignition) => Some("ignition"),
            Self::Guest(NodeImage::CloudInit) => None,
        };
        own.into_iter().chain(["node", "debian"]).map(layer_path).collect()
    }

    pub(super) fn init(self) -> &'static str {
        match self {
            Self::Guest(NodeImage::Ignition) => IGNITION_INIT,
            _ => "/lib/systemd/systemd",
        }
    }
}

const IGNITION_INIT: &str = "/usr/libexec/ignition-init";
const NO_CLOUD_INIT: &str = "/etc/cloud/cloud-init.disabled";

/// The Debian system under every machine.
pub(crate) fn debian_root() -> Result<PathBuf> {
    debian::root_file_system(&PACKAGES)
}

/// Writes out the layers of every flavour.
pub(crate) fn prepare_layers() -> Result<()> {
    node()?.write_directory(&layer_path("node"))?;
    ignition()?.write_directory(&layer_path("ignition"))?;
    product::cni_plugins()?.text(NO_CLOUD_INIT, "").write_directory(&layer_path("management"))?;
    Ok(std::os::unix::fs::symlink(debian_root()?, layer_path("debian"))?)
}

pub(crate) fn node() -> Result<Layer> {
    let mut layer = Layer::default()
        .program("/usr/bin/kubelet", &tools::kubernetes(&Release::newest()?.version, "kubelet")?)
        .symlink(
            "/etc/systemd/system/multi-user.target.wants/kubelet.service",
            "/usr/lib/systemd/system/kubelet.service",
        )
        .directory("/usr/lib/modules", 0o755);
    let gateway = Network::MANAGEMENT.gateway().to_string();
    for (path, content) in FILES {
        let content = content.replace("@GATEWAY@", &gateway).replace("@PAUSE@", images::PAUSE);
        layer = layer.text(path, &content);
    }
    for unit in MASKED_UNITS {
        layer = layer.symlink(format!("/etc/systemd/system/{unit}"), "/dev/null");
    }
    Ok(layer)
}

fn ignition() -> Result<Layer> {
    Ok(Layer::default()
        .program("/usr/bin/ignition", &tools::ignition()?)
        .text(IGNITION_INIT, include_str!("../../assets/node/ignition-init.sh"))
        .text(NO_CLOUD_INIT, "")
        // Ignition enables units through a preset; Debian's own would enable all the others too.
        .text("/usr/lib/systemd/system-preset/50-lab.preset", "disable *\n")
        // Debian's Ignition insists on relabelling files for SELinux.
        .text("/etc/selinux/config", "SELINUXTYPE=none\n")
        .symlink("/usr/sbin/setfiles", "/bin/true"))
}

fn layer_path(name: &str) -> PathBuf {
    paths::state("layers").join(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lab_knows_the_charts_node_images_and_its_own_and_no_other() {
        for entry in Release::newest().unwrap().node_images {
            assert_eq!(NodeImage::named(&entry.image).unwrap(), Some(NodeImage::CloudInit));
        }
        assert_eq!(NodeImage::named(NodeImage::IGNITION).unwrap(), Some(NodeImage::Ignition));
        assert_eq!(NodeImage::named("lab.test/unknown:latest").unwrap(), None);
    }
}
