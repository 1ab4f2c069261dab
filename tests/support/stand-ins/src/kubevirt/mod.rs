//! KubeVirt's stand-in: each VirtualMachine is a lab machine, booted from its own user data.

mod endpoints;
mod spec;
mod status;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use hangar_lab::{Machine, NodeImage};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams,
};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::{Failure, blocking, retry, tolerate};
use spec::Request;
use status::State;

const FINALIZER: &str = "lab.test/machine";
const VM: &str = "VirtualMachine";
const INSTANCE: &str = "VirtualMachineInstance";

pub(crate) async fn run(client: Client) {
    let all = |kind| Api::<DynamicObject>::all_with(client.clone(), &resource(kind));
    let reconcile = |vm: Arc<DynamicObject>, client: Arc<Client>| async move {
        VirtualMachine::new(&vm, &client).reconcile().await.map_err(Failure)
    };
    let machines = Controller::new_with(all(VM), watcher::Config::default(), resource(VM))
        .owns_with(all(INSTANCE), resource(INSTANCE), watcher::Config::default())
        .run(reconcile, retry, Arc::new(client.clone()));
    tokio::join!(machines.for_each(async |_| ()), endpoints::run(client));
}

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("kubevirt.io", "v1", kind))
}

/// One VirtualMachine, by name, and the APIs of its namespace.
struct VirtualMachine {
    name: String,
    machine_id: String,
    vms: Api<DynamicObject>,
    instances: Api<DynamicObject>,
    secrets: Api<Secret>,
}

impl VirtualMachine {
    fn new(vm: &DynamicObject, client: &Client) -> Self {
        let (name, namespace) = (vm.name_any(), vm.namespace().unwrap_or_default());
        let api = |kind| Api::namespaced_with(client.clone(), &namespace, &resource(kind));
        Self {
            machine_id: format!("{name}_{namespace}"),
            name,
            vms: api(VM),
            instances: api(INSTANCE),
            secrets: Api::namespaced(client.clone(), &namespace),
        }
    }

    async fn reconcile(&self) -> Result<Action> {
        // Read afresh: a stale copy would boot the machine of a VM that has just been deleted.
        let Some(vm) = self.vms.get_opt(&self.name).await? else {
            return Ok(Action::await_change());
        };
        let deleted = vm.metadata.deletion_timestamp.is_some();
        if deleted {
            self.destroy().await?;
        }
        self.hold_finalizer(&vm, !deleted).await?;
        if deleted {
            return Ok(Action::await_change());
        }

        let state = self.converge(&vm).await?;
        let status = state.status();
        if vm.data.get("status") != Some(&status) {
            tracing::info!(machine = self.machine_id, ?state);
            let patch = Patch::Merge(json!({ "status": status }));
            self.vms.patch_status(&self.name, &PatchParams::default(), &patch).await?;
        }
        // Neither a Secret's arrival nor a machine's death is an event of the VM's.
        Ok(match state {
            State::AwaitingUserData(_) => Action::requeue(Duration::from_millis(500)),
            State::Running | State::Crashed(_) => Action::requeue(Duration::from_secs(30)),
            _ => Action::await_change(),
        })
    }

    async fn converge(&self, vm: &DynamicObject) -> Result<State> {
        let request = match Request::parse(vm.data.get("spec").unwrap_or(&json!({}))) {
            Ok(request) => request,
            Err(refusal) => return Ok(State::Refused(refusal.to_string())),
        };
        if !request.should_run {
            self.stop().await?;
            return Ok(State::Stopped);
        }
        let machine = match Machine::open(&self.machine_id) {
            Some(machine) => machine,
            None => match self.create(&request).await? {
                Ok(machine) => machine,
                Err(obstacle) => return Ok(obstacle),
            },
        };

        // As in KubeVirt, deleting the instance restarts the machine from its disk.
        let has_instance = self.instances.get_metadata_opt(&self.name).await?.is_some();
        if has_instance && machine.is_running() {
            return Ok(State::Running);
        }
        if !has_instance {
            let old = machine.clone();
            blocking(move || old.power_off()).await?;
            let instance =
                serde_json::from_value(status::instance(vm, &request, machine.address()))?;
            self.instances.create(&PostParams::default(), &instance).await?;
        }
        Ok(match blocking(move || machine.power_on()).await {
            Ok(()) => State::Running,
            Err(error) => {
                tracing::warn!("{error:#}");
                // A constant message: a changing one would wake this reconciler to boot again.
                State::Crashed("the machine did not boot; the stand-ins' log says why".into())
            }
        })
    }

    /// Creates the machine, or says what stands in the way.
    async fn create(&self, request: &Request) -> Result<Result<Machine, State>> {
        let Some(image) = NodeImage::named(&request.image)? else {
            return Ok(Err(State::UnknownImage(format!("cannot pull {}", request.image))));
        };
        let secret = self.secrets.get_opt(&request.user_data_secret).await?;
        let Some(user_data) = secret.and_then(|secret| secret.data?.remove("userdata")) else {
            let why = format!("no Secret {} with the key userdata", request.user_data_secret);
            return Ok(Err(State::AwaitingUserData(why)));
        };
        let user_data = String::from_utf8(user_data.0).context("the user data is not text")?;
        let id = self.machine_id.clone();
        blocking(move || Machine::create(&id, image, &user_data, None)).await.map(Ok)
    }

    async fn stop(&self) -> Result<()> {
        if let Some(machine) = Machine::open(&self.machine_id) {
            blocking(move || machine.power_off()).await?;
        }
        Ok(tolerate(404, self.instances.delete(&self.name, &DeleteParams::default()).await)?)
    }

    async fn destroy(&self) -> Result<()> {
        if let Some(machine) = Machine::open(&self.machine_id) {
            blocking(move || machine.destroy()).await?;
        }
        self.stop().await
    }

    async fn hold_finalizer(&self, vm: &DynamicObject, hold: bool) -> Result<()> {
        let others = vm.finalizers().iter().map(String::as_str).filter(|name| *name != FINALIZER);
        let finalizers: Vec<&str> = others.chain(hold.then_some(FINALIZER)).collect();
        if finalizers.len() != vm.finalizers().len() {
            let metadata =
                json!({ "resourceVersion": vm.resource_version(), "finalizers": finalizers });
            let patch = Patch::Merge(json!({ "metadata": metadata }));
            self.vms.patch(&self.name, &PatchParams::default(), &patch).await?;
        }
        Ok(())
    }
}
