//! The errors of the long-running agent.

use std::{
    io,
    net::{Ipv4Addr, SocketAddrV4},
    path::{Path, PathBuf},
};

use crate::BoxError;

/// What can go wrong in the agent. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A port could not be bound.
    #[error("cannot listen on {address}: {cause}; stop whatever holds that port on the node")]
    Listen {
        /// The API's or the registry's node-local address.
        address: SocketAddrV4,
        /// What the operating system reported.
        cause: io::Error,
    },

    /// The socket for configuring the host's network could not be opened.
    #[error("cannot open a netlink socket: {0}; the pod's seccomp profile must allow AF_NETLINK")]
    NetlinkSocket(io::Error),

    /// A netlink request failed.
    #[error("cannot {action}: {cause}; the agent needs NET_ADMIN, and a kernel with VXLAN")]
    Kernel {
        /// What was asked for, as words that follow "cannot".
        action: String,
        /// The kernel's answer.
        cause: io::Error,
    },

    /// The Node's InternalIP is on none of the host's interfaces.
    #[error("no interface holds this Node's InternalIP {0}; correct the kubelet's --node-ip")]
    NoUplink(Ipv4Addr),

    /// The ingress VIP is outside the subnet of this address of the node.
    #[error(
        "no interface holds {0} on a subnet with the ingress VIP; choose a VIP among the workers"
    )]
    OffSubnet(Ipv4Addr),

    /// The ingress VIP is some Node's InternalIP.
    #[error(
        "a Node has the ingress VIP {0} as its own address; choose one that no machine is given"
    )]
    VipInUse(Ipv4Addr),

    /// keepalived did not start, or has exited.
    #[error("cannot run keepalived: {0}; the agent's image must carry it")]
    Keepalived(io::Error),

    /// A file could not be read or written.
    #[error("cannot access {path}: {cause}; check the pod's volumes and the --cni-* flags")]
    File {
        /// The file's path in the pod.
        path: PathBuf,
        /// What the operating system reported.
        cause: io::Error,
    },

    /// The in-cluster configuration is missing or malformed.
    #[error("cannot make an API client: {0}; mount the pod's service account token")]
    Client(BoxError),
}

impl Error {
    pub(crate) fn kernel(action: impl Into<String>) -> impl FnOnce(rtnetlink::Error) -> Self {
        move |error| {
            let cause = match error {
                rtnetlink::Error::NetlinkError(refusal) => refusal.to_io(),
                other => io::Error::other(other),
            };
            Self::Kernel { action: action.into(), cause }
        }
    }

    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }
}
