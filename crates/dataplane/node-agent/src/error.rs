use std::{
    io,
    net::{Ipv4Addr, SocketAddrV4},
    path::{Path, PathBuf},
};

/// What can go wrong in the agent. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}; stop whatever holds that port on the node")]
    Listen { address: SocketAddrV4, cause: io::Error },

    #[error("cannot open a netlink socket: {0}; the pod's seccomp profile must allow AF_NETLINK")]
    NetlinkSocket(io::Error),

    #[error("cannot {action}: {cause}; the agent needs NET_ADMIN, and a kernel with VXLAN")]
    Kernel { action: String, cause: io::Error },

    #[error("no interface holds this Node's InternalIP {0}; correct the kubelet's --node-ip")]
    NoUplink(Ipv4Addr),

    #[error(
        "no interface holds {0} on a subnet with the ingress VIP; choose a VIP among the workers"
    )]
    OffSubnet(Ipv4Addr),

    #[error(
        "a Node has the ingress VIP {0} as its own address; choose one that no machine is given"
    )]
    VipInUse(Ipv4Addr),

    #[error("cannot run keepalived: {0}; the agent's image must carry it")]
    Keepalived(io::Error),

    #[error("cannot access {path}: {cause}; check the pod's volumes and the --cni-* flags")]
    File { path: PathBuf, cause: io::Error },

    #[error("cannot make an API client: {0}; mount the pod's service account token")]
    Client(Box<dyn std::error::Error + Send + Sync>),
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
