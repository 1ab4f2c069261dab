//! Turns the status of a VirtualMachine and of its VirtualMachineInstance into an [`Instance`].

use std::net::IpAddr;

use hangar_cloud::{Addresses, Instance, State, Topology};

use crate::{
    model::{Condition, VmObject, VmStatus, VmiObject, VmiStatus},
    size,
    vm::EXTERNAL,
};

/// A guest's agent can report any number.
const MAX_ADDRESSES: usize = 64;

/// What Hangar keeps of a VirtualMachine.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct VmSummary {
    pub(crate) mark: String,
    key: String,
    state: State,
    topology: Topology,
}

/// What Hangar keeps of a VirtualMachineInstance.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct VmiSummary {
    pub(crate) mark: String,
    state: State,
    addresses: Vec<IpAddr>,
}

pub(crate) fn provider_id(name: &str) -> String {
    format!("kubevirt://{name}")
}

impl VmSummary {
    pub(crate) fn summarize(vm: VmObject) -> Option<Self> {
        let marks = vm.metadata.labels?;
        Some(Self {
            mark: marks.mark?,
            key: marks.key?,
            state: state(vm.status.unwrap_or_default()),
            topology: size::topology(&vm.spec.unwrap_or_default().hardware()),
        })
    }

    pub(crate) fn into_instance(self, name: &str, running: Option<VmiSummary>) -> Instance {
        let (own_state, addresses) = running.map(|vmi| (vmi.state, vmi.addresses)).unzip();
        Instance {
            key: self.key,
            machine_name: Some(name.into()),
            provider_id: provider_id(name),
            // A VM's status trails its instance's, and goes on saying Running during a restart.
            state: match (self.state, own_state) {
                (_, Some(State::Evicting)) => State::Evicting,
                (State::Running, own) => own.unwrap_or(State::Changing("Starting".into())),
                (other, _) => other,
            },
            addresses: Addresses::Reported(addresses.unwrap_or_default()),
            topology: self.topology,
        }
    }
}

fn state(status: VmStatus) -> State {
    let is_fault = |condition: &Condition| {
        matches!(
            (&*condition.kind, &*condition.status),
            ("Failure", "True") | ("PodScheduled", "False")
        )
    };
    let fault = status.conditions.into_iter().flatten().find(is_fault).and_then(|it| it.message);
    match (non_empty(&status.printable_status).unwrap_or("Pending"), non_empty(&fault)) {
        ("Running" | "Migrating", _) => State::Running,
        (word, Some(fault)) => State::Stuck(format!("{word}: {fault}")),
        (word, None) if word.contains("Err") || word.ends_with("BackOff") => {
            State::Stuck(word.into())
        }
        (word, None) => State::Changing(word.into()),
    }
}

impl VmiSummary {
    pub(crate) fn summarize(instance: VmiObject) -> Option<Self> {
        let mark = instance.metadata.labels?.mark?;
        let status = instance.status.unwrap_or_default();
        let strategy = instance.spec.and_then(|spec| spec.eviction_strategy);
        // KubeVirt marks an instance that it is about to migrate in the same way.
        let awaits_hangar = strategy.as_deref() == Some(EXTERNAL)
            && non_empty(&status.evacuation_node_name).is_some()
            && status.evacuation_node_name == status.node_name;
        let state = match non_empty(&status.phase) {
            _ if instance.metadata.deletion_timestamp.is_some() => {
                State::Changing("Stopping".into())
            }
            _ if awaits_hangar => State::Evicting,
            Some("Running") => State::Running,
            phase => State::Changing(phase.unwrap_or("Pending").into()),
        };
        Some(Self { mark, state, addresses: addresses(&status) })
    }

    pub(crate) fn is_evicting(&self) -> bool {
        self.state == State::Evicting
    }
}

fn addresses(status: &VmiStatus) -> Vec<IpAddr> {
    // An interface with no name is one that only the guest claims to have.
    let attached = status.interfaces.iter().flatten().filter(|nic| non_empty(&nic.name).is_some());
    let listed =
        attached.flat_map(|nic| nic.ip_address.iter().chain(nic.ip_addresses.iter().flatten()));
    let mut addresses = Vec::new();
    for address in listed.filter_map(|address| address.parse().ok()).take(MAX_ADDRESSES) {
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    addresses
}

fn non_empty(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use hangar_crds::names::label;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn errors_are_stuck_and_everything_else_short_of_running_is_starting() {
        let of = |word: &str| state(from_value(json!({ "printableStatus": word })).unwrap());
        assert_eq!(of("Migrating"), State::Running);
        assert_eq!(
            of("WaitingForVolumeBinding"),
            State::Changing("WaitingForVolumeBinding".into())
        );
        for word in ["ErrImagePull", "DataVolumeError", "ErrorUnschedulable", "CrashLoopBackOff"] {
            assert_eq!(of(word), State::Stuck(word.into()));
        }
        let failure = json!({ "type": "Failure", "status": "True", "message": "no such device" });
        let failed = from_value(json!({ "conditions": [failure] })).unwrap();
        assert_eq!(state(failed), State::Stuck("Pending: no such device".into()));
    }

    #[test]
    fn an_instance_is_evicting_only_while_it_waits_for_hangar_on_the_host_to_be_emptied() {
        let stopping = Some("2030-01-01T00:00:00Z");
        for (strategy, host, deleted_at, expected) in [
            ("External", "a", None, State::Evicting),
            ("External", "b", None, State::Running),
            ("LiveMigrateIfPossible", "a", None, State::Running),
            ("External", "a", stopping, State::Changing("Stopping".into())),
        ] {
            let instance = json!({
                "metadata": { "labels": { label::MARK: "m" }, "deletionTimestamp": deleted_at },
                "spec": { "evictionStrategy": strategy },
                "status": { "phase": "Running", "nodeName": host, "evacuationNodeName": "a" },
            });
            assert_eq!(
                VmiSummary::summarize(from_value(instance).unwrap()).unwrap().state,
                expected
            );
        }
    }

    #[test]
    fn addresses_come_only_from_attached_interfaces() {
        let interfaces = json!([
            { "name": "default", "ipAddress": "10.0.0.5", "ipAddresses": ["10.0.0.5", "fd00::5"] },
            { "interfaceName": "dummy0", "ipAddress": "172.20.0.1" },
        ]);
        let instance = json!({ "metadata": { "labels": { label::MARK: "m" } }, "status": { "interfaces": interfaces } });
        let running = VmiSummary::summarize(from_value(instance).unwrap()).unwrap();
        assert_eq!(json!(running.addresses), json!(["10.0.0.5", "fd00::5"]));
    }

    #[test]
    fn a_corrupt_vm_does_no_harm() {
        let domain = json!({ "cpu": { "cores": 2 }, "memory": { "guest": "4Gi" }, "devices": { "hostDevices": [{ "deviceName": "a" }] } });
        let sample = json!({
            "metadata": { "labels": { label::MARK: "m", label::MACHINE_KEY: "k" } },
            "spec": { "evictionStrategy": EXTERNAL, "template": { "spec": { "domain": domain } } },
            "status": {
                "printableStatus": "Starting", "phase": "Running",
                "conditions": [{ "type": "Failure", "status": "True", "message": "m" }],
                "interfaces": [{ "name": "default", "ipAddresses": ["10.0.0.1"] }],
            },
        });
        hangar_generators::json(&sample, 1 << 20, |object| {
            let running = from_value(object.clone()).ok().and_then(VmiSummary::summarize);
            let vm = from_value(object).ok().and_then(VmSummary::summarize);
            vm.map(|vm| vm.into_instance("a", running)).is_some()
        });
    }
}
