//! Approves a kubelet's certificates: only for its own name and addresses, and only when it asks.

use std::net::IpAddr;

use hangar_blueprint::user_data::BootstrapToken;
use hangar_cloud::{Addresses, Instance};
use hangar_controller_kit::guest::Guest;
use hangar_crds::Machine;
use hangar_pki::Name;
use hangar_validation::Network;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::pinning;
use crate::{
    Error,
    cluster::PublishedCluster,
    guest::{GuestWatches, NODE_USER, PendingRequest},
    machine_api::MachineApi,
};

const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";

/// What a machine may ask for.
struct AllowedIdentity {
    name: String,
    /// The user of its token, until it has registered.
    token_user: Option<String>,
    addresses: Vec<IpAddr>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum Refusal {
    #[error("it is not for a kubelet's certificate")]
    Kind,
    #[error("it does not come from this machine")]
    Requester,
    #[error("it names {0}, which is not known to be this machine's")]
    Name(String),
    #[error(transparent)]
    Pinning(#[from] pinning::Refusal),
}

/// Approves the machine's pending requests, and returns why one was not approved, if any. That one
/// stays pending: the platform may yet report its address, or an admin may approve it.
pub(super) async fn approve_requests(
    machines: &MachineApi<'_>,
    machine: &mut Machine,
    instance: &Instance,
    published: &PublishedCluster,
    guest: &Guest<GuestWatches>,
) -> Result<Option<String>, Error> {
    let name = machine.node_name();
    let mut refused = None;
    for pending in guest.requests.values().iter().filter(|pending| pending.node == name) {
        let refusal = match &instance.addresses {
            Addresses::Reported(reported) => {
                allowed_identity(machine, reported, published).check(pending).err()
            }
            Addresses::Unknown => check_and_pin(machines, machine, pending, published).await?,
        };
        match refusal {
            None => approve(guest, pending).await?,
            Some(Refusal::Requester) => {
                tracing::warn!(request = pending.name, "another user asks for this machine's name")
            }
            Some(refusal) => {
                refused = Some(format!("the certificate request {} waits: {refusal}", pending.name))
            }
        }
    }
    Ok(refused)
}

/// For a platform that knows no addresses. Returns why the request is refused, if it is.
async fn check_and_pin(
    machines: &MachineApi<'_>,
    machine: &mut Machine,
    pending: &PendingRequest,
    published: &PublishedCluster,
) -> Result<Option<Refusal>, Error> {
    let addresses = pending.request.names.iter().filter_map(|name| match name {
        Name::Address(address) => Some(*address),
        _ => None,
    });
    let claimed: Vec<_> = addresses.collect();
    if machine.spec.pinned_addresses.is_empty() && !claimed.is_empty() {
        // Only a request that is right in every other way may pin anything.
        if let Err(refusal) = allowed_identity(machine, &claimed, published).check(pending) {
            return Ok(Some(refusal));
        }
        if let Some(refusal) = pinning::pin(machines, machine, &claimed, published).await? {
            return Ok(Some(refusal.into()));
        }
    }
    Ok(allowed_identity(machine, &machine.spec.pinned_addresses, published).check(pending).err())
}

fn allowed_identity(
    machine: &Machine,
    addresses: &[IpAddr],
    published: &PublishedCluster,
) -> AllowedIdentity {
    // A platform may repeat addresses that the worker itself claims.
    let is_safe =
        |&a: &IpAddr| !could_be_the_api(a, &published.network, &published.access.endpoint.host);
    AllowedIdentity {
        name: machine.node_name(),
        token_user: (!machine.spec.registered).then(|| BootstrapToken::user(machine)),
        addresses: addresses.iter().copied().filter(is_safe).collect(),
    }
}

/// Kubelets' certificates come from the CA that the API's clients trust, so none may name the API.
fn could_be_the_api(address: IpAddr, network: &Network, published_host: &str) -> bool {
    let address = address.to_canonical();
    address.is_loopback()
        || address == network.node_local_api
        || published_host.parse() == Ok(address)
        || network.services.iter().any(|range| range.contains(&address))
}

impl AllowedIdentity {
    fn check(&self, pending: &PendingRequest) -> Result<(), Refusal> {
        let user = format!("{NODE_USER}{}", self.name);
        let is_client = pending.signer == CLIENT_SIGNER;
        let is_by_token = is_client && self.token_user.as_ref() == Some(&pending.requester);
        if pending.requester != user && !is_by_token {
            return Err(Refusal::Requester);
        }
        let purpose = if is_client { "client auth" } else { "server auth" };
        let is_usual =
            |usage: &String| [purpose, "digital signature", "key encipherment"].contains(&&**usage);
        if !(is_client || pending.signer == SERVING_SIGNER)
            || !pending.request.is_for(&user, "system:nodes")
            || !pending.usages.iter().all(is_usual)
            || is_client && !pending.request.names.is_empty()
        {
            return Err(Refusal::Kind);
        }
        pending.request.names.iter().try_for_each(|name| match name {
            Name::Dns(name) if *name == self.name => Ok(()),
            Name::Address(address) if self.addresses.contains(address) => Ok(()),
            Name::Dns(name) => Err(Refusal::Name(name.chars().take(253).collect())),
            Name::Address(address) => Err(Refusal::Name(address.to_string())),
            Name::Other => Err(Refusal::Kind),
        })
    }
}

async fn approve(guest: &Guest<GuestWatches>, pending: &PendingRequest) -> kube::Result<()> {
    let approval = json!({
        "type": "Approved",
        "status": "True",
        "reason": "HangarMachine",
        "message": "The request matches its Machine.",
    });
    // The version ties the approval to the request that was checked, not just to its name.
    let patch = json!({
        "metadata": { "resourceVersion": pending.resource_version },
        "status": { "conditions": [approval] },
    });
    let requests = Api::<CertificateSigningRequest>::all(guest.client());
    match requests
        .patch_approval(&pending.name, &PatchParams::default(), &Patch::Merge(patch))
        .await
    {
        Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => Ok(()),
        approved => approved
            .map(|_| tracing::info!(request = pending.name, signer = pending.signer, "approved")),
    }
}

#[cfg(test)]
mod tests {
    use hangar_pki::SigningRequest;

    use super::*;

    const TOKEN: &str = "system:bootstrap:abcdef";
    const KUBELET: &str = "system:node:worker";

    fn request(signer: &str, requester: &str, names: &[&str]) -> PendingRequest {
        let purpose = if signer == CLIENT_SIGNER { "client auth" } else { "server auth" };
        PendingRequest {
            name: "csr-1".into(),
            resource_version: None,
            node: "worker".into(),
            requester: requester.into(),
            signer: signer.into(),
            usages: vec!["digital signature".into(), purpose.into()],
            request_size: 0,
            request: SigningRequest::new(
                KUBELET,
                "system:nodes",
                names.iter().map(|&name| name.into()).collect(),
            ),
        }
    }

    fn check(has_registered: bool, pending: &PendingRequest) -> Result<(), Refusal> {
        let token_user = (!has_registered).then(|| TOKEN.into());
        AllowedIdentity { name: "worker".into(), token_user, addresses: vec![[10, 0, 0, 5].into()] }
            .check(pending)
    }

    #[test]
    fn a_token_gets_one_client_certificate_and_the_kubelet_renews_it() {
        assert_eq!(check(false, &request(CLIENT_SIGNER, TOKEN, &[])), Ok(()));
        assert_eq!(check(true, &request(CLIENT_SIGNER, KUBELET, &[])), Ok(()));
        for (has_registered, signer, requester) in [
            (true, CLIENT_SIGNER, TOKEN),
            (false, SERVING_SIGNER, TOKEN),
            (false, CLIENT_SIGNER, "system:bootstrap:others"),
            (true, CLIENT_SIGNER, "system:node:other"),
        ] {
            assert_eq!(
                check(has_registered, &request(signer, requester, &[])),
                Err(Refusal::Requester)
            );
        }
    }

    #[test]
    fn a_serving_certificate_holds_only_the_machines_own_names() {
        let serving = |names| check(true, &request(SERVING_SIGNER, KUBELET, names));
        assert_eq!(serving(&["worker", "10.0.0.5"]), Ok(()));
        assert_eq!(serving(&["worker", "kubernetes"]), Err(Refusal::Name("kubernetes".into())));
        assert_eq!(serving(&["172.20.0.1"]), Err(Refusal::Name("172.20.0.1".into())));
    }

    #[test]
    fn no_address_of_the_api_counts_as_a_machines() {
        let network = Network::parse(&Default::default()).unwrap();
        let is_api =
            |address: &str| could_be_the_api(address.parse().unwrap(), &network, "192.0.2.1");
        assert!(
            ["192.0.2.1", "::ffff:192.0.2.1", "172.31.0.1", "172.20.0.1", "127.0.0.1"].map(is_api)
                == [true; 5]
        );
        assert!(!is_api("10.0.0.5"));
    }

    #[test]
    fn nothing_but_a_kubelets_certificate_is_approved() {
        let plain = request(CLIENT_SIGNER, KUBELET, &[]);
        for pending in [
            request("kubernetes.io/kube-apiserver-client", KUBELET, &[]),
            request(CLIENT_SIGNER, KUBELET, &["worker"]),
            PendingRequest {
                request: SigningRequest::new(KUBELET, "system:masters", vec![]),
                ..plain.clone()
            },
            PendingRequest { usages: vec!["cert sign".into()], ..plain.clone() },
        ] {
            assert_eq!(check(true, &pending), Err(Refusal::Kind), "{pending:?}");
        }
    }
}
