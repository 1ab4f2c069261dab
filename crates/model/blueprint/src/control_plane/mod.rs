//! A control plane's objects on the management cluster.

mod api_server;
mod audit;
mod controllers;
mod etcd;
mod kubeconfigs;
mod oidc;
mod pod;
pub mod recovery;
pub mod restore;
mod sizes;
#[cfg(test)]
mod tests;
mod tunnel;

use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;

pub use self::api_server::{LOADED_KEYS, VERSION};
use crate::{
    Error, Manifest,
    access::Access,
    manifest::{Files, files_in, secret},
    publishing,
    record::Record,
};
use crate::{component::Component, validated::ValidatedCluster};

const PULL_SECRET: &str = "pull-secret";

/// A control plane's objects, in the order to apply them.
pub struct ControlPlane {
    /// Secrets, Services and the like, which the workloads need.
    pub supporting: Vec<Manifest>,
    /// The StatefulSet or Deployment of each component that should exist now.
    pub workloads: Vec<(Component, Manifest)>,
}

impl ControlPlane {
    /// Renders the control plane. The API server and its clients are left out until the API has an
    /// address, which its certificate must hold.
    pub fn new(validated: &ValidatedCluster, record: &Record) -> Result<Self, Error> {
        let mut plane = Self { supporting: publishing::services(validated), workloads: vec![] };
        plane.supporting.extend(publishing::routes(validated, record));
        plane.supporting.extend(pull_secret(validated));
        etcd::add(&mut plane, validated, record);
        if let Some(access) = Access::new(record, &validated.inputs.node) {
            api_server::add(&mut plane, validated, record, &access.endpoint);
            controllers::add(&mut plane, validated, record)?;
            tunnel::add(&mut plane, validated, record)?;
            plane.supporting.extend(kubeconfigs::manifests(validated, record, &access.endpoint)?);
            plane.supporting.push(access.manifest(&validated.id));
        }
        Ok(plane)
    }

    /// The component's StatefulSet or Deployment, if it was rendered.
    pub fn workload(&self, component: Component) -> Option<&Manifest> {
        self.workloads.iter().find(|(own, _)| *own == component).map(|(_, workload)| workload)
    }

    /// Replaces the component's workload. Does nothing if it has none.
    pub fn replace_workload(&mut self, component: Component, workload: Manifest) {
        if let Some((_, old)) = self.workloads.iter_mut().find(|(own, _)| *own == component) {
            *old = workload;
        }
    }

    /// The files in the Secret that the component's pods mount.
    pub fn files(&self, component: Component) -> Files {
        let found = self.supporting.iter().find(|manifest| holds_files_of(component, manifest));
        let secret = found.and_then(|manifest| Secret::deserialize(&manifest.body).ok());
        secret.map(files_in).unwrap_or_default()
    }

    /// Adds files to that Secret, replacing any of the same name.
    pub fn add_files(&mut self, validated: &ValidatedCluster, component: Component, more: Files) {
        let files = self.files(component).into_iter().chain(more).collect();
        if let Some(old) = self.supporting.iter_mut().find(|old| holds_files_of(component, old)) {
            *old = Manifest::new(&validated.id, secret(validated.named(component.name()), files));
        }
    }
}

fn holds_files_of(component: Component, manifest: &Manifest) -> bool {
    manifest.resource.kind == "Secret" && manifest.name == component.name()
}

fn pull_secret(validated: &ValidatedCluster) -> Option<Manifest> {
    let files = [(".dockerconfigjson".into(), validated.inputs.node.pull_secret.clone()?)];
    let secret = secret(validated.named(PULL_SECRET), files.into());
    let type_ = Some("kubernetes.io/dockerconfigjson".into());
    Some(Manifest::new(&validated.id, Secret { type_, ..secret }))
}
