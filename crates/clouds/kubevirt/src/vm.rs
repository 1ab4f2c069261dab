//! A machine's VirtualMachine.
//!
//! KubeVirt's types are not a dependency, because they would tie Hangar to their version of kube.
//! The tests check these objects against KubeVirt's own schemas instead.

use std::collections::BTreeMap;

use hangar_cloud::marks;
use hangar_crds::{
    Machine,
    names::label,
    platform::kubevirt::{AccessMode, Multiqueue, Pool, QosClass},
};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use crate::api::{SECRET, VM};

/// More than a VM has slots for. It bounds what a tenant's `count` can make Hangar allocate.
const MAX_DEVICES: i32 = 1024;

const KUBE_PROXY_HEALTH_PORT: u16 = 10256;

/// The eviction strategy under which KubeVirt only marks an instance, and waits for its owner.
pub(crate) const EXTERNAL: &str = "External";

fn secret_name(machine: &Machine) -> String {
    format!("{}-userdata", machine.name_any())
}

pub(crate) fn user_data_secret(machine: &Machine, user_data: &str) -> DynamicObject {
    let data = json!({ "immutable": true, "stringData": { "userdata": user_data } });
    SECRET.object(secret_name(machine), labels(machine), data)
}

pub(crate) fn virtual_machine(machine: &Machine) -> DynamicObject {
    let pool = machine.spec.template.platform.kubevirt.clone().unwrap_or_default();
    let root_volume = format!("{}-root", machine.name_any());
    let mut instance_labels = labels(machine);
    instance_labels.insert("kubevirt.io/vm".into(), machine.name_any());
    let spec = json!({
        "runStrategy": "Always",
        "dataVolumeTemplates": [{
            "metadata": { "name": root_volume, "labels": labels(machine) },
            "spec": data_volume(&pool, &machine.spec.template.image),
        }],
        "template": {
            "metadata": { "labels": instance_labels },
            "spec": instance(machine, &pool, &root_volume),
        },
    });
    VM.object(machine.name_any(), labels(machine), json!({ "spec": spec }))
}

fn labels(machine: &Machine) -> BTreeMap<String, String> {
    let mut labels = marks(machine);
    labels.insert(label::NODE_POOL.into(), machine.spec.pool.clone());
    labels
}

// Here and below, the API server drops what is null.
fn data_volume(pool: &Pool, image: &str) -> Value {
    let volume = &pool.root_volume.persistent;
    let access_modes = volume.access_modes.iter().map(|mode| match mode {
        // HyperShift's name for it, which Kubernetes does not know.
        AccessMode::ReadOnly => json!("ReadOnlyMany"),
        mode => json!(mode),
    });
    let image = image.strip_prefix("docker://").unwrap_or(image);
    json!({
        "source": { "registry": { "url": format!("docker://{image}"), "pullMethod": "node" } },
        "storage": {
            "resources": { "requests": { "storage": volume.size } },
            "storageClassName": volume.storage_class,
            "accessModes": (!volume.access_modes.is_empty()).then(|| access_modes.collect::<Value>()),
            "volumeMode": volume.volume_mode,
        },
    })
}

fn instance(machine: &Machine, pool: &Pool, root_volume: &str) -> Value {
    let disk = |name| json!({ "name": name, "disk": { "bus": "virtio" } });
    let networks = networks(pool);
    let interfaces =
        networks.iter().map(|network| json!({ "name": network.get("name"), "bridge": {} }));
    let devices = pool
        .host_devices
        .iter()
        .flat_map(|device| (0..device.count.min(MAX_DEVICES)).map(|_| &device.device_name));
    let host_devices = devices
        .zip(1..)
        .map(|(device, n)| json!({ "name": format!("device-{n}"), "deviceName": device }));
    let same_pool = json!({ label::MARK: machine.spec.mark, label::NODE_POOL: machine.spec.pool });

    let compute = &pool.compute;
    let all = json!({ "cpu": compute.cores.to_string(), "memory": compute.memory });
    let resources = match compute.qos_class {
        QosClass::Burstable => json!({}),
        QosClass::Guaranteed => json!({ "requests": all, "limits": all }),
    };
    json!({
        "architecture": machine.spec.template.arch,
        "evictionStrategy": if can_migrate(pool) { "LiveMigrateIfPossible" } else { EXTERNAL },
        "nodeSelector": pool.node_selector,
        // Load balancers leave a VM out until its kube-proxy serves node ports.
        "readinessProbe": pool.attach_default_network.then(|| json!({
            "httpGet": { "port": KUBE_PROXY_HEALTH_PORT, "path": "/healthz" },
            "periodSeconds": 5,
            "timeoutSeconds": 5,
        })),
        "topologySpreadConstraints": [{
            "topologyKey": label::HOSTNAME,
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": { "matchLabels": same_pool },
        }],
        "domain": {
            "cpu": { "cores": compute.cores },
            "memory": { "guest": compute.memory },
            "resources": resources,
            "devices": {
                "disks": [disk("root"), disk("user-data")],
                "interfaces": interfaces.collect::<Value>(),
                "networkInterfaceMultiqueue": pool.network_interface_multiqueue == Multiqueue::Enable,
                "hostDevices": host_devices.collect::<Value>(),
                "rng": {},
            },
        },
        "networks": networks,
        "volumes": [
            { "name": "root", "dataVolume": { "name": root_volume } },
            {
                "name": "user-data",
                "cloudInitConfigDrive": { "secretRef": { "name": secret_name(machine) } },
            },
        ],
    })
}

