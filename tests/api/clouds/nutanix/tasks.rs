//! Tasks, request ids and ETags, and VMs that others have touched.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::{http::StatusCode, response::IntoResponse};
use hangar_cloud::{Deletion, ErrorClass};
use hangar_stand_ins::{front::Handling, nutanix::site};
use libtest_mimic::Trial;
use serde_json::json;
use tokio::time::Instant;

use super::{Site, next_error};
use crate::{clouds::operator::Operator, harness::mentions};

pub(super) fn trials() -> Vec<Trial> {
    cases![
        a_failed_task_is_reported_and_then_tried_under_a_new_request_id,
        a_lost_memo_is_harmless_even_once_request_ids_are_forgotten,
        deleting_waits_for_a_creation_in_flight,
        a_stale_etag_is_read_again_and_volume_groups_are_detached,
        only_the_category_makes_a_vm_the_clusters_own,
        clusters_share_a_logins_rate_limit_and_a_missing_permission_is_named,
    ]
}

async fn with_one_machine(site: &Arc<Site>) -> Result<Operator> {
    let mut operator = site.usual_operator().await?;
    operator.add(1).await?;
    Ok(operator)
}

async fn a_failed_task_is_reported_and_then_tried_under_a_new_request_id(
    site: Arc<Site>,
) -> Result<()> {
    let mut operator = with_one_machine(&site).await?;
    site.central.state().quirks.doomed_tasks = 2;
    let cause = "failed: A host restarted (VMM-10011)";
    mentions(&next_error(&mut operator).await?.to_string(), &["\"Create VM\"", cause])?;
    operator.converge().await?;
    let provider_state =
        operator.machines.first().and_then(|machine| machine.spec.provider_state.clone());
    mentions(&provider_state.context("no memo")?, &["\"attempt\":2", "\"task\":\"ZXJnb24=:"])?;

    site.central.state().quirks.doomed_tasks = 1;
    operator.leaving.append(&mut operator.machines);
    mentions(&next_error(&mut operator).await?.to_string(), &["\"Delete VM\"", cause])?;
    operator.restart()?;
    operator.finish().await?;
    let counts = ["Create VM", "Power on VM", "Delete VM"].map(|title| site.count_tasks(title));
    assert_eq!(counts, [3, 1, 2]);
    Ok(())
}

async fn a_lost_memo_is_harmless_even_once_request_ids_are_forgotten(
    site: Arc<Site>,
) -> Result<()> {
    let mut operator = with_one_machine(&site).await?;
    let forgetfully = async |operator: &mut Operator| {
        operator.inventory().await?;
        if !site.central.state().vms.is_empty() {
            site.central.state().requests.clear();
        }
        operator.restart()?;
        operator.machines.iter_mut().for_each(|machine| machine.spec.provider_state = None);
        let waits = operator.step().await?;
        Ok(if waits.is_empty() { Ok(()) } else { Err(waits.join("; ")) })
    };
    operator.until(forgetfully).await?;
    assert_eq!(site.central.state().history(), ["Create VM", "Power on VM"]);
    Ok(())
}

async fn deleting_waits_for_a_creation_in_flight(site: Arc<Site>) -> Result<()> {
    let mut operator = with_one_machine(&site).await?;
    site.central.state().quirks.is_stalled = true;
    operator.step().await?;
    operator.leaving.append(&mut operator.machines);
    // Far longer than reads lag.
    operator.now += Duration::from_secs(3600);
    assert_eq!(operator.step().await?, ["Prism Central's task \"Create VM\""]);

    site.central.state().quirks.is_stalled = false;
    operator.finish().await?;
    assert_eq!(site.central.state().history(), ["Create VM", "Delete VM"]);
    Ok(())
}

