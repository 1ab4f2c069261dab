//! Backups in SeaweedFS and in moto. Finishing a restore needs pods, and so the lab.

mod moto;
mod proxy;
mod schedules;
mod storage;

use std::{fs, net::Ipv4Addr, process::Command};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use hangar_backup::{Address, Head, Owner, Repository, Summary};
use hangar_crds::names::ClusterId;
use hangar_lab::process::Run;
use hangar_tests::{
    Cluster, Object,
    manifests::{hosted_cluster, node_pool, object, secret},
    program,
    s3::{S3, repository, settings},
};
use jiff::Timestamp;
use libtest_mimic::Trial;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use self::{proxy::Proxy, schedules::*, storage::*};
use crate::harness::{Management, Role, mentions, refused, render_chart};

/// Clients differ in how they escape these characters.
const WHOLE: &str = "s3://public/a:b~[c]%20/whole";

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        a_schedule_goes_on_after_its_secret_is_renamed,
        a_stored_backup_is_whole_or_refused_before_anything_is_created,
        a_backup_is_saved_only_once_the_storage_shows_all_of_it,
        a_bucket_with_object_lock_takes_backups_and_owner_notes,
        of_two_restores_at_once_only_one_writes_the_owner_note,
        the_chart_gives_backups_the_proxy_and_none_of_hangars_keys,
    ]
}

fn fails_with<T>(outcome: Result<T, impl Into<anyhow::Error>>, words: &str) -> Result<()> {
    let error = outcome.err().with_context(|| format!("expected a failure with: {words}"))?;
    mentions(&format!("{:#}", error.into()), &[words])
}

/// It ends in its own hash, as etcd's do.
fn snapshot(size: usize) -> Vec<u8> {
    let data = b"0123456".repeat(size / 7);
    [&data[..], &Sha256::digest(&data)[..]].concat()
}

async fn save(repository: &Repository, address: &Address, snapshot: &[u8]) -> Result<u64> {
    let summary = Summary {
        cluster: ClusterId::new("clusters", "one"),
        mark: "mark".into(),
        // The text of a time varies in length, and tests compare the sizes of backups.
        taken_at: Timestamp::UNIX_EPOCH,
        version: Default::default(),
        revision: 1,
    };
    let objects = [hosted_cluster("one", json!({})), node_pool("workers", "one", json!({}))];
    let objects = objects.map(|object| object.to_string().into()).into();
    let head = Head { summary, record: b"{}".into(), objects };
    let pieces = Vec::from_iter(snapshot.chunks(100_000).map(|piece| Ok(piece.to_vec().into())));
    Ok(repository.save(address, head, stream::iter(pieces).boxed()).await?)
}

/// Leaves the backups [`WHOLE`], of several parts, and `s3://backups/cut`.
fn store_backups(s3: &S3, snapshot: &[u8]) -> Result<()> {
    let save_in = |repository: Repository, url: &str, snapshot: &[u8]| {
        s3.runtime.block_on(save(&repository, &url.parse()?, snapshot))
    };
    let size = save_in(s3.repository("secret")?, WHOLE, snapshot)?;
    ensure!(s3.snapshot(WHOLE)? == snapshot);
    // Another client finds it under the key that its URL spells.
    let mut stored = s3.get_public(WHOLE)?;
    assert_eq!(stored.len() as u64, size);
    stored.pop();
    s3.put("s3://backups/cut", stored)?;

    let (url, small) = ("s3://backups/x", self::snapshot(100));
    fails_with(save_in(s3.repository("wrong")?, url, &small), "check the credentials")?;
    fails_with(save_in(s3.repository("secret")?, url, b"no snapshot"), "not a whole one")?;
    for endpoint in [s3.endpoint.clone(), s3.endpoint.replace("127.0.0.1", "localhost")] {
        let another = Ipv4Addr::new(127, 0, 0, 2).into();
        let guarded = repository(settings(&endpoint, &s3.authority, "secret"), another)?;
        fails_with(save_in(guarded, url, &small), "use a routable name or address")?;
    }
    fails_with(s3.snapshot(url), "no such object")
}

