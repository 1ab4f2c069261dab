//! What a spec asks for, and which of that cannot be done.

use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{
        Bmc, BootMode, CLAIM_FINALIZER, CleaningMode, CustomDeploy, Image, ImageFormat, State,
        annotation,
    },
};
use hangar_host_protocol::root_disk;
use hangar_validation::{Problems, bare_metal::BmcAddress};
use kube::ResourceExt;

use super::{
    DiskState, LoginError, Policy,
    annotations::{self, Reboots},
};

/// Go's clients write an empty value for a field that is not set, here and below.
pub(in crate::host) fn bmc(host: &BareMetalHost) -> Option<&Bmc> {
    host.spec.bmc.as_ref().filter(|it| !it.address.is_empty() || !it.credentials_name.is_empty())
}

pub(super) fn image(host: &BareMetalHost) -> Option<&Image> {
    host.spec.image.as_ref().filter(|image| !image.url.is_empty())
}

pub(super) fn custom_deploy(host: &BareMetalHost) -> Option<&CustomDeploy> {
    host.spec.custom_deploy.as_ref().filter(|deploy| !deploy.method.is_empty())
}

pub(super) fn is_live(image: &Image) -> bool {
    image.format == Some(ImageFormat::LiveIso)
}

pub(super) fn is_external(host: &BareMetalHost) -> bool {
    host.spec.externally_provisioned == Some(true)
}

pub(in crate::host) fn stays_on(host: &BareMetalHost) -> bool {
    host.spec.disable_power_off == Some(true)
}

pub(in crate::host) fn boot_mode(host: &BareMetalHost) -> BootMode {
    host.spec.boot_mode.unwrap_or(BootMode::UEFI)
}

/// Whether the host is deleted, and no pool has yet to drain it.
pub(super) fn is_ready_to_delete(host: &BareMetalHost) -> bool {
    host.metadata.deletion_timestamp.is_some()
        && !host.finalizers().iter().any(|name| name == CLAIM_FINALIZER)
}

/// Whether `state` wipes the disks. A second inspection does not make free disks dirty.
pub(super) fn is_cleaned(host: &BareMetalHost, state: State) -> bool {
    host.spec.automated_cleaning_mode == CleaningMode::Metadata
        && (state == State::Deprovisioning || DiskState::of(host) != Some(DiskState::Free))
}

/// The address of a BMC that speaks Redfish.
pub(in crate::host) fn address(host: &BareMetalHost) -> Result<BmcAddress, LoginError> {
    let text = bmc(host).map_or("", |bmc| &bmc.address);
    if text.is_empty() {
        return Err(LoginError::NoAddress);
    }
    let address =
        text.parse::<BmcAddress>().map_err(|error| LoginError::BadAddress(error.to_string()))?;
    if address.is_ipmi() {
        return Err(LoginError::Ipmi);
    }
    Ok(address)
}

pub(super) fn cannot_boot_media(host: &BareMetalHost) -> Option<String> {
    address(host).is_ok_and(|address| address.needs_network_boot()).then(|| {
        "spec.bmc.address needs network boot, which Hangar does not do: change its scheme to \
         redfish-virtualmedia"
            .into()
    })
}

fn cannot_boot(host: &BareMetalHost) -> Option<String> {
    match boot_mode(host) {
        BootMode::Legacy => Some("spec.bootMode legacy is not supported: use UEFI".into()),
        BootMode::UEFI | BootMode::UEFISecureBoot => cannot_boot_media(host),
    }
}

pub(super) fn cannot_boot_agent(host: &BareMetalHost, policy: &Policy) -> Option<String> {
    let ours = &policy.iso_architecture;
    match host.spec.architecture.as_deref() {
        Some(theirs) if !theirs.is_empty() && theirs != ours => {
            Some(format!("spec.architecture is {theirs}, and the host agent runs only on {ours}"))
        }
        _ => cannot_boot(host),
    }
}

pub(super) fn cannot_install(host: &BareMetalHost) -> Option<String> {
    if custom_deploy(host).is_some() {
        return Some("spec.customDeploy is not supported: use spec.image".into());
    }
    let image = image(host)?;
    let scheme = image.url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    let fault = match image.format {
        _ if !matches!(scheme.as_deref(), Some("http" | "https")) => {
            "spec.image.url is not http or https, and nothing else is supported"
        }
        Some(ImageFormat::LiveIso) => return cannot_boot(host),
        Some(ImageFormat::Vdi | ImageFormat::Vmdk) => {
            "spec.image.format is not supported: convert the image to raw or qcow2"
        }
        _ if image.checksum.as_deref().is_none_or(str::is_empty) => {
            "spec.image.checksum is missing: give a digest, or its URL"
        }
        // Without its profile's hints, the image could land on another disk.
        _ => {
            let unknown = root_disk::hints(&host.spec).err();
            return unknown.map(|error| error.to_string()).or_else(|| cannot_boot(host));
        }
    };
    Some(fault.into())
}

/// The fields that are set and have no effect.
pub(super) fn ignored(host: &BareMetalHost) -> Problems {
    let spec = &host.spec;
    let mut problems = Problems::default();
    let image = image(host);
    let has_data = [&spec.user_data, &spec.network_data, &spec.meta_data].map(Option::is_some);
    let annotated = |key| format!("metadata.annotations[{key}]");
    for (is_ignored, path, remedy) in [
        (spec.raid.is_some(), "spec.raid".into(), "build the volumes beforehand"),
        (spec.firmware.is_some(), "spec.firmware".into(), "set the firmware in the BMC"),
        (!spec.taints.is_empty(), "spec.taints".into(), "put taints on the NodePool"),
        (
            !spec.network_interfaces.is_empty(),
            "spec.networkInterfaces".into(),
            "configure the switch beforehand",
        ),
        (custom_deploy(host).is_some(), "spec.customDeploy".into(), "use spec.image"),
        (
            image.is_some_and(|image| image.oci_auth_secret_name.is_some()),
            "spec.image.ociAuthSecretName".into(),
            "serve the image over HTTP",
        ),
        (
            image.is_some_and(is_live) && has_data.contains(&true),
            "spec.userData, networkData and metaData".into(),
            "a live-iso gets no config drive",
        ),
        (
            image.is_some_and(|image| is_live(image) && image.checksum.is_some()),
            "spec.image.checksum".into(),
            "the BMC fetches a live-iso itself",
        ),
        (
            stays_on(host) && (!spec.online || Reboots::all(host).is_held),
            "a request to keep the host off".into(),
            "remove spec.disablePowerOff",
        ),
        (
            annotations::status(host).is_some_and(|status| status.is_err()),
            annotated(annotation::STATUS),
            "correct its JSON",
        ),
        (
            annotations::hardware_details(host).is_some_and(|hardware| hardware.is_err()),
            annotated(annotation::HARDWARE_DETAILS),
            "correct its JSON",
        ),
    ] {
        if is_ignored {
            problems.add(path, format!("is not acted on: {remedy}"));
        }
    }
    problems
}
