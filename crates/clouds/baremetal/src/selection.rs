//! Which host a machine gets, or why it gets none.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use hangar_cloud::Shape;
use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{CleaningMode, Hardware, InspectionMode, State},
    common::Arch,
    names::{annotation::NODE_NAME, label},
};
use hangar_host_protocol::{disks::Sharing, pin, root_disk};
use hangar_validation::is_host_name;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use crate::claim::error;

/// How many unusable hosts a message lists. More would not fit in a condition.
const MAX_LISTED_HOSTS: usize = 5;
const MIB: u64 = 1 << 20;
const GB: u64 = 1_000_000_000;

/// What a host must have to be a worker.
#[derive(Clone, Copy, Debug, Default)]
pub struct Minimums {
    /// Logical CPUs, as inspection counts them.
    pub cores: u32,
    /// Installed memory. A host may report 5% less, since firmware and the kernel keep some.
    pub memory_bytes: u64,
    /// The size of the root disk.
    pub disk_bytes: u64,
}

/// What a pool requires of a host.
pub(crate) struct Request {
    pub(crate) selector: Selector,
    pub(crate) arch: Arch,
    /// The cluster's namespace.
    pub(crate) tenant: String,
    pub(crate) minimums: Minimums,
}

struct Size {
    cores: u32,
    memory_bytes: u64,
}

enum Availability {
    Free,
    InUse,
    Unfit(Unfit),
}

/// Why a pool cannot use a host. Each message follows the host's name.
#[derive(Debug, thiserror::Error)]
enum Unfit {
    #[error("is being deleted")]
    Deleted,
    #[error("is paused")]
    Paused,
    #[error("is detached")]
    Detached,
    #[error("is externally provisioned")]
    ExternallyProvisioned,
    #[error("has userData of its own")]
    OwnUserData,
    #[error("has an error: {0:.200}")]
    HostError(String),
    #[error("is not available yet ({0})")]
    NotAvailable(State),
    #[error("names its Node {0:.80}, which is not a lower-case host name")]
    BadNodeName(String),
    #[error("has automatedCleaningMode disabled, and would not be wiped")]
    CleaningDisabled,
    #[error("has no inventory: let it be inspected")]
    NoInventory,
    #[error("is {has:.20}, and the pool is {needs}")]
    Architecture { has: String, needs: Arch },
    #[error("has an error: {0:.300}")]
    RootDisk(String),
    #[error("has {has} cores, and needs {needs}")]
    Cores { has: u32, needs: u32 },
    #[error("has {has} MiB of memory, and needs {needs}")]
    Memory { has: u64, needs: u64 },
    #[error("has a root disk of {has} GB, and needs {needs} GB: see its rootDeviceHints")]
    SmallDisk { has: u64, needs: u64 },
    #[error("has no disk to write its image on, and needs {needs} GB: see its rootDeviceHints")]
    NoDisk { needs: u64 },
}

/// The hosts that match a pool, when none of them is free.
#[derive(Debug, Default)]
pub(crate) struct Shortage {
    in_use: usize,
    unfit: Vec<String>,
}

