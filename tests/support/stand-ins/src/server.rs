//! The lab's bare metal. sushy-tools is the BMC, and says here when to start and stop the server.

use std::{path::PathBuf, process::Child, sync::Arc};

use anyhow::Result;
use axum::{Json, Router, extract::State, http::StatusCode, routing::put};
use hangar_lab::{
    clouds::{self, Cloud, Inventory, Overlay},
    server::{self, DiskImage, Server},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{
    lab_socket,
    sushy::{self, Sushy},
};

const BMC_PORT: u16 = 8000;
const UUID: &str = "7a1b6c1e-5d0f-4c3a-9e52-48616e676172";

struct Chassis {
    server: Server,
    running: Option<Child>,
    cd: Option<PathBuf>,
}

/// Installs sushy-tools, and what the emulated server needs.
pub fn install() -> Result<()> {
    sushy::install()?;
    server::install()
}

/// Runs the lab's bare metal daemon, until it fails or is stopped.
pub async fn serve() -> Result<()> {
    let image = server::publish_disk_image()?;
    let server = Server::in_directory(&Cloud::BareMetal.directory());
    server.assemble()?;
    let _dhcp = server::start_dhcp()?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (name, mac) = (server::HOSTNAME.into(), server::MAC.into());
    let bmc = Sushy::start(&sushy::Options {
        listen: (clouds::address(), BMC_PORT).into(),
        systems: vec![sushy::System { uuid: UUID.into(), name, mac }],
        notifier: Some(format!("http://{}/", listener.local_addr()?)),
    })?;
    let chassis = Arc::new(Mutex::new(Chassis { server, running: None, cd: None }));
    let notices = Router::new().route("/", put(notice)).with_state(Arc::clone(&chassis));
    let overlay = overlay(&bmc, &image);
    let lab_socket =
        lab_socket::serve(Cloud::BareMetal, &overlay, async || Ok(chassis.lock().inventory()));
    tokio::try_join!(lab_socket, async { Ok(axum::serve(listener, notices).await?) }).map(drop)
}

async fn notice(State(chassis): State<Arc<Mutex<Chassis>>>, system: Json<Value>) -> StatusCode {
    chassis.lock().follow(&system).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    StatusCode::NO_CONTENT
}

impl Chassis {
    fn follow(&mut self, system: &Value) -> Result<()> {
        let text = |pointer| system.pointer(pointer).and_then(Value::as_str);
        self.cd = text("/boot_image/Cd/0").map(Into::into);
        match (text("/power_state"), &mut self.running) {
            (Some("On"), None) => {
                let cd = self.cd.as_deref().filter(|_| text("/boot_device") == Some("Cd"));
                tracing::info!(?cd, "powering on");
                self.running = Some(self.server.power_on(cd)?);
            }
            (Some("Off"), Some(qemu)) => {
                tracing::info!("powering off");
                qemu.kill()?;
                qemu.wait()?;
                self.running = None;
            }
            _ => {}
        }
        Ok(())
    }

    fn inventory(&self) -> Inventory {
        let held = [(self.running.is_some(), "the power"), (self.cd.is_some(), "a virtual CD")];
        let others = held.into_iter().filter(|(holds, _)| *holds).map(|(_, what)| what.into());
        Inventory { instances: Vec::new(), others: others.collect() }
    }
}

fn overlay(bmc: &Sushy, image: &DiskImage) -> Overlay {
    let provisioning = json!({
        "apiVersion": "metal3.io/v1alpha1",
        "kind": "Provisioning",
        "metadata": { "name": "provisioning-configuration" },
        "spec": { "provisioningNetwork": "Disabled", "watchAllNamespaces": true },
    });
    let credentials = format!("{}-bmc", server::HOSTNAME);
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": { "name": credentials },
        "stringData": { "username": sushy::USERNAME, "password": sushy::PASSWORD },
    });
    let host = json!({
        "apiVersion": "metal3.io/v1alpha1",
        "kind": "BareMetalHost",
        "metadata": { "name": server::HOSTNAME },
        "spec": {
            "online": false,
            "bootMACAddress": server::MAC,
            "rootDeviceHints": { "serialNumber": server::DISK_SERIAL_NUMBER },
            "bmc": {
                "address": bmc.bmc_address(UUID),
                "credentialsName": credentials,
                "disableCertificateVerification": true,
            },
        },
    });
    let image = json!({ "url": image.url, "checksum": image.checksum_url });
    Overlay {
        objects: vec![provisioning, secret, host],
        cluster: json!({}),
        pool: json!({ "spec": { "replicas": 0, "platform": { "agent": { "image": image } } } }),
        zones: Vec::new(),
    }
}
