//! What would keep a pool's VMs from running or joining, found before the first is made.

use hangar_cloud::{Error, ErrorClass};
use hangar_crds::Machine;
use hangar_validation::Network;
use kube::api::PostParams;

use crate::{
    api::{Api, DATA_VOLUME, Kind, VM},
    overlap, vm,
};

const STORAGE_CLASS: Kind = Kind::new("storage.k8s.io/v1", "StorageClass", "storageclasses");

pub(crate) async fn check(api: &Api, sample: &Machine, network: &Network) -> Result<(), Error> {
    for (product, kind) in [("KubeVirt", VM), ("CDI", DATA_VOLUME)] {
        if !api.serves(kind).await? {
            let server = api.server.name();
            let group = kind.api_version;
            return Err(Error::invalid(format!(
                "{server} does not serve {group}: install {product}"
            )));
        }
    }
    let used = overlap::infrastructure_ranges(api).await?;
    let mut problems = overlap::check(network, &used).err().unwrap_or_default();

    let pool = sample.spec.template.platform.kubevirt.as_ref();
    if let Some(class) = pool.and_then(|pool| pool.root_volume.persistent.storage_class.as_ref())
        && !class.is_empty()
        && let Some(named) =
            api.try_list(STORAGE_CLASS, None, &format!("metadata.name={class}")).await?
        && named.is_empty()
    {
        problems.add(
            "spec.platform.kubevirt.rootVolume.persistent.storageClass",
            format!("there is no StorageClass {class}: create it, or name another"),
        );
    }
    // KubeVirt's webhooks know which devices and features this installation permits.
    let dry_run = PostParams { dry_run: true, field_manager: None };
    match api.create(VM, &vm::virtual_machine(sample), &dry_run).await {
        Err(refusal) if refusal.class == ErrorClass::Invalid => {
            problems.add("spec.platform.kubevirt", refusal.to_string());
        }
        answer => drop(answer?),
    }
    problems.or(()).map_err(|problems| Error::invalid(problems.to_string()))
}
