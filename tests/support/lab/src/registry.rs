//! The lab's image registry and file server, which are one directory behind [`crate::http`].
//!
//! ```text
//! blobs/sha256:DIGEST      layers, configs and manifests
//! tags/HOST/NAME:TAG       the manifest of an image
//! files/...                served as they are
//! ```

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::network::Network;
use crate::oci::{self, Image};
use crate::{paths, tools};

/// An image for test pods: a static BusyBox, and kubectl. Its default user is root.
pub const PROBE_IMAGE: &str = "lab.test/probe:latest";

/// An image with nothing but `haproxy`, to play an ingress controller.
pub const HAPROXY_IMAGE: &str = "lab.test/haproxy:latest";

const BYTES: &str = "application/octet-stream";

/// A file that machines in the lab can fetch.
#[derive(Clone, Debug)]
pub struct Download {
    /// Where the lab's machines download it.
    pub url: String,
    /// The file's SHA-256, in hex.
    pub sha256: String,
}

/// The kubelet of a packed release, by its exact version.
pub fn kubelet(version: &str) -> Result<Download> {
    let path = kubelet_path(version);
    let sha256 = oci::sha256_of_file(&root().join(&path)).with_context(|| {
        format!("the lab lacks Kubernetes {version}; run `cargo xtask lab up --release {version}`")
    })?;
    Ok(Download { url: format!("http://{}/{path}", Network::MANAGEMENT.gateway()), sha256 })
}

/// The manifest of an image that the lab serves.
pub fn manifest(reference: &str) -> PathBuf {
    root().join("tags").join(reference)
}

/// A layer or config of one, by its digest.
pub fn blob(digest: &str) -> PathBuf {
    root().join("blobs").join(digest)
}

pub(crate) fn publish_kubelet(version: &str) -> Result<()> {
    link(&kubelet_path(version), &tools::kubernetes(version, "kubelet")?)
}

/// Serves `file` under the name `name`, and gives its URL.
pub(crate) fn publish_file(name: &str, file: &Path) -> Result<String> {
    link(&format!("files/{name}"), file)?;
    Ok(format!("http://{}/files/{name}", Network::MANAGEMENT.gateway()))
}

pub(crate) fn publish(reference: &str, image: &Image) -> Result<()> {
    for blob in image.blobs() {
        link(&format!("blobs/sha256:{}", blob.sha256), &blob.path)?;
    }
    link(&format!("tags/{reference}"), &image.manifest.path)
}

/// Serves the image in an OCI archive, as if it had been pushed.
pub fn publish_archive(reference: &str, archive: &Path) -> Result<()> {
    let directory = tempfile::tempdir_in(root())?.keep();
    tar::Archive::new(fs::File::open(archive)?).unpack(&directory)?;
    for blob in fs::read_dir(directory.join("blobs/sha256"))? {
        let blob = blob?;
        link(&format!("blobs/sha256:{}", blob.file_name().display()), &blob.path())?;
    }
    let index: Value = serde_json::from_slice(&fs::read(directory.join("index.json"))?)?;
    let digest = index.pointer("/manifests/0/digest").and_then(Value::as_str);
    link(&format!("tags/{reference}"), &blob(digest.context("the archive has no image")?))
}

/// The file and media type that answer a request for `target`, a path with its query.
pub(crate) fn locate(target: &str) -> Option<(PathBuf, &'static str)> {
    let (path, media_type) = route(target)?;
    let contained = path.split('/').all(|part| part != "..");
    contained.then(|| (root().join(path), media_type))
}

fn route(target: &str) -> Option<(String, &'static str)> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let Some(path) = path.strip_prefix("/v2/") else {
        return Some((format!("files/{}", path.strip_prefix("/files/")?), BYTES));
    };
    let (rest, reference) = path.rsplit_once('/')?;
    match rest.rsplit_once('/')? {
        (_, "blobs") => Some((format!("blobs/{reference}"), BYTES)),
        (_, "manifests") if reference.starts_with("sha256:") => {
            Some((format!("blobs/{reference}"), oci::MANIFEST_TYPE))
        }
        (name, "manifests") => {
            // containerd tells a mirror which registry it stands in for.
            let host = query.split('&').find_map(|pair| pair.strip_prefix("ns="))?;
            Some((format!("tags/{host}/{name}:{reference}"), oci::MANIFEST_TYPE))
        }
        _ => None,
    }
}

fn kubelet_path(version: &str) -> String {
    format!("files/v{version}/kubelet")
}

fn root() -> PathBuf {
    paths::state("registry")
}

/// Points `path` at `target` in one step, as nodes may be pulling.
fn link(path: &str, target: &Path) -> Result<()> {
    let path = root().join(path);
    fs::create_dir_all(path.with_file_name(""))?;
    let link = tempfile::Builder::new().make_in(root(), |link| symlink(target, link))?;
    link.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_map_to_files() {
        for (target, file) in [
            ("/v2/dns/dns/manifests/v1?ns=lab.test", Some("tags/lab.test/dns/dns:v1")),
            ("/v2/etcd/manifests/sha256:ab?ns=lab.test", Some("blobs/sha256:ab")),
            ("/v2/etcd/blobs/sha256:cd", Some("blobs/sha256:cd")),
            ("/files/v1.34.3/kubelet", Some("files/v1.34.3/kubelet")),
            ("/v2/etcd/manifests/v1", None),
            ("/files/../../control-plane/ca.key", None),
            ("/", None),
        ] {
            let located = locate(target).map(|(path, _)| path);
            assert_eq!(located, file.map(|file| root().join(file)), "{target}");
        }
    }
}