async fn a_stale_etag_is_read_again_and_volume_groups_are_detached(site: Arc<Site>) -> Result<()> {
    let mut operator = with_one_machine(&site).await?;
    let (central, mut is_first) = (site.central.clone(), true);
    site.front.decide(move |call| {
        if call.uri.path().ends_with("power-on") && std::mem::take(&mut is_first) {
            central.state().vms.iter_mut().for_each(|vm| vm.version += 1);
        }
        Handling::Pass
    });
    let error = next_error(&mut operator).await?;
    ensure!(
        error.class == ErrorClass::Transient && error.to_string().contains("PLAT-10005"),
        "{error}"
    );
    operator.converge().await?;

    attach_volume_groups(&site)?;
    operator.finish().await?;
    assert_eq!(
        [site.count_tasks("Detach Volume Group from VM"), site.count_tasks("Delete VM")],
        [2, 1]
    );
    Ok(())
}

/// As Nutanix's storage driver would.
pub(super) fn attach_volume_groups(site: &Site) -> Result<()> {
    let disk = |number| {
        let id = format!("701c3e00-0000-4000-8000-00000000000{number}");
        let class = "vmm.v4.ahv.config.ADSFVolumeGroupReference";
        json!({ "backingInfo": { "$objectType": class, "volumeGroupExtId": id } })
    };
    site.vm(|vm| vm.set("disks", [1, 2].map(disk)))
}

async fn only_the_category_makes_a_vm_the_clusters_own(site: Arc<Site>) -> Result<()> {
    let mut operator = with_one_machine(&site).await?;
    operator.converge().await?;
    let mut lookalike = site.vm(|vm| vm.clone())?;
    let categories = lookalike.document.get("categories").cloned();
    lookalike.set("extId", site::OVERLAY);
    lookalike.set("categories", json!([{ "extId": site::CATEGORY }]));
    site.central.state().vms.push(lookalike);
    assert_eq!(operator.instance_cache.cloud().observe().await?.len(), 1);

    site.vm(|vm| vm.set("categories", json!([])))?;
    operator.leaving.append(&mut operator.machines);
    mentions(&next_error(&mut operator).await?.to_string(), &["lacks the category HangarCluster"])?;

    // Under another name it is not listed, but it is not forgotten.
    site.vm(|vm| vm.set("categories", categories))?;
    site.vm(|vm| vm.set("name", "renamed"))?;
    let release = operator.instance_cache.release().await?;
    ensure!(matches!(&release, Deletion::WaitingFor(what) if what.contains("must be taken off")));
    let delete = async |operator: &mut Operator| {
        let waits = operator.step().await?;
        Ok(if waits.is_empty() { Ok(()) } else { Err(waits.join("; ")) })
    };
    operator.until(delete).await?;
    assert_eq!(site.vm(|vm| vm.text("/extId").to_owned())?, site::OVERLAY);

    let lists = site.front.calls().into_iter().filter(|call| call.uri.path().ends_with("/vms"));
    for list in lists.filter(|call| call.method == "GET") {
        mentions(list.uri.query().unwrap_or_default(), &["startswith", &operator.account.mark])?;
    }
    Ok(())
}

async fn clusters_share_a_logins_rate_limit_and_a_missing_permission_is_named(
    site: Arc<Site>,
) -> Result<()> {
    let mut operator = site.usual_operator().await?;
    let provider = operator.peer.provider(&operator.egress)?;
    let clouds = [provider.open(&operator.account)?, provider.open(&operator.account)?];
    let start = Instant::now();
    let lists = clouds.iter().cycle().take(6).map(|cloud| cloud.observe());
    futures::future::try_join_all(lists).await?;
    // A busy machine can only make this longer.
    ensure!(start.elapsed() >= Duration::from_secs(2), "over two lists a second");

    site.front.decide(|_| Handling::Answer(StatusCode::FORBIDDEN.into_response()));
    let error = operator.step().await.err().context("expected a refusal")?;
    mentions(&error.to_string(), &["\"View Existing Virtual Machine\"", "a role that allows it"])
}
