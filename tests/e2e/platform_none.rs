//! The platform None, whose workers the user boots.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hangar_lab::{Machine, NodeImage, process::wait_until};
use hangar_tests::{
    lab::{file_on, fresh_namespace},
    manifests::{config_map, hosted_cluster, merged, node_pool},
};
use serde_json::json;

const POOL: &str = "nodepool/workers";

pub(crate) fn server_joins_and_is_upgraded() -> Result<()> {
    let clusters = fresh_namespace("own-servers")?;
    let none = json!({ "platform": { "type": "None" } });
    let in_place = json!({ "management": { "upgradeType": "InPlace" } });
    clusters.apply([
        hosted_cluster("one", none.clone()),
        node_pool("workers", "one", merged(none, in_place)),
    ])?;
    let (guest, plane) = (clusters.guest("one")?, clusters.control_plane("one"));
    let pool =
        clusters.until_says(POOL, "Ready", "False", "boot a server from the key userdata")?;
    let message = pool.condition("Ready").text("/message").to_owned();
    let (_, secret) = message.rsplit_once('/').context("it names no Secret")?;

    let user_data = plane.secret(secret, "userdata")?;
    let server = Machine::boot("server_own-servers", NodeImage::CloudInit, &user_data)?;
    clusters.until_pool_has("workers", 1)?;
    plane.until_gone(&format!("secret/{secret}"))?;
    let system = guest.within("kube-system");
    wait_until("kube-proxy's logs", Duration::from_secs(120), || {
        Ok(system.run("logs daemonset/kube-proxy").is_ok_and(|log| !log.is_empty()))
    })?;

    let file = "write_files: [{ path: /etc/motd.d/pool, content: upgraded }]";
    clusters.apply([config_map("tuning", json!({ "config": file }))])?;
    clusters.patch(POOL, json!({ "spec": { "config": [{ "name": "tuning" }] } }))?;
    clusters.until_pool_has("workers", 1)?;
    assert_eq!(file_on(server.id(), "/etc/motd.d/pool")?, "upgraded");

    clusters.run("scale nodepool/workers --replicas=0")?;
    clusters.until_pool_has("workers", 0)?;
    ensure!(guest.names("nodes")?.is_empty() && server.is_running());
    server.destroy()?;
    clusters.delete("hostedcluster/one")
}