impl Request {
    /// A host in the zone where the cluster with this `mark` has the fewest, and among those, one
    /// that need not be erased first.
    pub(crate) fn choose<'a>(
        &self,
        hosts: &'a [BareMetalHost],
        mark: &str,
        key: &str,
    ) -> Result<&'a BareMetalHost, Shortage> {
        let zone = |host: &'a BareMetalHost| host.labels().get(label::ZONE);
        let mut free = Vec::new();
        let mut shortage = Shortage::default();
        let mut held = BTreeMap::new();
        for host in self.matching(hosts) {
            match self.availability(host) {
                Availability::Free => free.push(host),
                Availability::InUse => shortage.in_use += 1,
                Availability::Unfit(why) => {
                    shortage.unfit.push(format!("{} {why}", host.name_any()))
                }
            }
            if host.labels().get(label::MARK).is_some_and(|its| its == mark) {
                *held.entry(zone(host)).or_insert(0) += 1;
            }
        }
        // Ties are broken by a hash, so a retry picks the same host and other machines pick others.
        let tie_breaker = |host: &BareMetalHost| {
            BuildHasherDefault::<DefaultHasher>::default().hash_one((key, host.name_any()))
        };
        let is_anothers = |host: &BareMetalHost| {
            host.status.as_ref().and_then(|status| status.tenant.as_ref()) != Some(&self.tenant)
        };
        let rank = |host: &&'a BareMetalHost| {
            (held.get(&zone(host)), is_anothers(host), tie_breaker(host))
        };
        free.into_iter().min_by_key(rank).ok_or(shortage)
    }

    /// The cores and memory that every usable host of the pool has, or the minimums if it has none.
    pub(crate) fn shape(&self, hosts: &[BareMetalHost]) -> Shape {
        let fit = self.matching(hosts).filter(|host| self.validate(host).is_ok());
        let sizes: Vec<_> = fit.filter_map(hardware).map(measure).collect();
        let cores = sizes.iter().map(|size| size.cores).min();
        let memory = sizes.iter().map(|size| size.memory_bytes).min();
        Shape {
            cores: cores.unwrap_or(self.minimums.cores),
            memory_mib: memory.unwrap_or(self.minimums.memory_bytes) / MIB,
            devices: BTreeMap::new(),
        }
    }

    fn matching<'a>(&self, hosts: &'a [BareMetalHost]) -> impl Iterator<Item = &'a BareMetalHost> {
        hosts.iter().filter(|host| self.selector.matches(host.labels()))
    }

    fn availability(&self, host: &BareMetalHost) -> Availability {
        let spec = &host.spec;
        if spec.consumer_ref.is_some() || spec.image.is_some() || spec.custom_deploy.is_some() {
            return Availability::InUse;
        }
        let reason = match host.state() {
            _ if host.metadata.deletion_timestamp.is_some() => Unfit::Deleted,
            _ if host.is_paused() => Unfit::Paused,
            _ if host.is_detached() => Unfit::Detached,
            _ if spec.externally_provisioned == Some(true) => Unfit::ExternallyProvisioned,
            _ if spec.user_data.is_some() => Unfit::OwnUserData,
            _ if let Some(error) = error(host) => Unfit::HostError(error.into()),
            State::Available => {
                return self
                    .validate(host)
                    .map_or_else(Availability::Unfit, |()| Availability::Free);
            }
            state => Unfit::NotAvailable(state),
        };
        Availability::Unfit(reason)
    }

    fn validate(&self, host: &BareMetalHost) -> Result<(), Unfit> {
        if let Some(name) = host.annotations().get(NODE_NAME).filter(|name| !is_host_name(name)) {
            return Err(Unfit::BadNodeName(name.clone()));
        }
        if host.spec.automated_cleaning_mode != CleaningMode::Metadata {
            return Err(Unfit::CleaningDisabled);
        }
        let hardware = hardware(host).ok_or(Unfit::NoInventory)?;
        let inspected = hardware.cpu.as_ref().and_then(|cpu| cpu.arch.as_deref());
        let arch = inspected.or(host.spec.architecture.as_deref());
        if let Some(arch) = arch.filter(|arch| ![machine_type(self.arch), ""].contains(arch)) {
            return Err(Unfit::Architecture { has: arch.into(), needs: self.arch });
        }
        let has = measure(hardware);
        let needs = self.minimums;
        let disk_bytes = root_disk_bytes(host, hardware)?;
        // Firmware and the kernel keep some of the memory that is installed.
        let enough_memory = needs.memory_bytes - needs.memory_bytes / 20;
        if has.cores < needs.cores {
            return Err(Unfit::Cores { has: has.cores, needs: needs.cores });
        }
        if has.memory_bytes < enough_memory {
            return Err(Unfit::Memory {
                has: has.memory_bytes / MIB,
                needs: needs.memory_bytes / MIB,
            });
        }
        match disk_bytes {
            _ if disk_bytes.unwrap_or(0) >= needs.disk_bytes => Ok(()),
            Some(bytes) => Err(Unfit::SmallDisk { has: bytes / GB, needs: needs.disk_bytes / GB }),
            None => Err(Unfit::NoDisk { needs: needs.disk_bytes / GB }),
        }
    }
}

