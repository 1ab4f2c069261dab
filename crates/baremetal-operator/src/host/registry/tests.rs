use hangar_crds::bare_metal_host::annotation;
use hangar_redfish::Peer;
use serde_json::{Value, json};

use super::*;

fn host(name: &str, address: &str, changes: &[(&str, Value)]) -> Arc<HostSummary> {
    let address = format!("redfish-virtualmedia://{address}");
    let mut host = json!({
        "metadata": { "namespace": "rack", "name": name, "uid": name, "annotations": {} },
        "spec": { "online": true, "bmc": { "address": address, "credentialsName": "login" } },
    });
    for (part, fields) in changes {
        for (key, value) in fields.as_object().unwrap() {
            host[part][key] = value.clone();
        }
    }
    Arc::new(HostSummary::of(&serde_json::from_value(host).unwrap()))
}

type Change = (&'static str, Value);

fn mac(address: &str) -> Change {
    ("spec", json!({ "bootMACAddress": address }))
}

fn in_use() -> Change {
    ("metadata", json!({ "annotations": { annotation::DISKS: "in-use" } }))
}

fn detached() -> Change {
    ("metadata", json!({ "annotations": { annotation::DETACHED: "" } }))
}

fn registered(system: &str) -> Change {
    ("status", json!({ "system": system }))
}

fn registry(hosts: &[&Arc<HostSummary>]) -> HostRegistry {
    let registry = HostRegistry::new(QueueHandles::default(), QueueHandles::default());
    hosts.iter().for_each(|host| registry.update(host));
    registry
}

/// The refusal, which is empty if there is none.
fn claim(registry: &HostRegistry, host: &HostSummary, system: &str) -> String {
    registry
        .claim(host, Some(&System::parse(system)))
        .err()
        .map(|error| error.to_string())
        .unwrap_or_default()
}

fn is_enqueued(registry: &HostRegistry, name: &str) -> bool {
    registry.handle(name).unwrap().take_changed()
}

#[test]
fn the_first_to_register_keeps_the_server() {
    let first = host("first", "bmc/1", &[mac("AA")]);
    let same_mac = host("mac", "bmc/2", &[mac("aa")]);
    let same_system = host("system", "bmc", &[]);
    let other = host("other", "bmc/3", &[mac("cc")]);
    let registry = registry(&[&first, &same_mac, &same_system, &other]);
    assert_eq!(registry.claim(&same_mac, None), Ok(()));
    assert_eq!(claim(&registry, &first, "bmc/1"), "");
    assert!(
        registry
            .claim(&same_mac, None)
            .unwrap_err()
            .to_string()
            .contains("rack/first has the same boot")
    );
    assert!(claim(&registry, &same_system, "bmc/1").contains("same BMC System"));
    assert_eq!(claim(&registry, &other, "bmc/3"), "");

    registry.remove(&registry.handle("first").unwrap());
    assert!(is_enqueued(&registry, "system"));
    assert_eq!(claim(&registry, &same_system, "bmc/1"), "");
}

#[test]
fn after_a_restore_a_bmcs_other_hosts_wait_for_the_one_in_use() {
    for (address, system, is_duplicate) in [
        ("bmc/1/", "bmc/1", true),
        ("bmc", "bmc/1", true),
        ("bmc/alias", "bmc/1", true),
        ("bmc/2", "bmc/2", false),
    ] {
        let used = host("used", "bmc/1", &[in_use()]);
        let other = host("other", address, &[]);
        let registry = registry(&[&used, &other]);
        assert!(claim(&registry, &other, system).contains("rack/used"), "{address}");
        assert_eq!(claim(&registry, &used, "bmc/1"), "");
        assert!(is_enqueued(&registry, "other"));
        assert_eq!(!claim(&registry, &other, system).is_empty(), is_duplicate, "{address}");
    }
}

#[test]
fn a_host_in_use_takes_its_server_back_once_it_has_logged_in() {
    let parked = host("parked", "bmc", &[registered("bmc/1")]);
    let used = host("used", "bmc/1", &[in_use()]);
    let registry = registry(&[&parked, &used]);
    assert_eq!(registry.claim(&used, None), Ok(()));
    assert_eq!(claim(&registry, &parked, "bmc/1"), "");
    assert_eq!(claim(&registry, &used, "bmc/1"), "");
    assert!(is_enqueued(&registry, "parked"));
    assert!(claim(&registry, &parked, "bmc/1").contains("rack/used"));

    // Nor does the other get it while it is wiped.
    let released = host("used", "bmc/1", &[]);
    registry.update(&released);
    assert_eq!(claim(&registry, &released, "bmc/1"), "");
    assert!(claim(&registry, &parked, "bmc/1").contains("rack/used"));
}

#[test]
fn a_host_guards_its_server_from_the_moment_it_is_made() {
    let external = ("spec", json!({ "externallyProvisioned": true }));
    for mark in [detached(), external, ("spec", json!({ "consumerRef": {} }))] {
        for address in ["bmc/1", "bmc"] {
            let kept = host("kept", "bmc/1", std::slice::from_ref(&mark));
            let duplicate = host("twin", address, &[]);
            assert!(
                claim(&registry(&[&kept, &duplicate]), &duplicate, "bmc/1").contains("rack/kept"),
                "{mark:?}"
            );
        }
    }
    let kept = host("kept", "bmc/1", &[detached()]);
    let neighbour = host("next", "bmc/2", &[]);
    assert_eq!(claim(&registry(&[&kept, &neighbour]), &neighbour, "bmc/2"), "");
}

#[test]
fn a_uuid_shows_one_server_under_two_names_unless_something_tells_them_apart() {
    for (address, boot_mac, system, is_duplicate) in [
        ("10.0.0.7/1", "", "10.0.0.7/1#u", true),
        ("10.0.0.7/1", "", "10.0.0.7/1#v", false),
        ("10.0.0.7/1", "", "10.0.0.7/1", false),
        ("10.0.0.7/1", "bb", "10.0.0.7/1#u", false),
        ("bmc/2", "", "bmc/2#u", false),
    ] {
        let first = host("first", "bmc/1", &[mac("aa"), registered("bmc/1#u")]);
        let second = host("second", address, &[mac(boot_mac)]);
        let refusal = claim(&registry(&[&first, &second]), &second, system);
        assert_eq!(!refusal.is_empty(), is_duplicate, "{system} {boot_mac}");
        assert_eq!(System::parse(system).to_string(), system);
    }
}

fn foreign() -> Change {
    ("metadata", json!({ "namespace": "other" }))
}

/// A System as a login shows it.
fn shown(system: &str, address: &str, certificate: &str) -> System {
    let certificate = Some(certificate.to_owned()).filter(|digest| !digest.is_empty());
    let peer = Peer { address: format!("{address}:443").parse().unwrap(), certificate };
    System { peer: Some(peer), ..System::parse(&format!("https://{system}")) }
}

#[test]
fn what_another_namespace_only_says_keeps_no_host_from_its_server() {
    let found = shown("bmc/1#u", "10.0.0.1", "c");
    for (address, mark) in [("bmc/1", in_use()), ("bmc", detached()), ("far/1", in_use())] {
        let theirs = host("theirs", address, &[foreign(), mac("aa"), mark]);
        let ours = host("ours", "bmc/1", &[mac("aa")]);
        let registry = registry(&[&theirs, &ours]);
        let competitors =
            || registry.unverified_competitors(&registry.handle("ours").unwrap(), &found);
        assert_eq!(competitors().len(), 1, "{address}");
        registry.mark_verified(&competitors()[0]);
        assert!(competitors().is_empty());
        assert_eq!(registry.claim(&ours, Some(&found)), Ok(()), "{address}");

        // Nor does a BMC of their own that reports the same UUID take it away.
        assert_eq!(registry.claim(&theirs, Some(&shown("far/1#u", "10.0.0.2", "d"))), Ok(()));
        assert_eq!(registry.claim(&ours, Some(&found)), Ok(()), "{address}");
    }
}

#[test]
fn between_namespaces_two_logins_to_one_bmc_show_one_server() {
    for (first_system, boot_mac, second_system, is_duplicate) in [
        ("bmc/1", "", shown("bmc/1", "10.0.0.2", "d"), true),
        ("bmc/1", "", shown("alias/1", "10.0.0.1", ""), true),
        ("bmc/1#u", "aa", shown("alias/1#u", "10.0.0.2", "c"), true),
        ("bmc/1#u", "bb", shown("alias/1#u", "10.0.0.2", "c"), false),
        ("bmc/1", "aa", shown("alias/1", "10.0.0.2", "c"), false),
        ("bmc/1#u", "", shown("alias/1#v", "10.0.0.1", "c"), false),
        ("bmc/1#u", "", shown("bmc/2#u", "10.0.0.1", "c"), false),
    ] {
        let stored = registered(&format!("https://{first_system}"));
        let first = host("first", "bmc/1", &[mac("aa"), stored]);
        let second = host("second", "alias/1", &[foreign(), mac(boot_mac)]);
        let registry = registry(&[&first, &second]);
        let found = shown(first_system, "10.0.0.1", "c");
        assert_eq!(registry.claim(&first, Some(&found)), Ok(()));
        assert_eq!(
            registry.claim(&second, Some(&second_system)).is_err(),
            is_duplicate,
            "{second_system}"
        );
        assert_eq!(registry.claim(&first, Some(&found)), Ok(()));
    }
}

#[test]
fn a_disk_in_two_inventories_of_one_namespace_is_shared() {
    let with = |serials: &[&str]| {
        let disk = |serial| json!({ "wwnWithExtension": "0x1", "serialNumber": serial });
        let storage: Vec<_> = serials.iter().map(disk).collect();
        ("status", json!({ "hardware": { "storage": storage } }))
    };
    let ours = host("ours", "bmc/1", &[with(&["own", "common"])]);
    let neighbour = host("neighbour", "bmc/2", &[with(&["common", "its own"])]);
    let stranger = host("stranger", "bmc/3", &[foreign(), with(&["own"])]);
    let shared_disks = registry(&[&ours, &neighbour, &stranger]).shared_disks(&ours);
    assert_eq!(json!(shared_disks), json!({ "0x1 common 0": "neighbour" }));
}
