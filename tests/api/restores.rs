//! What a restore takes from a backup that its tenant has written. The test reports the Job as done.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use hangar_backup::{Head, Summary};
use hangar_crds::names::ClusterId;
use hangar_lab::process::Run;
use hangar_tests::{
    manifests::{RELEASE, hosted_cluster, merged, object, release},
    s3::S3,
};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use libtest_mimic::Trial;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::harness::{CLUSTER, ETCD, Hosted, Management, Role, node_port};

const RESTORED: &str = "HostedClusterRestoredFromBackup";
const URL: &str = "s3://backups/forged";
const MARK: &str = "forged";

pub(crate) fn trials() -> Vec<Trial> {
    trials![a_forged_backup_runs_only_what_a_release_names]
}

fn a_forged_backup_runs_only_what_a_release_names() -> Result<()> {
    let (s3, management) = (S3::start(Ipv4Addr::LOCALHOST)?, Management::with_chart()?);
    let flags = ["--exempt-network=127.0.0.1/32".into(), "--no-network-policies".into()];
    let controller = Role::start(&management, "hostedcluster-controller", &flags)?;
    controller.until_leads()?;
    management.until_served(&["hostedclusters", "backups"])?;
    let model = Hosted::named(&management.admin, "clusters", "model")?;
    let Hosted { home, plane, .. } = model.sibling("one");
    model.publish(json!({}))?;
    store(
        &s3,
        forged(serde_json::from_str(&model.plane.secret("cluster-record", "record.json")?)?),
    )?;

    home.apply(s3.secrets())?;
    home.hcp(&format!("restore one --from={URL} --credentials-secret=s3 --key-secret=key"))?
        .read()?;
    let job = plane.until("job/restore-etcd", "the Job", |_| true)?;
    ensure!(!job.0.to_string().contains("tenant.test"), "{job:?}");
    plane
        .patch("job/restore-etcd --subresource=status", json!({ "status": { "succeeded": 1 } }))?;
    home.until_says(CLUSTER, RESTORED, "False", "add a Release with spec.version 1.34.2")?;
    assert_eq!(plane.names("statefulsets,deployments,machines")?, [""; 0]);

    let etcd = "admin.test/etcd:3.5.16";
    let changes = json!({ "version": "1.34.2", "images": { "etcd": etcd } });
    home.apply([release(&home, "1.34", "earlier", changes)?])?;
    let members = plane.until(ETCD, "etcd", |_| true)?;
    assert_eq!(members.text("/spec/template/spec/containers/0/image"), etcd);
    assert_eq!(plane.names("machines")?, ["machine.hangar.dev/worker"]);
    for stored in [
        plane.run("get statefulsets,deployments --output=json")?,
        plane.secret("cluster-record", "record.json")?,
    ] {
        ensure!(!stored.contains("tenant.test"), "something that only the backup names is kept");
    }
    Ok(())
}

/// A record that has run the tenant's own programs, under a mark of its own.
fn forged(record: Value) -> Value {
    let kubelet = json!([{ "arch": "amd64", "url": "https://tenant.test/kubelet", "sha256": "" }]);
    let pinned = json!({ "spec": {
        "version": "1.34.2",
        "images": { "etcd": "tenant.test/etcd", "kubeScheduler": "tenant.test/scheduler" },
        "kubelet": kubelet,
        "nodeImages": [{ "platform": "KubeVirt", "image": "tenant.test/node" }],
    } });
    let changes = json!({
        "mark": MARK,
        "tunnelServerName": format!("tunnel.{MARK}.hangar.internal"),
        "release": pinned,
        "controlPlaneRelease": pinned,
        "releasesRun": [RELEASE],
        "upkeep": { "recoveredDirectory": "tenant.test" },
    });
    merged(record, changes)
}

fn store(s3: &S3, record: Value) -> Result<()> {
    let cluster = ClusterId::new("clusters", "one");
    let template = json!({
        "revision": "1",
        "version": "1.34.2",
        "arch": "amd64",
        "image": "node",
        "userData": "CloudInit",
        "platform": { "type": "KubeVirt" },
    });
    let spec = json!({ "spec": {
        "cluster": cluster,
        "pool": "workers",
        "mark": MARK,
        "key": "key",
        "template": template,
        "providerID": "kubevirt://worker",
        "registered": true,
    } });
    let objects = [
        hosted_cluster("one", node_port()),
        object("hangar.dev/v1alpha1", "Machine", "worker", spec),
    ];
    let data = json!({ "data": { "record.json": ByteString(record.to_string().into()) } });
    let head = Head {
        summary: Summary {
            cluster,
            mark: MARK.into(),
            taken_at: Timestamp::now(),
            version: Default::default(),
            revision: 1,
        },
        record: object("v1", "Secret", "cluster-record", data).to_string().into(),
        objects: objects.map(|object| object.to_string().into()).into(),
    };
    let snapshot = [&[0; 512][..], &Sha256::digest([0; 512])[..]].concat();
    let pieces = stream::iter([Ok(snapshot.into())]).boxed();
    s3.runtime.block_on(s3.repository("secret")?.save(&URL.parse()?, head, pieces))?;
    Ok(())
}
