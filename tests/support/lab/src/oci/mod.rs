//! OCI images, built without a daemon. The same files always give the same digests.

mod layer;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub(crate) use layer::Layer;

pub(crate) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG_TYPE: &str = "application/vnd.oci.image.config.v1+json";
// Uncompressed: the lab's network is free and its cores are not.
const LAYER_TYPE: &str = "application/vnd.oci.image.layer.v1.tar";

/// A file in a blob store, which is a directory of files named by their SHA-256.
#[derive(Clone, Debug)]
pub(crate) struct Blob {
    pub sha256: String,
    pub path: PathBuf,
}

impl Blob {
    fn write(store: &Path, document: &Value) -> Result<Self> {
        let bytes = serde_json::to_vec(document)?;
        let sha256 = sha256(&bytes);
        let path = store.join(&sha256);
        let partial = tempfile::NamedTempFile::new_in(store)?;
        fs::write(&partial, bytes)?;
        partial.persist(&path)?;
        Ok(Self { sha256, path })
    }

    fn digest(&self) -> String {
        format!("sha256:{}", self.sha256)
    }

    fn descriptor(&self, media_type: &str) -> Result<Value> {
        let size = fs::metadata(&self.path)?.len();
        Ok(json!({ "mediaType": media_type, "digest": self.digest(), "size": size }))
    }
}

/// What goes into an image.
#[derive(Default)]
pub(crate) struct Recipe<'a> {
    pub layers: Vec<Layer>,
    pub user: &'a str,
    pub entrypoint: &'a [&'a str],
    pub command: &'a [&'a str],
}

/// A built image.
pub(crate) struct Image {
    pub manifest: Blob,
    config: Blob,
    layers: Vec<Blob>,
}

impl Recipe<'_> {
    /// Builds the image into the blob store `store`, reusing the layers that are already there.
    pub(crate) fn build(&self, store: &Path) -> Result<Image> {
        fs::create_dir_all(store)?;
        let layers: Vec<Blob> =
            self.layers.iter().map(|layer| layer.pack(store)).collect::<Result<_>>()?;
        let digests: Vec<String> = layers.iter().map(Blob::digest).collect();
        let config = json!({
            "architecture": architecture(),
            "os": "linux",
            "config": {
                "User": self.user,
                "Env": [format!("PATH={}", crate::paths::SYSTEM_PATH)],
                "Entrypoint": self.entrypoint,
                "Cmd": self.command,
                "WorkingDir": "/",
            },
            "rootfs": { "type": "layers", "diff_ids": digests },
        });
        let config = Blob::write(store, &config)?;
        let descriptors: Vec<Value> =
            layers.iter().map(|layer| layer.descriptor(LAYER_TYPE)).collect::<Result<_>>()?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": config.descriptor(CONFIG_TYPE)?,
            "layers": descriptors,
        });
        Ok(Image { manifest: Blob::write(store, &manifest)?, config, layers })
    }
}

impl Image {
    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.layers.iter().chain([&self.config, &self.manifest])
    }

    /// Writes the image as an OCI archive, the form that skopeo calls `oci-archive`.
    pub(crate) fn write_archive(&self, file: &Path) -> Result<()> {
        let index = json!({
            "schemaVersion": 2,
            "manifests": [self.manifest.descriptor(MANIFEST_TYPE)?],
        });
        let mut archive = Layer::default()
            .text("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)
            .text("index.json", &index.to_string());
        for blob in self.blobs() {
            archive = archive.program(format!("blobs/sha256/{}", blob.sha256), &blob.path);
        }
        archive.write_tar(file).with_context(|| format!("cannot write {}", file.display()))
    }
}

fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    }
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub(crate) fn sha256_of_file(path: &Path) -> io::Result<String> {
    let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
    let mut hash = Sha256::new();
    loop {
        let chunk = file.fill_buf()?;
        let length = chunk.len();
        if length == 0 {
            return Ok(hex::encode(hash.finalize()));
        }
        hash.update(chunk);
        file.consume(length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest_of(content: &str) -> String {
        let store = tempfile::tempdir().unwrap();
        let source = store.path().join("source");
        fs::write(&source, content).unwrap();
        let layers = vec![Layer::default().program("/bin/tool", &source)];
        Recipe { layers, ..Recipe::default() }.build(store.path()).unwrap().manifest.sha256
    }

    #[test]
    fn the_digest_follows_the_content_and_nothing_else() {
        assert_eq!(digest_of("one"), digest_of("one"));
        assert_ne!(digest_of("one"), digest_of("two"));
    }
}
