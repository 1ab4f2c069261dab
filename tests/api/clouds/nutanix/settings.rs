//! Each setting by what Prism Central then holds, and each wrong one by its message.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_cloud::{Addresses, Error, ErrorClass, Shape};
use hangar_stand_ins::nutanix::{site, text};
use kube::ResourceExt;
use libtest_mimic::Trial;
use serde_json::{Value, json};

use super::Site;
use crate::harness::mentions;

pub(super) fn trials() -> Vec<Trial> {
    cases![
        every_setting_reaches_the_vm,
        uuids_serve_as_names_do_and_a_pool_may_keep_to_one_domain,
        a_wrong_setting_is_named_before_anything_is_made,
        an_image_is_imported_once_for_every_cluster_that_names_its_checksum,
        a_failed_import_says_why_and_keeps_a_signed_url_secret,
    ]
}

pub(super) fn imported() -> Value {
    json!({ "url": site::IMAGE_URL, "sha256": site::IMAGE_SHA256 })
}

/// Changes for a cluster and a pool that use all there is but a project.
pub(super) fn everything() -> (Value, Value) {
    let domain = json!({
        "name": "rack-a",
        "prismElement": { "name": "pe-a" },
        "subnets": [{ "name": "workers" }, { "name": "Ann's overlay" }],
        "storageContainer": { "name": "data" },
    });
    let pool = json!({
        "image": imported(),
        "coresPerSocket": 3,
        "dataDisks": [{ "diskSizeGiB": 100 }],
        "bootType": "SecureBoot",
        "categories": [{ "key": "Environment", "value": "Production" }],
        "gpus": ["Lovelace 40S", "NVIDIA L40S-12Q"],
    });
    (json!({ "failureDomains": [domain] }), pool)
}

fn holds(document: &Value, expected: &[(&str, Value)]) -> Result<()> {
    for (pointer, value) in expected {
        let found = document.pointer(pointer).unwrap_or(&Value::Null);
        ensure!(found == value, "{pointer} is {found}, and not {value}");
    }
    Ok(())
}

async fn every_setting_reaches_the_vm(site: Arc<Site>) -> Result<()> {
    let (cluster, pool) = everything();
    let pool = hangar_lab::clouds::merged(pool, json!({ "project": { "name": "platform" } }));
    let mut operator = site.operator(cluster, pool).await?;
    let offer = operator.add(1).await?;
    operator.converge().await?;
    let devices = [("nvidia.com/gpu".into(), 2)].into();
    assert_eq!(offer.shape, Shape { cores: 6, memory_mib: 4096, devices });

    let vm = site.vm(|vm| vm.clone())?;
    let image = site.central.state().images.last().map(|image| text(image, "/extId").to_owned());
    let gpu = |mode, id| json!({ "mode": mode, "deviceId": id, "vendor": "NVIDIA" });
    let expected = [
        ("/cluster/extId", json!(site::ELEMENTS[0])),
        ("/project/extId", json!(site::PROJECT)),
        ("/categories/0/extId", json!(site::CATEGORY)),
        ("/numSockets", json!(2)),
        ("/numCoresPerSocket", json!(3)),
        ("/memorySizeBytes", json!(4_u64 << 30)),
        ("/bootConfig/isSecureBootEnabled", json!(true)),
        ("/disks/0/backingInfo/dataSource/reference/imageExtId", json!(image)),
        ("/disks/0/backingInfo/diskSizeBytes", json!(40_u64 << 30)),
        ("/disks/1/diskAddress", json!({ "busType": "SCSI", "index": 1 })),
        ("/disks/1/backingInfo/diskSizeBytes", json!(100_u64 << 30)),
        ("/disks/1/backingInfo/dataSource", Value::Null),
        ("/disks/1/backingInfo/storageContainer/extId", json!(site::CONTAINERS[0])),
        ("/nics/0/networkInfo/subnet/extId", json!(site::VLANS[0])),
        ("/nics/1/networkInfo/subnet/extId", json!(site::OVERLAY)),
        ("/gpus", json!([gpu("PASSTHROUGH_COMPUTE", 9913), gpu("VIRTUAL", 745)])),
        ("/guestCustomization/config/datasourceType", json!("CONFIG_DRIVE_V2")),
    ];
    holds(&vm.document, &expected)?;
    let metadata = BASE64_STANDARD.decode(vm.text("/guestCustomization/config/metadata"))?;
    let node = operator.machines.first().context("no machine")?.name_any();
    holds(&serde_json::from_slice(&metadata)?, &[("/hostname", json!(node))])?;

    let instance = operator.instance_cache.instances().first().cloned().context("no instance")?;
    assert_eq!(instance.provider_id, format!("nutanix://{}", vm.text("/extId")));
    assert_eq!(instance.addresses, Addresses::Reported(vec![vm.address().parse()?]));
    assert_eq!(instance.topology, offer.topology);
    assert_eq!(
        Vec::from_iter(offer.topology.node_labels().into_values()),
        ["ahv-6cpu-4096mib", site::NAME, "rack-a"]
    );
    assert_eq!(site.central.state().logins, 1, "the session is not reused");
    Ok(())
}

