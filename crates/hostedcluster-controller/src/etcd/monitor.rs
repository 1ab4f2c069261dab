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
    Charge, Report,
    round::{Management, Notes, SOON},
    target::Seat,
};

pub(super) struct Nurse {
    pub(super) context: Context,
    pub(super) waker: QueueHandle<HostedCluster>,
    pub(super) charges: watch::Receiver<Arc<Charge>>,
    pub(super) reports: watch::Sender<Option<Report>>,
}

/// One control plane's pods and volumes.
struct Plane<'a> {
    context: &'a Context,
    charge: &'a Charge,
    namespace: String,
}

impl Nurse {
    pub(super) async fn run(mut self) {
        let mut notes = Notes::default();
        loop {
            let charge = Arc::clone(&self.charges.borrow_and_update());
            let namespace = charge.id.control_plane_namespace();
            let plane = Plane { context: &self.context, charge: &charge, namespace };
            // Boxed, so that a thousand sleeping tasks do not each hold room for a round.
            if let Some(report) = Box::pin(notes.round(&charge, &plane)).await {
                self.publish(&charge, report);
            }
            let pause = notes.pause();
            sleep(SOON).await;
            match timeout(pause, self.charges.changed()).await {
                Ok(Ok(())) => notes.idle_rounds = 0,
                Ok(Err(_)) => return,
                Err(_) => {}
            }
        }
    }

    fn publish(&self, charge: &Charge, report: Report) {
        let gist = |report: &Report| Report { figures: None, ..report.clone() };
        let new = gist(&report);
        if self.reports.send_replace(Some(report)).as_ref().map(gist).as_ref() != Some(&new) {
            if let Some(error) = &new.failure {
                tracing::warn!(cluster = %charge.id, error, "a step for etcd failed");
            }
            self.waker.with_trigger(Trigger::Progress).enqueue_cluster(&charge.id);
        }
    }
}

impl Management for Plane<'_> {
    async fn restart(&self, seat: &Seat) -> kube::Result<()> {
        let uid = seat.pod.as_ref().and_then(|pod| pod.uid.clone());
        delete_exactly(&self.context.api::<Pod>(&self.namespace), &seat.member.name, uid).await
    }

    async fn discard(&self, seat: &Seat) -> kube::Result<()> {
        if let Some(pod) = &seat.pod {
            // The volume may be the next pod's already.
            let named =
                ListParams::default().fields(&format!("metadata.name={}", seat.member.name));
            let fresh = self.context.api::<Pod>(&self.namespace).list_metadata(&named).await?;
            if !fresh.iter().any(|fresh| fresh.metadata.uid == pod.uid) {
                return Ok(());
            }
        }
        let claims = self.context.api::<PersistentVolumeClaim>(&self.namespace);
        let uid = seat.claim.as_ref().and_then(|claim| claim.uid.clone());
        delete_exactly(&claims, &seat.member.claim(), uid).await?;
        self.restart(seat).await
    }

    async fn event(&self, reason: &'static str, note: &str) {
        self.context.event(&self.charge.object, reason, note).await;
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
