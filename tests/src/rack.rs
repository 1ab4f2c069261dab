//! Simulated servers, and the files that a host controller needs to boot them.

use std::fs;

use anyhow::Result;
use hangar_host_protocol::SERVER_NAME;
use hangar_pki::{CertificateAuthority, Identity, random};
use hangar_stand_ins::{
    bmc::{PASSWORD, Simulator, USERNAME},
    host_agent::{self, Agents},
};
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::manifests::{merged, object, secret};

/// Where a host controller serves, on loopback.
pub struct Hub {
    tls_port: u16,
    plain_port: Option<u16>,
    files: TempDir,
}

/// One BMC, with a played agent on each of its servers.
pub struct Rack {
    /// The Redfish service of all the servers.
    pub bmc: Simulator,
    /// The simulated host agents that run when the servers boot.
    pub agents: Agents,
}

impl Hub {
    /// Writes the files for a host controller that serves on these loopback ports.
    pub fn new(tls_port: u16, plain_port: Option<u16>) -> Result<Self> {
        let (files, now) = (TempDir::new()?, Timestamp::now());
        let authority = CertificateAuthority::generate("hub", now)?;
        let leaf = authority.issue(&Identity::server("hub", vec![SERVER_NAME.into()]), now)?;
        for (name, content) in [
            ("ca.crt", authority.certificate().as_bytes()),
            ("tls.crt", leaf.certificate.as_bytes()),
            ("tls.key", leaf.key.pem().as_bytes()),
            ("token.key", &random::bytes::<32>()?),
            ("agent.iso", &host_agent::iso()),
        ] {
            fs::write(files.path().join(name), content)?;
        }
        Ok(Self { tls_port, plain_port, files })
    }

    /// Those of `hangar`, for the hosts in `namespace`.
    pub fn arguments(&self, namespace: &str) -> Vec<String> {
        let files = self.files.path().display();
        let arguments = [
            "host-controller".into(),
            format!("--namespace={namespace}"),
            format!("--credentials={files}"),
            format!("--iso={files}/agent.iso"),
            format!("--tls-port={}", self.tls_port),
            "--media-host=127.0.0.1".into(),
            "--bind-address=127.0.0.1".into(),
            "--exempt-network=127.0.0.1/32".into(),
        ];
        let plain = self.plain_port.map(|port| format!("--plain-port={port}"));
        arguments.into_iter().chain(plain).collect()
    }

    /// Starts a simulated BMC with this many `servers`, whose agents call this hub.
    pub async fn rack(&self, servers: usize) -> Result<Rack> {
        let bmc = Simulator::generic(servers).await?;
        let media = match self.plain_port {
            Some(port) => format!("http://127.0.0.1:{port}/"),
            None => format!("https://127.0.0.1:{}/", self.tls_port),
        };
        let agents = Agents::play(&bmc, media)?;
        Ok(Rack { bmc, agents })
    }
}

impl Rack {
    /// A BMC Secret and a BareMetalHost, both called `name`, with `spec` merged into the host's.
    pub fn host(&self, system: usize, name: &str, spec: Value) -> [Value; 2] {
        let bmc = json!({
            "address": self.bmc.bmc_address(system),
            "credentialsName": name,
            "disableCertificateVerification": true,
        });
        let spec = merged(json!({ "online": false, "bmc": bmc }), spec);
        [
            secret(name, json!({ "username": USERNAME, "password": format!("{PASSWORD}\n") })),
            object("metal3.io/v1alpha1", "BareMetalHost", name, json!({ "spec": spec })),
        ]
    }
}
