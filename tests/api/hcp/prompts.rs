//! `hcp create cluster`, on a terminal and with no platform.

use std::fs;

use anyhow::{Result, ensure};
use hangar_lab::process::Run;
use hangar_stand_ins::{
    front::Front,
    nutanix::{PrismCentral, site},
};
use hangar_tests::Object;
use libtest_mimic::Trial;
use serde_json::json;
use tokio::runtime::Runtime;

use super::{
    item, offline, secret_text,
    terminal::{DOWN, Terminal},
};
use crate::harness::{mentions, refused};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        nutanix_is_chosen_from_its_own_lists,
        other_platforms_ask_for_what_they_require,
        a_pipe_is_not_asked
    ]
}

fn nutanix_is_chosen_from_its_own_lists() -> Result<()> {
    let runtime = Runtime::new()?;
    let central =
        runtime.block_on(Front::serve("127.0.0.1:0".parse()?, PrismCentral::new(1).router()))?;
    let directory = tempfile::tempdir()?;
    let [ca, key, pull, out] =
        ["ca", "key", "pull", "out"].map(|name| format!("{}/{name}", directory.path().display()));
    fs::write(&ca, &central.authority)?;
    fs::write(&key, "ssh-ed25519 AAAA1 ann\n")?;
    fs::write(&pull, r#"{"auths":{}}"#)?;

    let hcp = offline(&format!("create cluster --render-sensitive -o json --render-into {out}"))?;
    let mut terminal = Terminal::run(&hcp)?;
    terminal.answer("Nutanix", &DOWN.repeat(2))?;
    terminal.answer("SSH public key", &pull)?.answer("is no SSH key", &key)?;
    terminal.answer("Prism Central", &central.address.to_string())?;
    terminal.answer("User", site::USER)?.answer_unseen("Password", "mistyped")?;
    terminal.expect("cannot be verified")?.answer("CA certificate", &ca)?;
    terminal.expect("refuses this user or password")?;
    terminal.answer("User", site::USER)?.answer_unseen("Password", site::PASSWORD)?;
    terminal
        .answer("pe-b", DOWN)?
        .answer("Storage container", "")?
        .answer("Ann's overlay", DOWN)?;
    terminal.answer("API VIP", "192.0.2.5")?.answer("Ingress VIP", "192.0.2.6")?;
    terminal.answer("Base domain", "example.com")?.answer("Cluster name", "Asked")?;
    terminal.answer("must be lower-case", "asked")?.answer("Pull secret", &pull)?;
    terminal.answer("ubuntu", "")?.answer("Workers", "3")?;
    ensure!(terminal.finish()?, "{}", terminal.screen());
    let screen = terminal.screen();
    ensure!(
        ![site::PASSWORD, "mistyped", "installer"].iter().any(|hidden| screen.contains(hidden)),
        "{screen}"
    );

    let made = Object(serde_json::from_slice(&fs::read(out)?)?);
    let (cluster, pool) =
        (item(&made, "HostedCluster", "asked")?, item(&made, "NodePool", "asked")?);
    let expected = json!({
        "prismCentral": {
            "address": "127.0.0.1",
            "port": central.address.port(),
            "credentialsSecret": { "name": "asked-credentials" },
            "trustBundle": { "name": "asked-cloud-ca" },
        },
        "failureDomains": [{
            "name": "default",
            "prismElement": { "uuid": site::ELEMENTS[1] },
            "storageContainer": { "uuid": site::CONTAINERS[1] },
            "subnets": [{ "uuid": site::VLANS[1] }],
        }],
        "apiVIP": "192.0.2.5",
        "ingressVIP": "192.0.2.6",
    });
    assert_eq!(cluster.at("/spec/platform/nutanix"), &expected);
    assert_eq!(cluster.text("/spec/dns/baseDomain"), "example.com");
    assert_eq!(pool.text("/spec/platform/nutanix/image/uuid"), site::IMAGE);
    assert_eq!(pool.at("/spec/replicas"), 3);
    mentions(
        &secret_text(&item(&made, "Secret", "asked-credentials")?, "credentials")?,
        &[site::PASSWORD],
    )?;
    mentions(&secret_text(&item(&made, "Secret", "asked-ssh-key")?, "id_rsa.pub")?, &["AAAA1"])?;
    item(&made, "Secret", "asked-pull-secret").map(drop)
}

fn other_platforms_ask_for_what_they_require() -> Result<()> {
    let mut terminal = Terminal::run(&offline("create cluster --render --name given")?)?;
    terminal.answer("PowerVC", &DOWN.repeat(3))?.answer("SSH public key", "")?;
    terminal.answer("workers' subnet", "subnet-1")?.answer("compute template", "medium")?;
    terminal
        .answer("range", "192.0.2.0/24")?
        .answer("Base domain", "")?
        .answer("Pull secret", "")?;
    terminal.answer("Node image", "coreos")?.answer("Workers", "")?;
    ensure!(terminal.finish()?, "{}", terminal.screen());
    mentions(
        &terminal.screen(),
        &["name: given", "machinesSubnet: subnet-1", "computeTemplate: medium", "replicas: 2"],
    )
}

fn a_pipe_is_not_asked() -> Result<()> {
    refused(
        offline("create cluster --render")?.feed("\n"),
        &["name a platform", "only on a terminal"],
    )
}
