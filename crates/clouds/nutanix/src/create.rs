//! Making a VM: one task creates it, and another powers it on.

use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_cloud::{Creation, Error, check_user_data_size};
use hangar_crds::Machine;
use serde::{Deserialize, Serialize};

use crate::{
    Cluster,
    image::Readiness,
    plan,
    prism::{
        Call, Versioned,
        operation::{CREATE_VM, CREATE_VM_V4_1, POWER_ON},
    },
    task::{Attempt, Progress},
};

/// In bytes, after base64 encoding.
const MAX_USER_DATA: usize = 128_000;

/// How far a creation has come, as stored in the Machine. Any earlier state leads to the same VM,
/// because it repeats the same request IDs.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct ProviderState {
    #[serde(flatten)]
    pub(crate) attempt: Attempt,
    /// The VM's UUID. Once it is known, `attempt` is the attempt to power the VM on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) vm: Option<String>,
}

impl ProviderState {
    pub(crate) fn read(text: Option<&str>) -> Self {
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

fn waiting(what: &str, attempt: Attempt, vm: Option<&str>) -> Creation {
    let what = match attempt.number {
        0 => what.into(),
        earlier => format!("{what} (attempt {})", earlier.saturating_add(1)),
    };
    let provider_state = ProviderState { attempt, vm: vm.map(Into::into) };
    Creation::WaitingFor { what, provider_state: serde_json::to_string(&provider_state).ok() }
}

impl Cluster {
    pub(crate) async fn launch(
        &self,
        machine: &Machine,
        user_data: &str,
    ) -> Result<Creation, Error> {
        let user_data = BASE64_STANDARD.encode(user_data);
        check_user_data_size(user_data.len(), MAX_USER_DATA, "Nutanix, counting in base64,")?;
        let key = &machine.spec.key;
        match ProviderState::read(machine.spec.provider_state.as_deref()) {
            ProviderState { attempt, vm: None } => self.make_vm(machine, &user_data, attempt).await,
            ProviderState { attempt, vm: Some(vm) } => self.power_on(key, &vm, attempt).await,
        }
    }

    async fn make_vm(
        &self,
        machine: &Machine,
        user_data: &str,
        attempt: Attempt,
    ) -> Result<Creation, Error> {
        const WHAT: &str = "Prism Central to create the VM";
        let key = &machine.spec.key;
        let template = &machine.spec.template;
        let goal = format!("create {key}");
        let without_task = Attempt { task: None, ..attempt };
        if let Some(task) = &attempt.task {
            match self.poll_task(&goal, &attempt, task).await? {
                Progress::Pending(attempt) => return Ok(waiting(WHAT, attempt, None)),
                Progress::Succeeded(task) => {
                    if let Some(vm) = task.vm() {
                        return self.power_on(key, vm, without_task).await;
                    }
                }
            }
        }
        // Prism Central does not say for how long it remembers a request id.
        if let Some(vm) = self.vms(Some(key)).await?.first() {
            return self.power_on(key, &vm.ext_id, without_task).await;
        }
        let pool = plan::pool(template)?;
        let image = match self.image(template, pool).await? {
            Readiness::Ready(image) => image,
            Readiness::WaitingFor(what) => return Ok(waiting(&what, attempt, None)),
        };
        let operation = if pool.project.is_some() { CREATE_VM_V4_1 } else { CREATE_VM };
        let call = operation.with(self.vm_body(machine, &image, user_data).await?);
        Ok(waiting(WHAT, self.prism.submit(&goal, attempt.number, call).await?, None))
    }

    async fn power_on(&self, key: &str, id: &str, attempt: Attempt) -> Result<Creation, Error> {
        const WHAT: &str = "Prism Central to power the VM on";
        let goal = format!("power on {id} for {key}");
        let mut has_succeeded = false;
        if let Some(task) = &attempt.task {
            match self.poll_task(&goal, &attempt, task).await? {
                Progress::Pending(attempt) => return Ok(waiting(WHAT, attempt, Some(id))),
                Progress::Succeeded(_) => has_succeeded = true,
            }
        }
        let Some(Versioned { entity: vm, etag }) = self.vm(id).await? else {
            return Ok(if self.attempts.is_lost(&goal, &attempt, None) {
                waiting("a VM in place of one that someone deleted", attempt.next(), None)
            } else {
                waiting("Prism Central to show the VM", attempt, Some(id))
            });
        };
        if has_succeeded || vm.is_on() {
            return Ok(Creation::Finished { provider_id: vm.provider_id() });
        }
        if let Some(other) = self.prism.task_on(id).await? {
            return Ok(waiting(&other.title(), attempt, Some(id)));
        }
        let call = Call { etag: etag.as_deref(), ..POWER_ON.on(id) };
        Ok(waiting(WHAT, self.prism.submit(&goal, attempt.number, call).await?, Some(id)))
    }
}
