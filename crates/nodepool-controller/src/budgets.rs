//! Says on a HostedCluster that its objects are past its memory budget, for as long as they are.

use std::sync::Arc;

use hangar_controller_kit::{Action, ConditionUpdate, Reconciler, write_condition};
use hangar_crds::{HostedCluster, conditions::cluster::MEMORY_BUDGET_EXCEEDED};
use kube::Resource;

use crate::{Error, Shared};

pub(crate) struct Budgets(pub(crate) Arc<Shared>);

impl Reconciler for Budgets {
    type Object = HostedCluster;
    type Error = Error;

    async fn reconcile(&self, cluster: &HostedCluster) -> Result<Action, Error> {
        let (Shared { context, guests, .. }, id) = (&*self.0, cluster.id());
        let budget = guests.budget(&id);
        budget.iter().for_each(|budget| budget.allow_for(self.0.machines_of(&id).len()));
        let excess = budget.and_then(|budget| budget.excess()).map(|over| over.to_string());

        let said = cluster.condition(MEMORY_BUDGET_EXCEEDED);
        let is_current =
            said.is_none_or(|it| it.observed_generation == cluster.metadata.generation);
        if !is_current || said.map(|said| &said.message) != excess.as_ref() {
            let verdict =
                excess.as_ref().map(|why| ConditionUpdate::new(true, "ObjectsTooLarge", why));
            let api = context.api::<HostedCluster>(&id.namespace);
            if write_condition(&api, &id.name, MEMORY_BUDGET_EXCEEDED, verdict).await?
                && let (None, Some(why)) = (said, excess)
            {
                context.warning(&cluster.object_ref(&()), MEMORY_BUDGET_EXCEEDED, &why).await;
            }
        }
        Ok(Action::await_change())
    }

    /// Writing the status is all that can have taken so long.
    async fn report_timeout(&self, _: &HostedCluster) -> Result<(), Error> {
        Ok(())
    }
}
