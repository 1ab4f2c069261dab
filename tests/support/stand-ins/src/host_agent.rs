//! Plays the host agent on each server of a simulated BMC. It reads its settings from the ISO that
//! it is booted from, and speaks the protocol, but its disks are only a list of what was done.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use hangar_host_protocol::{
    BootConfig, REPORT_PATH, Report, SERVER_NAME, SLOT_MARKER, SLOT_SIZE, TASK_PATH, Task,
};
use parking_lot::Mutex;
use reqwest::{Certificate, Client, RequestBuilder, Response, StatusCode, header};
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::bmc::{Event, Simulator, mac};

const SLOT_START: usize = 1 << 20;
const SECTOR: usize = 512;
const PAUSE: Duration = Duration::from_millis(250);

/// They run until this is dropped.
pub struct Agents {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

/// What a server has been through.
#[derive(Clone, Default)]
pub struct History {
    /// The URL and the settings of each agent that it booted.
    pub boots: Vec<(String, BootConfig)>,
    /// The tasks that its agents were given, oldest first.
    pub tasks: Vec<Task>,
}

struct Shared {
    /// Like most BMCs, it verifies no certificate.
    bmc: Client,
    histories: Mutex<HashMap<usize, History>>,
    write_failure: Mutex<Option<String>>,
    is_stalled: watch::Sender<bool>,
    is_erasing_slow: watch::Sender<bool>,
}

/// One lower-case word for the kind of `task`, for assertions.
pub fn task_name(task: &Task) -> &'static str {
    match task {
        Task::Inspect => "inspect",
        Task::Clean(_) => "clean",
        Task::Erase(_) => "erase",
        Task::Write(_) => "write",
    }
}

/// What the host controller is given in place of the real ISO.
pub fn iso() -> Vec<u8> {
    let filler: Vec<_> = (0..=250).cycle().take(SLOT_START).collect();
    [&filler, SLOT_MARKER, &vec![b' '; SLOT_SIZE - SLOT_MARKER.len()], &filler].concat()
}

/// As large as a real server's.
pub fn hardware(system: usize) -> Value {
    let nic = |n| json!({ "name": format!("eno{n}"), "mac": mac(system), "speedGbps": 25 });
    let disk = |n| {
        json!({
            "name": format!("/dev/nvme{n}n1"), "type": "NVME", "sizeBytes": 1_i64 << 40,
            "alternateNames": [format!("/dev/disk/by-path/pci-0000:6{n}:00.0-nvme-1")],
            "model": "Played NVMe", "serialNumber": format!("S{system:08}{n}"),
        })
    };
    let flags: Vec<_> = (0..150).map(|n| format!("flag{n}")).collect();
    json!({
        "systemVendor": { "manufacturer": "QEMU", "productName": "Played" },
        "cpu": { "arch": "x86_64", "count": 64, "clockMegahertz": 2400.5, "flags": flags },
        "ramMebibytes": 262_144,
        "nics": Vec::from_iter((0..4).map(nic)),
        "storage": Vec::from_iter((0..4).map(disk)),
    })
}

/// A client that trusts only what `boot` says, and the origin to ask it for.
pub fn dial(boot: &BootConfig) -> Result<(Client, String)> {
    let server: SocketAddr = boot.servers.first().context("no server is named")?.parse()?;
    let roots = Certificate::from_pem_bundle(boot.authority.as_bytes())?;
    let client = Client::builder().no_proxy().tls_certs_only(roots).resolve(SERVER_NAME, server);
    Ok((client.build()?, format!("https://{SERVER_NAME}:{}", server.port())))
}

impl Agents {
    /// Only an ISO at a URL that starts with `media` is fetched.
    pub fn play(bmc: &Simulator, media: String) -> Result<Self> {
        let client = Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
        let shared = Arc::new(Shared {
            bmc: client.pool_max_idle_per_host(0).build()?,
            histories: Mutex::default(),
            write_failure: Mutex::default(),
            is_stalled: watch::Sender::new(false),
            is_erasing_slow: watch::Sender::new(false),
        });
        let (mut events, played) = (bmc.events(), Arc::clone(&shared));
        let task = tokio::spawn(async move {
            let mut running = HashMap::new();
            while let Some((system, event)) = events.recv().await {
                running.remove(&system);
                if let Event::BootsMedia(url) = event
                    && url.starts_with(&media)
                {
                    let agent = tokio::spawn(Arc::clone(&played).run(system, url));
                    running.insert(system, AbortOnDropHandle::new(agent));
                }
            }
        });
        Ok(Self { shared, _task: AbortOnDropHandle::new(task) })
    }

