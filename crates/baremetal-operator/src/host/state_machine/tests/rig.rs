//! A host, a server and a clock, with the plans carried out between them.

use std::time::Duration;

use hangar_controller_kit::ConditionUpdate;
use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{
        BareMetalHostStatus, Credentials, DiskHints, FINALIZER, Hardware, annotation,
    },
};
use hangar_host_protocol::Report;
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::host::{
    registry::System,
    state_machine::{agent::AgentTask, *},
};

pub(super) struct Rig {
    pub host: BareMetalHost,
    pub observed: Observed,
    pub now: Timestamp,
    pub is_on: bool,
    pub system: &'static str,
    /// What the agent finds.
    pub hardware: Hardware,
    /// The hints that the agent was last given to write by, and the disk that it reports.
    pub given: Option<Value>,
    pub written: Option<DiskHints>,
    /// Actions and tasks whose name starts with this go wrong.
    pub broken: &'static str,
    pub is_agent_silent: bool,
    pub ignores_shutdown: bool,
    /// The BMC answers every write as it would a wrong password.
    pub is_read_only: bool,
    pub skipped_steps: Vec<String>,
    /// What was done to the server.
    done: Vec<String>,
    policy: Policy,
}

impl Rig {
    /// A host that nothing has seen, with `patch` merged into it.
    pub(super) fn new(patch: Value) -> Self {
        let bmc = json!({ "address": "redfish-virtualmedia://bmc", "credentialsName": "login" });
        let host = json!({
            "metadata": {
                "namespace": "rack", "name": "one", "uid": "uid",
                "generation": 0, "resourceVersion": "0",
            },
            "spec": { "online": false, "bmc": bmc },
        });
        let now = Timestamp::constant(1_000_000, 0);
        let mut rig = Self {
            host: serde_json::from_value(host).unwrap(),
            observed: Observed {
                login: Ok(login("1")),
                contact: None,
                duplicate: None,
                last_tenant: None,
                agent: Heartbeat { quiet_since: now, has_called: false },
                shutdown_requested_at: None,
                outcome: None,
            },
            now,
            is_on: false,
            system: "system",
            hardware: Hardware::default(),
            given: None,
            written: None,
            broken: "nothing",
            is_agent_silent: false,
            ignores_shutdown: false,
            is_read_only: false,
            skipped_steps: Vec::new(),
            done: Vec::new(),
            policy: Policy {
                agent_timeout: Duration::from_mins(30),
                shutdown_timeout: Duration::from_mins(3),
                first_retry: Duration::from_mins(1),
                max_provisioning_retries: 5,
                iso_architecture: "x86_64".into(),
            },
        };
        rig.edit(patch);
        rig
    }

    pub(super) fn settled(patch: Value) -> Self {
        let mut rig = Self::new(patch);
        rig.settle();
        rig
    }

    pub(super) fn edit(&mut self, patch: Value) -> &mut Self {
        let mut host = json!(self.host);
        merge(&mut host, patch);
        self.host = serde_json::from_value(host).unwrap();
        *self.host.metadata.generation.get_or_insert(0) += 1;
        self
    }

    pub(super) fn annotate(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        self.edit(json!({ "metadata": { "annotations": { key: value.into() } } }))
    }

    pub(super) fn delete(&mut self) -> &mut Self {
        self.edit(json!({ "metadata": { "deletionTimestamp": self.now } }))
    }

    pub(super) fn restart(&mut self) {
        self.observed.contact = None;
        self.observed.outcome = None;
        self.observed.shutdown_requested_at = None;
    }

    pub(super) fn status(&self) -> &BareMetalHostStatus {
        self.host.status.as_ref().unwrap()
    }

    pub(super) fn error(&self) -> &str {
        self.status().error_message.as_deref().unwrap_or_default()
    }

    pub(super) fn is_released(&self) -> bool {
        !self.host.finalizers().iter().any(|name| name == FINALIZER)
    }

    /// Runs until nothing happens without time passing, and says what was done to the server.
    pub(super) fn settle(&mut self) -> String {
        self.run(Duration::ZERO)
    }

    pub(super) fn run(&mut self, time: Duration) -> String {
        let end = self.now + time;
        for _ in 0..1000 {
            match self.step() {
                Some(Next::Wait(Some(until), _)) if until <= end => self.now = until,
                Some(_) => return std::mem::take(&mut self.done).join(" "),
                None => {}
            }
        }
        panic!("it never rests: {:?}", self.done);
    }

