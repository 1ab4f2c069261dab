//! Checks the addresses behind the URLs that a spec makes its control plane call.

use std::{net::IpAddr, time::Duration};

use futures::future::join_all;
use hangar_blueprint::{
    isolation::{Destination, destinations, named_service},
    validated::ValidatedCluster,
};
use hangar_controller_kit::release_slot_if_slow;
use hangar_egress::guard_address;
use hangar_validation::Problems;
use tokio::{net::lookup_host, time::timeout};

use super::NetworkWatches;
use crate::validate::Blocked;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns `validated`, unless one of its URLs resolves to somewhere that a tenant may not reach.
pub(crate) async fn check_destinations(
    network: &NetworkWatches,
    validated: ValidatedCluster,
) -> Result<ValidatedCluster, Blocked> {
    let all = destinations(&validated);
    let own = validated.id.control_plane_namespace();
    let answers = release_slot_if_slow(join_all(all.iter().map(resolve))).await;
    let mut problems = Problems::default();
    for (Destination { field, url, .. }, addresses) in all.iter().zip(answers) {
        let host = url.host_str().unwrap_or_default();
        problems.note(field, guard_name(host, &addresses));
        // The cluster's own namespace is allowed. Hangar opens no path into it either, but an admin
        // may add a NetworkPolicy there.
        if let Some((namespace, _)) = named_service(url)
            && namespace != own
            && network.is_reserved(namespace)
        {
            let remedy = "is Hangar's or a control plane's: name a Service in another";
            problems.add(field, format!("the namespace {namespace} {remedy}"));
        }
    }
    problems.or(validated).map_err(Blocked::Invalid)
}

/// A name that does not resolve now has no address to refuse, and may resolve later.
async fn resolve(destination: &Destination) -> Vec<IpAddr> {
    let Some(name) = destination.url.domain() else { return Vec::new() };
    match timeout(LOOKUP_TIMEOUT, lookup_host((name, 0))).await {
        Ok(Ok(found)) => found.map(|socket| socket.ip()).collect(),
        _ => Vec::new(),
    }
}

/// The least address is named, so that the words stay the same whatever the order of the answers.
fn guard_name(name: &str, addresses: &[IpAddr]) -> Result<(), String> {
    let refusals = addresses.iter().filter_map(|&address| guard_address(address).err());
    refusals
        .min()
        .map_or(Ok(()), |why| Err(format!("{name} resolves to a reserved address; {why}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_reserved_address_among_a_names_refuses_it() {
        for (addresses, refused_as) in [
            (&[][..], None),
            (&["10.0.0.7", "2001:db8::7"], None),
            (&["10.0.0.7", "169.254.0.9"], Some("169.254.0.9 is link-local")),
            (&["::ffff:127.0.0.1"], Some("loopback")),
        ] {
            let addresses: Vec<_> = addresses.iter().map(|text| text.parse().unwrap()).collect();
            match (guard_name("login.test", &addresses), refused_as) {
                (Err(why), Some(words)) => assert!(why.contains(words), "{why}"),
                (condition, _) => assert_eq!((condition, refused_as), (Ok(()), None)),
            }
        }
    }
}
