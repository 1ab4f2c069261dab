//! Lets the controller manager and the scheduler lead at once.
//!
//! Their restored Leases name pods of the backup's time, and each would have to run out first.

use hangar_blueprint::{
    add_ons::NAMESPACE,
    component::Component::{ControllerManager, Scheduler},
};
use hangar_crds::names::label;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
};

use super::{Awaited, Pass};
use crate::Error;

impl Pass<'_> {
    pub(super) async fn hand_over_leases(
        &self,
        control_plane: &Api<Pod>,
    ) -> Result<Awaited, Error> {
        let leases = Api::<Lease>::namespaced(self.guest.client(), NAMESPACE);
        let mut awaited = None;
        for component in [Scheduler, ControllerManager] {
            // Before the pods, so that a holder which is not among them has really ended.
            let lease = leases.get_opt(component.name()).await?;
            let own = ListParams::default().labels(&format!("{}={component}", label::COMPONENT));
            let pods = control_plane.list_metadata(&own).await?;
            let identity = lease.as_ref().and_then(|l| l.spec.as_ref()?.holder_identity.as_ref());
            // It is the pod's name, an underscore and a UUID.
            let name = identity.and_then(|identity| identity.split('_').next());
            match (pods.iter().find(|pod| pod.metadata.name.as_deref() == name), &lease) {
                (Some(holder), _) if holder.metadata.deletion_timestamp.is_none() => continue,
                (None, Some(lease)) => {
                    let same =
                        Preconditions { resource_version: lease.resource_version(), uid: None };
                    let params = DeleteParams::default().preconditions(same);
                    leases.delete_opt(component.name(), &params).await?;
                }
                _ => {}
            }
            awaited = Some(format!("waiting for {component} to take its lease"));
        }
        Ok(awaited)
    }
}
