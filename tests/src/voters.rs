//! Proof that each member of a highly available etcd votes. Its member list is only a claim.

use std::time::Duration;

use anyhow::Result;
use hangar_lab::process::wait_until;
use serde_json::json;

use crate::{Cluster, Object, manifests::config_map};

/// Time for an election, and for the API servers to turn to the other members.
const TIME_TO_WRITE: Duration = Duration::from_secs(90);

impl Cluster {
    /// Keeps a member stopped until its pod is deleted. A deleted pod would be back at once.
    pub fn stop_etcd(&self, pod: &str) -> Result<Object> {
        self.run(&format!("set image {pod} etcd=lab.test/no-such-etcd:1"))?;
        self.until(pod, "its container to stop", |pod| {
            pod.at("/status/containerStatuses/0/state/running").is_null()
        })
    }

    /// Waits for the HostedCluster `name` to settle. Then stops each of its etcd's three members in
    /// turn, and fails unless `guest` takes a write meanwhile.
    pub fn ensure_any_member_can_stop(&self, name: &str, guest: &Self) -> Result<()> {
        let plane = self.control_plane(name);
        self.until(&format!("hostedcluster/{name}"), "etcd to settle", |cluster| {
            cluster.says("EtcdAvailable", "True", "3 of 3")
                && cluster.says("EtcdRecoveryActive", "False", "")
                && cluster.says("Progressing", "False", "")
        })?;
        for pod in ["pod/etcd-0", "pod/etcd-1", "pod/etcd-2"] {
            let stopped = plane.stop_etcd(pod)?;
            let proof =
                config_map("written-without", json!({ "pod": stopped.at("/metadata/uid") }));
            wait_until(&format!("a write without {pod}"), TIME_TO_WRITE, || {
                Ok(guest.apply([proof.clone()]).is_ok())
            })?;
            plane.delete(pod)?;
            plane.until_is(pod, "Ready")?;
        }
        Ok(())
    }
}
