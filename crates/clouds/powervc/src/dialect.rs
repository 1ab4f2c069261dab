//! All that sets PowerVC apart from other OpenStack clouds.

use hangar_cloud::{Addresses, Error, State};
use serde_json::{Value, json};

use crate::{
    image::ova::Disk,
    openstack::{
        Client,
        glance::Image,
        neutron::Subnet,
        nova::{Flavor, Server},
    },
};

/// The site's own DHCP server gives a machine its address, whatever Neutron has noted for its port.
pub(crate) const ADDRESSES: Addresses = Addresses::Unknown;

/// There is no metadata service for a machine to get its user data from.
pub(crate) const CONFIG_DRIVE: bool = true;

/// PowerVC has no security groups, allowed address pairs or DHCP options, so these are not even
/// sent empty.
pub(crate) fn port(name: &str, subnet: &Subnet) -> Value {
    json!({
        "name": name,
        "network_id": subnet.network_id,
        "fixed_ips": [{ "subnet_id": subnet.id }],
    })
}

/// A compute template is a flavor.
pub(crate) async fn compute_template(client: &Client, name: &str) -> Result<Flavor, Error> {
    let (named, others): (Vec<_>, Vec<_>) =
        client.flavors().await?.into_iter().partition(|flavor| flavor.name == name);
    let choices = others.iter().map(|flavor| &flavor.name);
    let unknown = || unknown("computeTemplate", "compute template", name, choices);
    named.into_iter().next().ok_or_else(unknown)
}

/// A host group is an availability zone.
pub(crate) async fn check_host_groups(client: &Client, wanted: &[String]) -> Result<(), Error> {
    if wanted.is_empty() {
        return Ok(());
    }
    let groups = client.availability_zones().await?;
    match wanted.iter().find(|name| !groups.contains(name)) {
        Some(name) => Err(unknown("zones", "host group", name, groups.iter())),
        None => Ok(()),
    }
}

fn unknown<'a>(
    field: &str,
    kind: &str,
    name: &str,
    choices: impl Iterator<Item = &'a String>,
) -> Error {
    let choices: Vec<_> = choices.collect();
    Error::invalid(format!(
        "spec.platform.powervc.{field}: PowerVC has no {kind} {name:?}: use one of {choices:?}"
    ))
}

/// What IBM's image API asks of an image. Little-endian POWER is `ppc64` there, too.
pub(crate) fn image_properties(disk: &Disk) -> Vec<(&'static str, Value)> {
    // These are CIM's numbers, except that IBM's pvsadm takes 64-bit RHEL's for CoreOS.
    let distribution = match disk.system {
        Some(80) => "coreos",
        Some(82..=85) => "sles",
        Some(93 | 94) => "ubuntu",
        _ => "rhel",
    };
    vec![
        ("architecture", "ppc64".into()),
        ("endianness", "little-endian".into()),
        ("hypervisor_type", "phyp".into()),
        ("os_distro", distribution.into()),
        ("root_device_name", "/dev/sda".into()),
        ("min_disk", disk.size.div_ceil(1 << 30).into()),
    ]
}

/// What an image says that it is for, if that is not ppc64le.
pub(crate) fn foreign_architecture(image: &Image) -> Option<&str> {
    let architecture = image.property("architecture").filter(|name| !is_power(name));
    architecture.or(image.property("endianness").filter(|order| *order == "big-endian"))
}

pub(crate) fn is_power(architecture: &str) -> bool {
    matches!(architecture, "ppc64" | "ppc64le")
}

pub(crate) fn state(server: &Server) -> State {
    let fault = server.fault.as_ref().map_or("no reason is given", |fault| fault.message.trim());
    match &*server.status {
        _ if server.is_being_deleted() => State::Changing("being deleted".into()),
        // A partition keeps running while it moves to another host.
        "ACTIVE" | "MIGRATING" => State::Running,
        "ERROR" if fault.contains("No valid host") => State::Stuck(format!(
            "PowerVC has no host for it ({fault}): free processors and memory in its host group, \
             or use a smaller compute template, and delete the Machine"
        )),
        "ERROR" => State::Stuck(format!("PowerVC reports an error ({fault}): delete the Machine")),
        status @ ("SHUTOFF" | "PAUSED" | "SUSPENDED") => {
            State::Stuck(format!("it is {status}: start it in PowerVC, or delete the Machine"))
        }
        status => State::Changing(status.into()),
    }
}
