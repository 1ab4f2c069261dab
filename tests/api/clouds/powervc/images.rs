//! Importing an OVA.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use anyhow::{Context, Result, ensure};
use axum::{Router, response::Redirect, routing::get};
use flate2::{Compression, write::GzEncoder};
use hangar_cloud::{ErrorClass, Preparation};
use hangar_stand_ins::front::Handling;
use hangar_validation::Network;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::{net::TcpListener, time::timeout};

use super::{machines::operator, peer::OpenStack, refused};
use crate::{
    clouds::{operator::Operator, peer::Peer},
    harness::WAIT_TIMEOUT,
};

/// With the elements that pvsadm writes for CoreOS.
const DESCRIPTOR: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<ovf:Envelope xmlns:ovf="http://schemas.dmtf.org/ovf/envelope/1">
  <ovf:References><ovf:File href="node-disk.raw" id="file1"/></ovf:References>
  <ovf:DiskSection><ovf:Disk diskId="disk1" fileRef="file1"/></ovf:DiskSection>
  <ovf:VirtualSystemCollection>
    <ovf:VirtualSystem ovf:id="vs0">
      <ovf:OperatingSystemSection ovf:id="80">
        <ovf:Description>RHEL</ovf:Description>
        <ns0:architecture xmlns:ns0="ibmpvc">ppc64le</ns0:architecture>
      </ovf:OperatingSystemSection>
    </ovf:VirtualSystem>
    <ovf:Name>node</ovf:Name>
  </ovf:VirtualSystemCollection>
</ovf:Envelope>"#;

/// An object store with one OVA in it.
struct Bucket {
    url: String,
    disk: Vec<u8>,
    sha256: String,
    downloads: Arc<AtomicUsize>,
}

impl Bucket {
    async fn serve() -> Result<Self> {
        // A partition table that says that the disk has a GPT, which Glance looks for.
        let mut disk = vec![0; 446];
        disk.extend([0, 0, 2, 0, 0xee, 0xff, 0xff, 0xff, 1, 0, 0, 0, 0xff, 0xff, 0xff, 0xff]);
        disk.resize(510, 0);
        disk.extend([0x55, 0xaa].into_iter().chain((0..3 << 20).map(|at| (at % 251) as u8)));

        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        let files = [("coreos.ovf", DESCRIPTOR.as_bytes()), ("coreos.meta", b"os-type = rhel")];
        for (name, data) in files.into_iter().chain([("node-disk.raw", &*disk)]) {
            let mut header = tar::Header::new_ustar();
            header.set_size(data.len() as u64);
            archive.append_data(&mut header, name, data)?;
        }
        let ova = archive.into_inner()?.finish()?;
        let (sha256, downloads) =
            (hex::encode(Sha256::digest(&ova)), Arc::<AtomicUsize>::default());
        let counter = Arc::clone(&downloads);
        let download = async move || {
            counter.fetch_add(1, Relaxed);
            ova
        };
        let routes = Router::new()
            .route("/node.ova.gz", get(download))
            .route("/latest", get(async || Redirect::temporary("/node.ova.gz")))
            .route("/page", get(async || "<html>Sign in</html>".repeat(99)));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { url, disk, sha256, downloads })
    }

    fn pool(&self, path: &str, sha256: &str) -> Value {
        json!({ "image": { "url": format!("{}/{path}", self.url), "sha256": sha256 } })
    }
}

async fn start_import(operator: &Operator) -> Result<()> {
    let network = Network::parse(&Default::default())?;
    let outcome = operator.instance_cache.cloud().prepare(&operator.sample()?, &network).await?;
    ensure!(matches!(&outcome, Preparation::WaitingFor(what) if what.contains("the import")));
    Ok(())
}

async fn only_image(peer: &OpenStack) -> Result<Value> {
    let mut images = peer.project.images().await?;
    ensure!(images.len() == 1, "{images:?}");
    images.pop().context("no image")
}

pub(super) async fn an_ova_is_imported_once_and_boots(peer: Arc<OpenStack>) -> Result<()> {
    let bucket = Bucket::serve().await?;
    peer.set_pool(bucket.pool("latest", &bucket.sha256));
    let (mut first, mut second) = (operator(&peer).await?, operator(&peer).await?);
    start_import(&first).await?;
    second.add(1).await?;
    first.restart()?;
    first.add(0).await?;
    assert_eq!(bucket.downloads.load(Relaxed), 1);

    let image = only_image(&peer).await?;
    let text = |name: &str| image.get(name).and_then(Value::as_str).unwrap_or_default();
    let names = ["architecture", "endianness", "hypervisor_type", "os_distro", "disk_format"];
    assert_eq!(names.map(text), ["ppc64", "little-endian", "phyp", "coreos", "raw"]);
    let stored = peer.project.download(&format!("/glance{}", text("file"))).await?;
    ensure!(stored == bucket.disk, "Glance holds another disk");

    first.finish().await?;
    second.converge().await?;
    assert_eq!(peer.project.servers().await?.pop().context("no server")?.image.id, text("id"));
    second.finish().await
}

pub(super) async fn a_failed_import_says_why_and_leaves_nothing(
    peer: Arc<OpenStack>,
) -> Result<()> {
    let (bucket, mut operator) = (Bucket::serve().await?, operator(&peer).await?);
    for (pool, expected) in [
        (bucket.pool("node.ova.gz", &"0".repeat(64)), [&*bucket.sha256, "correct sha256"]),
        (bucket.pool("other", &bucket.sha256), ["404 Not Found", "give a URL"]),
        (bucket.pool("page", &bucket.sha256), ["not a whole tar archive", ".ova.gz"]),
    ] {
        peer.set_pool(pool);
        for _ in 0..2 {
            refused(operator.add(0).await, ErrorClass::Invalid, &expected)?;
        }
        assert_eq!(peer.project.images().await?, [Value::Null; 0]);
    }
    assert_eq!(bucket.downloads.load(Relaxed), 1, "a wrong checksum was tried again at once");

    peer.set_pool(bucket.pool("node.ova.gz", &bucket.sha256));
    operator.add(0).await?;
    only_image(&peer).await.map(drop)
}

pub(super) async fn an_import_that_is_cut_off_is_cleared_away(peer: Arc<OpenStack>) -> Result<()> {
    let (bucket, mut operator) = (Bucket::serve().await?, operator(&peer).await?);
    peer.set_pool(bucket.pool("node.ova.gz", &bucket.sha256));
    // Glance then has all of the disk, and nothing says that it was verified.
    let cut_off = async |operator: &mut Operator| {
        let is_upload = |path: &str| path.ends_with("/file");
        let handling =
            move |path: &str| if is_upload(path) { Handling::StallAfter } else { Handling::Pass };
        peer.front().decide(move |call| handling(call.uri.path()));
        start_import(operator).await?;
        timeout(WAIT_TIMEOUT, peer.front().stalled()).await?;
        operator.restart()?;
        peer.front().decide(|_| Handling::Pass);
        only_image(&peer).await
    };
    cut_off(&mut operator).await?;
    operator.release().await?;
    assert_eq!(peer.project.images().await?, [Value::Null; 0]);

    let unverified = cut_off(&mut operator).await?;
    operator.add(0).await?;
    assert_ne!(only_image(&peer).await?.get("id"), unverified.get("id"));
    Ok(())
}