/// What an earlier release wrote stays readable, and its owner note can be replaced.
fn ensure_format_1_opens(s3: &S3) -> Result<()> {
    let folder = "s3://backups/a b+c=d~*?#%41/\u{e9}";
    let sample =
        fs::read_to_string(hangar_tests::checkout("crates/support/backup/src/format-1.hex"))?;
    s3.put(&format!("{folder}/old.backup"), hex::decode(sample.replace('\n', ""))?)?;
    s3.put(&format!("{folder}/mark.owner"), br#"{"epoch":4,"holder":"old"}"#.into())?;

    let keys = settings(&s3.endpoint, &s3.authority, "secret");
    let repository =
        hangar_tests::s3::repository_with_key(keys, Ipv4Addr::LOCALHOST.into(), &[7; 32])?;
    let address = format!("{folder}/old.backup").parse()?;
    s3.runtime.block_on(async {
        let (head, _) = repository.load(&address, std::io::sink()).await?;
        let found = repository.owner(&address, &head.summary.mark).await?;
        assert_eq!(found, Some(Owner { epoch: 4, holder: "old".into() }));
        let next = Owner { epoch: 5, holder: "new".into() };
        repository.set_owner(&address, "mark", &next).await?;
        assert_eq!(repository.owner(&address, "mark").await?, Some(next));
        Ok(())
    })
}

fn a_stored_backup_is_whole_or_refused_before_anything_is_created() -> Result<()> {
    let (s3, snapshot) = (S3::start(Ipv4Addr::LOCALHOST)?, snapshot(5_500_000));
    store_backups(&s3, &snapshot)?;
    ensure_format_1_opens(&s3)?;

    let management = Management::with_chart()?;
    let server = s3.endpoint.trim_start_matches("https://").parse()?;
    let proxy = s3.runtime.block_on(Proxy::start(server))?;
    let flags = [
        "--exempt-network=127.0.0.1/32".into(),
        "--no-network-policies".into(),
        format!("--https-proxy={}", proxy.url),
    ];
    let controller = Role::start(&management, "hostedcluster-controller", &flags)?;
    controller.until_leads()?;
    management.until_served(&["hostedclusters", "backups"])?;
    let clusters = management.admin.namespace("clusters")?;
    clusters.apply(
        s3.secrets().into_iter().chain([secret("other", json!({ "key": "x".repeat(32) }))]),
    )?;
    for (name, url, key, words) in [
        ("cut", "s3://backups/cut", "key", "truncated or altered"),
        ("locked", WHOLE, "other", "the key is not the one"),
    ] {
        let restore =
            format!("restore one --from={url} --credentials-secret=s3 --key-secret={key}");
        refused(clusters.hcp(&restore)?.read(), &[words])?;
        let storage = json!({ "url": url, "credentialsSecret": { "name": "s3" }, "keySecret": { "name": key } });
        let spec =
            json!({ "spec": { "clusterName": "one", "existing": true, "storage": storage } });
        clusters.apply([object("hangar.dev/v1alpha1", "Backup", name, spec)])?;
        clusters.until(&format!("backup/{name}"), words, |backup| {
            backup.text("/status/phase") == "Failed"
                && backup.text("/status/message").contains(words)
        })?;
    }
    proxy.ensure_used_by("the controller")?;
    ensure_only_the_secret_gives_keys(&s3, &clusters)?;
    assert_eq!(clusters.names("hostedclusters,nodepools")?, [""; 0]);
    let edit = clusters.patch("backup/cut", json!({ "spec": { "existing": false } }));
    refused(edit, &["cannot be changed"])?;

    let restore = format!("restore one --from={WHOLE} --credentials-secret=s3 --key-secret=key");
    clusters.hcp(&restore)?.read()?;
    clusters.until_says("hostedcluster/one", "Available", "False", "checking the snapshot")?;
    clusters.get("nodepool/workers")?;
    let plane = clusters.control_plane("one");
    let made = plane.names("jobs,secrets,statefulsets")?;
    assert_eq!(made, ["job.batch/restore-etcd", "secret/restore-etcd"]);

    proxy.ensure_used_by("the controller")?;
    let (job, order) = (tempfile::tempdir()?, plane.get("secret/restore-etcd")?);
    fs::write(job.path().join("order"), BASE64_STANDARD.decode(order.text("/data/order.json"))?)?;
    let mut fetch = Command::new(program("hangar")?);
    fetch.args(["fetch-snapshot", "--order=order", "--out=snapshot"]);
    fetch.env_clear().current_dir(&job).read()?;
    ensure!(fs::read(job.path().join("snapshot"))? == snapshot);
    proxy.ensure_used_by("the Job")
}

fn ensure_only_the_secret_gives_keys(s3: &S3, clusters: &Cluster) -> Result<()> {
    let all = settings(&s3.endpoint, &s3.authority, "secret");
    let keyless = all.iter().filter(|(name, _)| !name.contains("KEY")).cloned();
    clusters.apply([secret("keyless", Value::from_iter(keyless))])?;
    let restore =
        format!("restore one --from={WHOLE} --credentials-secret=keyless --key-secret=key");
    refused(
        clusters.hcp(&restore)?.envs(all).read(),
        &["the Secret keyless has no aws_access_key_id"],
    )
}

fn the_chart_gives_backups_the_proxy_and_none_of_hangars_keys() -> Result<()> {
    let only = "--show-only=templates/hostedcluster-controller.yaml";
    let rendered = render_chart(&format!("--set=clouds.environmentSecret=outside {only}"))?;
    let deployment = rendered.split("---\n").find(|part| part.contains("kind: Deployment"));
    let deployment = Object(serde_saphyr::from_str(deployment.context("no Deployment")?)?);
    let container = Object(deployment.at("/spec/template/spec/containers/0").clone());
    let mut given = container.items("/env");
    given.retain(|variable| variable.text("/valueFrom/secretKeyRef/name") == "outside");
    let names = Vec::from_iter(given.iter().map(|variable| variable.text("/name")));
    assert_eq!(names, ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"]);
    ensure!(container.at("/envFrom").is_null());
    Ok(())
}
