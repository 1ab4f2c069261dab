//! Where a platform cannot know a machine's addresses, the first that its kubelet claims are kept.

use std::{net::IpAddr, sync::Arc};

use hangar_crds::Machine;
use ipnet::IpNet;
use kube::ResourceExt;
use serde_json::json;
use tokio::net::lookup_host;

use crate::{Error, cluster::PublishedCluster, machine_api::MachineApi};

/// More than a machine has on one network. Each one pinned is lost to every other machine.
const MAX_ADDRESSES: usize = 4;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("{0} is outside spec.networking.machineNetwork: add the site's DHCP range there")]
    Outside(IpAddr),
    #[error("{0} is pinned to the machine {1}: check the site's DHCP leases")]
    Taken(IpAddr, String),
    #[error("{0} is the address of the cluster's API")]
    Api(IpAddr),
    #[error("it claims more than {MAX_ADDRESSES} addresses")]
    TooMany,
}

/// Records `claimed` as the machine's addresses, or returns why it may not have them.
pub(super) async fn pin(
    machines: &MachineApi<'_>,
    machine: &mut Machine,
    claimed: &[IpAddr],
    published: &PublishedCluster,
) -> Result<Option<Refusal>, Error> {
    // The cache is checked first: a refused request stays pending, and must not take the lock that
    // all clusters share at each reconcile.
    let networks = &published.network.machines;
    let mut others = machines.cached();
    others.retain(|other| other.spec.key != machine.spec.key);
    if let Err(refusal) = check(claimed, networks, &others) {
        return Ok(Some(refusal));
    }
    // The site's balancer may be on the machines' network, and known to us only by name.
    let api = lookup_host((&*published.access.endpoint.host, 0)).await.into_iter().flatten();
    if let Some(address) = api.map(|socket| socket.ip()).find(|address| claimed.contains(address)) {
        return Ok(Some(Refusal::Api(address)));
    }
    let _guard = machines.assignment_lock.lock().await;
    let fresh = machines.fresh().await?;
    if let Some(pinned) = fresh.iter().find(|stored| {
        stored.spec.key == machine.spec.key && !stored.spec.pinned_addresses.is_empty()
    }) {
        machine.clone_from(pinned);
        return Ok(None);
    }
    let refusal = check(claimed, networks, &fresh).err();
    if refusal.is_none() {
        machines.record(machine, json!({ "pinnedAddresses": claimed })).await?;
    }
    Ok(refusal)
}

fn check(claimed: &[IpAddr], networks: &[IpNet], machines: &[Arc<Machine>]) -> Result<(), Refusal> {
    if claimed.len() > MAX_ADDRESSES {
        return Err(Refusal::TooMany);
    }
    claimed.iter().try_for_each(|&address| {
        let holds = |machine: &&Arc<Machine>| {
            let mut reported = machine.status.iter().flat_map(|status| &status.addresses);
            machine.spec.pinned_addresses.contains(&address)
                || reported.any(|text| text.parse() == Ok(address))
        };
        match machines.iter().find(holds) {
            Some(holder) => Err(Refusal::Taken(address, holder.name_any())),
            None if networks.is_empty() => Ok(()),
            None if networks.iter().any(|network| network.contains(&address)) => Ok(()),
            None => Err(Refusal::Outside(address)),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::machine;

    #[test]
    fn an_address_is_pinned_only_within_the_network_and_to_one_machine() {
        let address = |last| IpAddr::from([10, 0, 0, last]);
        let mut other = machine("other");
        other.spec.pinned_addresses.push(address(5));
        other.status.get_or_insert_default().addresses.push(address(6).to_string());
        let networks = ["10.0.0.0/25".parse().unwrap()];
        let machines = [Arc::new(other)];
        let claim = |last| check(&[address(1), address(last)], &networks, &machines);

        assert_eq!(claim(7), Ok(()));
        assert_eq!(claim(200), Err(Refusal::Outside(address(200))));
        assert_eq!(check(&[address(200)], &[], &machines), Ok(()));
        assert_eq!(claim(5), Err(Refusal::Taken(address(5), "other".into())));
        assert_eq!(claim(6), Err(Refusal::Taken(address(6), "other".into())));
        assert_eq!(check(&[1, 2, 3, 4, 7].map(address), &networks, &[]), Err(Refusal::TooMany));
    }
}
