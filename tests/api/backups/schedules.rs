//! A schedule that takes real backups of a real etcd.

use anyhow::{Context, Result};
use hangar_tests::{
    Object,
    manifests::secret,
    s3::{KEY, backup_schedule, scheduled_backup},
};
use reqwest::Method;
use serde_json::{Value, json};

use super::{fails_with, moto::Moto};
use crate::harness::{Hosted, Management, Role, mentions};

fn has_ended(backup: &Object) -> bool {
    ["Completed", "Failed"].contains(&backup.text("/status/phase"))
}

pub(super) fn a_schedule_goes_on_after_its_secret_is_renamed() -> Result<()> {
    let (moto, management) = (Moto::start()?, Management::with_chart()?);
    let flags = ["--exempt-network=127.0.0.1/32".into()];
    let controller = Role::start(&management, "hostedcluster-controller", &flags)?;
    controller.until_leads()?;
    management.until_served(&["hostedclusters", "backups", "backupschedules"])?;
    let hosted = Hosted::named(&management.admin, "clusters", "one")?;
    hosted.publish(json!({}))?;
    let (_etcd, clusters) = (hosted.serve_etcd()?, &hosted.home);

    let (url, settings) = ("s3://locked", Value::from_iter(moto.settings()));
    let before = backup_schedule("often", "* * * * *", url, "old");
    let key = secret("key", json!({ "key": KEY }));
    clusters.apply([secret("old", settings.clone()), key, scheduled_backup("first", &before)])?;
    let first = clusters.until("backup/first", "its end", has_ended)?;
    let path = first.text("/status/url").strip_prefix("s3://");
    let path = path.with_context(|| first.at("/status").to_string())?;
    assert_eq!(*first.at("/status/sizeBytes"), moto.call(Method::GET, path, "")?.len());

    clusters.delete("secret/old")?;
    clusters.apply([scheduled_backup("stuck", &before)])?;
    clusters.until("backup/stuck", "its wait", |backup| {
        backup.text("/status/phase") == "Pending" && backup.text("/status/message").contains("old")
    })?;
    clusters.apply([secret("new", settings), backup_schedule("often", "* * * * *", url, "new")])?;
    let stuck = clusters.until("backup/stuck", "its end", has_ended)?;
    mentions(stuck.text("/status/message"), &["took its place", "Secret old is missing"])?;

    // Only a newer completed backup pushes the first out, and only the new Secret can delete it.
    clusters.until_gone("backup/first")?;
    fails_with(moto.call(Method::GET, path, ""), "404")?;
    clusters.until_is("backupschedule/often", "Ready").map(drop)
}
