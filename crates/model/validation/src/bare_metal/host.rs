//! The rules for a BareMetalHost.

use hangar_crds::bare_metal_host::{
    BareMetalHost, BareMetalHostSpec, BareMetalHostStatus, BootMode, Hardware, Image, ImageFormat,
    InspectionMode, Interface, OperationalStatus, Raid, State, annotation,
};
use kube::ResourceExt;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{BmcAddress, bmc::Driver, non_empty};
use crate::{Problems, spelling::suggestion, syntax::is_dns_label, validate::duplicate_indexes};

const ADDRESS: &str = "spec.bmc.address";
const BOOT_MAC: &str = "spec.bootMACAddress";
const OWN_DOMAIN: &str = "hangar.dev/";
const OWN_ANNOTATIONS: [&str; 6] = [
    annotation::DISKS,
    annotation::ROOT_DISK,
    annotation::SHARED_DISKS,
    annotation::OWN_DISKS,
    annotation::CLAIMED_FOR,
    annotation::SKIP_ERASE_AFTER,
];

/// What is wrong with the name of a host or of its root device.
#[derive(Debug, PartialEq, thiserror::Error)]
enum NameError {
    #[error("may hold only letters, digits, '.', '_' and '-': choose another")]
    Characters,
    #[error("cannot be a UUID: choose another")]
    Uuid,
    #[error(
        "{0:?} is not directly under /dev or /dev/disk/by-path: give such a path, or use wwn or \
         serialNumber"
    )]
    Device(String),
}