    /// One plan and what follows from it. Gives the plan's end, if nothing followed.
    pub(super) fn step(&mut self) -> Option<Next> {
        let plan = plan(&self.host, &self.observed, &self.context());
        self.observed.outcome = None;
        self.skipped_steps.extend(plan.skipped_steps);
        self.store(plan.status);
        let annotations = self.host.annotations_mut();
        annotations.retain(|key, _| !plan.handled_annotations.contains(&key.as_str()));
        annotations.insert(annotation::DISKS.into(), plan.disks.as_str().into());
        annotations.remove(annotation::ROOT_DISK);
        annotations.extend(plan.root_disk.map(|pin| (annotation::ROOT_DISK.into(), pin)));
        self.host.finalizers_mut().retain(|name| name != FINALIZER);
        self.host.finalizers_mut().extend((plan.next != Next::Release).then(|| FINALIZER.into()));
        match plan.next {
            Next::Perform(action) => self.perform(action),
            end if !self.play_agent() => return Some(end),
            _ => {}
        }
        None
    }

    fn perform(&mut self, action: BmcAction) {
        let name = match &action {
            BmcAction::EjectMedia(Some(PowerChange::Restart)) => "EjectMedia Restart".into(),
            BmcAction::EjectMedia(_) => "EjectMedia".into(),
            BmcAction::BootLive(_) => "BootLive".into(),
            BmcAction::Power(change) => format!("{change:?}"),
            other => format!("{other:?}"),
        };
        let result = match &action {
            _ if self.is_read_only && action != BmcAction::Contact => {
                Err(Failure::Login("rejected".into()))
            }
            _ if !name.starts_with(self.broken) => Ok(Some(Box::default())),
            BmcAction::Contact => Err(Failure::Login("rejected".into())),
            _ => Err(Failure::Bmc("refused".into())),
        };
        match action {
            _ if result.is_err() => {}
            BmcAction::Power(PowerChange::ShutDown) if self.ignores_shutdown => {
                self.observed.shutdown_requested_at = Some(self.now);
            }
            BmcAction::Power(PowerChange::Off | PowerChange::ShutDown)
            | BmcAction::EjectMedia(Some(PowerChange::Off)) => {
                self.is_on = false;
                self.observed.shutdown_requested_at = None;
            }
            BmcAction::BootAgent => {
                self.is_on = true;
                self.observed.agent.quiet_since = self.now;
            }
            BmcAction::BootLive(_) | BmcAction::Power(_) => self.is_on = true,
            _ => {}
        }
        let system = System::parse(self.system);
        let health = ConditionUpdate::as_expected(true, "");
        let contact = Contact { system, is_on: self.is_on, health, is_fresh: true };
        self.observed.contact = (!matches!(result, Err(Failure::Login(_)))).then_some(contact);
        self.done.extend((action != BmcAction::Contact || result.is_err()).then_some(name));
        self.observed.outcome = Some(Outcome { action, position: position(&self.host), result });
    }

    fn play_agent(&mut self) -> bool {
        let (name, report) = match agent::task(&self.host).filter(|_| !self.is_agent_silent) {
            Some(AgentTask::Inspect) => {
                ("inspect", Report::Inspected(self.hardware.clone().into()))
            }
            Some(AgentTask::Clean) => ("clean", Report::Cleaned),
            Some(AgentTask::Erase) => ("erase", Report::Erased),
            Some(AgentTask::Write(_, hints)) => {
                self.given = Some(json!(hints));
                ("write", Report::Written { disk: self.written.clone() })
            }
            None => return false,
        };
        let failure = || Report::Failed { message: format!("cannot {name}") };
        let report = if name == self.broken { failure() } else { report };
        self.done.push(name.into());
        self.store(agent::record(&self.host, report, &self.context()).unwrap());
        true
    }

    fn store(&mut self, status: BareMetalHostStatus) {
        if self.host.status.replace(status) != self.host.status {
            self.host.metadata.resource_version.get_or_insert_default().push('+');
        }
    }

    pub(super) fn context(&self) -> PlanContext<'_> {
        let inputs = format!("{:?}", self.host.metadata.generation);
        PlanContext { now: self.now, policy: &self.policy, inputs }
    }
}

pub(super) fn login(version: &str) -> Credentials {
    Credentials { credentials: None, credentials_version: Some(version.into()) }
}

fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                match value {
                    Value::Null => drop(target.remove(&key)),
                    value => merge(target.entry(key).or_insert(Value::Null), value),
                }
            }
        }
        (target, patch) => *target = patch,
    }
}
