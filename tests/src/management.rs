//! An API server, and what an admin installs on it.

use std::{fs, process::Command};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_lab::{
    ApiServer,
    process::{Run, wait_until},
    product::NAMESPACE,
    tools,
};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::{Cluster, Object, Role, checkout, manifests::merged, role::WAIT_TIMEOUT};

/// A real API server that acts as a management cluster. It stops when this is dropped.
pub struct Management {
    /// An admin's view of Hangar's own namespace.
    pub admin: Cluster,
    _server: ApiServer,
}

impl Management {
    fn empty() -> Result<Self> {
        let server = ApiServer::start()?;
        let admin = Cluster::new(server.kubeconfig())?.namespace(NAMESPACE)?;
        Ok(Self { admin, _server: server })
    }

    /// With `deploy/crds`, by plain client-side apply.
    pub fn with_crds() -> Result<Self> {
        let management = Self::empty()?;
        management.admin.command("apply --filename").arg(checkout("deploy/crds")).read()?;
        management.until_served(&["hostedclusters", "nodepools", "baremetalhosts"])?;
        Ok(management)
    }

    /// With the chart's objects, but not its webhook, whose Service leads nowhere here.
    pub fn with_chart() -> Result<Self> {
        let management = Self::empty()?;
        let admin = &management.admin;
        admin.command("create --filename").arg(checkout("charts/hangar/crds")).read()?;
        management.until_served(&["releases"])?;
        let chart = render_chart("--set=admission.enabled=false")?;
        admin.command("create --filename=-").feed(&chart)?;
        Ok(management)
    }

    /// Starts one with the chart, and with the CRDs of KubeVirt and of BareMetalHost.
    pub fn with_platform_apis() -> Result<Self> {
        let management = Self::with_chart()?;
        hangar_lab::kubevirt::install_crds(&management.admin.kubeconfig)?;
        management.serve_hosts()?;
        Ok(management)
    }

    /// Installs the BareMetalHost CRD, and waits until it is served.
    pub fn serve_hosts(&self) -> Result<()> {
        let hosts = checkout("deploy/crds/metal3.io_baremetalhosts.yaml");
        self.admin.command("create --filename").arg(hosts).read()?;
        self.until_served(&["baremetalhosts"])
    }

    /// Starts hostedcluster-controller and nodepool-controller, and waits until both lead.
    pub fn run_controllers(&self) -> Result<[Role; 2]> {
        let roles = self.start_controllers()?;
        self.until_led_by(&roles)?;
        Ok(roles)
    }

    /// Starts hostedcluster-controller and nodepool-controller, in that order.
    pub fn start_controllers(&self) -> Result<[Role; 2]> {
        let start = |role| Role::start(self, role, &[]);
        Ok([start("hostedcluster-controller")?, start("nodepool-controller")?])
    }

    /// Waits until both `controllers` lead, and HostedClusters and NodePools are served.
    pub fn until_led_by(&self, controllers: &[Role; 2]) -> Result<()> {
        controllers.iter().try_for_each(Role::until_leads)?;
        self.until_served(&["hostedclusters", "nodepools"])
    }

    /// Discovery and OpenAPI follow a CRD a moment later, and neither can be watched.
    pub fn until_served(&self, kinds: &[&str]) -> Result<()> {
        kinds.iter().try_for_each(|kind| {
            wait_until(kind, WAIT_TIMEOUT, || {
                Ok(self.admin.run(&format!("explain {kind}")).is_ok())
            })
        })
    }

    /// The API server's URL, and the PEM certificate that verifies it.
    pub fn origin(&self) -> Result<(String, Vec<u8>)> {
        let file = Object(serde_json::from_slice(&fs::read(&self.admin.kubeconfig)?)?);
        let authority = file.text("/clusters/0/cluster/certificate-authority-data");
        Ok((file.text("/clusters/0/cluster/server").into(), BASE64_STANDARD.decode(authority)?))
    }

    /// What a pod that runs as `account` would have.
    pub fn kubeconfig_of(&self, account: &str) -> Result<NamedTempFile> {
        let token = self.admin.run(&format!("create token {account}"))?;
        let context = json!({ "cluster": "lab", "user": account, "namespace": NAMESPACE });
        let identity = json!({
            "users": [{ "name": account, "user": { "token": token.trim() } }],
            "contexts": [{ "name": account, "context": context }],
            "current-context": account,
        });
        let admins = serde_json::from_slice(&fs::read(&self.admin.kubeconfig)?)?;
        let file = NamedTempFile::new()?;
        fs::write(&file, merged(admins, identity).to_string())?;
        Ok(file)
    }
}

/// `helm template`, with the words of `options`.
pub fn render_chart(options: &str) -> Result<String> {
    Command::new(tools::helm()?)
        .env("KUBECONFIG", "/dev/null")
        .args(["template", "hangar", "--namespace", NAMESPACE])
        .arg(checkout("charts/hangar"))
        .args(options.split_whitespace())
        .read()
}
