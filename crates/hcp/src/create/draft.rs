//! A cluster's manifests while they are being put together.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_crds::{
    HostedCluster, NodePool,
    names::{ClusterId, annotation::INFRA_ID},
    platform::PlatformType,
};
use hangar_validation::CATALOG;
use kube::Resource;
use serde_json::{Value, json};

use super::install_config::Origins;
use crate::{
    files,
    json::{at, merged, overlay, text},
    output,
};

/// On a Secret or a ConfigMap: the cluster that hcp made it for, and destroys it with.
pub(crate) const CREATED_FOR: &str = "hangar.dev/created-for";

pub(super) struct Draft {
    pub(super) id: ClusterId,
    pub(super) kind: PlatformType,
    /// The fields that are particular to each pool.
    pub(super) pools: Vec<Value>,
    /// The infra ID of the VPC that hcp creates for the cluster, if it creates one.
    pub(super) infra_id: Option<String>,
    pub(super) origins: Origins,
    needs_secrets: bool,
    cluster: Value,
    /// Secrets and ConfigMaps, by name.
    sources: BTreeMap<String, Value>,
}

impl Draft {
    pub(super) fn new(id: ClusterId, kind: PlatformType, needs_secrets: bool) -> Self {
        Self {
            id,
            kind,
            pools: Vec::new(),
            infra_id: None,
            origins: Origins::default(),
            needs_secrets,
            cluster: json!({}),
            sources: BTreeMap::new(),
        }
    }

    /// Overrides what was set before. Nulls and empty lists set nothing.
    pub(super) fn set(&mut self, parts: Value) {
        self.cluster = overlay(self.cluster.take(), parts);
    }

    pub(super) fn set_spec(&mut self, spec: Value) {
        self.set(json!({ "spec": spec }));
    }

    /// Adds the pool that has the cluster's name.
    pub(super) fn add_pool(&mut self, platform: Value) {
        self.pools.push(json!({ "spec": { "platform": platform } }));
    }

    /// Adds the Secret `<cluster>-<suffix>`, and gives a reference to it.
    pub(super) fn secret<K: Into<String>>(
        &mut self,
        suffix: &str,
        files: impl IntoIterator<Item = (K, String)>,
    ) -> Value {
        let data = files.into_iter().map(|(key, text)| (key.into(), BASE64_STANDARD.encode(text)));
        self.source("Secret", suffix, json!({ "data": data.collect::<Value>() }))
    }

    pub(super) fn pull_secret(&mut self, config: String) {
        let data = json!({ ".dockerconfigjson": BASE64_STANDARD.encode(config) });
        let body = json!({ "type": "kubernetes.io/dockerconfigjson", "data": data });
        let reference = self.source("Secret", "pull-secret", body);
        self.set_spec(json!({ "pullSecret": reference }));
    }

    pub(super) fn ssh_keys(&mut self, keys: String) {
        let reference = self.secret("ssh-key", [("id_rsa.pub", keys)]);
        self.set_spec(json!({ "sshKey": reference }));
    }

    /// Adds the Secret with the cluster's cloud credentials. If the manifests will not include
    /// Secrets, missing credentials are only a warning.
    pub(super) fn credentials(&mut self, files: Result<BTreeMap<String, String>>) -> Result<Value> {
        match files {
            Ok(files) => Ok(self.secret("credentials", files)),
            Err(error) if self.needs_secrets => Err(error),
            Err(error) => {
                let name = self.name("credentials");
                output::warn(format!("the Secret {name} is yours to make: {error:#}"));
                Ok(json!({ "name": name }))
            }
        }
    }

    pub(super) fn trust_bundle(&mut self, suffix: &str, pem: String) -> Value {
        self.source("ConfigMap", suffix, json!({ "data": { "ca-bundle.crt": pem } }))
    }

    pub(super) fn trust_bundle_in(&mut self, suffix: &str, file: Option<&Path>) -> Result<Value> {
        Ok(file.map(certificates).transpose()?.map(|pem| self.trust_bundle(suffix, pem)).into())
    }

    fn name(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.id.name)
    }

    fn source(&mut self, kind: &str, suffix: &str, body: Value) -> Value {
        let name = self.name(suffix);
        let ClusterId { namespace, name: cluster } = &self.id;
        let metadata =
            json!({ "namespace": namespace, "name": name, "labels": { CREATED_FOR: cluster } });
        let head = json!({ "apiVersion": "v1", "kind": kind, "metadata": metadata });
        self.sources.insert(name.clone(), overlay(head, body));
        json!({ "name": name })
    }

    /// The manifests, in the order to create them. `every_pool` overrides each pool's own fields.
    pub(super) fn manifests(&self, release: &str, every_pool: &Value) -> Vec<Value> {
        let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": self.id.namespace } });
        let infra = json!({ "metadata": { "annotations": { INFRA_ID: self.infra_id } } });
        let cluster = [self.cluster.clone(), infra].into_iter();
        let cluster = cluster.fold(base::<HostedCluster>(&self.id, self.kind, release), overlay);
        // A pool that is created paused stays in step with its cluster.
        let pause = Some(text(&cluster, "/spec/pausedUntil")).filter(|until| !until.is_empty());
        let pause = json!({ "spec": { "pausedUntil": pause } });
        let pools = self.pools.iter().map(|own| {
            pool(&self.id, self.kind, release, [own.clone(), pause.clone(), every_pool.clone()])
        });
        [namespace]
            .into_iter()
            .chain(self.sources.values().cloned())
            .chain([cluster])
            .chain(pools)
            .collect()
    }
}

/// Reads PEM certificates. They go into a ConfigMap, so a file with a private key is refused.
pub(super) fn certificates(path: &Path) -> Result<String> {
    let pem = files::text(path)?;
    let name = path.display();
    anyhow::ensure!(
        !pem.contains("PRIVATE KEY"),
        "{name} holds a private key: give only certificates"
    );
    hangar_pki::check_certificates(&pem).with_context(|| format!("cannot use {name}"))?;
    Ok(pem)
}

fn base<K: Resource<DynamicType = ()>>(id: &ClusterId, kind: PlatformType, release: &str) -> Value {
    json!({
        "apiVersion": K::api_version(&()),
        "kind": K::kind(&()),
        "metadata": { "namespace": id.namespace, "name": id.name },
        "spec": { "release": { "image": release }, "platform": { "type": kind } },
    })
}

/// A pool with HyperShift's defaults, and each of `layers` over those.
pub(super) fn pool(
    cluster: &ClusterId,
    kind: PlatformType,
    release: &str,
    layers: impl IntoIterator<Item = Value>,
) -> Value {
    let has_no_spares = matches!(kind, PlatformType::Agent | PlatformType::None);
    let defaults = json!({ "spec": {
        "clusterName": cluster.name,
        "replicas": 0,
        "arch": CATALOG.platform(kind).and_then(|platform| platform.architectures.first()),
        "management": { "upgradeType": if has_no_spares { "InPlace" } else { "Replace" } },
    } });
    let layers = [defaults].into_iter().chain(layers);
    let pool = layers.fold(base::<NodePool>(cluster, kind, release), overlay);
    match at(&pool, "/spec/autoScaling") {
        Value::Null => pool,
        _ => merged(pool, json!({ "spec": { "replicas": null } })),
    }
}
