//! The rules for a Provisioning.

use std::net::IpAddr;

use hangar_crds::provisioning::{NAME, NetworkMode, Provisioning, ProvisioningSpec};
use hangar_egress::guard_address;
use ipnet::IpNet;
use kube::ResourceExt;

use super::{HubPlatform, non_empty};
use crate::Problems;

const IP: &str = "spec.provisioningIP";
const CIDR: &str = "spec.provisioningNetworkCIDR";
const RANGE: &str = "spec.provisioningDHCPRange";
const GATEWAY: &str = "spec.provisioningNetworkGateway";

/// What is wrong with one of a Provisioning's addresses.
#[derive(Debug, PartialEq, thiserror::Error)]
enum SpecError {
    #[error("{0:?} is not an IP address: give one such as 172.22.0.3")]
    NotAnAddress(String),
    #[error("{0:?} is not a network: give one such as 172.22.0.0/24")]
    NotANetwork(String),
    #[error("{address} is outside {network}: choose an address inside it")]
    Outside { address: IpAddr, network: IpNet },
    #[error(
        "a Managed network needs a first and a last address: give them as \
         172.22.0.10,172.22.0.100"
    )]
    NoDhcpRange,
    #[error("{0} is in the DHCP range: choose an address outside it")]
    InDhcpRange(IpAddr),
    #[error("{gateway} is no host's address in {network}: give the router's")]
    NotAHost { gateway: IpAddr, network: IpNet },
    #[error("{0} is also the provisioningIP: give the router's address")]
    GatewayIsHub(IpAddr),
    #[error(
        "must be an http or https URL that ends in .qcow2.gz or .qcow2.xz and ?sha256=<64 \
         digits>: correct it, or remove it"
    )]
    OsUrl,
}

/// Checks a Provisioning against the hub's platform. A hub whose platform cannot provision hosts
/// accepts any mode, and the status then says that it is disabled.
pub fn validate_provisioning(
    provisioning: &Provisioning,
    hub: &HubPlatform,
) -> Result<(), Problems> {
    if provisioning.name_any() != NAME {
        let remedy = format!("a hub has only one Provisioning: name it {NAME}");
        return Err(Problems::one("metadata.name", remedy));
    }
    let spec = &provisioning.spec;
    check_mode(spec, hub)?;

    let mut problems = Problems::default();
    check_network(spec, &mut problems);
    for (index, ip) in spec.external_ips.iter().enumerate() {
        let path = format!("spec.externalIPs[{index}]");
        if let Some(ip) = problems.note(&path, address(ip)) {
            problems.note(path, guard_address(ip));
        }
    }
    if let Some(url) = non_empty(&spec.provisioning_os_download_url) {
        problems.note("spec.provisioningOSDownloadURL", check_os_url(url));
    }
    problems.or(())
}

/// What the Provisioning asks for and Hangar does not do, with what happens instead.
pub fn ignored_in_provisioning(provisioning: &Provisioning) -> Problems {
    const NO_NETWORK_BOOT: &str = "Hangar runs no DHCP or network boot: hosts boot from virtual \
                                   media, on whatever network they have";
    const OWN_AGENT: &str = "hosts boot Hangar's own agent";
    let spec = &provisioning.spec;
    let has_network = spec.network_mode() != NetworkMode::Disabled;
    let has_exporter = spec.prometheus_exporter.as_ref().is_some_and(|exporter| exporter.enabled);
    let has_agent = (spec.unsupported_config_overrides.as_ref())
        .is_some_and(|overrides| non_empty(&overrides.ironic_agent_image).is_some());
    let mut ignored = Problems::default();
    for (field, is_set, instead) in [
        ("provisioningNetwork", has_network, NO_NETWORK_BOOT),
        (
            "provisioningIP",
            !has_network && non_empty(&spec.provisioning_ip).is_some(),
            "the hub is reached at externalIPs, or at its load balancer",
        ),
        ("additionalNTPServers", !spec.additional_ntp_servers.is_empty(), "no clock is set"),
        (
            "provisioningOSDownloadURL",
            non_empty(&spec.provisioning_os_download_url).is_some(),
            "each host downloads the image that it names",
        ),
        (
            "preProvisioningOSDownloadURLs",
            spec.pre_provisioning_os_download_urls.is_some(),
            OWN_AGENT,
        ),
        ("bootIsoSource", spec.boot_iso_source.as_deref() == Some("http"), OWN_AGENT),
        ("unsupportedConfigOverrides", has_agent, OWN_AGENT),
        ("prometheusExporter", has_exporter, "no sensors are read"),
    ] {
        if is_set {
            ignored.add(format!("spec.{field}"), format!("is ignored: {instead}"));
        }
    }
    ignored
}

