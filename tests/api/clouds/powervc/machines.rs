//! Servers, their ports and their user data.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::http::{Method, StatusCode};
use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_cloud::{Addresses, ErrorClass, State};
use hangar_validation::Network;
use jiff::Timestamp;
use reqwest::{Certificate, Client};
use serde_json::{Value, json};
use sha2::{Digest, Sha512};

use super::{
    peer::{OpenStack, source},
    refused,
};
use crate::{
    clouds::{
        operator::{Operator, SECRET, user_data},
        peer::{Login, Peer, SharedPeer},
    },
    harness::mentions,
};

pub(super) async fn operator(peer: &Arc<OpenStack>) -> Result<Operator> {
    Operator::new(&(Arc::clone(peer) as SharedPeer)).await
}

pub(super) async fn ignition_waits_in_swift_until_the_node_has_joined(
    peer: Arc<OpenStack>,
) -> Result<()> {
    let mut operator = operator(&peer).await?;
    operator.add(1).await?;
    operator.step().await?;
    let config = user_data(operator.machines.first().context("no machine")?);
    let server = peer.project.servers().await?.pop().context("no server")?;
    let pointer = server.user_data()?;
    ensure!(!pointer.contains(SECRET), "{pointer}");

    let pointer: Value = serde_json::from_str(&pointer)?;
    let text = |at: &str| pointer.pointer(at).and_then(Value::as_str).context("a field is missing");
    let hash = format!("sha512-{}", hex::encode(Sha512::digest(&config)));
    assert_eq!(text("/ignition/config/replace/verification/hash")?, hash);
    let authority = text("/ignition/security/tls/certificateAuthorities/0/source")?;
    let authority = BASE64_STANDARD.decode(authority.trim_start_matches("data:;base64,"))?;
    let roots = Certificate::from_pem_bundle(&authority)?;
    let machine = Client::builder().no_proxy().tls_certs_only(roots).build()?;
    let url = source(&pointer)?;
    assert_eq!(machine.get(url).send().await?.text().await?, config);

    let (signed, expires) = url.split_once("&temp_url_expires=").context("it never expires")?;
    let hours_left = (expires.parse::<i64>()? - Timestamp::now().as_second()) / 3600;
    ensure!((3..=4).contains(&hours_left), "{url}");
    let bare = signed.split_once('?').context("no signature")?.0;
    for other in [bare.into(), format!("{signed}&temp_url_expires=9{expires}")] {
        assert_eq!(machine.get(other).send().await?.status(), StatusCode::UNAUTHORIZED);
    }

    let held = operator.converge().await?.attachments;
    ensure!(matches!(&*held, [port] if port.starts_with("port ")), "{held:?}");
    ensure!(machine.get(url).send().await?.status().is_client_error());
    let server = peer.project.servers().await?.pop().context("no server")?;
    assert_eq!((&*server.zone, &*server.config_drive), ("Default Group", "True"));
    let instance = operator.instance_cache.instances().first().cloned().context("no instance")?;
    assert_eq!(instance.provider_id, format!("openstack:///{}", server.id));
    assert_eq!(instance.addresses, Addresses::Unknown);
    operator.finish().await
}

pub(super) async fn a_machine_that_fits_no_host_says_so_and_leaves_nothing(
    peer: Arc<OpenStack>,
) -> Result<()> {
    peer.set_pool(json!({ "computeTemplate": "larger than any host" }));
    let quota = format!("/nova/v2.1/os-quota-sets/{}", peer.project.id);
    peer.project.as_admin(Method::PUT, &quota, json!({ "quota_set": { "ram": -1 } })).await?;
    let mut operator = operator(&peer).await?;
    operator.add(1).await?;
    let stuck = async |operator: &mut Operator| {
        let waits = operator.step().await?;
        Ok(match operator.instance_cache.instances().first().map(|instance| &instance.state) {
            Some(State::Stuck(words)) => Ok(words.clone()),
            _ => Err(waits.join("; ")),
        })
    };
    mentions(&operator.until(stuck).await?, &["has no host for it", "smaller compute template"])?;
    assert_eq!(operator.inventory().await?.attachments.len(), 2);
    operator.finish().await
}

