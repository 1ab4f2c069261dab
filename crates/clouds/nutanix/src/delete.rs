//! Removing a VM, whose disks, interfaces and config drive go with it.

use hangar_cloud::{Deletion, Error, InstanceRef};
use serde_json::json;

use crate::{
    Cluster, category,
    create::ProviderState,
    prism::{
        Call, Versioned,
        operation::{DELETE_VM, DETACH_VOLUMES},
    },
    vm,
};

impl Cluster {
    pub(crate) async fn remove(&self, instance_ref: InstanceRef<'_>) -> Result<Deletion, Error> {
        let key = instance_ref.key;
        let provider_state = ProviderState::read(instance_ref.provider_state);
        let mut known = match instance_ref.provider_id {
            Some(provider_id) => Some(vm::id_in(provider_id)?.to_owned()),
            None => provider_state.vm,
        };
        if known.is_none()
            && let Some(creation) = &provider_state.attempt.task
            && let Some(task) = self.prism.task(creation).await?
        {
            if !task.has_ended() {
                return Ok(Deletion::WaitingFor(task.title()));
            }
            known = task.vm().map(Into::into);
        }
        // This finds a VM that was renamed, and spares the list's low rate limit until the end.
        if let Some(id) = known
            && let waiting @ Deletion::WaitingFor(_) = self.remove_vm(key, &id).await?
        {
            return Ok(waiting);
        }
        let mut outcome = Deletion::Finished;
        for vm in self.vms(Some(key)).await? {
            if let waiting @ Deletion::WaitingFor(_) = self.remove_vm(key, &vm.ext_id).await? {
                outcome = waiting;
            }
        }
        Ok(outcome)
    }

    pub(crate) async fn remove_vm(&self, key: &str, id: &str) -> Result<Deletion, Error> {
        let Some(Versioned { entity, etag }) = self.vm(id).await? else {
            return Ok(Deletion::Finished);
        };
        let Some(vm) = self.retain_owned(vec![entity]).await?.pop() else {
            return Err(Error::invalid(format!(
                "the VM {id} lacks the category {}:{}, so Hangar leaves it alone: give it the \
                 category, or delete it in Prism Central",
                category::KEY,
                self.mark
            )));
        };
        if let Some(task) = self.prism.task_on(id).await? {
            return Ok(Deletion::WaitingFor(format!("{} on the VM {id}", task.title())));
        }
        // Volume groups hold workloads' data, and outlive the VM.
        if let Some(group) = vm.volume_group() {
            let body = json!({ "$objectType": "volumes.v4.config.VmAttachment", "extId": id });
            let call = Call { body: Some(body), ..DETACH_VOLUMES.on(group) };
            self.ensure_task(&format!("detach {group} from {id} for {key}"), call).await?;
            return Ok(Deletion::WaitingFor(format!("the volume group {group} to be detached")));
        }
        let call = Call { etag: etag.as_deref(), ..DELETE_VM.on(id) };
        self.ensure_task(&format!("delete {id} for {key}"), call).await?;
        Ok(Deletion::WaitingFor(format!("the VM {id}")))
    }
}
