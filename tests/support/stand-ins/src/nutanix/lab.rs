//! The simulator as the lab's daemon, whose VMs really boot.

use std::time::Duration;

use anyhow::Result;
use hangar_lab::{
    NodeImage,
    clouds::{self, Cloud, Instance, Inventory, Overlay},
};
use serde_json::json;

use super::{PrismCentral, State, Vm, number, site, text};
use crate::{
    front::Front,
    hypervisor::{self, Guest},
    lab_socket,
};

const PORT: u16 = 9440;
const TICK: Duration = Duration::from_millis(250);
/// The failure domains of the example, which are on the site's Prism Elements in turn.
const ZONES: [&str; 2] = ["rack-a", "rack-b"];

/// Runs the lab's Nutanix daemon, until it fails or is stopped.
pub async fn serve() -> Result<()> {
    let central = PrismCentral::new(1);
    let front = Front::serve((clouds::address(), PORT).into(), central.router()).await?;
    let overlay = overlay(&front);
    let lab_socket =
        lab_socket::serve(Cloud::Nutanix, &overlay, async || Ok(inventory(&central.state())));
    tokio::try_join!(lab_socket, run_vms(&central)).map(drop)
}

async fn run_vms(central: &PrismCentral) -> Result<()> {
    loop {
        central.state().tick();
        let guests = central.state().vms.iter().filter_map(guest).collect();
        if let Err(error) = hypervisor::converge(Cloud::Nutanix, guests).await {
            tracing::warn!("{error:#}");
        }
        tokio::time::sleep(TICK).await;
    }
}

fn guest(vm: &Vm) -> Option<Guest> {
    (vm.text("/powerState") == "ON").then(|| Guest {
        id: vm.text("/extId").into(),
        user_data: vm.user_data(),
        image: NodeImage::CloudInit,
        address: vm.address().parse().ok(),
    })
}

fn overlay(front: &Front) -> Overlay {
    let login = json!({ "prismCentral": { "username": site::USER, "password": site::PASSWORD } });
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": { "name": "nutanix-credentials" },
        "stringData": { "credentials": json!([{ "type": "basic_auth", "data": login }]).to_string() },
    });
    let trust = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": { "name": "prism-ca" },
        "data": { "ca-bundle.crt": front.authority },
    });
    let patch = |nutanix| json!({ "spec": { "platform": { "nutanix": nutanix } } });
    let central = json!({ "address": front.address.ip(), "trustBundle": { "name": "prism-ca" } });
    Overlay {
        objects: vec![secret, trust],
        cluster: patch(json!({ "prismCentral": central })),
        pool: patch(json!({ "image": { "url": site::IMAGE_URL, "sha256": site::IMAGE_SHA256 } })),
        zones: ZONES.map(Into::into).into(),
    }
}

fn inventory(state: &State) -> Inventory {
    let instance = |vm: &Vm| {
        let count = |pointer| number(&vm.document, pointer).unwrap_or(1);
        let cores = count("/numSockets") * count("/numCoresPerSocket");
        let mut zones = site::ELEMENTS.into_iter().zip(ZONES);
        let zone = zones.find(|(element, _)| *element == vm.text("/cluster/extId"));
        Instance {
            provider_id: format!("nutanix://{}", vm.text("/extId")),
            region: Some(site::NAME.into()),
            zone: zone.map(|(_, zone)| zone.into()),
            instance_type: Some(format!("ahv-{cores}cpu-{}mib", count("/memorySizeBytes") >> 20)),
        }
    };
    Inventory {
        instances: state.vms.iter().map(instance).collect(),
        others: state.marks().map(|mark| format!("category {}", text(mark, "/value"))).collect(),
    }
}
