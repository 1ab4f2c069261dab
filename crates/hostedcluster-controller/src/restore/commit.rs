//! Commits a restore. Each step can be repeated, and the record is written last.

use futures::{TryStreamExt, future::ready};
use hangar_backup::{Address, Head, Owner};
use hangar_blueprint::{
    component::Component::Etcd,
    maintenance::{Rejoin, Restored},
    record::{self, Record},
    validated::ValidatedCluster,
};
use hangar_controller_kit::{Context, paged};
use hangar_crds::{
    Backup, Machine,
    names::{ClusterId, annotation::RECOVER_ETCD},
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, PostParams},
    core::DeserializeGuard,
};

use super::{Step, machines};
use crate::{Error, apply::store_record, backups::Storage, observe::Observed};

pub(super) async fn commit(
    storage: &Storage,
    validated: &ValidatedCluster,
    observed: &Observed,
    backup: Option<Backup>,
    restored: Restored,
    now: Timestamp,
) -> Result<Step, Error> {
    let (record, rejoin) = match &backup {
        None => (Record::new(validated, now)?, Rejoin::of_snapshot(validated, now)),
        Some(backup) => match take_over(storage, validated, observed, backup, now).await? {
            Ok(taken) => taken,
            Err(step) => return Ok(step),
        },
    };
    let note = format!("restoring from {}", restored.request);
    let last = observed.record().and_then(|record| record.maintenance.restored.as_ref());
    let is_released = has_its_machines(validated, observed) && last.is_none_or(|it| it.is_released);
    let restored = Restored { is_released, rejoin: Some(rejoin), ..restored };
    let mut record = record.restored(restored, Etcd.replicas(&validated.cluster));
    // A backup's record may not know that this request is used up.
    record.maintenance.recovery_request =
        validated.cluster.annotations().get(RECOVER_ETCD).cloned();
    store_record(&storage.context, &validated.id, observed, &record).await?;
    storage.context.event(&validated.cluster.object_ref(&()), "Restoring", &note).await;
    Ok(Step::Committed)
}

/// Tells other management clusters that this one owns the cluster, and returns the record to
/// continue with.
async fn take_over(
    storage: &Storage,
    validated: &ValidatedCluster,
    observed: &Observed,
    backup: &Backup,
    now: Timestamp,
) -> Result<Result<(Record, Rejoin), Step>, Error> {
    let id = &validated.id;
    let address = backup.stored_at().unwrap_or_default();
    let address: Address = address.parse()?;
    let repository = storage.open(&id.namespace, &backup.spec.storage).await?;
    let head = repository.head(&address).await?;
    let refused = |detail: &str| Ok(Err(Step::Refused(detail.into())));
    let Some(saved) = record_in(&head) else {
        return refused("the backup's record is altered, or of a newer Hangar: upgrade this one");
    };
    let is_own = match observed.record() {
        Some(current) => current.mark == saved.mark,
        None => !is_mark_taken(&storage.context, &saved.mark, id).await?,
    };
    if !is_own {
        return refused("the backup has the mark of another cluster that runs here");
    }
    // Its keys may have changed while another management cluster had it.
    let mut record = match observed.record().filter(|_| !validated.cluster.is_owned_elsewhere()) {
        Some(current) => current.clone().with_keys_of(&saved),
        None => match saved.clone().pinned_to(validated, &observed.releases) {
            Ok(record) => record,
            Err(missing) => return Ok(Err(Step::Waiting(missing.to_string()))),
        },
    };
    let last = repository.owner(&address, &record.mark).await?.map(|owner| owner.epoch);
    let next = record.owner_epoch.max(last.unwrap_or(0)).saturating_add(1);
    // Each folder has an owner file of its own, so a plain count could give two owners one epoch.
    record.owner_epoch = next.max(now.as_second().try_into().unwrap_or(0));
    let holder = validated.cluster.uid().unwrap_or_default();
    let owner = Owner { epoch: record.owner_epoch, holder };
    repository.set_owner(&address, &record.mark, &owner).await?;

    let api = storage.context.api::<Machine>(&id.control_plane_namespace());
    let earlier = machines::saved(&head);
    if !has_its_machines(validated, observed) {
        for machine in earlier.iter().filter_map(|it| machines::adopted(it, id, &record.mark)) {
            match api.create(&PostParams::default(), &machine).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {}
                created => drop(created?),
            }
        }
    }
    let current = api.list(&ListParams::default().labels(&id.selector())).await?.items;
    let former_nodes = machines::former_nodes(&earlier, &current);
    let rejoin = Rejoin { former_nodes, ..Rejoin::of_backup(&saved, &record, now) };
    Ok(Ok((record, rejoin)))
}

/// A tenant has the key to its backups, and so can put any mark in one.
async fn is_mark_taken(context: &Context, mark: &str, id: &ClusterId) -> kube::Result<bool> {
    let in_record = |secret: &Secret| {
        let owner = ClusterId::owner_of(&secret.metadata).filter(|owner| owner != id);
        owner.is_some_and(|owner| Some(owner.control_plane_namespace()) == secret.namespace())
            && Record::from_secret(secret).is_ok_and(|record| record.mark == mark)
    };
    // Machines outlast a record that was lost.
    let on_machine = |DeserializeGuard(machine): &DeserializeGuard<Machine>| {
        machine.as_ref().is_ok_and(|it| it.spec.mark == mark && it.spec.cluster != *id)
    };
    let client = || context.client.clone();
    let records = ListParams::default().fields(&format!("metadata.name={}", record::SECRET));
    let mut records = paged(Api::all(client()), records).try_filter(|it| ready(in_record(it)));
    let mut machines =
        paged(Api::all(client()), ListParams::default()).try_filter(|it| ready(on_machine(it)));
    Ok(records.try_next().await?.is_some() || machines.try_next().await?.is_some())
}

/// Whether the Machines here are today's, which they also are if only the record was lost.
/// Otherwise those in the backup are all that is known.
fn has_its_machines(validated: &ValidatedCluster, observed: &Observed) -> bool {
    let has_run_here = observed.record.is_some() || !observed.workloads.rollouts.is_empty();
    has_run_here && !validated.cluster.is_owned_elsewhere()
}

pub(super) fn is_token(text: &str) -> bool {
    (1..=63).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric())
}

fn record_in(head: &Head) -> Option<Record> {
    let record = Record::from_secret(&serde_json::from_slice(&head.record).ok()?).ok()?;
    // The tunnel's name becomes a claim on the router that no limit on hostnames is asked about.
    let is_own_name = record.tunnel_server_name == Record::tunnel_name_of(&record.mark);
    (is_token(&record.mark) && is_own_name).then_some(record)
}
