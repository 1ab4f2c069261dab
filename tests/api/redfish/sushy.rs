//! sushy-tools: a Redfish service that is not ours.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::Result;
use axum::{Router, routing::get};
use hangar_crds::bare_metal_host::BootMode;
use hangar_redfish::{Bmc, Credentials, Error, Power, PowerState, Timeouts, Verification};
use hangar_stand_ins::sushy::{Options, PASSWORD, Sushy, System, USERNAME};
use hangar_tests::Object;
use libtest_mimic::Trial;
use tokio::net::TcpListener;

use super::{EAGER, connector, failure};
use crate::harness::mentions;

const UUID: &str = "11111111-1111-4111-8111-111111111111";
const MAC: &str = "52:54:00:00:00:01";

pub(super) fn trials() -> Vec<Trial> {
    async_trials![a_system_is_found_by_name_and_booted]
}

async fn a_system_is_found_by_name_and_booted() -> Result<()> {
    let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let files = format!("http://{}", socket.local_addr()?);
    tokio::spawn(
        axum::serve(socket, Router::new().route("/boot.iso", get("an ISO"))).into_future(),
    );
    let systems = vec![System { uuid: UUID.into(), name: "node-0".into(), mac: MAC.into() }];
    let sushy = Sushy::start(&Options {
        listen: (Ipv4Addr::LOCALHOST, 0).into(),
        systems,
        notifier: None,
    })?;

    let connector =
        connector(&sushy.authority, Timeouts { pause: Duration::from_millis(300), ..EAGER })?;
    let connect = async |system: &str, password: &str| {
        let login = Credentials { username: USERNAME.into(), password: password.into() };
        Bmc::connect(&connector, &sushy.url(system), login, Verification::Required).await
    };
    assert_eq!(failure(connect("node-0", "wrong").await)?, Error::Credentials);
    mentions(&failure(connect("node-9", PASSWORD).await)?.to_string(), &["not one System", UUID])?;
    let bmc = connect("node-0", PASSWORD).await?;
    assert_eq!(bmc.system_url(), sushy.url(UUID));
    let macs: Vec<_> = bmc.inventory().await?.nics.into_iter().filter_map(|nic| nic.mac).collect();
    assert_eq!(macs, [MAC]);

    let outsider =
        reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build()?;
    let read = async |path: &str| {
        let request = outsider.get(sushy.url(UUID) + path).basic_auth(USERNAME, Some(PASSWORD));
        anyhow::Ok(Object(request.send().await?.json().await?))
    };
    let missing =
        failure(bmc.boot_from_media(&format!("{files}/missing.iso"), BootMode::UEFI).await)?;
    assert!(
        matches!(missing, Error::Refused(_)) && !missing.to_string().contains("missing"),
        "{missing}"
    );
    bmc.boot_from_media(&format!("{files}/boot.iso"), BootMode::UEFI).await?;
    bmc.set_secure_boot(true).await?;
    assert_eq!(read("").await?.text("/Boot/BootSourceOverrideTarget"), "Cd");
    assert_eq!(read("/VirtualMedia/Cd").await?.at("/Inserted"), true);
    assert_eq!(read("/SecureBoot").await?.at("/SecureBootEnable"), true);

    assert_eq!(bmc.power().await?, PowerState::Off);
    bmc.set_power(Power::On).await?;
    assert_eq!(read("").await?.text("/PowerState"), "On");
    bmc.boot_from_disk(BootMode::UEFI).await?;
    assert_eq!(read("").await?.text("/Boot/BootSourceOverrideTarget"), "Hdd");
    assert_eq!(read("/VirtualMedia/Cd").await?.at("/Inserted"), false);
    Ok(())
}
