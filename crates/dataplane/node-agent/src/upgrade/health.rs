//! Whether the kubelet that was just started has come to stay.

use std::time::Duration;

use hangar_crds::release::Version;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::{Api, Client, Config, config::Kubeconfig};
use tokio::time::{Instant, sleep, timeout};

use crate::upgrade::{
    Error,
    services::{last_words, systemctl},
};

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

pub(crate) const KUBECONFIG: &str = "/var/lib/kubelet/kubeconfig";
const PATIENCE: Duration = Duration::from_mins(3);
const INTERVAL: Duration = Duration::from_secs(1);
const CALL_DEADLINE: Duration = Duration::from_secs(5);
/// Its Node's status may still be the old kubelet's at the first, and is its own by the second.
const HEARTBEATS: usize = 2;

/// Waits until the kubelet has renewed its lease, and its Node is Ready in the `wanted` version.
pub(crate) async fn await_kubelet(node: &str, wanted: Option<Version>) -> Result<(), Error> {
    let process = async || systemctl(&["show", "--property=MainPID", "--value", "kubelet"]).await;
    let (first, deadline, mut renewals) = (process().await?, Instant::now() + PATIENCE, Vec::new());
    loop {
        if first == "0" || process().await? != first {
            return Err(Error::Unhealthy(format!("the kubelet stopped{}", last_words().await)));
        }
        let fault = match timeout(CALL_DEADLINE, observe(node)).await {
            Ok(Ok((lease, node))) => {
                renewals.push(lease.spec.and_then(|spec| spec.renew_time));
                renewals.dedup();
                let is_beating = renewals.len() > HEARTBEATS;
                fault(node, wanted)
                    .or((!is_beating).then(|| "the kubelet does not report to the API".into()))
            }
            Ok(Err(error)) => Some(format!("the API cannot be asked: {error}")),
            Err(_) => Some("the API does not answer".into()),
        };
        match fault {
            None => return Ok(()),
            Some(fault) if Instant::now() > deadline => return Err(Error::Unhealthy(fault)),
            Some(_) => sleep(INTERVAL).await,
        }
    }
}

/// As the kubelet itself, so the pod needs no credentials of its own.
pub(crate) async fn client() -> Result<Client, Cause> {
    let kubeconfig = Kubeconfig::read_from(KUBECONFIG)?;
    Ok(Client::try_from(Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?)?)
}

async fn observe(node: &str) -> Result<(Lease, Node), Cause> {
    let client = client().await?;
    let lease = Api::namespaced(client.clone(), "kube-node-lease").get(node).await?;
    Ok((lease, Api::all(client).get(node).await?))
}

fn fault(node: Node, wanted: Option<Version>) -> Option<String> {
    let status = node.status.unwrap_or_default();
    let version = status.node_info.unwrap_or_default().kubelet_version;
    let ready =
        status.conditions.into_iter().flatten().find(|c| c.type_ == "Ready").unwrap_or_default();
    if ready.status != "True" {
        return Some(format!("the Node is not Ready: {}", ready.message.unwrap_or_default()));
    }
    let other = wanted
        .filter(|wanted| !version.starts_with(&format!("v{}.{}.", wanted.major, wanted.minor)));
    other.map(|wanted| format!("the kubelet is {version}, and not {wanted}"))
}