    /// A copy of what has happened so far on the server with this index.
    pub fn history(&self, system: usize) -> History {
        self.shared.histories.lock().get(&system).cloned().unwrap_or_default()
    }

    /// While there is a `message`, every write fails with it.
    pub fn fail_writes(&self, message: Option<&str>) {
        *self.shared.write_failure.lock() = message.map(String::from);
    }

    /// While they are stalled, agents stop halfway through each task but an erasure.
    pub fn stall(&self, is_stalled: bool) {
        self.shared.is_stalled.send_replace(is_stalled);
    }

    /// Likewise, for erasures.
    pub fn stall_erasures(&self, is_stalled: bool) {
        self.shared.is_erasing_slow.send_replace(is_stalled);
    }
}

impl Shared {
    async fn run(self: Arc<Self>, system: usize, url: String) {
        if let Err(error) = self.work(system, url).await {
            eprintln!("the played agent of server {system} stopped: {error:#}");
        }
    }

    /// Looks where [`iso`] has its slot, and then at each sector, as the real ISO needs.
    async fn settings(&self, url: &str) -> Result<BootConfig> {
        let range = format!("bytes={SLOT_START}-{}", SLOT_START + SLOT_SIZE - 1);
        let slot = call_until_answered(|| self.bmc.get(url).header(header::RANGE, &range)).await;
        ensure!(slot.status() == StatusCode::PARTIAL_CONTENT, "the ISO gave {}", slot.status());
        if let Ok(boot) = BootConfig::from_slot(&slot.bytes().await?) {
            return Ok(boot);
        }
        let mut whole = call_until_answered(|| self.bmc.get(url)).await.error_for_status()?;
        let (mut read, mut start) = (Vec::<u8>::new(), 0_usize);
        while let Some(piece) = whole.chunk().await? {
            read.extend_from_slice(&piece);
            while let Some(slot) = read.get(start..start + SLOT_SIZE) {
                if let Ok(boot) = BootConfig::from_slot(slot) {
                    return Ok(boot);
                }
                start += SECTOR;
            }
        }
        bail!("the ISO has no settings")
    }

    async fn work(&self, system: usize, url: String) -> Result<()> {
        let boot = self.settings(&url).await?;
        self.histories.lock().entry(system).or_default().boots.push((url, boot.clone()));

        let (client, origin) = dial(&boot)?;
        let send = async |report: Report| {
            let url = format!("{origin}{REPORT_PATH}");
            call_until_answered(|| client.post(&url).bearer_auth(&boot.token).json(&report)).await
        };
        loop {
            let url = format!("{origin}{TASK_PATH}");
            let answer = call_until_answered(|| client.get(&url).bearer_auth(&boot.token)).await;
            let task: Task = match answer.status() {
                StatusCode::OK => answer.json().await?,
                StatusCode::NO_CONTENT => {
                    sleep(PAUSE).await;
                    continue;
                }
                StatusCode::UNAUTHORIZED => return Ok(()),
                other => bail!("asking for a task gave {other}"),
            };
            self.histories.lock().entry(system).or_default().tasks.push(task.clone());
            if matches!(task, Task::Write(_)) {
                send(Report::Writing { fetched: 512 << 20, total: Some(1024 << 20) }).await;
            }
            let mut stall = &self.is_stalled;
            if matches!(task, Task::Erase(_)) {
                send(Report::Erasing { erased: 2 << 40, total: 4 << 40 }).await;
                stall = &self.is_erasing_slow;
            }
            stall.subscribe().wait_for(|is_stalled| !is_stalled).await.map(drop)?;
            let failure = self.write_failure.lock().clone();
            send(match (task, failure) {
                (Task::Inspect, _) => Report::Inspected(serde_json::from_value(hardware(system))?),
                (Task::Clean(_), _) => Report::Cleaned,
                (Task::Erase(_), _) => Report::Erased,
                (Task::Write(_), None) => Report::Written { disk: None },
                (Task::Write(_), Some(message)) => Report::Failed { message },
            })
            .await;
        }
    }
}

/// Asks until the host controller is there to answer.
async fn call_until_answered(request: impl Fn() -> RequestBuilder) -> Response {
    loop {
        match request().send().await {
            Ok(answer) if !answer.status().is_server_error() => return answer,
            _ => sleep(PAUSE).await,
        }
    }
}
