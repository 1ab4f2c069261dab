//! The command line, from an existing script's first line to its last.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_lab::process::Run;
use hangar_tests::{Cluster, lab::fresh_namespace, manifests::RELEASE};

/// As it is written for HyperShift.
const CREATE: &str = r#"hcp create cluster kubevirt --name hcp01 --release-image "$RELEASE_IMAGE" \
  --node-pool-replicas 3 --pull-secret ./pull-secret --ssh-key ./key.pub --memory 8Gi --cores 4 \
  --control-plane-availability-policy SingleReplica --infra-availability-policy SingleReplica"#;
const PASSWORD: &str = "YW5uOnJlZ2lzdHJ5LXBhc3N3b3Jk";

pub(crate) fn from_create_to_destroy() -> Result<()> {
    let (clusters, directory) = (fresh_namespace("clusters")?, tempfile::tempdir()?);
    let pull_secret = format!(r#"{{"auths":{{"private.example.com":{{"auth":"{PASSWORD}"}}}}}}"#);
    fs::write(directory.path().join("pull-secret"), pull_secret)?;
    let key =
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl ann\n";
    fs::write(directory.path().join("key.pub"), key)?;
    let shell = |line: &str| {
        let mut shell = Command::new("bash");
        shell.args(["-o", "pipefail", "-c", line]).env("RELEASE_IMAGE", RELEASE);
        shell.current_dir(&directory).read()
    };
    let shows = |line: &str, parts: &[&str]| {
        let printed = shell(line)?;
        println!("{printed}");
        ensure!(parts.iter().all(|part| printed.contains(part)), "expected {parts:?} from {line}");
        Ok(())
    };

    let stages = ["etcd is running", "the control plane is available", "is ready, with 3 nodes"];
    shows(&format!("{CREATE} --wait --timeout 6m 2>&1"), &stages)?;
    ensure!(clusters.get("nodepool/hcp01")?.is("Ready"));
    assert_eq!(clusters.guest("hcp01")?.names("nodes")?.len(), 3);

    shows(
        "hcp status hcp01",
        &["├─ control plane", "kube-apiserver", "1/1", "3/3 nodes", "└─ hcp01-"],
    )?;
    shows("hcp list", &["hcp01", "KubeVirt", "1.34.3", "3/3"])?;
    shows("hcp sizing", &["on 3 usable nodes"])?;
    // Against the revisions that the controller gave the machines.
    shows(
        &format!("{CREATE} --render-sensitive | hcp plan -f -"),
        &["no restart", "no machine changes"],
    )?;
    let cause =
        "replaces 3 machines, because of NodePool/hcp01 spec.platform.kubevirt.compute.cores";
    shows(&format!("{CREATE} --cores 2 --render | hcp plan -f -"), &["no restart", cause])?;

    shows(
        "hcp dump hcp01 && tar -tzf clusters-hcp01-dump.tar.gz",
        &["machines.yaml", "logs/etcd-0.etcd.log", "hangar/logs/"],
    )?;
    holds_no_secret(&shell("tar -xzOf clusters-hcp01-dump.tar.gz")?, &clusters)?;

    let upgrade =
        format!("hcp upgrade hcp01 --release-image {RELEASE}.3 --control-plane-only --wait 2>&1");
    shows(&upgrade, &["no restart", "is ready"])?;

    shows("hcp destroy cluster kubevirt --name hcp01 2>&1", &["hostedcluster/hcp01 deleted"])?;
    assert_eq!(clusters.names("hostedclusters,nodepools,secrets")?, [""; 0]);
    clusters.ensure_nothing_left("hcp01")
}

/// Neither a value, nor its encoding, nor any long line of it.
fn holds_no_secret(bundle: &str, clusters: &Cluster) -> Result<()> {
    let secrets =
        [clusters.list("secrets")?, clusters.control_plane("hcp01").list("secrets")?].concat();
    ensure!(secrets.len() > 10 && !bundle.contains(PASSWORD));
    for secret in secrets {
        for (key, value) in secret.at("/data").as_object().into_iter().flatten() {
            let encoded = value.as_str().unwrap_or_default();
            let plain = String::from_utf8(BASE64_STANDARD.decode(encoded)?)?;
            let lines = plain.lines().filter(|line| line.trim().len() >= 60);
            let mut forms =
                [encoded, plain.trim()].into_iter().chain(lines).filter(|form| !form.is_empty());
            ensure!(
                !forms.any(|form| bundle.contains(form)),
                "the bundle holds {key} of {}",
                secret.name()
            );
        }
    }
    Ok(())
}
