//! Reads the stored objects that a change is compared with.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use hangar_blueprint::{
    accepted_pool,
    inputs::{self, Reference},
    machine_config,
    record::{self, Record},
    validation::running,
};
use hangar_crds::{
    HostedCluster, Machine, NodePool, hosted_cluster::SourceKind, names::ClusterId,
    release::ReleaseSpec,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::{Value, from_value, json};

use super::{forecast::Forecast, render::PlanContext};
use crate::{
    create::LAST_APPLIED,
    json::{at, merged, overlay, text},
    management::{Management, call, list, optional},
};

/// One cluster, before and after a change.
pub(super) struct PlanInput<'a> {
    pub(super) id: ClusterId,
    /// The cluster, its pools and what they name, each under `Kind/name`.
    pub(super) before: Value,
    pub(super) after: Value,
    /// The cluster as it is stored, with its status. Likewise the pools.
    pub(super) cluster: Option<HostedCluster>,
    pub(super) pools: Vec<NodePool>,
    pub(super) releases: &'a [ReleaseSpec],
    /// None if there is none yet, or the user may not read it. Likewise the machines.
    pub(super) record: Option<Record>,
    pub(super) machines: Option<Vec<Machine>>,
}

impl PlanInput<'_> {
    /// `before`, with the last accepted specs in place of stored edits that are refused or waiting.
    pub(super) fn in_force(&self) -> Value {
        let stored = self.before.as_object().cloned().unwrap_or_default();
        let accepted = accepted(self.cluster.as_ref(), self.record.as_ref(), &self.pools);
        stored.into_iter().chain(accepted).collect()
    }

    /// Where the user cannot read the record or the machines, the objects' statuses are used
    /// instead.
    pub(super) fn plan_context(&self, now: Timestamp) -> PlanContext<'_> {
        let stored = self.cluster.as_ref();
        let record = self.record.as_ref();
        let has_machines = |pool: &NodePool| {
            pool.status.as_ref().is_some_and(|s| s.updated_replicas > 0 || s.old_replicas > 0)
        };
        PlanContext {
            releases: self.releases,
            record: self.record.clone(),
            earlier: stored.map(|it| record.map_or_else(|| it.clone(), |r| r.in_force(it))),
            running: record.map(running).or(stored.map(HostedCluster::running)).unwrap_or_default(),
            pools: &self.pools,
            has_machines: match &self.machines {
                Some(machines) => !machines.is_empty(),
                None => self.pools.iter().any(has_machines),
            },
            now,
        }
    }
}

type Objects = BTreeMap<String, Value>;

fn accepted(
    cluster: Option<&HostedCluster>,
    record: Option<&Record>,
    pools: &[NodePool],
) -> Objects {
    let cluster = cluster.zip(record).map(|(cluster, record)| json!(record.in_force(cluster)));
    let pools = pools.iter().map(|pool| json!(accepted_pool::in_force(pool.clone())));
    cluster.into_iter().chain(pools).map(|object| entry(&object)).collect()
}

