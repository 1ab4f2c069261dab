//! Taking parts of the lab's management cluster away from the highly available cluster `one`.

use anyhow::Result;
use hangar_lab::{Machine, process::wait_until, product::NAMESPACE};

use crate::{Cluster, Object, cluster::WAIT_TIMEOUT};

/// The only node of its zone.
pub const LOST: &str = "node-c";

/// Management nodes without power. It comes back also if the scenario fails.
pub struct PowerCut(Vec<Machine>);

impl PowerCut {
    /// Powers off the lab machines with these names.
    pub fn of(nodes: &[&str]) -> Result<Self> {
        let cut = Self(nodes.iter().map(|name| Machine::find(name)).collect::<Result<_>>()?);
        cut.0.iter().try_for_each(Machine::power_off)?;
        Ok(cut)
    }
}

impl Drop for PowerCut {
    fn drop(&mut self) {
        if let Err(error) = self.0.iter().try_for_each(Machine::power_on) {
            eprintln!("the lab has lost a node: {error:#}");
        }
    }
}

/// Hangar and the lab's DNS have one replica each, which Kubernetes would move only after minutes.
pub fn vacate(clusters: &Cluster, node: &str) -> Result<()> {
    clusters.run(&format!("drain {node} --ignore-daemonsets --delete-emptydir-data --force"))?;
    let back = until_hangar_is_back(clusters);
    clusters.run(&format!("uncordon {node}")).and(back)
}

/// Waits until every Deployment of Hangar and of `kube-system` is available.
pub fn until_hangar_is_back(clusters: &Cluster) -> Result<()> {
    wait_until("Hangar and DNS to be available", WAIT_TIMEOUT, || {
        let wait = "wait --for=condition=Available deployments --all --timeout=20s";
        Ok([NAMESPACE, "kube-system"].iter().all(|place| clusters.within(place).run(wait).is_ok()))
    })
}

/// Waits until the cluster has all three etcd members, and every component is up to date.
pub fn until_settled(clusters: &Cluster) -> Result<()> {
    let is_whole = |cluster: &Object| {
        cluster.says("EtcdAvailable", "True", "3 of 3")
            && cluster.says("Progressing", "False", "up to date")
    };
    clusters.until("hostedcluster/one", "every replica", is_whole).map(drop)
}