async fn uuids_serve_as_names_do_and_a_pool_may_keep_to_one_domain(site: Arc<Site>) -> Result<()> {
    let uuid = |id: &str| json!({ "uuid": id.to_uppercase() });
    let domain = |name| {
        json!({
            "name": name,
            "prismElement": uuid(site::ELEMENTS[1]),
            "subnets": [uuid(site::VLANS[1])],
            "storageContainer": uuid(site::CONTAINERS[1]),
        })
    };
    let pool = json!({
        "image": uuid(site::IMAGE),
        "project": uuid(site::PROJECT),
        "dataDisks": [{ "diskSizeGiB": 1 }],
        "bootType": "UEFI",
        "failureDomains": ["west"],
    });
    let cluster = json!({ "failureDomains": [domain("east"), domain("west")] });
    let mut operator = site.operator(cluster, pool).await?;
    assert_eq!(operator.add(1).await?.failure_domains.len(), 1);
    operator.converge().await?;

    let expected = [
        ("/cluster/extId", json!(site::ELEMENTS[1])),
        ("/project/extId", json!(site::PROJECT)),
        ("/bootConfig/isSecureBootEnabled", json!(false)),
        ("/disks/0/backingInfo/dataSource/reference/imageExtId", json!(site::IMAGE)),
        ("/disks/1/backingInfo/storageContainer/extId", json!(site::CONTAINERS[1])),
        ("/nics/0/networkInfo/subnet/extId", json!(site::VLANS[1])),
    ];
    site.vm(|vm| holds(&vm.document, &expected))??;
    let zone = operator.instance_cache.instances().first().and_then(|vm| vm.topology.zone.clone());
    assert_eq!(zone.as_deref(), Some("west"));
    ensure!(site.front.calls().iter().all(|call| !call.uri.path().contains("/v3/")));
    Ok(())
}

async fn refusal(site: &Arc<Site>, cluster: Value, pool: Value) -> Result<String> {
    let outcome = site.operator(cluster, pool).await?.add(1).await;
    let error: Error = outcome.err().context("expected a refusal")?.downcast()?;
    ensure!(error.class == ErrorClass::Invalid, "{error:?}");
    Ok(error.to_string())
}

