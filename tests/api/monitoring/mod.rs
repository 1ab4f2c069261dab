//! The chart's alert rules and dashboard, against the metrics that every role serves.

mod promtool;

use std::fs;

use anyhow::{Result, ensure};
use hangar_lab::{free_ports, process::wait_until};
use hangar_tests::{
    Cluster, Environment, Object, checkout,
    manifests::object,
    rack::Hub,
    s3::{backup_schedule, scheduled_backup},
};
use jiff::{SignedDuration, Timestamp};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use self::promtool::{Case, Scrape, metrics_in, test_rules};
use crate::harness::{Admission, Hosted, Management, Role, WAIT_TIMEOUT, render_chart};

const CLUSTER: Option<&str> = Some("monitored/one");
const SCHEDULE: Option<&str> = Some("monitored/daily");

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        every_alert_fires_when_it_should_and_panels_show_real_series,
        each_alert_has_a_runbook_and_a_role_that_is_off_has_no_alert,
    ]
}

fn rendered(template: &str, options: &str) -> Result<Object> {
    let only = format!("--set=monitoring.{template}=true --show-only=templates/monitoring.yaml");
    Ok(Object(serde_saphyr::from_str(&render_chart(&format!("{only} {options}"))?)?))
}

fn rules(options: &str) -> Result<Vec<Object>> {
    let groups = rendered("alerts", options)?.items("/spec/groups");
    Ok(groups.iter().flat_map(|group| group.items("/rules")).collect())
}

/// One installation, in the order in which these came about.
struct Scrapes {
    /// The cluster has no etcd yet, and there is no Provisioning.
    starting: Scrape,
    /// Its etcd runs, and its last backup is fresh.
    running: Scrape,
    /// That backup is three days old.
    stale: Scrape,
    suspended: Scrape,
}

fn every_alert_fires_when_it_should_and_panels_show_real_series() -> Result<()> {
    let (scrapes, rules) = (scrapes()?, rules("")?);
    let dashboard = rendered("dashboard", "")?.text("/data/hangar.json").to_owned();
    let panels = Object(serde_json::from_str(&dashboard)?).items("/panels");
    let targets: Vec<_> = panels.iter().flat_map(|panel| panel.items("/targets")).collect();
    ensure!(!rules.is_empty() && !targets.is_empty());
    for source in rules.iter().chain(&targets) {
        ensure!(metrics_in(source).next().is_some(), "{} names no metric", source.0);
        metrics_in(source).try_for_each(|name| scrapes.running.value(name).map(drop))?;
    }
    test_rules(&rules, &cases(&scrapes)?)
}

#[rustfmt::skip]
fn cases(Scrapes { starting, running, stale, suspended }: &Scrapes) -> Result<Vec<Case>> {
    let asleep = |scrape: &Scrape| scrape.with("hangar_cluster_hibernating", 1.0);
    let quota = running.value("hangar_etcd_quota_bytes")?;
    let filled = |share: f64| running.with("hangar_etcd_size_bytes", (quota * share).round());
    let table = [
        ("HangarNotReconciling", running.clone(), None),
        ("HangarNotReconciling", running.without("hostedcluster-controller"), Some("HostedCluster")),
        ("HangarNotReconciling", running.without("nodepool-controller"), Some("NodePool")),
        ("HangarRoleDown", running.clone(), None),
        ("HangarRoleDown", starting.without("host-controller"), None),
        ("HangarRoleDown", running.without("host-controller"), Some("host-controller")),
        ("HangarRoleDown", running.without("baremetal-operator"), Some("baremetal-operator")),
        ("HangarRoleDown", running.without("admission"), Some("admission")),
        ("HangarRoleDown", running.without("router"), Some("router")),
        ("HangarClusterUnavailable", starting.clone(), CLUSTER),
        ("HangarClusterUnavailable", asleep(starting)?, None),
        ("HangarClusterUnavailable", running.with("hangar_cluster_available", 1.0)?, None),
        ("HangarClusterDegraded", starting.clone(), None),
        ("HangarClusterDegraded", running.with("hangar_cluster_degraded", 1.0)?, CLUSTER),
        ("HangarEtcdNoQuorum", starting.clone(), CLUSTER),
        ("HangarEtcdNoQuorum", asleep(starting)?, None),
        ("HangarEtcdNoQuorum", running.clone(), None),
        ("HangarEtcdMemberDown", running.clone(), None),
        ("HangarEtcdMemberDown", running.with("hangar_etcd_unwell_members", 1.0)?, CLUSTER),
        ("HangarEtcdFilling", filled(0.79)?, None),
        ("HangarEtcdFilling", filled(0.81)?, CLUSTER),
        // A certificate lasts 365 days, and is renewed after two thirds of them.
        ("HangarCertificateExpiring", running.after_days(302), None),
        ("HangarCertificateExpiring", running.after_days(306), CLUSTER),
        ("HangarAuthorityExpiring", running.after_days(3650 - 366), None),
        ("HangarAuthorityExpiring", running.after_days(3650 - 364), CLUSTER),
        ("HangarBackupOverdue", running.clone(), None),
        ("HangarBackupOverdue", running.after_days(2), SCHEDULE),
        ("HangarBackupOverdue", stale.clone(), SCHEDULE),
        ("HangarBackupOverdue", suspended.clone(), None),
        ("HangarBackupScheduleNotReady", running.clone(), None),
        ("HangarBackupScheduleNotReady", stale.clone(), SCHEDULE),
        ("HangarBackupScheduleNotReady", suspended.clone(), None),
    ];
    Ok(table.map(|(alert, scrape, fires_for)| Case { alert, scrape, fires_for }).into())
}

