//! The files through which the container runtime wires up pods.

use std::{fs::Permissions, io, os::unix::fs::PermissionsExt, path::Path};

use ipnet::Ipv4Net;
use serde_json::{Value, json};
use tokio::fs;

use super::topology::Member;
use crate::Error;

const CONFIG_FILE: &str = "10-hangar.conflist";

/// Plugins go under names of our own, so that they can be upgraded without touching the host's.
/// The exception is `loopback`, which the runtime calls by name: it is supplied only if missing.
pub(super) async fn install_plugins(source: &Path, host: &Path) -> Result<(), Error> {
    let install = async |plugin: &str, name: &str| {
        let path = source.join(plugin);
        let program = fs::read(&path).await.map_err(Error::file(&path))?;
        write_if_changed(&host.join(name), &program, 0o755).await
    };
    tokio::try_join!(
        install("ptp", "hangar-ptp"),
        install("host-local", "hangar-host-local"),
        install("portmap", "hangar-portmap"),
        async {
            match fs::symlink_metadata(host.join("loopback")).await {
                // An empty file is what a power cut leaves of an earlier copy.
                Ok(existing) if existing.len() > 0 => Ok(()),
                _ => install("loopback", "loopback").await,
            }
        },
    )?;
    Ok(())
}

pub(super) async fn write_config(
    directory: &Path,
    cluster: Ipv4Net,
    local: Member,
    mtu: u32,
) -> Result<(), Error> {
    let text = format!("{:#}\n", config(cluster, local, mtu));
    write_if_changed(&directory.join(CONFIG_FILE), text.as_bytes(), 0o644).await
}

/// The plugins stay, because the runtime needs them to tear down the pods they set up.
pub(super) async fn remove_config(directory: &Path) -> Result<(), Error> {
    let path = directory.join(CONFIG_FILE);
    match fs::remove_file(&path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.map_err(Error::file(&path)),
    }
}

fn config(cluster: Ipv4Net, local: Member, mtu: u32) -> Value {
    let (first, last) = local.pod_range();
    json!({
        "cniVersion": "1.0.0",
        "name": "hangar",
        "plugins": [
            {
                "type": "hangar-ptp",
                "mtu": mtu,
                "ipMasq": true,
                "ipam": {
                    "type": "hangar-host-local",
                    // Leases end with a reboot, as the pods do.
                    "dataDir": "/run/hangar/ipam",
                    "ranges": [[{
                        // `ipMasq` exempts this subnet, so pods see each other's real addresses.
                        "subnet": cluster,
                        "rangeStart": first,
                        "rangeEnd": last,
                        "gateway": local.gateway(),
                    }]],
                    "routes": [{ "dst": "0.0.0.0/0" }],
                },
            },
            { "type": "hangar-portmap", "capabilities": { "portMappings": true } },
        ],
    })
}

/// Replaces a file that differs, by rename: the runtime may read or run it at any moment.
/// There is no fsync, since a file torn by a power cut differs and is written again.
async fn write_if_changed(path: &Path, content: &[u8], mode: u32) -> Result<(), Error> {
    if fs::read(path).await.is_ok_and(|current| current == content) {
        return Ok(());
    }
    let temporary = path.with_extension("tmp");
    let write = async {
        fs::write(&temporary, content).await?;
        fs::set_permissions(&temporary, Permissions::from_mode(mode)).await?;
        fs::rename(&temporary, path).await
    };
    write.await.map_err(Error::file(path))?;
    tracing::info!(path = %path.display(), "wrote a CNI file");
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::MetadataExt};

    use tempfile::{TempDir, tempdir};

    use super::*;

    fn plugins(version: &str) -> TempDir {
        let directory = tempdir().unwrap();
        for plugin in ["ptp", "host-local", "portmap", "loopback"] {
            fs::write(directory.path().join(plugin), version).unwrap();
        }
        directory
    }

    #[test]
    fn pods_are_numbered_from_the_node_subnet_within_the_cluster() {
        let local =
            Member { subnet: "10.132.2.0/23".parse().unwrap(), address: [192, 0, 2, 1].into() };
        let config = config("10.132.0.0/14".parse().unwrap(), local, 1350);
        assert_eq!(
            config["plugins"][0]["ipam"]["ranges"],
            json!([[{
                "subnet": "10.132.0.0/14",
                "gateway": "10.132.2.1",
                "rangeStart": "10.132.2.2",
                "rangeEnd": "10.132.3.254",
            }]])
        );
    }

    #[tokio::test]
    async fn an_upgrade_leaves_the_plugins_of_the_host_alone() {
        let host = plugins("theirs");
        for version in ["old", "new"] {
            install_plugins(plugins(version).path(), host.path()).await.unwrap();
        }
        let read = |name| fs::read_to_string(host.path().join(name)).unwrap();
        assert_eq!(["hangar-ptp", "ptp", "loopback"].map(read), ["new", "theirs", "theirs"]);
    }

    #[tokio::test]
    async fn plugins_are_executable_and_written_once() {
        let source = plugins("ours");
        let host = tempdir().unwrap();
        let stat = |name| fs::metadata(host.path().join(name)).unwrap();
        install_plugins(source.path(), host.path()).await.unwrap();
        let inode = stat("hangar-ptp").ino();

        install_plugins(source.path(), host.path()).await.unwrap();
        assert_eq!(stat("hangar-ptp").ino(), inode);
        assert_eq!(stat("loopback").mode() & 0o777, 0o755);
    }
}
