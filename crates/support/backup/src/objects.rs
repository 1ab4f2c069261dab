//! The Kubernetes objects that go into a cluster's backup.

use std::collections::BTreeSet;

use hangar_blueprint::{
    inputs::{Reference, references},
    machine_config,
    record::Record,
};
use hangar_crds::{
    BackupSchedule, HostedCluster, Machine, NodePool,
    backup::{OWNED_ELSEWHERE, RESTORE_FROM},
    hosted_cluster::SourceKind,
};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, ObjectMeta, TypeMeta},
};
use serde_json::{Value, json};

use crate::in_force;

/// These apply to one management cluster only, so they are not backed up.
const LOCAL_ANNOTATIONS: [&str; 3] =
    [RESTORE_FROM, OWNED_ELSEWHERE, "kubectl.kubernetes.io/last-applied-configuration"];

fn kind<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

/// The kinds that users write, in the order to create them. The HostedCluster comes last, so that
/// if it exists, all the rest do too.
pub fn user_kinds() -> [ApiResource; 5] {
    [
        kind::<Secret>(),
        kind::<ConfigMap>(),
        kind::<NodePool>(),
        kind::<BackupSchedule>(),
        kind::<HostedCluster>(),
    ]
}

/// The objects of one kind among a head's. They are parsed one at a time.
pub fn of_kind<'a>(
    objects: &'a [Vec<u8>],
    kind: &'a str,
) -> impl Iterator<Item = DynamicObject> + 'a {
    let parsed = objects.iter().filter_map(|text| serde_json::from_slice(text).ok());
    parsed.filter(move |object: &DynamicObject| object.types.iter().any(|t| t.kind == kind))
}

/// The cluster, its pools, schedules and machines, and the Secrets and ConfigMaps that they name.
/// They are read untyped, so that fields which Hangar only stores come along.
///
/// Given the cluster's `record`, they hold the last accepted values. Otherwise they are as they
/// were last edited.
pub async fn gather(
    client: &Client,
    cluster: &HostedCluster,
    record: Option<&Record>,
) -> kube::Result<Vec<Vec<u8>>> {
    let id = cluster.id();
    let mut found = Vec::new();
    let api = |kind: &ApiResource, namespace: &str| {
        Api::<DynamicObject>::namespaced_with(client.clone(), namespace, kind)
    };
    let mut named = inputs_of(&record.map_or_else(|| cluster.clone(), |it| it.in_force(cluster)));
    let accepted = record.map(|record| record.accepted_inputs.contents()).unwrap_or_default();
    for kind in [kind::<NodePool>(), kind::<BackupSchedule>()] {
        for object in api(&kind, &id.namespace).list(&ListParams::default()).await? {
            if object.data.pointer("/spec/clusterName").and_then(Value::as_str) == Some(&id.name) {
                let object = if record.is_some() { in_force::pool(object) } else { object };
                found.extend(portable(&kind, object.clone()));
                let pool = object.try_parse::<NodePool>();
                named.extend(pool.iter().flat_map(machine_config::references));
            }
        }
    }
    let machines = kind::<Machine>();
    let own = ListParams::default().labels(&id.selector());
    for machine in api(&machines, &id.control_plane_namespace()).list(&own).await? {
        found.extend(portable(&machines, machine));
    }
    named.retain(|reference| reference.is_well_formed() && !reference.name.is_empty());
    for reference in named {
        let kind = match reference.kind {
            SourceKind::Secret => kind::<Secret>(),
            SourceKind::ConfigMap => kind::<ConfigMap>(),
        };
        let mut object = api(&kind, &id.namespace).get_opt(&reference.name).await?;
        if let Some(values) = accepted.get(&reference) {
            object = Some(in_force::input(object, &reference, values));
        }
        found.extend(object.and_then(|object| portable(&kind, object)));
    }
    let clusters = kind::<HostedCluster>();
    let mut hosted_cluster = api(&clusters, &id.namespace).get(&id.name).await?;
    if let Some(record) = record {
        hosted_cluster = in_force::cluster(hosted_cluster, record);
    }
    found.extend(portable(&clusters, hosted_cluster));
    Ok(found)
}

fn inputs_of(cluster: &HostedCluster) -> BTreeSet<Reference> {
    let spec = &cluster.spec;
    let mut named = references(cluster);
    let driver = spec.storage_driver.as_ref().map(|driver| &*driver.credentials_secret.name);
    for (kind, name) in [
        (SourceKind::Secret, spec.platform.credentials_secret()),
        (SourceKind::Secret, driver),
        (SourceKind::ConfigMap, spec.platform.trust_bundle()),
    ] {
        named.extend(name.map(|name| Reference { kind, name: name.into() }));
    }
    named
}

/// An object as it could be created anywhere. None for one that is being deleted.
fn portable(kind: &ApiResource, mut object: DynamicObject) -> Option<Vec<u8>> {
    if object.metadata.deletion_timestamp.is_some() {
        return None;
    }
    object.annotations_mut().retain(|key, _| !LOCAL_ANNOTATIONS.contains(&&**key));
    let ObjectMeta { name, labels, annotations, .. } = object.metadata;
    if let Some(fields) = object.data.as_object_mut() {
        fields.remove("status");
    }
    let object = DynamicObject {
        types: Some(TypeMeta { api_version: kind.api_version.clone(), kind: kind.kind.clone() }),
        metadata: ObjectMeta { name, labels, annotations, ..ObjectMeta::default() },
        data: object.data,
    };
    Some(json!(object).to_string().into())
}
