//! Files on a worker, and the paths that only Hangar may write.

use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};

pub(crate) const DIR: &str = "/etc/kubernetes/hangar";
pub(crate) const KUBELET_UNIT: &str = "/etc/systemd/system/kubelet.service";
pub(crate) const KUBELET_DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/90-hangar.conf";
pub(crate) const PULL_SECRET: &str = "/var/lib/kubelet/config.json";
pub(crate) const HOSTNAME: &str = "/etc/hostname";

/// A file to write on a worker. Its JSON is part of a pool's revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    /// An absolute path.
    pub path: String,
    /// Its bytes, which are base64 in JSON.
    pub content: ByteString,
    /// Its permission bits, such as `0o644`.
    pub mode: u32,
}

impl File {
    pub(crate) fn public(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self { path: path.into(), content: ByteString(text.into().into()), mode: 0o644 }
    }

    pub(crate) fn private(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self { mode: 0o600, ..Self::public(path, text) }
    }
}

/// Whether Hangar writes to `path` itself, so that a user's file there would keep a machine from
/// joining.
pub(crate) fn is_reserved(path: &str) -> bool {
    [DIR, "/opt/hangar"].iter().any(|directory| std::path::Path::new(path).starts_with(directory))
        || [KUBELET_UNIT, KUBELET_DROP_IN, PULL_SECRET, HOSTNAME].contains(&path)
}
