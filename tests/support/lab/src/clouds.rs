//! The clouds that the lab offers. Each is a daemon, `hangar-stand-ins CLOUD`, started on first use.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::network::Network;
use crate::process::{step, wait_until};
use crate::{daemon, paths};

/// The namespace of every example.
pub const NAMESPACE: &str = "clusters";

/// A platform other than KubeVirt that the lab can provide workers on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    /// EC2, simulated by moto.
    Aws,
    /// A simulated Prism Central.
    Nutanix,
    /// PowerVC, simulated by OpenStack's own services.
    PowerVc,
    /// One [server](crate::server), behind a BMC.
    BareMetal,
}

/// What a daemon publishes once it is ready: how to make its platform's example run in the lab.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overlay {
    /// The Secrets and other objects that the cluster needs. They replace the example's namesakes.
    pub objects: Vec<Value>,
    /// A merge patch for the whole HostedCluster.
    pub cluster: Value,
    /// A merge patch for the whole NodePool.
    pub pool: Value,
    /// The zone label of each of the pool's failure domains.
    pub zones: Vec<String>,
}

/// What a cloud holds that Hangar made, and should remove with the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    /// The instances that exist there.
    pub instances: Vec<Instance>,
    /// Ports, disks, stored user data, security groups.
    pub others: Vec<String>,
}

/// An instance, in the words that its Node should carry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Instance {
    /// The `spec.providerID` that its Node should have.
    pub provider_id: String,
    /// The region label that its Node should have, if any.
    pub region: Option<String>,
    /// The zone label that its Node should have, if any.
    pub zone: Option<String>,
    /// The instance type label that its Node should have, if any.
    pub instance_type: Option<String>,
}

/// The address that every cloud serves on.
pub fn address() -> Ipv4Addr {
    Network::MANAGEMENT.gateway()
}

/// Starts the cloud unless it runs already. What it needs must be installed by then.
pub fn start(cloud: Cloud) -> Result<Overlay> {
    let (name, overlay) = (cloud.name(), cloud.overlay_file());
    if !daemon::is_running(name) {
        if cloud.directory().exists() {
            fs::remove_dir_all(cloud.directory())?;
        }
        fs::create_dir_all(cloud.directory())?;
        let cache = format!("{}={}", paths::CACHE_VARIABLE, paths::user_cache()?.display());
        let program = paths::bin().join("hangar-stand-ins").display().to_string();
        daemon::start(name, Path::new("env"), &[cache, program, name.into()])?;
    }
    if !overlay.exists() {
        step(&format!("starting {name}"), || {
            wait_until(name, Duration::from_secs(600), || {
                daemon::check(name).map(|()| overlay.exists())
            })
        })?;
    }
    Ok(serde_json::from_slice(&fs::read(overlay)?)?)
}

/// Asks the running cloud.
pub fn inventory(cloud: Cloud) -> Result<Inventory> {
    let ask = || {
        let socket = UnixStream::connect(cloud.socket())?;
        socket.set_read_timeout(Some(Duration::from_secs(120)))?;
        let answer: Result<Inventory, String> = serde_json::from_reader(socket)?;
        answer.map_err(anyhow::Error::msg)
    };
    ask().with_context(|| format!("cannot ask {} what it holds", cloud.name()))
}

impl Cloud {
    /// Every cloud that the lab offers.
    pub const ALL: [Self; 4] = [Self::Aws, Self::Nutanix, Self::PowerVc, Self::BareMetal];

    /// Its name on the command line, such as `powervc`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Aws => "aws",
            Self::Nutanix => "nutanix",
            Self::PowerVc => "powervc",
            Self::BareMetal => "baremetal",
        }
    }

    /// The daemon's own files. It starts empty, and goes with the lab.
    pub fn directory(self) -> PathBuf {
        paths::state("clouds").join(self.name())
    }

    /// Where the daemon puts its [`Overlay`].
    pub fn overlay_file(self) -> PathBuf {
        self.directory().join("overlay.json")
    }

    /// Where the daemon answers each connection with its [`Inventory`], or the text of an error.
    pub fn socket(self) -> PathBuf {
        self.directory().join("holdings.sock")
    }
}

impl FromStr for Cloud {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = Self::ALL.into_iter().find(|cloud| cloud.name() == name);
        known.with_context(|| format!("the clouds are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl Overlay {
    /// The objects of the manifest at `example`, as the lab needs them.
    pub fn on(&self, example: &Path) -> Result<Vec<Value>> {
        let text = fs::read_to_string(example).with_context(|| example.display().to_string())?;
        let identity = |object: &Value| {
            ["/kind", "/metadata/name"].map(|pointer| object.pointer(pointer).cloned())
        };
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(&text)?;
        objects.retain(|object| self.objects.iter().all(|own| identity(own) != identity(object)));
        let patched = objects.into_iter().map(|object| match object.get("kind") {
            Some(kind) if kind == "HostedCluster" => merged(object, self.cluster.clone()),
            Some(kind) if kind == "NodePool" => merged(object, self.pool.clone()),
            _ => object,
        });
        let placed =
            |own: &Value| merged(own.clone(), json!({ "metadata": { "namespace": NAMESPACE } }));
        Ok(patched.chain(self.objects.iter().map(placed)).collect())
    }
}

/// Applies `changes` as a JSON merge patch.
pub fn merged(mut base: Value, changes: Value) -> Value {
    let (Value::Object(fields), Value::Object(changes)) = (&mut base, &changes) else {
        return changes;
    };
    for (name, change) in changes {
        let value = merged(fields.remove(name).unwrap_or_default(), change.clone());
        fields.extend((!value.is_null()).then(|| (name.clone(), value)));
    }
    base
}