fn check_mode(spec: &ProvisioningSpec, hub: &HubPlatform) -> Result<(), Problems> {
    let mode = spec.network_mode();
    if mode == NetworkMode::Disabled || *hub == HubPlatform::BareMetal || !hub.is_supported() {
        return Ok(());
    }
    let default =
        if spec.provisioning_network.is_none() { "is empty, which means " } else { "is " };
    let message = format!(
        "{default}{mode:?}, but a hub on platform {hub} shares no network with its hosts for them \
         to boot from: set it to Disabled, and use virtual media"
    );
    Err(Problems::one("spec.provisioningNetwork", message))
}

fn check_network(spec: &ProvisioningSpec, problems: &mut Problems) {
    let mode = spec.network_mode();
    let ip = non_empty(&spec.provisioning_ip);
    let cidr = non_empty(&spec.provisioning_network_cidr);
    if mode == NetworkMode::Disabled && ip.is_none() && cidr.is_none() {
        return;
    }
    let ip = problems.note(IP, address(ip.unwrap_or_default()));
    let gateway = non_empty(&spec.provisioning_network_gateway);
    if mode != NetworkMode::Managed && gateway.is_some() {
        problems.add(GATEWAY, "is only for a Managed network: remove it");
    }
    if mode == NetworkMode::Disabled {
        return;
    }
    let Some(network) = problems.note(CIDR, network(cidr.unwrap_or_default())) else { return };
    let ip = ip.and_then(|ip| problems.note(IP, inside(ip, network)));
    if mode == NetworkMode::Unmanaged {
        return;
    }

    if matches!(network, IpNet::V6(network) if network.prefix_len() < 64) {
        problems.add(CIDR, "is too large for DHCPv6: use a prefix of /64 or longer");
    }
    let range = problems.note(RANGE, dhcp_range(non_empty(&spec.provisioning_dhcp_range), network));
    let outside_range = |address: IpAddr| match range {
        Some((first, last)) if (first..=last).contains(&address) => {
            Err(SpecError::InDhcpRange(address))
        }
        _ => Ok(address),
    };
    if let Some(ip) = ip {
        problems.note(IP, outside_range(ip));
    }
    if let Some(gateway) = gateway {
        let gateway = address(gateway).and_then(|gateway| router(gateway, network, ip));
        problems.note(GATEWAY, gateway.and_then(outside_range));
    }
}

fn address(text: &str) -> Result<IpAddr, SpecError> {
    text.parse().map_err(|_| SpecError::NotAnAddress(text.into()))
}

fn network(text: &str) -> Result<IpNet, SpecError> {
    text.parse().map_err(|_| SpecError::NotANetwork(text.into()))
}

fn inside(address: IpAddr, network: IpNet) -> Result<IpAddr, SpecError> {
    if network.contains(&address) {
        Ok(address)
    } else {
        Err(SpecError::Outside { address, network })
    }
}

fn dhcp_range(text: Option<&str>, network: IpNet) -> Result<(IpAddr, IpAddr), SpecError> {
    let (first, last) = text.and_then(|text| text.split_once(',')).ok_or(SpecError::NoDhcpRange)?;
    let end = |text: &str| inside(address(text.trim())?, network);
    let first = end(first)?;
    let last = end(last)?;
    Ok((first.min(last), first.max(last)))
}

fn router(gateway: IpAddr, network: IpNet, hub: Option<IpAddr>) -> Result<IpAddr, SpecError> {
    let has_reserved_ends = matches!(network, IpNet::V4(network) if network.prefix_len() < 31);
    if has_reserved_ends && [network.network(), network.broadcast()].contains(&gateway) {
        return Err(SpecError::NotAHost { gateway, network });
    }
    if Some(gateway) == hub {
        return Err(SpecError::GatewayIsHub(gateway));
    }
    inside(gateway, network)
}

fn check_os_url(url: &str) -> Result<(), SpecError> {
    let (location, query) = url.split_once('?').unwrap_or((url, ""));
    let is_web = ["http://", "https://"].iter().any(|scheme| location.starts_with(scheme));
    let is_image = [".qcow2.gz", ".qcow2.xz"].iter().any(|end| location.ends_with(end));
    let digest = query.split('&').find_map(|pair| pair.strip_prefix("sha256="));
    if is_web && is_image && digest.is_some_and(|digest| digest.len() == 64) {
        return Ok(());
    }
    Err(SpecError::OsUrl)
}
