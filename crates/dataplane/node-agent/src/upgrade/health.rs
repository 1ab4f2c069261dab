//! Whether the kubelet that was just started is healthy.

use std::time::Duration;

use hangar_crds::release::Version;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::{Api, Client, Config, config::Kubeconfig};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    BoxError,
    upgrade::{
        Error,
        services::{last_kubelet_error, systemctl},
    },
};

pub(super) const KUBECONFIG: &str = "/var/lib/kubelet/kubeconfig";
const READY_TIMEOUT: Duration = Duration::from_mins(3);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// At the first renewal the Node's status may still be the old kubelet's. By the second it is the
/// new one's.
const LEASE_RENEWALS: usize = 2;

/// Waits until the kubelet has renewed its lease, and its Node is Ready in the `wanted` version.
pub(super) async fn await_kubelet(node: &str, wanted: Option<Version>) -> Result<(), Error> {
    let main_pid = async || systemctl(&["show", "--property=MainPID", "--value", "kubelet"]).await;
    let first_pid = main_pid().await?;
    let deadline = Instant::now() + READY_TIMEOUT;
    let mut renewals = Vec::new();
    loop {
        if first_pid == "0" || main_pid().await? != first_pid {
            return Err(Error::Unhealthy(format!(
                "the kubelet stopped{}",
                last_kubelet_error().await
            )));
        }
        let problem = match timeout(CALL_TIMEOUT, observe(node)).await {
            Ok(Ok((lease, node))) => {
                renewals.push(lease.spec.and_then(|spec| spec.renew_time));
                renewals.dedup();
                let is_renewing = renewals.len() > LEASE_RENEWALS;
                problem(node, wanted)
                    .or((!is_renewing).then(|| "the kubelet does not report to the API".into()))
            }
            Ok(Err(error)) => Some(format!("the API cannot be asked: {error}")),
            Err(_) => Some("the API does not answer".into()),
        };
        match problem {
            None => return Ok(()),
            Some(problem) if Instant::now() > deadline => return Err(Error::Unhealthy(problem)),
            Some(_) => sleep(POLL_INTERVAL).await,
        }
    }
}

/// A client with the kubelet's credentials, so that the pod needs none of its own.
pub(super) async fn client() -> Result<Client, BoxError> {
    let kubeconfig = Kubeconfig::read_from(KUBECONFIG)?;
    Ok(Client::try_from(Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?)?)
}

async fn observe(node: &str) -> Result<(Lease, Node), BoxError> {
    let client = client().await?;
    let lease = Api::namespaced(client.clone(), "kube-node-lease").get(node).await?;
    Ok((lease, Api::all(client).get(node).await?))
}

fn problem(node: Node, wanted: Option<Version>) -> Option<String> {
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
