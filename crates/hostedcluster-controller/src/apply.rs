//! Carries a plan out on the management cluster.

use hangar_blueprint::{
    control_plane::ValidatedCluster,
    record::{self, Record},
};
use hangar_crds::names::ClusterId;
use k8s_openapi::api::core::v1::{Namespace, Pod, Secret};
use kube::{
    Api, Resource,
    api::{ApiResource, DeleteParams, PostParams, Preconditions},
};

use crate::{Controller, Error, maintenance, namespace, observe::Observed, plan::Plan};

impl Controller {
    pub(crate) async fn apply(
        &self,
        validated: &ValidatedCluster,
        observed: &Observed,
        plan: &Plan,
    ) -> Result<(), Error> {
        let id = &validated.id;
        let namespace = validated.id.control_plane_namespace();
        if observed.namespace.is_none() {
            // Creating fails if the name has been taken meanwhile, where applying would adopt.
            let namespaces = Api::<Namespace>::all(self.context.client.clone());
            namespaces.create(&PostParams::default(), &namespace::manifest(id)).await?;
        }
        if observed.record() != Some(&plan.record) {
            self.store_record(id, observed, &plan.record).await?;
        }
        if let Some(old) = observed.record() {
            for (reason, note) in maintenance::events(&old.maintenance, &validated.maintenance) {
                self.context.event(&validated.cluster.object_ref(&()), reason, &note).await;
            }
        }
        let last = observed.record().and_then(|record| record.endpoint.as_ref());
        if let Some((old, new)) =
            last.zip(plan.record.endpoint.as_ref()).filter(|(old, new)| old != new)
        {
            let note = format!(
                "the API has moved from {} to {}, and existing workers still call the old address: \
                 delete their Machines to have them replaced",
                old.authority(),
                new.authority()
            );
            self.context.warning(&validated.cluster.object_ref(&()), "EndpointMoved", &note).await;
        }
        self.hold(id, &plan.claims).await?;
        self.managed.apply_all(&plan.supporting).await?;
        self.managed.apply_all(&plan.workloads).await?;

        let secrets = ApiResource::erase::<Secret>(&());
        for place in [&namespace, &id.namespace] {
            self.managed.prune(id, &secrets, place, &plan.supporting).await?;
        }
        self.prune_network(id, observed, plan).await?;
        for (name, uid) in &plan.stranded_pods {
            let same_pod = Preconditions { uid: uid.clone(), resource_version: None };
            let params = DeleteParams::default().preconditions(same_pod);
            self.context.api::<Pod>(&namespace).delete_opt(name, &params).await?;
        }
        Ok(())
    }

    /// Both writes fail if the record is not as it was read, so keys are never overwritten unseen.
    pub(crate) async fn store_record(
        &self,
        id: &ClusterId,
        observed: &Observed,
        record: &Record,
    ) -> kube::Result<()> {
        let secrets = self.context.api::<Secret>(&id.control_plane_namespace());
        let mut secret = record.to_secret(id);
        let params = PostParams::default();
        match &observed.record {
            Some(stored) => {
                secret.metadata.resource_version.clone_from(&stored.resource_version);
                secrets.replace(record::SECRET, &params, &secret).await.map(drop)
            }
            None => secrets.create(&params, &secret).await.map(drop),
        }
    }
}
