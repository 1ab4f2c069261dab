//! Installs CRDs, and never over someone else's.
//!
//! The controllers do this rather than the chart, because only they can look first: Argo CD and
//! kustomize apply whatever they are given.

use hangar_crds::manifest::{DIGEST, digest};
use hangar_crds::names::label;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    runtime::wait::{await_condition, conditions::is_crd_established},
};
use serde_json::json;

use crate::{Error, contains};

type CrdApi = Api<CustomResourceDefinition>;

fn is_foreign(crd: &CustomResourceDefinition) -> bool {
    crd.labels().get(label::MANAGED_BY).is_none_or(|manager| manager != label::HANGAR)
}

/// The name of the first of `wanted` that exists and that Hangar did not install.
pub async fn first_foreign(
    api: &CrdApi,
    wanted: &[CustomResourceDefinition],
) -> Result<Option<String>, Error> {
    for name in wanted.iter().map(ResourceExt::name_any) {
        if api.get_opt(&name).await?.as_ref().is_some_and(is_foreign) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

pub(crate) async fn until_not_foreign(api: &CrdApi, name: &str) -> Result<(), Error> {
    let is_free = |found: Option<&CustomResourceDefinition>| !found.is_some_and(is_foreign);
    await_condition(api.clone(), name, is_free).await?;
    Ok(())
}

/// Installs or upgrades `wanted`, and waits until they are served.
pub(crate) async fn install(
    api: &CrdApi,
    wanted: &[CustomResourceDefinition],
) -> Result<(), Error> {
    for crd in wanted {
        let name = crd.name_any();
        let params = PatchParams::apply(label::HANGAR).force();
        // The digest tells of what was removed, and the rest of what someone else has changed.
        let mut stamped = crd.clone();
        stamped.annotations_mut().insert(DIGEST.into(), digest(crd));
        let live = api.get_opt(&name).await?;
        if !contains(&json!(live), &json!(stamped)) {
            api.patch(&name, &params, &Patch::Apply(stamped)).await?;
        }
        await_condition(api.clone(), &name, is_crd_established()).await?;
    }
    Ok(())
}
