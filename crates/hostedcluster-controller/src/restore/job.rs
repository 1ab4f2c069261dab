//! Starts a restore's Job, reads how it went, and clears it away.

use hangar_backup::fetch::{Order, Source};
use hangar_blueprint::maintenance::Recovery;
use hangar_blueprint::{
    DIGEST, Manifest,
    component::{Component::Etcd, EtcdMember},
    control_plane::restore::{JOB, Load, RestoreJob, purpose},
    maintenance::Restored,
    validated::ValidatedCluster,
};
use hangar_controller_kit::{Applier, Cache, Context, QueueHandle, delete, owner_of};
use hangar_crds::{
    HostedCluster,
    names::{ClusterId, label},
};
use hangar_egress::Egress;
use jiff::Timestamp;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Namespace, PersistentVolumeClaim, Pod, Secret},
    networking::v1::NetworkPolicy,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use crate::{
    Error, namespace,
    observe::Observed,
    watches::{Owned, Sources, of},
    workloads::{Phase, quorum},
};

pub(super) const LOADING: &str = "downloading and checking the snapshot";
/// The Job's termination message can quote a snapshot that a tenant wrote.
const MAX_MESSAGE_CHARS: usize = 500;

pub(crate) struct RestoreWatches {
    /// The resource version of each Job.
    jobs: Cache<Owned<String>>,
    /// Why each of the Jobs' pods has failed or cannot start.
    pod_problems: Cache<Owned<String>>,
}

pub(super) enum State {
    Absent,
    Waiting(String),
    Failed(String),
    Done(Restored),
}

impl RestoreWatches {
    pub(crate) fn has_job(&self, id: &ClusterId) -> bool {
        of(id, &self.jobs).any(|(name, _)| name == JOB)
    }

    pub(crate) fn start(client: &Client, queue: &QueueHandle<HostedCluster>) -> Self {
        let on_pod = queue.clone();
        Self {
            jobs: Sources { client, queue }.owned(|job: Job| job.resource_version()),
            pod_problems: Cache::watch(
                hangar_controller_kit::ListWatch::all(&client.clone().into())
                    .labelled(&format!("{}={JOB}", label::COMPONENT)),
                |pod: Pod| Some((owner_of(&pod.metadata)?, pod_problem(pod)?)),
                move |_, (owner, _)| on_pod.enqueue_cluster(owner),
            ),
        }
    }
}

fn pod_problem(pod: Pod) -> Option<String> {
    let status = pod.status?;
    let mut conditions = status.conditions.into_iter().flatten();
    if let Some(unplaced) = conditions.find(|c| c.type_ == "PodScheduled" && c.status == "False") {
        return Some(format!("its pod cannot be placed: {}", unplaced.message?));
    }
    let containers = status.init_container_statuses.into_iter().chain(status.container_statuses);
    let detail = containers.flatten().find_map(|container| {
        let state = container.state?;
        let exit = state.terminated.filter(|exit| exit.exit_code != 0);
        exit.and_then(|exit| exit.message.or(exit.reason)).or(state.waiting.and_then(|w| w.message))
    });
    let last_line = detail.or(status.message)?.trim_end().lines().next_back()?.to_owned();
    Some(last_line.chars().take(MAX_MESSAGE_CHARS).collect())
}

/// Manages the Job that loads a snapshot into a new data directory.
pub(crate) struct RestoreJobs<'a> {
    pub(crate) context: &'a Context,
    pub(crate) applier: &'a Applier,
    pub(crate) watches: &'a RestoreWatches,
    pub(crate) egress: &'a Egress,
}

