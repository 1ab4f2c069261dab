//! Keeps a condition on a HostedCluster for as long as its objects exceed its memory budget.

use std::sync::Arc;

use hangar_controller_kit::{Action, ConditionUpdate, Reconciler, write_condition};
use hangar_crds::{HostedCluster, conditions::cluster::MEMORY_BUDGET_EXCEEDED};
use kube::Resource;

use crate::{Error, Shared};

pub(crate) struct BudgetReporter {
    pub(crate) shared: Arc<Shared>,
}

impl Reconciler for BudgetReporter {
    type Object = HostedCluster;
    type Error = Error;

    async fn reconcile(&self, cluster: &HostedCluster) -> Result<Action, Error> {
        let Shared { context, guests, .. } = &*self.shared;
        let id = cluster.id();
        let budget = guests.budget(&id);
        if let Some(budget) = &budget {
            budget.allow_for(self.shared.machines(&id).cached().len());
        }
        let excess = budget.and_then(|budget| budget.excess()).map(|over| over.to_string());

        let reported = cluster.condition(MEMORY_BUDGET_EXCEEDED);
        let is_current =
            reported.is_none_or(|it| it.observed_generation == cluster.metadata.generation);
        if !is_current || reported.map(|reported| &reported.message) != excess.as_ref() {
            let condition =
                excess.as_ref().map(|why| ConditionUpdate::new(true, "ObjectsTooLarge", why));
            let api = context.api::<HostedCluster>(&id.namespace);
            if write_condition(&api, &id.name, MEMORY_BUDGET_EXCEEDED, condition).await?
                && let (None, Some(why)) = (reported, excess)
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
