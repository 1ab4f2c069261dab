//! Applies the user's own manifests to a hosted cluster, and prunes those that were removed.

use std::{collections::HashMap, fmt::Display};

use futures::future::join_all;
use hangar_blueprint::{
    Manifest,
    custom_manifests::{Applied, Document, Fault, INVENTORY, inventory, read, read_inventory},
    inputs::{Contents, Reference},
    validated::ValidatedCluster,
};
use hangar_controller_kit::guest::Guest;
use hangar_controller_kit::{Applier, delete};
use hangar_crds::{hosted_cluster::SourceKind, names::ClusterId};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{ApiResource, GroupVersionKind},
    discovery::{self, Scope},
};

use crate::Error;

/// What kept manifests from being applied.
#[derive(Default)]
pub(crate) struct Faults {
    pub(crate) messages: Vec<String>,
    /// Whether trying again could help. If not, the edit that fixes the fault triggers the next
    /// try.
    pub(crate) is_worth_retrying: bool,
}

impl Faults {
    pub(crate) fn transient(cause: impl Display) -> Self {
        Self { messages: vec![cause.to_string()], is_worth_retrying: true }
    }
}

struct Resolved {
    source: Reference,
    place: String,
    manifest: Manifest,
}

pub(crate) async fn apply(
    guest: &Guest<Applier>,
    validated: &ValidatedCluster,
    contents: &Contents,
    add_ons: &[Manifest],
) -> Faults {
    let (documents, mut faults) = read(&validated.cluster, contents);
    let unreadable = faults.len();
    let wanted = resolve(&guest.client(), &validated.id, documents, add_ons, &mut faults).await;
    let outcome = converge(guest, &validated.id, &wanted, &mut faults).await;

    let is_worth_retrying = faults.len() > unreadable || outcome.is_err();
    let messages = faults.into_iter().map(|fault| fault.message);
    Faults {
        messages: messages.chain(outcome.err().map(|e| e.to_string())).collect(),
        is_worth_retrying,
    }
}

/// Finds each document's API resource. A kind that is not served yet may be on a later try, once
/// its CRD among these documents has been applied.
async fn resolve(
    client: &Client,
    cluster: &ClusterId,
    documents: Vec<Document>,
    add_ons: &[Manifest],
    faults: &mut Vec<Fault>,
) -> Vec<Resolved> {
    let mut kinds = HashMap::new();
    let mut wanted = Vec::<Resolved>::new();
    for Document { source, place, mut object } in documents {
        let types = object.types.clone().unwrap_or_default();
        let name = format!("{} in {}", types.kind, types.api_version);
        if !kinds.contains_key(&name) {
            kinds.insert(
                name.clone(),
                discover(client, GroupVersionKind::try_from(types).ok()).await,
            );
        }
        let mut fault = |cause| {
            faults.push(Fault { source: source.clone(), message: format!("{place}: {cause}") })
        };
        let Some(Some((resource, scope))) = kinds.get(&name) else {
            fault(format!("the cluster serves no {name}"));
            continue;
        };
        let namespace = object.metadata.namespace.take().unwrap_or_else(|| "default".into());
        object.metadata.namespace = (*scope == Scope::Namespaced).then_some(namespace);
        let manifest = Manifest::dynamic(cluster, resource.clone(), object);

        // Two manifests for one object would overwrite each other for ever.
        let entry = Applied::new(&source, &manifest);
        if add_ons.iter().chain([&inventory(cluster, &[])]).any(|own| entry.is(own)) {
            fault(format!("{} {} is Hangar's own: remove it", entry.kind, entry.name));
        } else if let Some(first) = wanted.iter().find(|other| entry.is(&other.manifest)) {
            fault(format!("{} {} is also in {}: remove one", entry.kind, entry.name, first.place));
        } else {
            wanted.push(Resolved { source, place, manifest });
        }
    }
    wanted
}