impl RestoreJobs<'_> {
    pub(super) async fn state(&self, id: &ClusterId, request: &str) -> Result<State, Error> {
        let jobs = self.context.api::<Job>(&id.control_plane_namespace());
        let Some(job) = jobs.get_opt(JOB).await? else { return Ok(State::Absent) };
        let is_live = job.metadata.deletion_timestamp.is_none();
        let Some(restored) = purpose(&job.metadata).filter(|p| is_live && p.request == request)
        else {
            // Its pod must have gone before another touches the volume.
            if is_live {
                jobs.delete_opt(JOB, &DeleteParams::foreground()).await?;
            }
            return Ok(State::Waiting("waiting for an earlier restore's Job to go".into()));
        };
        let pod_problem = of(id, &self.watches.pod_problems).next().map(|(_, message)| message);
        let status = job.status.unwrap_or_default();
        let mut conditions = status.conditions.into_iter().flatten();
        Ok(match conditions.find(|c| c.type_ == "Failed" && c.status == "True") {
            _ if status.succeeded > Some(0) => State::Done(restored),
            Some(failed) => State::Failed(pod_problem.or(failed.message).unwrap_or_default()),
            None => State::Waiting(pod_problem.unwrap_or_else(|| LOADING.into())),
        })
    }

    pub(super) async fn start(
        &self,
        validated: &ValidatedCluster,
        observed: &Observed,
        request: &str,
        source: Source,
        revision: Option<i64>,
        now: Timestamp,
    ) -> Result<(), Error> {
        let id = &validated.id;
        let workloads = &observed.workloads;
        let params = PostParams::default();
        if validated.operator_config.isolation.is_enabled && observed.management.api.is_empty() {
            return Err(Error::Unfinished("waiting for the management API's addresses".into()));
        }
        let first = EtcdMember::new(id, 0).name;
        let replicas = Etcd.replicas(&validated.cluster);
        let order = Order::new(source, self.egress)?;
        let load = Load {
            request,
            url: order.first_hop()?,
            order: json!(order).to_string(),
            revision,
            knows_live_data: observed.record.is_some()
                && !validated.maintenance.recovery.is_some_and(Recovery::is_copying),
            is_member_running: workloads.ready(Etcd) >= quorum(Etcd, replicas)
                && workloads
                    .pods
                    .iter()
                    .any(|(name, pod)| *name == first && pod.phase == Phase::Running),
        };
        let Some(loader) = RestoreJob::new(validated, load, &observed.management, now) else {
            return Ok(());
        };
        if observed.namespace.is_none() {
            let namespaces = Api::<Namespace>::all(self.context.client.clone());
            namespaces.create(&params, &namespace::manifest(id)).await?;
        }
        if let Some(pull_secret) = &loader.pull_secret {
            self.applier.apply(pull_secret).await?;
        }
        for companion in loader.companions {
            self.apply_unpruned(companion).await?;
        }
        let namespace = id.control_plane_namespace();
        let claims = self.context.api::<PersistentVolumeClaim>(&namespace);
        match claims.create(&params, &loader.claim).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            created => drop(created?),
        }
        self.context.api::<Job>(&namespace).create(&params, &loader.job).await?;
        Ok(())
    }

    /// Applies `manifest` without its digest, since an object that has one and is in no plan is
    /// pruned.
    async fn apply_unpruned(&self, mut manifest: Manifest) -> kube::Result<()> {
        if let Some(Value::Object(annotations)) = manifest.body.pointer_mut("/metadata/annotations")
        {
            annotations.remove(DIGEST);
        }
        let api = self.applier.api(&manifest.resource, manifest.namespace.as_deref());
        let params = PatchParams::apply(label::HANGAR).force();
        api.patch(&manifest.name, &params, &Patch::Apply(&manifest.body)).await.map(drop)
    }

    /// The Job goes last, since it is what shows that there is anything to clear.
    pub(super) async fn clear(&self, id: &ClusterId) -> Result<(), Error> {
        if self.watches.has_job(id) {
            let context = self.context;
            let namespace = id.control_plane_namespace();
            delete(&context.api::<Secret>(&namespace), JOB).await?;
            delete(&context.api::<NetworkPolicy>(&namespace), JOB).await?;
            context.api::<Job>(&namespace).delete_opt(JOB, &DeleteParams::foreground()).await?;
        }
        Ok(())
    }
}
