//! A real etcd in the place of a cluster's one member.

use std::{
    fs,
    net::Ipv4Addr,
    process::{Child, Stdio},
};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_lab::{free_ports, process::tethered, tools};
use serde_json::json;
use tempfile::TempDir;

use super::{ETCD, Hosted};

/// It stops when dropped.
pub(crate) struct Etcd {
    server: Child,
    _directory: TempDir,
}

impl Hosted {
    /// Starts etcd with the cluster's certificates, and reports it ready as Kubernetes would.
    pub(crate) fn serve_etcd(&self) -> Result<Etcd> {
        // The controller dials etcd's usual port, so each has a loopback address of its own.
        let ([high, low], directory) = (free_ports::<1>()?[0].to_be_bytes(), tempfile::tempdir()?);
        let address = Ipv4Addr::new(127, 79, high, low);
        let name = format!("https://etcd-0.etcd.{}.svc", self.plane.namespace);
        let mut command = tethered(tools::etcd()?);
        for (flag, file) in
            [("trusted-ca-file", "ca.crt"), ("cert-file", "member.crt"), ("key-file", "member.key")]
        {
            let text = self.plane.get("secret/etcd")?.text(&format!("/data/{file}")).to_owned();
            fs::write(directory.path().join(file), BASE64_STANDARD.decode(text)?)?;
            command.args([format!("--{flag}={file}"), format!("--peer-{flag}={file}")]);
        }
        let server = command
            .current_dir(&directory)
            .args(["--name=etcd-0", "--client-cert-auth"])
            .arg(format!("--listen-client-urls=https://{address}:2379"))
            .arg(format!("--listen-peer-urls=https://{address}:2380"))
            .arg(format!("--advertise-client-urls={name}:2379"))
            .arg(format!("--initial-advertise-peer-urls={name}:2380"))
            .arg(format!("--initial-cluster=etcd-0={name}:2380"))
            .stderr(Stdio::null())
            .spawn()?;
        let etcd = Etcd { server, _directory: directory };

        self.run_etcd()?;
        let pod = json!({ "podIP": address, "podIPs": [{ "ip": address }] });
        self.plane.patch("pod/etcd-0 --subresource=status", json!({ "status": pod }))?;
        let ready = json!({ "status": { "replicas": 1, "readyReplicas": 1 } });
        self.plane.patch(&format!("{ETCD} --subresource=status"), ready)?;
        self.until_says("EtcdHasSpace", "True", "")?;
        Ok(etcd)
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        // `wait` closes its input first.
        self.server.wait().ok();
    }
}