async fn discover(client: &Client, kind: Option<GroupVersionKind>) -> Option<(ApiResource, Scope)> {
    let (resource, capabilities) = discovery::pinned_kind(client, &kind?).await.ok()?;
    capabilities
        .supports_operation(discovery::verbs::WATCH)
        .then_some((resource, capabilities.scope))
}

async fn converge(
    guest: &Guest<Applier>,
    cluster: &ClusterId,
    wanted: &[Resolved],
    faults: &mut Vec<Fault>,
) -> Result<(), Error> {
    let (namespace, name) = INVENTORY;
    let has_inventory =
        guest.owner(&ApiResource::erase::<ConfigMap>(&()), namespace, name).await?.is_some();
    if wanted.is_empty() && !has_inventory {
        return Ok(());
    }
    let stored = Api::<ConfigMap>::namespaced(guest.client(), namespace).get_opt(name).await?;
    let mut gone = stored.as_ref().map(read_inventory).unwrap_or_default();
    gone.retain(|entry| !wanted.iter().any(|resolved| entry.is(&resolved.manifest)));
    // An object that no manifest shows may have moved to one that could not be read.
    let (held, removed) = if faults.is_empty() { (vec![], gone) } else { (gone, vec![]) };
    let listed = wanted.iter().map(|resolved| Applied::new(&resolved.source, &resolved.manifest));
    let mut kept: Vec<_> = listed.chain(held).collect();

    // An object enters the inventory before it is applied, and leaves it only after it is deleted,
    // so that nothing leaks.
    guest.apply(&inventory(cluster, &[&kept[..], &removed].concat())).await?;
    faults.extend(apply_each(guest, wanted).await);
    for entry in removed {
        if let Err(error) = prune(guest, cluster, &entry).await {
            // The inventory is the cluster's to edit, so there may be thousands of these.
            let cause = error.to_string();
            let message = format!("cannot delete {} {}: {cause:.512}", entry.kind, entry.name);
            faults.push(Fault { source: entry.source.clone(), message });
            kept.push(entry);
        }
    }
    Ok(guest.apply(&inventory(cluster, &kept)).await?)
}

async fn apply_each(guest: &Applier, wanted: &[Resolved]) -> Vec<Fault> {
    let (namespaces, rest): (Vec<_>, Vec<_>) =
        wanted.iter().partition(|r| r.manifest.resource.kind == "Namespace");
    let mut faults = Vec::new();
    for stage in [namespaces, rest] {
        let applying: Vec<_> =
            stage.into_iter().map(|resolved| apply_one(guest, resolved)).collect();
        faults.extend(join_all(applying).await.into_iter().filter_map(Result::err));
    }
    faults
}

async fn apply_one(
    guest: &Applier,
    Resolved { source, place, manifest }: &Resolved,
) -> Result<(), Fault> {
    guest.apply(manifest).await.map_err(|error| {
        let is_secret = source.kind == SourceKind::Secret || manifest.resource.kind == "Secret";
        let cause = if is_secret { error.without_values() } else { error.to_string() };
        Fault { source: source.clone(), message: format!("{place}: {cause}") }
    })
}

async fn prune(guest: &Guest<Applier>, cluster: &ClusterId, entry: &Applied) -> Result<(), Error> {
    let resource = match discovery::group(&guest.client(), &entry.group).await {
        Ok(group) => group.resources_by_stability().into_iter().find(|(r, _)| r.kind == entry.kind),
        Err(kube::Error::Discovery(_)) => None,
        Err(error) => return Err(error.into()),
    };
    // A kind that is gone took its objects with it.
    let Some((resource, _)) = resource else { return Ok(()) };
    let api = guest.api(&resource, entry.namespace.as_deref());
    let live = api.get_metadata_opt(&entry.name).await?;
    if live.is_some_and(|live| ClusterId::owner_of(&live.metadata).as_ref() == Some(cluster)) {
        delete(&api, &entry.name).await?;
    }
    Ok(())
}
