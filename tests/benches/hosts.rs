//! `cargo xtask bench baremetal`: simulated hosts from their creation to `available`.
//!
//! Its argument is the `hangar` to measure. Without one, it takes the one built beside it.

use std::{
    env, fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use hangar_lab::{ApiServer, free_ports, process::TETHER};
use hangar_tests::{
    Cluster, program,
    rack::{Hub, Rack},
};
use kube::{
    Api, Client, Config,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
    config::Kubeconfig,
};
use serde_json::{Value, json};

const HOSTS: usize = 1000;
const AT_ONCE: usize = 16;
/// What the controller writes for a host on its way, beside a finalizer on its Secret.
const STATUS_WRITES: usize = 6;
const WRITES_BEFORE_INVENTORY: usize = 3;
const METADATA_WRITES: usize = 2;
const WAIT_TIMEOUT: Duration = Duration::from_secs(900);

struct Namespace {
    secrets: Api<DynamicObject>,
    hosts: Api<DynamicObject>,
}

struct Controller {
    child: Child,
    metrics: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    hangar_router::passthrough::raise_file_limit()?;
    let given = env::args().skip(1).find(|argument| !argument.starts_with("--"));
    let hangar = given.map(PathBuf::from).map_or_else(|| program("hangar"), Ok)?;
    let server = ApiServer::start()?;
    let config = Kubeconfig::read_from(server.kubeconfig())?;
    let client = Config::from_custom_kubeconfig(config, &Default::default()).await?.try_into()?;
    let [measured, direct] = ["measured", "direct"].map(|it| Namespace::new(&server, &client, it));
    let (measured, direct, [port]) = (measured?, direct?, free_ports()?);
    let hub = Hub::new(port, None)?;
    let rack = hub.rack(HOSTS).await?;

    let mut controller = Controller::start(&hangar, server.kubeconfig(), &hub)?;
    controller.until_available(0).await?;
    let start = Instant::now();
    let creating = for_each(|system| measured.create(&rack, system));
    let (_, peak) = tokio::try_join!(creating, controller.until_available(HOSTS))?;
    let took = start.elapsed();
    controller.child.wait()?;
    let is_enrolled = |system| rack.agents.history(system).tasks.len() == 2;
    ensure!((0..HOSTS).all(is_enrolled), "not every server was inspected and cleaned once");
    println!("| {HOSTS} hosts to available | Time | Peak anonymous memory |\n|---|---|---|");
    println!("| Host controller | {took:.1?} | {:.1} MiB |", peak as f64 / 1024.0);

    let status = measured.hosts.get("host-0").await?.data.get("status").cloned();
    let (status, start) = (status.context("a host has no status")?, Instant::now());
    for_each(|system| direct.imitate(&rack, system, &status)).await?;
    println!("| Baseline: its writes, made directly | {:.1?} | |", start.elapsed());
    Ok(())
}

async fn for_each<F: Future<Output = Result<()>>>(work: impl Fn(usize) -> F) -> Result<()> {
    stream::iter(0..HOSTS).map(work).buffer_unordered(AT_ONCE).try_collect().await
}

impl Namespace {
    fn new(server: &ApiServer, client: &Client, name: &str) -> Result<Self> {
        Cluster::new(server.kubeconfig())?.namespace(name)?;
        let api = |group, version, kind| {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
            Api::namespaced_with(client.clone(), name, &resource)
        };
        let hosts = api("metal3.io", "v1alpha1", "BareMetalHost");
        Ok(Self { secrets: api("", "v1", "Secret"), hosts })
    }

    async fn create(&self, rack: &Rack, system: usize) -> Result<()> {
        let spec = json!({ "bootMACAddress": hangar_stand_ins::bmc::mac(system) });
        let manifests = rack.host(system, &format!("host-{system}"), spec);
        for (api, manifest) in [&self.secrets, &self.hosts].into_iter().zip(manifests) {
            api.create(&PostParams::default(), &serde_json::from_value(manifest)?).await?;
        }
        Ok(())
    }

    /// As many writes as the controller makes, of the same size, and with no reads between them.
    async fn imitate(&self, rack: &Rack, system: usize, last: &Value) -> Result<()> {
        self.create(rack, system).await?;
        let (name, params) = (format!("host-{system}"), PatchParams::default());
        let labelled = |n: usize| json!({ "metadata": { "labels": { "write": n.to_string() } } });
        self.secrets.patch(&name, &params, &Patch::Merge(labelled(0))).await?;
        for write in 0..METADATA_WRITES {
            self.hosts.patch(&name, &params, &Patch::Merge(labelled(write))).await?;
        }
        for write in 0..STATUS_WRITES {
            let mut status = last.as_object().cloned().unwrap_or_default();
            status.retain(|field, _| write >= WRITES_BEFORE_INVENTORY || field != "hardware");
            status.insert("errorCount".into(), write.into());
            let patch = Patch::Merge(json!({ "status": status }));
            self.hosts.patch_status(&name, &params, &patch).await?;
        }
        Ok(())
    }
}

impl Controller {
    fn start(hangar: &Path, kubeconfig: &Path, hub: &Hub) -> Result<Self> {
        let [port] = free_ports()?;
        let health = format!("127.0.0.1:{port}");
        let child = Command::new("sh")
            .args(["-c", TETHER])
            .arg(hangar)
            .args(hub.arguments("measured"))
            .args(["--pod-name=bench", "--log=warn", "--health-address", &health])
            .env("KUBECONFIG", kubeconfig)
            .process_group(0)
            .stdin(Stdio::piped())
            .spawn()?;
        Ok(Self { child, metrics: format!("http://{health}/metrics") })
    }

    /// Gives the most anonymous memory that it had meanwhile, in KiB.
    async fn until_available(&self, hosts: usize) -> Result<u64> {
        let wanted = format!("hangar_hosts{{state=\"available\"}} {hosts}\n");
        let (client, start) = (reqwest::Client::builder().no_proxy().build()?, Instant::now());
        let mut peak = 0;
        loop {
            let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
            let memory = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
            let memory = memory.context("the controller has exited")?;
            peak = peak.max(memory.trim_end_matches("kB").trim().parse()?);
            if let Ok(page) = client.get(&self.metrics).send().await
                && page.text().await?.contains(&wanted)
            {
                return Ok(peak);
            }
            ensure!(start.elapsed() < WAIT_TIMEOUT, "{hosts} hosts did not become available");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}