async fn a_wrong_setting_is_named_before_anything_is_made(site: Arc<Site>) -> Result<()> {
    let named = |name: &str| json!({ "name": name });
    {
        let mut state = site.central.state();
        state.quirks.lacks_v4_1 = true;
        let twin = json!({ "extId": site::OVERLAY, "name": "twin", "subnetType": "OVERLAY" });
        state.subnets.extend([twin.clone(), twin]);
    }
    for (change, expected) in [
        (json!({ "prismElement": named("x") }), "[0].prismElement: Prism Central has no Prism El"),
        (json!({ "prismElement": named(site::NAME) }), "has no Prism Element \"central\""),
        (json!({ "subnets": [named("x' or name eq 'workers")] }), "[0].subnets[0]: the Prism"),
        (json!({ "subnets": [{ "uuid": site::VLANS[1] }] }), "pe-a has no subnet \"50b0e700"),
        (json!({ "subnets": [named("twin")] }), "2 subnets named \"twin\": give a uuid"),
        (json!({ "storageContainer": named("x") }), "storageContainer: the Prism Element pe-a has"),
    ] {
        let usual =
            json!({ "name": "a", "prismElement": named("pe-a"), "subnets": [named("workers")] });
        let cluster = json!({ "failureDomains": [hangar_lab::clouds::merged(usual, change)] });
        mentions(&refusal(&site, cluster, json!({})).await?, &["the cluster's spec.", expected])?;
    }
    for (pool, expected) in [
        (json!({ "image": named("x") }), "image: Prism Central has no image \"x\": correct it"),
        (json!({ "image": { "uuid": site::OVERLAY } }), "image: Prism Central has no image"),
        (json!({ "image": named("installer") }), "image: it is an ISO"),
        (json!({ "osDisk": { "diskSizeGiB": 19 } }), "19 is smaller than the image: give 20"),
        (json!({ "categories": [{ "key": "a", "value": "b" }] }), "[0]: Prism Central has no cat"),
        (json!({ "project": named("x") }), "project: Prism Central has no project \"x\""),
        (json!({ "project": named("platform") }), "project: this Prism Central lacks v4.1"),
        (json!({ "gpus": ["x"] }), "gpus[0]: the Prism Element pe-a has no GPU \"x\": choose from"),
        (json!({ "gpus": ["Lovelace 40S"] }), "pe-b has no GPU"),
        (json!({ "failureDomains": ["x"] }), "choose from [\"rack-a\", \"rack-b\"]"),
    ] {
        mentions(&refusal(&site, json!({}), pool).await?, &["spec.platform.nutanix.", expected])?;
    }
    assert_eq!(site.central.state().history(), [""; 0]);
    Ok(())
}

async fn an_image_is_imported_once_for_every_cluster_that_names_its_checksum(
    site: Arc<Site>,
) -> Result<()> {
    let name = format!("hangar-{}", site::IMAGE_SHA256);
    let impostor = json!({ "extId": site::OVERLAY, "name": name, "sizeBytes": 1 });
    site.central.state().images.push(impostor);

    let pool = json!({ "image": imported() });
    let mut first = site.operator(json!({}), pool.clone()).await?;
    let mut second = site.operator(json!({}), pool).await?;
    tokio::try_join!(first.add(0), second.add(0))?;
    first.release().await?;

    let mirrored = json!({ "url": "https://mirror.lab.test/a", "sha256": site::IMAGE_SHA256 });
    site.operator(json!({}), json!({ "image": mirrored })).await?.add(0).await?;
    assert_eq!(site.central.state().history(), ["Create Image"]);

    // An admin deletes it, and its request id still answers with the task that succeeded.
    site.central.state().images.pop();
    site.central.state().backdate_tasks(Duration::from_secs(3600));
    site.operator(json!({}), json!({ "image": imported() })).await?.add(0).await?;
    assert_eq!(site.count_tasks("Create Image"), 2);
    Ok(())
}

async fn a_failed_import_says_why_and_keeps_a_signed_url_secret(site: Arc<Site>) -> Result<()> {
    let corrupt = json!({ "image": { "url": site::IMAGE_URL, "sha256": "0".repeat(64) } });
    let words = refusal(&site, json!({}), corrupt).await?;
    mentions(&words, &["spec.platform.nutanix.image", "another checksum (VMM-", "sha256"])?;

    let signed = json!({ "url": "https://a.lab.test/x?sig=s3cret", "sha256": site::IMAGE_SHA256 });
    let words = refusal(&site, json!({}), json!({ "image": signed })).await?;
    mentions(&words, &["https://a.lab.test/x ended with 404"])?;

    // One that fails by chance is tried again.
    site.central.state().quirks.doomed_tasks = 1;
    site.operator(json!({}), json!({ "image": imported() })).await?.add(0).await?;
    assert_eq!(site.count_tasks("Create Image"), 4);
    Ok(())
}
