//! Tasks, and what each does as it finishes.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Refusal, State, Vm, items, number, set, site, text, with_id};

const STEPS: u8 = 3;

#[derive(Clone)]
pub(super) enum Change {
    Create(Value),
    Import(Value),
    PowerOn,
    Delete,
    Detach { volume_group: String },
}

pub(super) struct Task {
    pub(super) id: String,
    change: Change,
    /// The VM or image.
    entity: String,
    steps: u8,
    end: Option<(Timestamp, Result<(), Refusal>)>,
}

impl Task {
    pub(super) fn document(&self) -> Value {
        const VM: &str = "vmm:ahv:config:vm";
        let (title, rel) = match self.change {
            Change::Create(_) => ("Create VM", VM),
            Change::Import(_) => ("Create Image", "vmm:content:image"),
            Change::PowerOn => ("Power on VM", VM),
            Change::Delete => ("Delete VM", VM),
            Change::Detach { .. } => ("Detach Volume Group from VM", VM),
        };
        let mut document = json!({
            "$objectType": "prism.v4.config.Task",
            "extId": self.id,
            "operationDescription": title,
            "progressPercentage": u32::from(self.steps) * 100 / u32::from(STEPS),
            "status": match (&self.end, self.steps) {
                (Some((_, Ok(()))), _) => "SUCCEEDED",
                (Some((_, Err(_))), _) => "FAILED",
                (None, 0 | 1) => "QUEUED",
                (None, _) => "RUNNING",
            },
            "entitiesAffected": [
                { "extId": site::ELEMENTS[0], "rel": "clustermgmt:config:cluster" },
                { "extId": self.entity, "rel": rel },
            ],
        });
        if let Some((time, outcome)) = &self.end {
            set(&mut document, "completedTime", format!("{time:.6}"));
            if let Err(refusal) = outcome {
                set(&mut document, "errorMessages", vec![refusal.document("prism")]);
            }
        }
        document
    }
}

fn invalid(message: impl ToString) -> Refusal {
    Refusal::new(400, "VMM-30102", "VM_INVALID_ARGUMENT", message)
}

pub(super) fn no_vm(id: &str) -> Refusal {
    Refusal::new(404, "VMM-30100", "VM_NOT_FOUND", format!("There is no VM with the UUID '{id}'."))
}

impl State {
    /// Queues a change to `entity`, or to a new one, and gives its task's id.
    pub(super) fn begin(&mut self, change: Change, entity: Option<&str>) -> String {
        let id = format!("ZXJnb24=:{}", self.new_id());
        let entity = entity.map_or_else(|| self.new_id(), Into::into);
        self.tasks.push(Task { id: id.clone(), change, entity, steps: 0, end: None });
        id
    }

    /// Lets time pass: every task takes a step.
    pub fn tick(&mut self) {
        self.advance(|_| true);
    }

    /// Has the tasks that have ended do so this much earlier.
    pub fn backdate_tasks(&mut self, age: Duration) {
        for (time, _) in self.tasks.iter_mut().filter_map(|task| task.end.as_mut()) {
            *time -= age;
        }
    }

    /// The titles of all tasks so far, oldest first.
    pub fn history(&self) -> Vec<String> {
        let title = |task: &Task| text(&task.document(), "/operationDescription").to_owned();
        self.tasks.iter().map(title).collect()
    }

    pub(super) fn advance(&mut self, is_due: impl Fn(&Task) -> bool) {
        if self.quirks.is_stalled {
            return;
        }
        let mut tasks = std::mem::take(&mut self.tasks);
        for task in tasks.iter_mut().filter(|task| task.end.is_none() && is_due(task)) {
            task.steps += 1;
            if task.steps == STEPS {
                task.end = Some((Timestamp::now(), self.apply(task.change.clone(), &task.entity)));
            }
        }
        self.tasks = tasks;
    }

    fn apply(&mut self, change: Change, id: &str) -> Result<(), Refusal> {
        if let Some(fewer) = self.quirks.doomed_tasks.checked_sub(1) {
            self.quirks.doomed_tasks = fewer;
            return Err(Refusal::new(500, "VMM-10011", "RETRYABLE_ERROR", "A host restarted."));
        }
        let is_full = self.quirks.is_full;
        let vm = self.vms.iter_mut().find(|vm| vm.text("/extId") == id).ok_or_else(|| no_vm(id));
        let group = |disk: &Value| text(disk, "/backingInfo/volumeGroupExtId").to_owned();
        match change {
            Change::Create(document) => self.create(id, document)?,
            Change::Import(document) => self.import(id, document)?,
            Change::PowerOn if is_full => {
                let message = format!("No host has enough resources for the VM '{id}'.");
                return Err(Refusal::new(
                    400,
                    "VMM-30128",
                    "INSUFFICIENT_RESOURCES_ERROR",
                    message,
                ));
            }
            Change::PowerOn => vm?.set("powerState", "ON"),
            Change::Delete => {
                if items(&vm?.document, "/disks").iter().any(|disk| !group(disk).is_empty()) {
                    return Err(invalid("The VM has a volume group attached."));
                }
                self.vms.retain(|vm| vm.text("/extId") != id);
            }
            Change::Detach { volume_group } => {
                let vm = vm?;
                let mut disks = items(&vm.document, "/disks").to_vec();
                disks.retain(|disk| group(disk) != volume_group);
                vm.set("disks", disks);
            }
        }
        Ok(())
    }

