//! PowerVC, played by OpenStack's own services with security groups off.

mod forbidden;
mod project;
mod site;

use std::time::Duration;

use anyhow::{Context, Result};
use hangar_lab::{
    NodeImage,
    clouds::{self, Cloud, Instance, Inventory, Overlay},
};
use serde_json::json;

pub use self::{
    forbidden::check_calls,
    project::{Project, Server, User},
    site::{Site, install},
};
use crate::{
    front::Front,
    hypervisor::{self, Guest},
    lab_socket,
};

/// The site's host groups, which Nova serves as availability zones.
pub const HOST_GROUPS: [&str; 2] = ["Default Group", "e980"];
/// The only region in Keystone's catalog.
pub const REGION: &str = "RegionOne";
const PORT: u16 = 5000;
/// Nova cannot be watched.
const PAUSE: Duration = Duration::from_millis(500);

/// The lab's PowerVC: one project, whose servers boot lab machines.
pub async fn serve() -> Result<()> {
    let site = Site::start(&Cloud::PowerVc.directory().join("openstack"))?;
    let front = Front::serve((clouds::address(), PORT).into(), site.router()?).await?;
    let project = Project::create(&site).await?;
    let clouds_yaml = project.add_user().await?.clouds_yaml(&front.url());
    let overlay = Overlay {
        objects: vec![json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": { "name": "powervc-credentials" },
            "stringData": { "clouds.yaml": clouds_yaml, "cacert": front.authority },
        })],
        cluster: json!({ "spec": {
            "platform": { "powervc": { "machinesSubnet": site.subnet() } },
            "networking": { "machineNetwork": [{ "cidr": "10.201.0.0/24" }] },
        } }),
        pool: json!({ "spec": { "platform": { "powervc": { "image": { "name": "ignition" } } } } }),
        zones: HOST_GROUPS.map(as_label).into(),
    };
    let inventory = async || {
        check_calls(&front.calls())?;
        let instances = project.servers().await?.into_iter().map(|server| Instance {
            provider_id: format!("openstack:///{}", server.id),
            region: Some(REGION.into()),
            zone: Some(as_label(&server.zone)),
            instance_type: Some(server.flavor.original_name),
        });
        Ok(Inventory { instances: instances.collect(), others: project.attachments().await? })
    };
    tokio::select! {
        stopped = lab_socket::serve(Cloud::PowerVc, &overlay, inventory) => stopped,
        never = run_machines(&site, &project) => never,
    }
}

fn as_label(host_group: &str) -> String {
    host_group.replace(' ', "-")
}

async fn run_machines(site: &Site, project: &Project) -> ! {
    loop {
        if let Err(error) = converge(site, project).await {
            tracing::warn!("{error:#}");
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn converge(site: &Site, project: &Project) -> Result<()> {
    let guest = |server: Server| {
        let image = match site.image_name(&server.image.id).context("no machine has this image")? {
            "ignition" => NodeImage::Ignition,
            _ => NodeImage::CloudInit,
        };
        // As with a site's own DHCP server, the address is not the one on the server's port.
        Ok(Guest { user_data: server.user_data()?, id: server.name, image, address: None })
    };
    let running = project.servers().await?.into_iter().filter(|server| server.status == "ACTIVE");
    hypervisor::converge(Cloud::PowerVc, running.map(guest).collect::<Result<_>>()?).await.map(drop)
}
