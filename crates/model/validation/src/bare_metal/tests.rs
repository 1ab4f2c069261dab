use hangar_crds::{BareMetalHost, Provisioning, bare_metal_host::annotation, provisioning::NAME};
use serde_json::{Value, json};

use super::*;

const REDFISH: &str = "redfish-virtualmedia://bmc/redfish/v1/Systems/1";
const MAC: &str = "52:54:00:0a:0b:0c";

fn over(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap());
    base
}

fn bmc(address: &str) -> Value {
    json!({ "address": address, "credentialsName": "login" })
}

fn host(spec: Value) -> BareMetalHost {
    let spec = over(json!({ "online": true, "bmc": bmc(REDFISH) }), spec);
    let metadata = json!({ "name": "one", "namespace": "racks" });
    serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
}

fn provisioning(spec: Value) -> Provisioning {
    Provisioning::new(NAME, serde_json::from_value(spec).unwrap())
}

/// An empty `expected` stands for no problem.
#[track_caller]
fn expect(outcome: Result<(), crate::Problems>, expected: &str) {
    match outcome {
        Err(problems) if !expected.is_empty() => problems.assert_only(expected),
        outcome => assert!(outcome.is_ok() && expected.is_empty(), "{outcome:?}, not {expected:?}"),
    }
}

#[test]
fn a_hosts_spec_is_checked() {
    let image = |image: Value| json!({ "image": image });
    let device = |name: &str| json!({ "rootDeviceHints": { "deviceName": name } });
    let hardware = |volume| json!({ "raid": { "hardwareRAIDVolumes": [over(json!({ "level": "1" }), volume)] } });
    let software = |volumes: Value| json!({ "raid": { "softwareRAIDVolumes": volumes } });
    let root = |level: &str| json!({ "level": level, "rootVolume": true });
    let interfaces = |list: Value| json!({ "networkInterfaces": list });
    let ipmi = |spec| over(json!({ "bmc": bmc("ipmi://bmc") }), spec);
    for (spec, expected) in [
        (json!({}), ""),
        (json!({ "bmc": bmc("") }), ""),
        (json!({ "bmc": bmc("https://bmc") }), "spec.bmc.address: \"https\" is not a kind"),
        (json!({ "bmc": bmc("libvirt://bmc") }), "needed with a libvirt address"),
        (json!({ "inspectionMode": "disabled" }), "needed when inspection is disabled"),
        (json!({ "inspectionMode": "fast", "bootMode": "UEFISecureBoot" }), ""),
        (ipmi(json!({ "bootMode": "UEFISecureBoot" })), "spec.bootMode: cannot be done over IPMI"),
        (ipmi(json!({ "inspectionMode": "fast" })), "spec.inspectionMode: cannot be done"),
        (ipmi(hardware(json!({}))), "hardwareRAIDVolumes: cannot be done"),
        (hardware(json!({ "physicalDisks": ["a"] })), "no controller"),
        (
            hardware(
                json!({ "physicalDisks": ["a"], "controller": "c", "numberOfPhysicalDisks": 2 }),
            ),
            "lists 1 disks",
        ),
        (software(json!([root("1")])), ""),
        (software(json!([root("0")])), "use level 1"),
        (software(json!([root("1"), root("1")])), "more than one rootVolume"),
        (over(software(json!([root("1")])), device("/dev/sda")), "beside rootDeviceHints"),
        (device("/dev/disk/by-path/pci-0000:00:1f.2-ata-1"), ""),
        (device("/dev/disk/by-id/wwn-1"), "not directly under /dev"),
        (device("sda"), "not directly under /dev"),
        (image(json!({ "url": "" })), ""),
        (image(json!({ "url": "http://a/b.iso", "format": "live-iso" })), ""),
        (image(json!({ "url": "http://a/b.raw" })), "checksum: is missing"),
        (image(json!({ "url": "file:///b.raw", "checksum": "1" })), "url: is not a URL"),
        (image(json!({ "url": "oci://a/b", "checksum": "1" })), "not for an OCI image"),
        (json!({ "userData": { "name": "a", "namespace": "racks" } }), ""),
        (json!({ "metaData": { "name": "a", "namespace": "other" } }), "is not the host's"),
        (json!({ "firmware": {} }), "spec.firmware"),
        (json!({ "online": false, "disablePowerOff": true }), "spec.online"),
        (interfaces(json!([{ "name": "eno1" }, { "macAddress": MAC }])), ""),
        (interfaces(json!([{ "name": "eno1", "macAddress": MAC }])), "exactly one"),
        (interfaces(json!([{ "name": "eno1" }, { "name": "ENO1" }])), "[1]: repeats"),
    ] {
        expect(validate_host(&host(spec)), expected);
    }
}

