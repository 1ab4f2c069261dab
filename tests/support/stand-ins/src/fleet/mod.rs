//! Everything around a management API server that a fleet needs, in one process and on loopback.
//!
//! ```text
//! Deployments ─▶ pods ─▶ a guest's etcd and API ◀─ kubelets ◀─ VMs ◀─ an infrastructure cluster
//! ```

mod api;
mod guest;
mod infrastructure;
mod kubelet;
mod objects;
mod pods;
mod serve;

use std::{collections::BTreeMap, fs, net::Ipv4Addr, path::Path, sync::Arc};

use anyhow::{Context, Result};
use kube::Client;
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;

pub use self::{guest::Guest, infrastructure::Infrastructure, objects::Objects};

/// By their control plane namespace, which is also that of their VMs.
type Guests = Arc<BTreeMap<String, Arc<Guest>>>;

/// It stops when it is dropped.
pub struct Fleet {
    /// The cluster that runs every pool's VMs.
    pub infrastructure: Infrastructure,
    guests: Guests,
    etc: TempDir,
    _pods: AbortOnDropHandle<()>,
}

impl Fleet {
    /// For the clusters that will have these control plane namespaces.
    pub async fn start(management: Client, namespaces: &[String]) -> Result<Self> {
        // Ports are fixed, so each guest has an address, in a range that another fleet is unlikely to.
        let first = Ipv4Addr::new(127, fastrand::u8(64..), fastrand::u8(..224), 1).to_bits();
        let addresses = (first..).map(Ipv4Addr::from_bits);
        let guests = namespaces.iter().cloned().zip(addresses.map(Guest::new));
        let guests: Guests = Arc::new(guests.collect());

        let line = |(namespace, guest): (_, &Arc<Guest>)| {
            format!("{} kube-apiserver.{namespace}.svc\n", guest.address)
        };
        let etc = TempDir::new()?;
        fs::write(etc.path().join("hosts"), String::from_iter(guests.iter().map(line)))?;
        fs::write(etc.path().join("nsswitch.conf"), "hosts: files\n")?;
        let pods = tokio::spawn(pods::play(management, Arc::clone(&guests)));
        let infrastructure = Infrastructure::start(Arc::clone(&guests)).await?;
        Ok(Self { infrastructure, guests, etc, _pods: AbortOnDropHandle::new(pods) })
    }

    /// Files for a controller's `/etc`, by which it finds the guests and asks no name server.
    pub fn etc(&self) -> &Path {
        self.etc.path()
    }

    /// The guest whose control plane is in `namespace`.
    pub fn guest(&self, namespace: &str) -> Result<&Guest> {
        Ok(self.guests.get(namespace).with_context(|| format!("{namespace} has no guest"))?)
    }

    /// How many writes the guests and the infrastructure cluster have been asked for.
    pub fn writes(&self) -> u64 {
        let guests = self.guests.values().map(|guest| guest.objects.writes());
        guests.sum::<u64>() + self.infrastructure.objects.writes()
    }
}