/// Whether the VM is certain to be able to migrate. If in doubt, `External` is safer: it never
/// migrates, but `LiveMigrateIfPossible` stops a VM that cannot, with no drain.
fn can_migrate(pool: &Pool) -> bool {
    // A bridge to the pod network ties a VM to its pod's address, and a device to its host.
    !pool.attach_default_network
        && pool.host_devices.is_empty()
        && pool.root_volume.persistent.access_modes.contains(&AccessMode::ReadWriteMany)
}

fn networks(pool: &Pool) -> Vec<Value> {
    let default = pool.attach_default_network.then(|| json!({ "name": "default", "pod": {} }));
    let additional = pool.additional_networks.iter().zip(1..).map(|(network, n)| {
        json!({ "name": format!("network-{n}"), "multus": { "networkName": network.name } })
    });
    default.into_iter().chain(additional).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instance_of(kubevirt: Value) -> Value {
        let machine = json!({
            "metadata": { "name": "pool-abcde" },
            "spec": {
                "cluster": { "namespace": "clusters", "name": "one" },
                "pool": "pool", "mark": "m", "key": "k",
                "template": {
                    "revision": "r", "version": "1.34.3", "arch": "amd64", "image": "node.test/disk",
                    "userData": "CloudInit", "platform": {
                        "type": "KubeVirt",
                        "kubevirt": kubevirt,
                    },
                },
            },
        });
        virtual_machine(&serde_json::from_value(machine).unwrap()).data["spec"]["template"]["spec"]
            .take()
    }

    #[test]
    fn guaranteed_reserves_all_and_burstable_leaves_it_to_kubevirt() {
        let compute =
            json!({ "compute": { "cores": 4, "memory": "6Gi", "qosClass": "Guaranteed" } });
        let all = json!({ "cpu": "4", "memory": "6Gi" });
        assert_eq!(
            instance_of(compute)["domain"]["resources"],
            json!({ "requests": all, "limits": all })
        );
        let default = &instance_of(Value::Null)["domain"];
        assert_eq!(
            (&default["resources"], &default["memory"]["guest"]),
            (&json!({}), &json!("8Gi"))
        );
    }

    #[test]
    fn only_a_vm_that_is_sure_to_migrate_is_left_to_kubevirt() {
        for (pod_network, devices, modes, expected) in [
            (false, json!([]), json!(["ReadWriteMany"]), "LiveMigrateIfPossible"),
            (true, json!([]), json!(["ReadWriteMany"]), "External"),
            (false, json!([{ "deviceName": "gpu" }]), json!(["ReadWriteMany"]), "External"),
            (false, json!([]), json!([]), "External"),
        ] {
            let instance = instance_of(json!({
                "attachDefaultNetwork": pod_network,
                "hostDevices": devices,
                "rootVolume": { "persistent": { "accessModes": modes } },
            }));
            assert_eq!(instance["evictionStrategy"], expected);
        }
    }

    #[test]
    fn each_network_has_an_interface_and_each_device_a_name() {
        let instance = instance_of(json!({
            "attachDefaultNetwork": false,
            "additionalNetworks": [{ "name": "infra/vlan7" }],
            "hostDevices": [{ "deviceName": "gpu", "count": 2 }],
        }));
        let devices = &instance["domain"]["devices"];
        assert_eq!(
            instance["networks"],
            json!([{ "name": "network-1", "multus": { "networkName": "infra/vlan7" } }])
        );
        assert_eq!(devices["interfaces"], json!([{ "name": "network-1", "bridge": {} }]));
        assert_eq!(devices["hostDevices"][1], json!({ "name": "device-2", "deviceName": "gpu" }));
    }
}
