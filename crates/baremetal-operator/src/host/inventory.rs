//! Limits the size of the hardware inventory, and recognises virtual machines in it.

use hangar_crds::bare_metal_host::{DiskHints, Hardware, Nic};
use hangar_host_protocol::disks::MAX_TEXT;

const MAX_DEVICES: usize = 128;
const MAX_NAMES: usize = 8;
const MAX_FLAGS: usize = 400;

/// `hardware`, cut down to what a status can always hold.
pub(super) fn bounded(mut hardware: Hardware) -> Hardware {
    let Hardware { hostname, system_vendor, firmware, cpu, nics, storage, .. } = &mut hardware;
    cut([hostname]);
    if let Some(it) = system_vendor {
        cut([&mut it.manufacturer, &mut it.product_name, &mut it.serial_number]);
    }
    if let Some(bios) = firmware.as_mut().and_then(|firmware| firmware.bios.as_mut()) {
        cut([&mut bios.vendor, &mut bios.version, &mut bios.date]);
    }
    if let Some(cpu) = cpu {
        cut([&mut cpu.arch, &mut cpu.model]);
        cut_list(&mut cpu.flags, MAX_FLAGS);
    }
    nics.truncate(MAX_DEVICES);
    nics.iter_mut().for_each(bound_nic);
    storage.truncate(MAX_DEVICES);
    for disk in storage {
        cut([&mut disk.name, &mut disk.hctl, &mut disk.model, &mut disk.vendor, &mut disk.wwn]);
        cut([
            &mut disk.serial_number,
            &mut disk.wwn_vendor_extension,
            &mut disk.wwn_with_extension,
        ]);
        cut_list(&mut disk.alternate_names, MAX_NAMES);
    }
    hardware
}

/// Whether hints that an agent sent are short enough for a status, and valid there.
pub(super) fn is_bounded(hints: &DiskHints) -> bool {
    serde_json::json!(hints).to_string().len() <= 8 * MAX_TEXT
        && hints.min_size_gigabytes.is_none_or(|size| size >= 0)
}

fn bound_nic(nic: &mut Nic) {
    let is_tag = |id: &i32| (0..=4094).contains(id);
    cut([&mut nic.name, &mut nic.model, &mut nic.mac, &mut nic.ip, &mut nic.pci_address]);
    nic.vlan_id = nic.vlan_id.filter(is_tag);
    nic.vlans.retain(|vlan| vlan.id.as_ref().is_none_or(is_tag));
    nic.vlans.truncate(MAX_NAMES);
    cut(nic.vlans.iter_mut().map(|vlan| &mut vlan.name));
    if let Some(lldp) = &mut nic.lldp {
        cut([&mut lldp.switch_id, &mut lldp.switch_system_name, &mut lldp.port_id]);
    }
}

fn cut<'a>(texts: impl IntoIterator<Item = &'a mut Option<String>>) {
    texts.into_iter().flatten().for_each(cut_text);
}

fn cut_list(texts: &mut Vec<String>, most: usize) {
    texts.truncate(most);
    texts.iter_mut().for_each(cut_text);
}

/// Control characters go too, since JSON makes six bytes of each.
fn cut_text(text: &mut String) {
    text.retain(|c| !c.is_control());
    text.truncate(text.floor_char_boundary(MAX_TEXT));
}

/// The hypervisor whose guest the server is, by the names that it puts in its guests' SMBIOS.
pub(super) fn hypervisor(hardware: &Hardware) -> Option<&'static str> {
    let vendor = hardware.system_vendor.as_ref()?;
    let maker = vendor.manufacturer.as_deref().unwrap_or_default();
    let product = vendor.product_name.as_deref().unwrap_or_default();
    match (maker, product) {
        // Nutanix also sells real servers, whose names start with NX.
        ("Nutanix", _) if !product.starts_with("NX") => Some("Nutanix"),
        ("VMware, Inc.", _) => Some("VMware"),
        ("QEMU" | "KubeVirt" | "oVirt", _)
        | (_, "KVM" | "OpenStack Compute" | "OpenStack Nova") => Some("KVM"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn hardware(json: Value) -> Hardware {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn guests_are_told_from_servers() {
        for (maker, product, expected) in [
            ("Nutanix", "AHV", Some("Nutanix")),
            ("Nutanix", "NX-3060-G7", None),
            ("VMware, Inc.", "VMware7,1", Some("VMware")),
            ("QEMU", "Standard PC (Q35 + ICH9, 2009)", Some("KVM")),
            ("Red Hat", "KVM", Some("KVM")),
            ("Dell Inc.", "PowerEdge R750", None),
        ] {
            let vendor = json!({ "manufacturer": maker, "productName": product });
            assert_eq!(hypervisor(&hardware(json!({ "systemVendor": vendor }))), expected);
        }
    }

    #[test]
    fn the_largest_inventory_fits_in_an_object() {
        let long = "€".repeat(100);
        let texts = |keys: &str| -> Value { keys.split(' ').map(|key| (key, &*long)).collect() };
        let mut nic = texts("name model mac ip pciAddress");
        nic["vlanId"] = json!(4095);
        nic["vlans"] = json!(vec![texts("name"); 20]);
        nic["lldp"] = texts("switchID switchSystemName portID");
        let mut disk = texts("name hctl model vendor serialNumber wwn wwnWithExtension");
        disk["alternateNames"] = json!(vec![&long; 20]);
        let cpu = json!({ "flags": vec![&long; 1000] });
        let all = json!({ "nics": vec![nic; 200], "storage": vec![disk; 200], "cpu": cpu });

        let bounded = bounded(hardware(all));
        assert_eq!(bounded.nics[0].vlan_id, None);
        assert!(json!(bounded).to_string().len() < 700_000);
    }
}
