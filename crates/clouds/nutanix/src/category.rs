//! The category that makes a VM a cluster's own.

use hangar_cloud::{Deletion, Error, ErrorClass};
use serde_json::json;

use crate::{
    Cluster,
    prism::operation::{CREATE_CATEGORY, DELETE_CATEGORY},
    vm::Vm,
};

/// Its value is the cluster's mark.
pub(crate) const KEY: &str = hangar_validation::NUTANIX_CLUSTER_CATEGORY;

impl Cluster {
    async fn find_category(&self) -> Result<Option<String>, Error> {
        let found = self.prism.category(KEY, &self.mark).await?;
        self.category.lock().clone_from(&found);
        Ok(found)
    }

    pub(crate) async fn ensure_category(&self) -> Result<String, Error> {
        if let Some(found) = self.find_category().await? {
            return Ok(found);
        }
        let body = json!({
            "$objectType": "prism.v4.config.Category",
            "key": KEY,
            "value": self.mark,
            "description": format!("The machines of the hosted cluster {}", self.id),
        });
        match self.prism.create(CREATE_CATEGORY.with(body)).await {
            Ok(made) => Ok(made),
            // Another of the cluster's machines may have come first.
            Err(error) if error.class == ErrorClass::Invalid => {
                self.find_category().await?.ok_or(error)
            }
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn remove_category(&self) -> Result<Deletion, Error> {
        let Some(id) = self.find_category().await? else { return Ok(Deletion::Finished) };
        let category = format!("the category {KEY}:{}", self.mark);
        match self.prism.call_if_found(&DELETE_CATEGORY.on(&id)).await {
            Ok(_) => Ok(Deletion::WaitingFor(category)),
            Err(error) if error.class == ErrorClass::Invalid => Ok(Deletion::WaitingFor(format!(
                "{category}, which must be taken off any VM or policy that still has it ({error})"
            ))),
            Err(error) => Err(error),
        }
    }

    /// Keeps those of `vms` that have the cluster's category. The category's UUID is read again
    /// before any VM is dropped.
    pub(crate) async fn retain_owned(&self, mut vms: Vec<Vm>) -> Result<Vec<Vm>, Error> {
        let has = |vm: &Vm, id: &Option<String>| {
            vm.categories.iter().any(|category| Some(&category.ext_id) == id.as_ref())
        };
        let known = self.category.lock().clone();
        if !vms.iter().all(|vm| has(vm, &known)) {
            let current = self.find_category().await?;
            vms.retain(|vm| has(vm, &current));
        }
        Ok(vms)
    }
}