/// What is wrong with one of a host's annotations.
#[derive(Debug, thiserror::Error)]
enum AnnotationError {
    #[error("takes the place of inspection: set inspectionMode to disabled")]
    ReplacesInspection,
    #[error("contradicts spec.inspectionMode: remove one of them")]
    ContradictsMode,
    #[error("has an unknown value: {0}")]
    UnknownValue(&'static str),
    #[error("names a device file: give the disk's WWN, serial number or by-path name")]
    DeviceFile,
    #[error("is not a namespace: name the last tenant, or leave it empty for an unknown one")]
    NotANamespace,
    #[error("is not read on a BareMetalHost: correct or remove it{guess}")]
    UnknownKey { guess: String },
    #[error("cannot be read ({0}): correct its JSON")]
    Json(#[from] serde_json::Error),
    #[error("has the unknown field {0:?}: correct or remove it")]
    UnknownField(String),
}

/// Checks everything about a host that its manifest alone shows.
pub fn validate_host(host: &BareMetalHost) -> Result<(), Problems> {
    let spec = &host.spec;
    let mut problems = Problems::default();
    problems.note("metadata.name", check_name(&host.name_any()));
    if let Some(bmc) =
        address(spec).and_then(|address| problems.note(ADDRESS, BmcAddress::parse(address)))
    {
        check_bmc(host, &bmc, &mut problems);
    }
    if let Some(raid) = &spec.raid {
        check_raid(raid, spec.root_device_hints.is_some(), &mut problems);
    }
    if let Some(name) =
        spec.root_device_hints.as_ref().and_then(|hints| non_empty(&hints.device_name))
    {
        problems.note("spec.rootDeviceHints.deviceName", check_device_name(name));
    }
    if let Some(image) = spec.image.as_ref().filter(|image| !image.url.is_empty()) {
        check_image(image, &mut problems);
    }
    for (path, secret) in [
        ("spec.userData.namespace", &spec.user_data),
        ("spec.networkData.namespace", &spec.network_data),
        ("spec.metaData.namespace", &spec.meta_data),
    ] {
        let namespace = secret.as_ref().and_then(|secret| non_empty(&secret.namespace));
        if namespace.is_some_and(|namespace| Some(namespace) != host.metadata.namespace.as_deref())
        {
            problems.add(path, "is not the host's: put the Secret beside the host");
        }
    }
    if spec.firmware.is_some() {
        problems
            .add("spec.firmware", "is not supported: remove it, and set the firmware in the BMC");
    }
    if spec.disable_power_off == Some(true) && !spec.online {
        problems.add("spec.online", "cannot be false with disablePowerOff: change one of them");
    }
    check_interfaces(&spec.network_interfaces, &mut problems);
    for (key, value) in host.annotations() {
        problems.note(format!("metadata.annotations[{key}]"), check_annotation(host, key, value));
    }
    problems.or(())
}

/// Refuses changes to fields that are immutable in the host's state. [`validate_host`] checks `new`
/// itself.
pub fn validate_host_update(old: &BareMetalHost, new: &BareMetalHost) -> Result<(), Problems> {
    let mut problems = Problems::default();
    let status = old.status.as_ref();
    let state = old.state();
    let is_detached =
        status.and_then(|status| status.operational_status) == Some(OperationalStatus::Detached);

    let may_move = is_detached || matches!(state, State::None | State::Registering);
    if !may_move && address(&old.spec).is_some_and(|was| Some(was) != address(&new.spec)) {
        let remedy = format!("annotate the host with {} first", annotation::DETACHED);
        problems.add(ADDRESS, format!("cannot be changed once the host is registered: {remedy}"));
    }
    let mac = non_empty(&new.spec.boot_mac_address).unwrap_or_default();
    if non_empty(&old.spec.boot_mac_address).is_some_and(|was| !was.eq_ignore_ascii_case(mac)) {
        problems.add(BOOT_MAC, "cannot be changed: restore the old value");
    }
    let is_external = |host: &BareMetalHost| host.spec.externally_provisioned == Some(true);
    if is_external(new) && !is_external(old) && !matches!(state, State::None | State::Available) {
        let why =
            format!("cannot be turned on while the host is {state}: wait until it is available");
        problems.add("spec.externallyProvisioned", why);
    }
    problems.or(())
}

fn address(spec: &BareMetalHostSpec) -> Option<&str> {
    spec.bmc.as_ref().map(|bmc| bmc.address.as_str()).filter(|address| !address.is_empty())
}

fn is_inspection_off(host: &BareMetalHost) -> bool {
    host.spec.inspection_mode == Some(InspectionMode::Disabled)
        || host.annotations().get(annotation::INSPECT).is_some_and(|value| value == "disabled")
}

fn check_name(name: &str) -> Result<(), NameError> {
    if !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
        return Err(NameError::Characters);
    }
    let groups = name.split('-').map(str::len).collect::<Vec<_>>();
    let is_hex = name.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    if is_hex && (groups == [8, 4, 4, 4, 12] || groups == [32]) {
        return Err(NameError::Uuid);
    }
    Ok(())
}

fn check_bmc(host: &BareMetalHost, bmc: &BmcAddress, problems: &mut Problems) {
    let spec = &host.spec;
    if non_empty(&spec.boot_mac_address).is_none() {
        if bmc.driver == Driver::Libvirt {
            problems.add(BOOT_MAC, "is needed with a libvirt address: set it");
        } else if is_inspection_off(host) {
            problems.add(BOOT_MAC, "is needed when inspection is disabled: set it");
        }
    }
    let volumes = spec.raid.as_ref().and_then(|raid| raid.hardware_volumes.as_ref());
    for (path, needs_redfish) in [
        ("spec.bootMode", spec.boot_mode == Some(BootMode::UEFISecureBoot)),
        ("spec.inspectionMode", spec.inspection_mode == Some(InspectionMode::Fast)),
        ("spec.raid.hardwareRAIDVolumes", volumes.is_some_and(|volumes| !volumes.is_empty())),
    ] {
        if needs_redfish && bmc.is_ipmi() {
            problems.add(path, "cannot be done over IPMI: give the BMC's Redfish address");
        }
    }
}

fn check_raid(raid: &Raid, has_hints: bool, problems: &mut Problems) {
    let hardware = raid.hardware_volumes.as_deref().unwrap_or_default();
    let software = raid.software_volumes.as_deref().unwrap_or_default();
    if !hardware.is_empty() && !software.is_empty() {
        problems.add("spec.raid", "has both hardware and software volumes: keep one kind");
    }
    for (index, volume) in hardware.iter().enumerate() {
        let path = format!("spec.raid.hardwareRAIDVolumes[{index}]");
        let Ok(listed @ 1..) = i64::try_from(volume.physical_disks.len()) else { continue };
        if non_empty(&volume.controller).is_none() {
            problems.add(&path, "has physicalDisks but no controller: name it");
        }
        if volume.number_of_physical_disks.is_some_and(|number| number != listed) {
            problems.add(&path, format!("lists {listed} disks: make numberOfPhysicalDisks agree"));
        }
    }
    let roots: Vec<_> = software.iter().filter(|volume| volume.root_volume).collect();
    let mistake = match roots.as_slice() {
        [_, _, ..] => "has more than one rootVolume: keep one",
        [root] if root.level != "1" => "has a rootVolume that cannot be booted: use level 1",
        [_] if has_hints => "has a rootVolume beside rootDeviceHints: keep one of them",
        _ => return,
    };
    problems.add("spec.raid.softwareRAIDVolumes", mistake);
}

fn check_device_name(path: &str) -> Result<(), NameError> {
    match path.strip_prefix("/dev/disk/by-path/").or(path.strip_prefix("/dev/")) {
        Some(name) if !name.is_empty() && !name.contains('/') => Ok(()),
        _ => Err(NameError::Device(path.into())),
    }
}

fn check_image(image: &Image, problems: &mut Problems) {
    let scheme = image.url.split_once("://").filter(|(_, rest)| !rest.is_empty());
    let scheme = scheme.map(|(scheme, _)| scheme.to_ascii_lowercase());
    let has_checksum = non_empty(&image.checksum).is_some();
    match scheme.as_deref() {
        Some("oci") if has_checksum => {
            problems.add("spec.image.checksum", "is not for an OCI image: remove it");
        }
        Some("oci") => {}
        Some("http" | "https" | "ftp" | "gopher") => {
            if !has_checksum && image.format != Some(ImageFormat::LiveIso) {
                problems.add("spec.image.checksum", "is missing: give a digest, or its URL");
            }
        }
        _ => problems.add("spec.image.url", "is not a URL: give one that starts with https://"),
    }
}

fn check_interfaces(interfaces: &[Interface], problems: &mut Problems) {
    let path = |index| format!("spec.networkInterfaces[{index}]");
    for (index, interface) in interfaces.iter().enumerate() {
        if non_empty(&interface.name).is_some() == non_empty(&interface.mac_address).is_some() {
            problems.add(path(index), "needs either a name or a macAddress: give exactly one");
        }
    }
    let identity = |interface: &Interface| {
        non_empty(&interface.name)
            .or(non_empty(&interface.mac_address))
            .map(str::to_ascii_lowercase)
    };
    for index in duplicate_indexes(interfaces, identity) {
        problems.add(path(index), "repeats an earlier interface: remove it");
    }
}

fn check_annotation(host: &BareMetalHost, key: &str, value: &str) -> Result<(), AnnotationError> {
    #[derive(Deserialize)]
    struct Reboot {
        #[serde(default)]
        mode: String,
    }
    let is_reboot = key.split('/').next() == Some(annotation::REBOOT);
    let is_inspected =
        host.spec.inspection_mode.is_some_and(|mode| mode != InspectionMode::Disabled);
    match (key, value) {
        (annotation::STATUS | annotation::HARDWARE_DETAILS | annotation::INSPECT, "") => Ok(()),
        (annotation::STATUS, _) => decode_strictly::<BareMetalHostStatus>(value),
        (annotation::HARDWARE_DETAILS, _) if is_inspection_off(host) => {
            decode_strictly::<Hardware>(value)
        }
        (annotation::HARDWARE_DETAILS, _) => Err(AnnotationError::ReplacesInspection),
        (annotation::INSPECT, "disabled") if is_inspected => Err(AnnotationError::ContradictsMode),
        (annotation::INSPECT, "disabled") => Ok(()),
        (annotation::INSPECT, _) => {
            Err(AnnotationError::UnknownValue("leave it empty, or say disabled"))
        }
        _ if is_reboot && !value.is_empty() => match serde_json::from_str(value) {
            Ok(Reboot { mode }) if matches!(mode.as_str(), "" | "soft" | "hard") => Ok(()),
            _ => Err(AnnotationError::UnknownValue(r#"leave it empty, or say {"mode": "hard"}"#)),
        },
        _ if key.starts_with(OWN_DOMAIN) => check_own_annotation(key, value),
        _ => Ok(()),
    }
}

/// Most of these annotations protect disks from being written. A mistyped one would protect
/// nothing, so it is refused.
fn check_own_annotation(key: &str, value: &str) -> Result<(), AnnotationError> {
    let is_kernel_name =
        |name: &str| name.starts_with("/dev/") && !name.starts_with("/dev/disk/by-path/");
    match key {
        annotation::DISKS if !["to-clean", "free", "in-use"].contains(&value) => {
            Err(AnnotationError::UnknownValue("say to-clean, free or in-use"))
        }
        annotation::SHARED_DISKS | annotation::OWN_DISKS
            if value.split(',').map(str::trim).any(is_kernel_name) =>
        {
            Err(AnnotationError::DeviceFile)
        }
        annotation::SKIP_ERASE_AFTER if !value.is_empty() && !is_dns_label(value) => {
            Err(AnnotationError::NotANamespace)
        }
        _ if OWN_ANNOTATIONS.contains(&key) => Ok(()),
        _ => {
            let name = |key: &'static str| key.trim_start_matches(OWN_DOMAIN);
            let known = OWN_ANNOTATIONS.into_iter().map(name);
            let guess = suggestion(key.trim_start_matches(OWN_DOMAIN), known);
            Err(AnnotationError::UnknownKey { guess })
        }
    }
}

fn decode_strictly<T: Serialize + DeserializeOwned>(text: &str) -> Result<(), AnnotationError> {
    let written: Value = serde_json::from_str(text)?;
    let known = T::deserialize(&written).and_then(serde_json::to_value)?;
    match unknown_field(&written, &known) {
        Some(field) => Err(AnnotationError::UnknownField(field.into())),
        None => Ok(()),
    }
}

/// A field of `written` that is missing from `known`, which is `written` after a round trip through
/// its type.
fn unknown_field<'a>(written: &'a Value, known: &Value) -> Option<&'a str> {
    match (written, known) {
        (Value::Object(written), Value::Object(known)) => {
            written.iter().find_map(|(name, written)| match known.get(name) {
                Some(known) => unknown_field(written, known),
                None => Some(name.as_str()),
            })
        }
        (Value::Array(written), Value::Array(known)) => {
            written.iter().zip(known).find_map(|(written, known)| unknown_field(written, known))
        }
        _ => None,
    }
}
