//! The task that looks after one etcd.

use std::{fmt::Debug, sync::Arc};

use hangar_controller_kit::{Context, QueueHandle, Trigger};
use hangar_crds::HostedCluster;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::{
    Api,
    api::{DeleteParams, ListParams, Preconditions},
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    EtcdTarget, Report,
    round::{MIN_INTERVAL, MemberResources, MonitorState},
    target::MemberSlot,
};

pub(super) struct EtcdMonitor {
    pub(super) context: Context,
    pub(super) queue: QueueHandle<HostedCluster>,
    pub(super) targets: watch::Receiver<Arc<EtcdTarget>>,
    pub(super) reports: watch::Sender<Option<Report>>,
}

/// One control plane's pods and volumes.
struct ControlPlaneResources<'a> {
    context: &'a Context,
    target: &'a EtcdTarget,
    namespace: String,
}

impl EtcdMonitor {
    pub(super) async fn run(mut self) {
        let mut state = MonitorState::default();
        loop {
            let target = Arc::clone(&self.targets.borrow_and_update());
            let namespace = target.id.control_plane_namespace();
            let resources =
                ControlPlaneResources { context: &self.context, target: &target, namespace };
            // Boxed, so that a thousand sleeping tasks do not each hold room for a round.
            if let Some(report) = Box::pin(state.round(&target, &resources)).await {
                self.publish(&target, report);
            }
            let pause = state.pause();
            sleep(MIN_INTERVAL).await;
            match timeout(pause, self.targets.changed()).await {
                Ok(Ok(())) => state.idle_rounds = 0,
                Ok(Err(_)) => return,
                Err(_) => {}
            }
        }
    }

    fn publish(&self, target: &EtcdTarget, report: Report) {
        let without_stats = |report: &Report| Report { stats: None, ..report.clone() };
        let new = without_stats(&report);
        if self.reports.send_replace(Some(report)).as_ref().map(without_stats).as_ref()
            != Some(&new)
        {
            if let Some(error) = &new.failure {
                tracing::warn!(cluster = %target.id, error, "a step for etcd failed");
            }
            self.queue.with_trigger(Trigger::Progress).enqueue_cluster(&target.id);
        }
    }
}

impl MemberResources for ControlPlaneResources<'_> {
    async fn restart(&self, slot: &MemberSlot) -> kube::Result<()> {
        let uid = slot.pod.as_ref().and_then(|pod| pod.uid.clone());
        delete_exactly(&self.context.api::<Pod>(&self.namespace), &slot.member.name, uid).await
    }

    async fn discard(&self, slot: &MemberSlot) -> kube::Result<()> {
        if let Some(pod) = &slot.pod {
            // The volume may be the next pod's already.
            let named =
                ListParams::default().fields(&format!("metadata.name={}", slot.member.name));
            let fresh = self.context.api::<Pod>(&self.namespace).list_metadata(&named).await?;
            if !fresh.iter().any(|fresh| fresh.metadata.uid == pod.uid) {
                return Ok(());
            }
        }
        let pvcs = self.context.api::<PersistentVolumeClaim>(&self.namespace);
        let uid = slot.pvc.as_ref().and_then(|pvc| pvc.uid.clone());
        delete_exactly(&pvcs, &slot.member.claim(), uid).await?;
        self.restart(slot).await
    }

    async fn event(&self, reason: &'static str, note: &str) {
        self.context.event(&self.target.object, reason, note).await;
    }
}

/// Deletes the object that was seen, and no successor of the same name.
async fn delete_exactly<K: Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    name: &str,
    uid: Option<String>,
) -> kube::Result<()> {
    let Some(uid) = uid else { return Ok(()) };
    let same = Preconditions { uid: Some(uid), resource_version: None };
    match api.delete_opt(name, &DeleteParams::default().preconditions(same)).await {
        Err(kube::Error::Api(status)) if status.is_conflict() => Ok(()),
        result => result.map(drop),
    }
}
