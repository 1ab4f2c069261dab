//! What a VirtualMachine's spec says of its size and place.

use hangar_cloud::{MachineCapacity, Shape, Topology};
use hangar_crds::names::label;
use kube::api::DynamicObject;

use crate::model::{Hardware, VmObject};

/// There are no failure domains: the infrastructure cluster's scheduler places each VM.
pub(crate) fn capacity(vm: &DynamicObject) -> MachineCapacity {
    let vm = VmObject::of(vm).and_then(|vm| vm.spec).unwrap_or_default().hardware();
    MachineCapacity { shape: shape(&vm), failure_domains: Vec::new(), topology: topology(&vm) }
}

/// A VM may restart on any host, so it has a region or zone only if its selector holds it to one.
pub(crate) fn topology(vm: &Hardware) -> Topology {
    let selected = |key: &str| vm.node_selector.as_ref()?.get(key).cloned();
    let Shape { cores, memory_mib, .. } = shape(vm);
    let memory = match memory_mib % 1024 {
        0 => format!("{}gi", memory_mib / 1024),
        _ => format!("{memory_mib}mi"),
    };
    Topology {
        region: selected(label::REGION),
        zone: selected(label::ZONE),
        instance_type: (cores > 0 && memory_mib > 0).then(|| format!("kubevirt-{cores}c-{memory}")),
    }
}

fn shape(vm: &Hardware) -> Shape {
    let Some(domain) = &vm.domain else { return Shape::default() };
    let memory = domain.memory.as_ref().and_then(|memory| memory.guest.as_ref()?.as_str());
    let mut shape = Shape {
        cores: domain.cpu.as_ref().and_then(|cpu| cpu.cores).unwrap_or_default(),
        memory_mib: memory.and_then(mebibytes).unwrap_or_default(),
        ..Shape::default()
    };
    // A device's name on the host is not the one that the guest's driver will offer it under.
    let devices = domain.devices.iter().flat_map(|devices| &devices.host_devices).flatten();
    let gpus = devices.flat_map(|it| &it.device_name).filter(|n| n.starts_with("nvidia.com/"));
    gpus.for_each(|_| *shape.devices.entry("nvidia.com/gpu".into()).or_default() += 1);
    shape
}

fn mebibytes(quantity: &str) -> Option<u64> {
    u64::try_from(hangar_validation::parse_thousandths(quantity)? / 1000)
        .ok()
        .map(|bytes| bytes >> 20)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn memory_is_read_in_each_notation() {
        let read = ["8Gi", "1.5Gi", "512Mi", "4G", "1e9", "2147483648"].map(mebibytes);
        assert_eq!(read, [8192, 1536, 512, 3814, 953, 2048].map(Some));
        assert_eq!(["", "Gi", "8GB"].map(mebibytes), [None; 3]);
    }

    #[test]
    fn a_vm_is_only_where_its_selector_holds_it() {
        let devices = ["nvidia.com/GA102GL_A10", "nvidia.com/GA102GL_A10", "intel.com/qat"];
        let vm = json!({ "metadata": {}, "spec": { "template": { "spec": {
            "nodeSelector": { label::ZONE: "b", "disk": "fast" },
            "domain": {
                "cpu": { "cores": 4 },
                "memory": { "guest": "6144Mi" },
                "devices": { "hostDevices": devices.map(|name| json!({ "deviceName": name })) },
            },
        } } } });
        let capacity = capacity(&serde_json::from_value(vm).unwrap());
        let zone = Some("b".into());
        let instance_type = Some("kubevirt-4c-6gi".into());
        assert_eq!(capacity.topology, Topology { region: None, zone, instance_type });
        let devices = [("nvidia.com/gpu".into(), 2)].into();
        assert_eq!(capacity.shape, Shape { cores: 4, memory_mib: 6144, devices });
    }
}
