//! Keeps the kubelet from taking the VIP for its node's address.
//!
//! It looks its own name up, and systemd answers that with every local address, the lowest first.

use std::{net::Ipv4Addr, path::Path};

use tokio::fs;

use crate::Error;

const HOSTS: &str = "/host/etc/hosts";
const LINE_SUFFIX: &str = " # hangar-node-agent";

/// Maps the node's name to its address in /etc/hosts. An address that the node later loses does no
/// harm: the kubelet takes only one that it has.
pub(super) async fn pin(name: &str, node_address: Ipv4Addr) -> Result<(), Error> {
    let path = Path::new(HOSTS);
    let old = fs::read_to_string(path).await.map_err(Error::file(path))?;
    match pinned(&old, name, node_address) {
        new if new == old => Ok(()),
        // In place, since the file itself is what is mounted.
        new => fs::write(path, new).await.map_err(Error::file(path)),
    }
}

fn pinned(hosts: &str, name: &str, node_address: Ipv4Addr) -> String {
    let others = hosts.lines().filter(|line| !line.ends_with(LINE_SUFFIX));
    others
        .map(|line| format!("{line}\n"))
        .chain([format!("{node_address} {name}{LINE_SUFFIX}\n")])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_address_replaces_the_last_and_nothing_else() {
        let first = pinned("127.0.0.1 localhost", "a", [192, 0, 2, 1].into());
        let second = pinned(&first, "a", [192, 0, 2, 2].into());
        assert_eq!(second, "127.0.0.1 localhost\n192.0.2.2 a # hangar-node-agent\n");
    }
}