/// A forecast for each cluster that storing `changed` in `namespace` would affect.
pub(crate) async fn forecasts(
    management: &Management,
    namespace: &str,
    changed: &[Value],
    releases: &[ReleaseSpec],
) -> Result<Vec<Forecast>> {
    let clusters = list(&management.api::<HostedCluster>(namespace), "").await?;
    let pools = list(&management.api::<NodePool>(namespace), "").await?;
    let live = clusters.iter().map(|c| json!(c)).chain(pools.iter().map(|p| json!(p)));
    let live: Objects = live.map(|object| entry(&object)).collect();
    let changed: Objects = changed.iter().map(entry).collect();

    let mut forecasts = Vec::new();
    for name in
        live.values().chain(changed.values()).filter_map(cluster_of).collect::<BTreeSet<_>>()
    {
        let own = |all: &Objects| {
            let own = all.iter().filter(|(_, object)| cluster_of(object) == Some(name));
            own.map(|(key, object)| (key.clone(), object.clone())).collect::<Objects>()
        };
        let mut before = own(&live);
        let mut after = own(&changed);
        let mut named: BTreeSet<_> =
            before.values().chain(after.values()).flat_map(references).collect();
        after.extend(
            named.iter().map(key).filter_map(|key| Some((key.clone(), changed.get(&key)?.clone()))),
        );
        if after.is_empty() {
            continue;
        }
        let id = ClusterId::new(namespace, name);
        let secrets = management.api::<Secret>(&id.control_plane_namespace());
        let record = optional(call(secrets.get_opt(record::SECRET)).await)?.flatten();
        let record =
            record.filter(|secret| ClusterId::owner_of(&secret.metadata).as_ref() == Some(&id));
        let record = record.and_then(|secret| Record::from_secret(&secret).ok());
        let cluster = clusters.iter().find(|cluster| cluster.id() == id).cloned();
        let pools: Vec<_> = pools.iter().filter(|pool| pool.cluster_id() == id).cloned().collect();
        named.extend(
            accepted(cluster.as_ref(), record.as_ref(), &pools).values().flat_map(references),
        );
        for reference in &named {
            before.extend(read(management, namespace, reference).await?);
        }
        let input = PlanInput {
            after: before.clone().into_iter().chain(after).collect(),
            before: before.into_iter().collect(),
            cluster,
            pools,
            record,
            machines: optional(management.control_plane_objects(&id).await)?,
            releases,
            id,
        };
        forecasts.push(input.forecast(Timestamp::now()));
    }
    Ok(forecasts)
}

/// The object's `Kind/name`, and the parts of it that a controller acts on.
pub(super) fn entry(object: &Value) -> (String, Value) {
    let kind = text(object, "/kind");
    let name = text(object, "/metadata/name");
    let annotations =
        merged(at(object, "/metadata/annotations").clone(), json!({ LAST_APPLIED: null }));
    let metadata = json!({ "name": name, "namespace": at(object, "/metadata/namespace") });
    let metadata = overlay(metadata, json!({ "annotations": annotations }));
    let parts = ["apiVersion", "kind", "data", "stringData", "binaryData"];
    let parts = parts.into_iter().filter_map(|part| Some((part, object.get(part)?.clone())));
    // A round trip through its type gives a spec the same defaults wherever it came from.
    let spec = match kind {
        "HostedCluster" => json!(from_value::<HostedCluster>(object.clone()).ok().map(|c| c.spec)),
        "NodePool" => json!(from_value::<NodePool>(object.clone()).ok().map(|p| p.spec)),
        _ => Value::Null,
    };
    let all = parts.chain([("metadata", metadata), ("spec", spec)]).collect();
    // Merging into null removes the nulls.
    (format!("{kind}/{name}"), merged(Value::Null, all))
}

fn key(reference: &Reference) -> String {
    format!("{:?}/{}", reference.kind, reference.name)
}

fn cluster_of(object: &Value) -> Option<&str> {
    match text(object, "/kind") {
        "HostedCluster" => Some(text(object, "/metadata/name")),
        "NodePool" => Some(text(object, "/spec/clusterName")),
        _ => None,
    }
}

fn references(object: &Value) -> Vec<Reference> {
    match text(object, "/kind") {
        "NodePool" => {
            from_value(object.clone()).iter().flat_map(machine_config::references).collect()
        }
        _ => from_value(object.clone()).iter().flat_map(inputs::references).collect(),
    }
}

async fn read(
    management: &Management,
    namespace: &str,
    reference: &Reference,
) -> Result<Option<(String, Value)>> {
    let name = &reference.name;
    let object = match reference.kind {
        _ if !reference.is_well_formed() => Value::Null,
        SourceKind::Secret => json!(call(management.api::<Secret>(namespace).get_opt(name)).await?),
        SourceKind::ConfigMap => {
            json!(call(management.api::<ConfigMap>(namespace).get_opt(name)).await?)
        }
    };
    Ok((!object.is_null()).then(|| entry(&object)))
}