impl Shortage {
    pub(crate) fn explain(&self, namespace: &str) -> String {
        let in_use = self.in_use;
        let unfit = self.unfit.len();
        let listed: String =
            self.unfit.iter().take(MAX_LISTED_HOSTS).map(|host| format!("; {host}")).collect();
        format!(
            "no host is free, so add one or scale down. Hosts in {namespace} that match the pool: \
             {}, in use: {in_use}, not usable: {unfit}{listed}",
            in_use + unfit,
        )
    }
}

fn hardware(host: &BareMetalHost) -> Option<&Hardware> {
    host.status.as_ref()?.hardware.as_ref()
}

fn measure(hardware: &Hardware) -> Size {
    let cores = non_negative(hardware.cpu.as_ref().and_then(|cpu| cpu.count));
    Size {
        cores: cores.try_into().unwrap_or(u32::MAX),
        memory_bytes: non_negative(hardware.ram_mebibytes).saturating_mul(MIB),
    }
}

/// The size of the disk that the agent will write, if it will find one.
fn root_disk_bytes(host: &BareMetalHost, hardware: &Hardware) -> Result<Option<u64>, Unfit> {
    let hints = host.status.as_ref().map_or(Ok(None), |status| pin::hints(host, status));
    let hints = hints.map_err(|error| Unfit::RootDisk(error.to_string()))?;
    let sharing = Sharing::of(host);
    let disks: Vec<_> = hardware.storage.iter().filter(|disk| !sharing.is_shared(disk)).collect();
    let disk = match root_disk::choose(&disks, hints.as_ref(), false) {
        Ok(index) => disks.get(index),
        // A BMC lists too little to follow most hints.
        Err(_) if host.spec.inspection_mode == Some(InspectionMode::Fast) => {
            disks.iter().max_by_key(|disk| disk.size_bytes)
        }
        Err(_) => None,
    };
    Ok(disk.map(|disk| non_negative(disk.size_bytes)))
}

fn non_negative(number: Option<i64>) -> u64 {
    number.and_then(|number| u64::try_from(number).ok()).unwrap_or(0)
}

/// As `uname -m` prints it.
fn machine_type(arch: Arch) -> &'static str {
    match arch {
        Arch::Amd64 => "x86_64",
        Arch::Arm64 => "aarch64",
        Arch::Ppc64le => "ppc64le",
        Arch::S390x => "s390x",
    }
}

#[cfg(test)]
mod tests {
    use hangar_crds::bare_metal_host::annotation;
    use serde_json::{Value, json};

    use super::*;

    /// A free and fit host, with each value of `changes` put at the pointer that is its key.
    fn host(name: &str, changes: Value) -> BareMetalHost {
        let hardware = json!({
            "cpu": { "arch": "x86_64", "count": 4 },
            "ramMebibytes": 7900,
            "storage": [{ "sizeBytes": 200 * GB }, { "sizeBytes": GB, "wwn": "small" }],
        });
        let mut host = json!({
            "metadata": { "name": name, "labels": {}, "annotations": {} },
            "spec": { "online": false, "consumerRef": null, "userData": null },
            "status": {
                "provisioning": { "state": "available", "ID": "" },
                "errorMessage": "",
                "tenant": null,
                "hardware": hardware,
            },
        });
        for (pointer, value) in changes.as_object().unwrap() {
            *host.pointer_mut(pointer).unwrap() = value.clone();
        }
        serde_json::from_value(host).unwrap()
    }

    fn spec(mut fields: Value) -> Value {
        fields["online"] = json!(false);
        json!({ "/spec": fields })
    }

    fn request() -> Request {
        let minimums = Minimums { cores: 2, memory_bytes: 8192 * MIB, disk_bytes: 100 * GB };
        Request {
            selector: Selector::default(),
            arch: Arch::Amd64,
            tenant: "ours".into(),
            minimums,
        }
    }

