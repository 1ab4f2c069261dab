//! What every simulated Prism Central starts with: two Prism Elements, each with a VLAN `workers`
//! and a storage container `data` of its own.

use serde_json::{Value, json};

use super::State;

/// The name of the Prism Central itself.
pub const NAME: &str = "central";
/// The user that Hangar logs in as.
pub const USER: &str = "hangar";
/// That user's password, with characters that need care in a URL or in Basic authentication.
pub const PASSWORD: &str = "p@ss: word";
/// An API key that is accepted in place of the password.
pub const API_KEY: &str = "0123456789abcdef";

/// The UUIDs of `pe-a` and `pe-b`, and of what each of them has.
pub const ELEMENTS: [&str; 2] =
    ["00061e1e-0000-4000-8000-00000000000a", "00061e1e-0000-4000-8000-00000000000b"];
/// The UUID of each Prism Element's VLAN subnet.
pub const VLANS: [&str; 2] =
    ["50b0e700-0000-4000-8000-00000000000a", "50b0e700-0000-4000-8000-00000000000b"];
/// The UUID of each Prism Element's storage container.
pub const CONTAINERS: [&str; 2] =
    ["c0a7a100-0000-4000-8000-00000000000a", "c0a7a100-0000-4000-8000-00000000000b"];
/// `Ann's overlay`, which both have.
pub const OVERLAY: &str = "50b0e700-0000-4000-8000-00000000000c";
/// `ubuntu`, of 20 GiB.
pub const IMAGE: &str = "1aa6e000-0000-4000-8000-000000000001";
/// `Environment:Production`.
pub const CATEGORY: &str = "ca7e6000-0000-4000-8000-000000000001";
/// `platform`.
pub const PROJECT: &str = "9a07ec70-0000-4000-8000-000000000002";

/// The only image that can be downloaded, and its SHA-256.
pub const IMAGE_URL: &str = "https://images.lab.test/node.qcow2";
/// The checksum that goes with [`IMAGE_URL`].
pub const IMAGE_SHA256: &str = "5f70bf18a086007016e948b04aed3b82103a36bea41755b6cddfaf10ace3c6ef";
pub(super) const IMAGE_SIZE: u64 = 20 << 30;

pub(super) const PROJECTS: [(&str, &str); 2] =
    [("_internal", "9a07ec70-0000-4000-8000-000000000001"), ("platform", PROJECT)];

pub(super) fn state(number: u64) -> State {
    let cluster = |id: &str, name, function| {
        let config = json!({ "clusterFunction": [function] });
        entity("clustermgmt.v4.config.Cluster", id, json!({ "name": name, "config": config }))
    };
    let subnet = |id, fields| entity("networking.v4.config.Subnet", id, fields);
    let image = |id, name, kind| {
        let fields = json!({ "name": name, "type": kind, "sizeBytes": IMAGE_SIZE });
        entity("vmm.v4.content.Image", id, fields)
    };
    let production = json!({ "key": "Environment", "value": "Production", "type": "SYSTEM" });
    let itself = format!("ce27a100-0000-4000-8000-{number:012x}");
    let mut state = State {
        passwords: [(USER.into(), PASSWORD.into())].into(),
        api_keys: vec![API_KEY.into()],
        clusters: vec![cluster(&itself, NAME, "PRISM_CENTRAL")],
        subnets: vec![subnet(OVERLAY, json!({ "name": "Ann's overlay", "subnetType": "OVERLAY" }))],
        images: vec![
            image(IMAGE, "ubuntu", "DISK_IMAGE"),
            image("1aa6e000-0000-4000-8000-000000000002", "installer", "ISO_IMAGE"),
        ],
        categories: vec![entity("prism.v4.config.Category", CATEGORY, production)],
        ..State::default()
    };
    let elements = ["pe-a", "pe-b"].into_iter().zip(ELEMENTS);
    for ((name, element), (vlan, container)) in elements.zip(VLANS.into_iter().zip(CONTAINERS)) {
        state.clusters.push(cluster(element, name, "AOS"));
        let fields =
            json!({ "name": "workers", "subnetType": "VLAN", "clusterReference": element });
        state.subnets.push(subnet(vlan, fields));
        state.containers.push(json!({
            "$objectType": "clustermgmt.v4.config.StorageContainer",
            "containerExtId": container,
            "name": "data",
            "clusterExtId": element,
        }));
    }
    state
}

/// Only `pe-a` has GPUs.
pub(super) fn gpu_profiles(element: &str, are_virtual: bool) -> Vec<Value> {
    let (class, field, mode, id, name) = if are_virtual {
        ("VirtualGpuProfile", "virtualGpuConfig", "VIRTUAL", 745, "NVIDIA L40S-12Q")
    } else {
        ("PhysicalGpuProfile", "physicalGpuConfig", "PASSTHROUGH_COMPUTE", 9913, "Lovelace 40S")
    };
    let gpu = json!({ "type": mode, "deviceId": id, "deviceName": name, "vendorName": "kNvidia" });
    let profile = json!({ "$objectType": format!("clustermgmt.v4.config.{class}"), field: gpu });
    Vec::from_iter((element == ELEMENTS[0]).then_some(profile))
}

fn entity(class: &str, id: &str, mut fields: Value) -> Value {
    super::set(&mut fields, "$objectType", class);
    super::set(&mut fields, "extId", id);
    fields
}