    fn import(&mut self, id: &str, mut image: Value) -> Result<(), Refusal> {
        let failed = |message| Err(Refusal::new(400, "VMM-20001", "IMAGE_CREATE_ERROR", message));
        let (url, checksum) = (text(&image, "/source/url"), text(&image, "/checksum/hexDigest"));
        if url != site::IMAGE_URL {
            return failed(format!("The download of {url} ended with 404."));
        }
        if !["", site::IMAGE_SHA256].contains(&checksum) {
            return failed("The download has another checksum.".into());
        }
        set(&mut image, "$objectType", "vmm.v4.content.Image");
        set(&mut image, "extId", id);
        set(&mut image, "sizeBytes", site::IMAGE_SIZE);
        self.images.push(image);
        Ok(())
    }

    fn create(&mut self, id: &str, mut document: Value) -> Result<(), Refusal> {
        self.check_references(&document).map_err(|what| invalid(format!("Invalid {what}.")))?;
        let nics = document.get_mut("nics").and_then(Value::as_array_mut).into_iter().flatten();
        for network in nics.filter_map(|nic| nic.get_mut("networkInfo")) {
            if site::VLANS.contains(&text(network, "/subnet/extId")) {
                let address = json!({ "value": self.free_address()?, "prefixLength": 32 });
                set(network, "ipv4Config", json!({ "ipAddress": address }));
            }
        }
        set(&mut document, "$objectType", "vmm.v4.ahv.config.Vm");
        set(&mut document, "$reserved", json!({ "$fv": "v4.r0" }));
        set(&mut document, "extId", id);
        set(&mut document, "createTime", format!("{:.6}", Timestamp::now()));
        set(&mut document, "powerState", "OFF");
        self.vms.push(Vm { document, version: 1, is_recent: self.quirks.lags });
        Ok(())
    }

    fn check_references(&self, vm: &Value) -> Result<(), &'static str> {
        let element = text(vm, "/cluster/extId");
        let all = |list, test: &dyn Fn(&Value) -> bool| items(vm, list).iter().all(test);
        let is_category = |it: &Value| with_id(&self.categories, text(it, "/extId")).is_some();
        let is_reachable = |nic: &Value| {
            let subnet = with_id(&self.subnets, text(nic, "/networkInfo/subnet/extId"));
            subnet.is_some_and(|subnet| ["", element].contains(&text(subnet, "/clusterReference")))
        };
        let is_stored_here = |disk: &Value| {
            let id = text(disk, "/backingInfo/storageContainer/extId");
            let mut containers = site::CONTAINERS.into_iter().zip(site::ELEMENTS);
            id.is_empty() || containers.any(|container| container == (id, element))
        };
        let holds_its_image = |disk: &Value| {
            let id = text(disk, "/backingInfo/dataSource/reference/imageExtId");
            let size = number(disk, "/backingInfo/diskSizeBytes").unwrap_or(u64::MAX);
            let least = with_id(&self.images, id).and_then(|image| number(image, "/sizeBytes"));
            id.is_empty() || least.is_some_and(|least| size >= least)
        };
        let project = text(vm, "/project/extId");
        let is_secure = vm.pointer("/bootConfig/isSecureBootEnabled") == Some(&json!(true));
        let checks = [
            ("cluster", site::ELEMENTS.contains(&element)),
            ("category", all("/categories", &is_category)),
            ("subnet", all("/nics", &is_reachable)),
            ("storage container", all("/disks", &is_stored_here)),
            ("image or disk size", all("/disks", &holds_its_image)),
            ("project", project.is_empty() || site::PROJECTS.iter().any(|(_, id)| *id == project)),
            ("machine type for Secure Boot", !is_secure || text(vm, "/machineType") == "Q35"),
        ];
        checks.into_iter().find(|(_, holds)| !holds).map_or(Ok(()), |(what, _)| Err(what))
    }

    /// The next of the lab's range for clouds, so that none is reused sooner than it must be.
    fn free_address(&mut self) -> Result<String, Refusal> {
        const RANGE: u8 = 127;
        for _ in 0..RANGE {
            let address = format!("10.201.0.{}", 128 + self.addresses_assigned);
            self.addresses_assigned = (self.addresses_assigned + 1) % RANGE;
            if self.vms.iter().all(|vm| vm.address() != address) {
                return Ok(address);
            }
        }
        Err(invalid("The subnet has no free IP address."))
    }
}

impl Vm {
    /// The IPv4 address of its first network interface, or empty if it has none.
    pub fn address(&self) -> &str {
        self.text("/nics/0/networkInfo/ipv4Config/ipAddress/value")
    }
}