fn scrapes() -> Result<Scrapes> {
    let (management, [routed, media]) = (Management::with_chart()?, free_ports()?);
    let [clusters, pools] = management.run_controllers()?;
    let operator = Role::start(&management, "baremetal-operator", &["--hub-platform=None".into()])?;
    let router = Role::start(&management, "router", &[format!("--listen=127.0.0.1:{routed}")])?;
    operator.until_leads()?;
    let hub = Hub::new(media, None)?;
    let (account, arguments) = ("hangar-host-controller", hub.arguments("monitored"));
    let hosts = Role::start_as(&management, account, &arguments, Environment::default())?;
    let admission = Admission::start(&management)?;
    hosts.until_leads()?;
    router.until_ready()?;
    management.until_served(&["backups", "backupschedules", "provisionings"])?;
    let roles = [
        ("hostedcluster-controller", &clusters),
        ("nodepool-controller", &pools),
        ("baremetal-operator", &operator),
        ("host-controller", &hosts),
        ("admission", &admission.role),
        ("router", &router),
    ];
    let scrape_once = |expected: &[(&str, f64)]| {
        wait_until(&format!("{expected:?}"), WAIT_TIMEOUT, || {
            let scrape = Scrape::of(&roles)?;
            Ok(expected.iter().all(|&(name, value)| scrape.value(name).ok() == Some(value)))
        })?;
        Scrape::of(&roles)
    };

    let hosted = Hosted::named(&management.admin, "monitored", "one")?;
    hosted.publish(json!({}))?;
    let starting = scrape_once(&[("hangar_etcd_available", 0.0), ("hangar_role_wanted", 0.0)])?;

    let (_etcd, home) = (hosted.serve_etcd()?, &hosted.home);
    let spec = json!({ "spec": { "provisioningNetwork": "Disabled" } });
    let provisioning =
        object("metal3.io/v1alpha1", "Provisioning", "provisioning-configuration", spec);
    // Its time is half a day off, so that it makes no Backup of its own during the test.
    let hour = (Timestamp::now().as_second() / 3600 + 12) % 24;
    let schedule = backup_schedule("daily", &format!("0 {hour} * * *"), "s3://b", "absent");
    home.apply([provisioning, schedule.clone()])?;
    replace_backup(home, &schedule, 0, "True", "")?;
    let running = scrape_once(&[("hangar_etcd_available", 1.0), ("hangar_role_wanted", 1.0)])?;

    replace_backup(home, &schedule, 3, "False", "no backup has been completed since")?;
    let stale = Scrape::of(&roles)?;
    home.patch("backupschedule/daily", json!({ "spec": { "suspend": true } }))?;
    let suspended = scrape_once(&[("hangar_backup_schedule_stopped", 1.0)])?;
    Ok(Scrapes { starting, running, stale, suspended })
}

/// Leaves the schedule one completed Backup of this age, and checks what its `Ready` says of that.
fn replace_backup(
    home: &Cluster,
    schedule: &Value,
    days: i64,
    ready: &str,
    words: &str,
) -> Result<()> {
    home.delete("backups --all")?;
    home.apply([scheduled_backup("last", schedule)])?;
    let taken = Timestamp::now() - SignedDuration::from_hours(24 * days);
    let taken = Timestamp::from_second(taken.as_second())?.to_string();
    let status = json!({ "phase": "Completed", "takenAt": taken, "message": null });
    home.patch("backup/last --subresource=status", json!({ "status": status }))?;
    let noted = home.until("backupschedule/daily", "the backup to be noted", |schedule| {
        schedule.text("/status/lastCompletedAt") == taken
    })?;
    ensure!(noted.says("Ready", ready, words), "{}", noted.at("/status"));
    Ok(())
}

fn each_alert_has_a_runbook_and_a_role_that_is_off_has_no_alert() -> Result<()> {
    let (all, runbooks) = (rules("")?, fs::read_to_string(checkout("docs/operations.md"))?);
    for alert in all.iter().map(|rule| rule.text("/alert")) {
        ensure!(runbooks.contains(&format!("\n### {alert}\n")), "{alert} has no runbook");
    }
    for (value, role) in [
        ("hostedclusterController", "hostedcluster-controller"),
        ("nodepoolController", "nodepool-controller"),
        ("bareMetal.operator", "baremetal-operator"),
        ("admission", "admission"),
        ("router", "router"),
    ] {
        let left = rules(&format!("--set={value}.enabled=false"))?;
        assert_eq!(left.len(), all.len() - 1, "{role}");
        ensure!(left.iter().all(|rule| rule.text("/labels/role") != role), "{role}");
    }
    Ok(())
}
