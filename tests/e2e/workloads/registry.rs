//! Pushes to a cluster's image registry, as its documentation says to.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use hangar_lab::{process::Run, registry};
use hangar_tests::{Cluster, Object, manifests::merged};
use serde_json::{Value, json};

use super::{Background, curl, until_answers};

const REPOSITORY: &str = "team/shop";

/// Pushes one of the lab's images with one more layer, which the lab's mirror does not have, and
/// gives the name that workers know it by.
pub(super) fn push(system: &Cluster, base: &str) -> Result<String> {
    system.until_is("deployment/hangar-registry", "Available")?;
    // Forwarding a port takes the tunnel, as logs do.
    until_answers(&mut system.command("logs deployment/hangar-registry"), |log| !log.is_empty())?;
    let [pull, push] = hangar_lab::free_ports()?;
    let _forward = Background::start(
        &system.command(&format!("port-forward service/hangar-registry {pull}:5000 {push}:5001")),
    )?;
    let [user, password] =
        ["username", "password"].map(|key| system.secret("hangar-registry", key));
    let (user, password) = (user?, password?);
    let origin = format!("http://{user}:{password}@127.0.0.1:{push}");
    until_answers(&mut curl(&format!("{origin}/v2/")), |_| true)?;
    for (stranger, status) in [
        (format!("127.0.0.1:{push}"), "401"),
        (format!("{user}:wrong@127.0.0.1:{push}"), "401"),
        (format!("127.0.0.1:{pull}"), "405"),
    ] {
        let mut begin = curl(&format!("http://{stranger}/v2/{REPOSITORY}/blobs/uploads/"));
        let answer = begin.args(["--request", "POST", "--no-fail", "--include"]).read()?;
        ensure!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{stranger} got {answer}");
    }

    let read = |path| anyhow::Ok(Object(serde_json::from_slice(&fs::read(path)?)?));
    let manifest = read(registry::manifest(base))?;
    let config = read(registry::blob(manifest.text("/config/digest")))?;
    let scratch = tempfile::tempdir()?;
    let [own_layer, own_config] =
        ["layer.tar", "config.json"].map(|name| scratch.path().join(name));
    fs::write(scratch.path().join("pushed"), &origin)?;
    Command::new("tar").current_dir(&scratch).args(["cf", "layer.tar", "pushed"]).read()?;

    let files =
        manifest.items("/layers").into_iter().map(|layer| registry::blob(layer.text("/digest")));
    let layers = files
        .chain([own_layer])
        .map(|file| upload(&origin, &file, manifest.text("/layers/0/mediaType")));
    let layers: Vec<Value> = layers.collect::<Result<_>>()?;
    let digests = Vec::from_iter(layers.iter().map(|layer| layer.get("digest")));
    fs::write(
        &own_config,
        merged(config.0, json!({ "rootfs": { "diff_ids": digests } })).to_string(),
    )?;
    let config = upload(&origin, &own_config, manifest.text("/config/mediaType"))?;

    let header = format!("Content-Type: {}", manifest.text("/mediaType"));
    let body = merged(manifest.0, json!({ "config": config, "layers": layers })).to_string();
    let mut put = curl(&format!("{origin}/v2/{REPOSITORY}/manifests/1"));
    put.args(["--request", "PUT", "--header", &header, "--data-binary", &body]).read()?;
    Ok(format!("localhost:5000/{REPOSITORY}:1"))
}

/// Gives the blob's descriptor.
fn upload(origin: &str, file: &Path, media_type: &str) -> Result<Value> {
    let sum = Command::new("sha256sum").arg(file).read()?;
    let digest = format!("sha256:{sum:.64}");
    let mut begin = curl(&format!("{origin}/v2/{REPOSITORY}/blobs/uploads/"));
    let head = begin.args(["--request", "POST", "--include"]).read()?;
    let location =
        head.lines().find_map(|line| line.strip_prefix("Location: ")).context("no upload")?;
    curl(&format!("{origin}{}&digest={digest}", location.trim()))
        .arg("--upload-file")
        .arg(file)
        .read()?;
    Ok(json!({ "mediaType": media_type, "digest": digest, "size": fs::metadata(file)?.len() }))
}