    #[test]
    fn a_host_that_cannot_be_used_is_listed_with_the_reason() {
        assert!(request().choose(&[host("a", json!({}))], "mark", "key").is_ok());
        for (changes, reason) in [
            (json!({ "/status/hardware/cpu/count": 1 }), "a has 1 cores, and needs 2"),
            (
                json!({ "/status/hardware/ramMebibytes": 4096 }),
                "4096 MiB of memory, and needs 8192",
            ),
            (json!({ "/status/hardware/ramMebibytes": -1 }), "has 0 MiB"),
            (json!({ "/status/hardware/storage/0/sizeBytes": 40 * GB }), "40 GB, and needs 100"),
            (
                json!({ "/status/hardware/cpu/arch": "aarch64" }),
                "is aarch64, and the pool is amd64",
            ),
            (json!({ "/status/hardware": null }), "has no inventory"),
            (
                json!({ "/status/provisioning/state": "inspecting" }),
                "not available yet (inspecting)",
            ),
            (json!({ "/status/errorMessage": "no power" }), "has an error: no power"),
            (json!({ "/metadata/annotations": { annotation::DETACHED: "" } }), "is detached"),
            (json!({ "/metadata/annotations": { NODE_NAME: "A_1" } }), "names its Node A_1"),
            (json!({ "/spec/userData": { "name": "own" } }), "has userData of its own"),
            (spec(json!({ "automatedCleaningMode": "disabled" })), "would not be wiped"),
            (json!({ "/status/hardware/storage/1/sizeBytes": 32 * GB }), "a root disk of 32 GB"),
            (spec(json!({ "rootDeviceHints": { "wwn": "small" } })), "a root disk of 1 GB"),
            (spec(json!({ "hardwareProfile": "dell" })), "no disk to write its image on"),
            (spec(json!({ "hardwareProfile": "mine" })), "is not known"),
            (
                json!({
                    "/metadata/annotations": { annotation::ROOT_DISK: r#"{"disk":{"wwn":"gone"}}"# },
                    "/status/hardware/storage/0": { "name": "/dev/sda", "sizeBytes": 200 * GB },
                }),
                "was not found at the last inspection",
            ),
        ] {
            let hosts = [host("a", changes), host("b", json!({ "/spec/consumerRef": {} }))];
            let message = request().choose(&hosts, "mark", "key").unwrap_err().explain("rack");
            let counts = "in rack that match the pool: 2, in use: 1, not usable: 1";
            assert!(message.contains(counts) && message.contains(reason), "{message}");
        }
    }

    #[test]
    fn hints_that_a_bmcs_inventory_cannot_answer_do_not_count_against_a_host() {
        let fast = spec(json!({ "inspectionMode": "fast", "hardwareProfile": "dell" }));
        assert!(request().choose(&[host("a", fast)], "mark", "key").is_ok());
    }

    #[test]
    fn a_machine_goes_to_the_zone_where_its_cluster_has_the_fewest() {
        let free = |name, zone| host(name, json!({ "/metadata/labels": { label::ZONE: zone } }));
        let held = |zone, mark| {
            let labels = json!({ label::ZONE: zone, label::MARK: mark });
            host("held", json!({ "/metadata/labels": labels, "/spec/consumerRef": {} }))
        };
        let hosts = [free("a", "east"), free("b", "west"), held("east", "m"), held("west", "n")];
        for key in ["1", "2", "3", "4"] {
            assert_eq!(request().choose(&hosts, "m", key).unwrap().name_any(), "b");
            assert_eq!(request().choose(&hosts, "n", key).unwrap().name_any(), "a");
        }
    }

    #[test]
    fn a_host_that_need_not_be_erased_is_taken_first() {
        let hosts = [json!(null), json!("ours"), json!("theirs")]
            .map(|tenant| host(&tenant.to_string(), json!({ "/status/tenant": tenant })));
        for key in ["1", "2", "3", "4"] {
            assert_eq!(request().choose(&hosts, "m", key).unwrap(), &hosts[1]);
        }
    }

    #[test]
    fn the_shape_is_the_smallest_fit_hosts_or_else_the_minimum() {
        let cores = |count: u32| host("a", json!({ "/status/hardware/cpu/count": count }));
        assert_eq!(request().shape(&[cores(1), cores(16), cores(8)]).cores, 8);
        assert_eq!(request().shape(&[]).memory_mib, 8192);
    }
}