pub(super) async fn cloud_init_needs_neither_swift_nor_tags(peer: Arc<OpenStack>) -> Result<()> {
    peer.troubles.lock().old_nova = true;
    peer.troubles.lock().no_swift = true;
    peer.set_pool(json!({ "zones": null }));
    let mut operators = [operator(&peer).await?, operator(&peer).await?];
    for operator in &mut operators {
        operator.add(1).await?;
        operator.converge().await?;
        assert_eq!(operator.instance_cache.instances().len(), 1);
    }
    ensure!(peer.project.servers().await?.iter().all(|server| server.tags.is_empty()));
    let [first, second] = &mut operators;
    first.finish().await?;
    second.converge().await?;
    second.finish().await
}

pub(super) async fn a_server_that_lost_its_mark_is_neither_gone_nor_deleted(
    peer: Arc<OpenStack>,
) -> Result<()> {
    let mut operator = Operator::running(&(Arc::clone(&peer) as SharedPeer), 1).await?;
    let server = peer.project.servers().await?.pop().context("no server")?;
    let path = format!("/nova/v2.1/servers/{}/metadata", server.id);
    peer.project.as_member(Method::PUT, &path, json!({ "metadata": {} })).await?;

    operator.step().await.context("it must not seem gone")?;
    operator.leaving.append(&mut operator.machines);
    refused(operator.step().await, ErrorClass::Invalid, &[&server.id, "delete it in PowerVC"])?;
    peer.project.as_member(Method::PUT, &path, json!({ "metadata": server.metadata })).await?;
    operator.finish().await
}

pub(super) async fn each_wrong_setting_is_named(peer: Arc<OpenStack>) -> Result<()> {
    for (name, architecture) in [("x86", "x86_64"), ("twin", "ppc64"), ("twin", "ppc64")] {
        let image = json!({ "name": name, "architecture": architecture });
        peer.project.as_member(Method::POST, "/glance/v2/images", image).await?;
    }
    let mut operator = operator(&peer).await?;
    let image = |name| json!({ "image": { "name": name } });
    for (pool, expected) in [
        (json!({ "computeTemplate": "med" }), ["computeTemplate: PowerVC has no", "\"medium\""]),
        (
            json!({ "zones": ["Default"] }),
            ["zones: PowerVC has no host group", "\"Default Group\""],
        ),
        (image("rhcos"), ["image.name: the project has no image \"rhcos\"", "import it"]),
        (image("x86"), ["image.name: the image \"x86\" is x86_64", "use one for ppc64le"]),
        (image("twin"), ["image.name: 2 images are named", "rename"]),
    ] {
        peer.set_pool(pool);
        refused(operator.add(1).await, ErrorClass::Invalid, &expected)?;
    }
    peer.set_pool(json!({}));

    let networking = json!({ "machineNetwork": [{ "cidr": "192.0.2.0/24" }] });
    let elsewhere = Network::parse(&serde_json::from_value(networking)?)?;
    let outcome = operator.instance_cache.cloud().prepare(&operator.sample()?, &elsewhere).await;
    let expected = ["machinesSubnet is 10.201.0.0/24", "machineNetwork"];
    refused(outcome.map_err(Into::into), ErrorClass::Invalid, &expected)?;

    operator.account.secret.insert("cacert".into(), peer.front().authority.repeat(99));
    operator.restart()?;
    refused(operator.add(1).await, ErrorClass::Invalid, &["cacert is", "keep only PowerVC's CA"])?;
    operator.log_in(Login::First).await?;

    peer.troubles.lock().no_swift = true;
    operator.restart()?;
    refused(
        operator.add(1).await,
        ErrorClass::Invalid,
        &["no object-store", "image with cloud-init"],
    )?;

    let settings = operator.account.platform.powervc.as_mut().context("no settings")?;
    settings.machines_subnet = "workers".into();
    operator.restart()?;
    refused(
        operator.add(1).await,
        ErrorClass::Invalid,
        &["machinesSubnet: the project has no subnet"],
    )?;
    assert_eq!(peer.project.attachments().await?, [""; 0]);
    Ok(())
}