#[test]
fn a_host_is_not_named_by_a_uuid() {
    let mut host = host(json!({}));
    host.metadata.name = Some("11111111-1111-4111-8111-111111111111".into());
    expect(validate_host(&host), "cannot be a UUID");
}

#[test]
fn a_hosts_annotations_are_checked() {
    use annotation::*;
    for (mode, key, value, expected) in [
        ("agent", STATUS, r#"{"provisioning":{"ID":"","state":"provisioned"}}"#, ""),
        ("agent", STATUS, r#"{"hardware":{"nics":[{"max":"1"}]}}"#, "unknown field \"max\""),
        ("agent", STATUS, "{", "cannot be read"),
        ("disabled", HARDWARE_DETAILS, r#"{"ramMebibytes":4096}"#, ""),
        ("disabled", HARDWARE_DETAILS, r#"{"ram":4096}"#, "unknown field"),
        ("agent", HARDWARE_DETAILS, "{}", "takes the place of inspection"),
        ("disabled", INSPECT, "disabled", ""),
        ("agent", INSPECT, "disabled", "contradicts"),
        ("agent", INSPECT, "yes", "unknown value"),
        ("agent", REBOOT, "", ""),
        ("agent", DISKS, "in-use", ""),
        ("agent", DISKS, "inuse", "unknown value"),
        ("agent", SHARED_DISKS, "0x5000c500, /dev/disk/by-path/pci-0000:00:03.0", ""),
        ("agent", SHARED_DISKS, "0x5000c500, /dev/sdb", "names a device file"),
        ("agent", SKIP_ERASE_AFTER, "", ""),
        ("agent", SKIP_ERASE_AFTER, "a,b", "not a namespace"),
        ("agent", "hangar.dev/shared-disk", "0x5000c500", "did you mean shared-disks?"),
        ("agent", "reboot.metal3.io/fence", r#"{"mode":"hard","force":true}"#, ""),
        ("agent", "reboot.metal3.io/fence", r#"{"mode":"firm"}"#, "unknown value"),
    ] {
        let mut host = host(json!({ "inspectionMode": mode, "bootMACAddress": MAC }));
        host.metadata.annotations = Some([(key.into(), value.into())].into());
        expect(validate_host(&host), expected);
    }
}

#[test]
fn some_fields_change_only_in_some_states() {
    let moved = || json!({ "bmc": bmc("redfish-virtualmedia://other") });
    let external = || json!({ "externallyProvisioned": true });
    for (state, operational, change, expected) in [
        ("registering", "error", moved(), ""),
        ("provisioned", "detached", moved(), ""),
        ("provisioned", "OK", moved(), "once the host is registered"),
        ("available", "OK", json!({ "bootMACAddress": MAC.to_uppercase() }), ""),
        ("available", "OK", json!({ "bootMACAddress": null }), "cannot be changed"),
        ("available", "OK", external(), ""),
        ("inspecting", "OK", external(), "while the host is inspecting"),
    ] {
        let spec = json!({ "bootMACAddress": MAC });
        let mut old = host(spec.clone());
        let status = json!({ "operationalStatus": operational, "provisioning": { "ID": "", "state": state } });
        old.status = serde_json::from_value(status).unwrap();
        expect(validate_host_update(&old, &host(over(spec, change))), expected);
    }
}

fn managed(changes: Value) -> Value {
    let network = json!({
        "provisioningIP": "172.22.0.3",
        "provisioningNetworkCIDR": "172.22.0.0/24",
        "provisioningDHCPRange": "172.22.0.10, 172.22.0.100",
    });
    over(network, changes)
}

#[test]
fn only_a_bare_metal_hub_has_a_provisioning_network() {
    for hub in ["BareMetal", "AWS", "OpenStack", "VSphere", "None", "GCP"] {
        for (mode, refusal) in [
            (json!("Disabled"), ""),
            (json!("Managed"), "is Managed, but a hub on platform"),
            (json!("Unmanaged"), "is Unmanaged, but"),
            (Value::Null, "is empty, which means Managed"),
        ] {
            let provisioning = provisioning(managed(json!({ "provisioningNetwork": mode })));
            let expected = if ["BareMetal", "GCP"].contains(&hub) { "" } else { refusal };
            expect(validate_provisioning(&provisioning, &HubPlatform::named(hub)), expected);
        }
    }
}

#[test]
fn a_provisionings_addresses_are_checked() {
    let set = |field: &str, value: &str| managed(json!({ field: value }));
    let gateway = |address| set("provisioningNetworkGateway", address);
    let in_mode = |mode: &str, spec| over(spec, json!({ "provisioningNetwork": mode }));
    let os = |url: &str| set("provisioningOSDownloadURL", url);
    let wide = json!({
        "provisioningIP": "fd00::3",
        "provisioningNetworkCIDR": "fd00::/48",
        "provisioningDHCPRange": "fd00::10,fd00::20",
    });
    for (spec, expected) in [
        (in_mode("Disabled", json!({})), ""),
        (in_mode("Disabled", set("provisioningNetworkCIDR", "unread")), ""),
        (in_mode("Disabled", set("provisioningIP", "")), "is not an IP address"),
        (in_mode("Unmanaged", set("provisioningDHCPRange", "unread")), ""),
        (in_mode("Unmanaged", gateway("172.22.0.1")), "only for a Managed network"),
        (set("provisioningNetworkCIDR", "172.22.0.0"), "is not a network"),
        (set("provisioningIP", "172.23.0.3"), "is outside 172.22.0.0/24"),
        (set("provisioningIP", "172.22.0.10"), "is in the DHCP range"),
        (set("provisioningDHCPRange", ""), "needs a first and a last"),
        (set("provisioningDHCPRange", "172.22.0.10,172.22.1.1"), "is outside"),
        (wide, "/64 or longer"),
        (gateway("172.22.0.1"), ""),
        (gateway("172.22.0.255"), "no host's address"),
        (gateway("172.22.0.3"), "also the provisioningIP"),
        (gateway("172.22.0.50"), "is in the DHCP range"),
        (managed(json!({ "externalIPs": ["10.0.0.7", "hub"] })), "externalIPs[1]"),
        (managed(json!({ "externalIPs": ["127.0.0.1"] })), "loopback"),
        (os(&format!("https://a/b.qcow2.gz?sha256={}", "0".repeat(64))), ""),
        (os("https://a/b.qcow2.gz"), "sha256"),
    ] {
        expect(validate_provisioning(&provisioning(spec), &HubPlatform::BareMetal), expected);
    }
    let misnamed = Provisioning::new("other", Default::default());
    expect(validate_provisioning(&misnamed, &HubPlatform::BareMetal), NAME);
}

#[test]
fn what_is_not_done_is_reported() {
    let disabled = json!({ "provisioningNetwork": "Disabled", "watchAllNamespaces": true });
    assert!(ignored_in_provisioning(&provisioning(disabled.clone())).is_empty());
    ignored_in_provisioning(&provisioning(managed(json!({}))))
        .assert_only("no DHCP or network boot");
    let sensors = over(disabled, json!({ "prometheusExporter": { "enabled": true } }));
    ignored_in_provisioning(&provisioning(sensors)).assert_only("spec.prometheusExporter");
}
