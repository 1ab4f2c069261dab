//! Makes a restore count. Each step can be repeated, and the record comes last.

use std::fmt::Debug;

use hangar_backup::{Address, Head, Owner, objects};
use hangar_blueprint::{
    control_plane::{Component::Etcd, Design},
    record::{self, Record, Restored},
};
use hangar_crds::{
    Backup, Machine,
    machine::MachineSpec,
    names::{ClusterId, FINALIZER, label},
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, PostParams},
    core::DeserializeGuard,
};
use serde::de::DeserializeOwned;

use super::Step;
use crate::{Controller, Error, observe::Observed};

impl Controller {
    pub(super) async fn commit(
        &self,
        design: &Design,
        observed: &Observed,
        backup: Option<Backup>,
        restored: Restored,
        now: Timestamp,
    ) -> Result<Step, Error> {
        let record = match backup {
            None => Record::new(design, now)?,
            Some(backup) => match self.take_over(design, observed, &backup, now).await? {
                Ok(record) => record,
                Err(refusal) => return Ok(Step::Refused(refusal.into())),
            },
        };
        let note = format!("restoring from {}", restored.request);
        let record = record.restarting(design).restored(restored, Etcd.replicas(&design.cluster));
        let secrets = self.context.api::<Secret>(&design.id.control_plane_namespace());
        let (mut secret, params) = (record.to_secret(&design.id), PostParams::default());
        match &observed.record {
            Some(stored) => {
                secret.metadata.resource_version.clone_from(&stored.resource_version);
                secrets.replace(record::SECRET, &params, &secret).await?
            }
            None => secrets.create(&params, &secret).await?,
        };
        self.context.event(&design.cluster.object_ref(&()), "Restoring", &note).await;
        Ok(Step::Committed)
    }

    /// The record to go on with, once other management clusters have been told.
    async fn take_over(
        &self,
        design: &Design,
        observed: &Observed,
        backup: &Backup,
        now: Timestamp,
    ) -> Result<Result<Record, &'static str>, Error> {
        let (id, address) = (&design.id, backup.stored_at().unwrap_or_default());
        let address: Address = address.parse()?;
        let repository = self.storage.open(&id.namespace, &backup.spec.storage).await?;
        let head = repository.head(&address).await?;
        let Some(saved) = record_in(&head) else {
            return Ok(Err(
                "the backup's record is altered, or of a newer Hangar: upgrade this one",
            ));
        };
        // Its keys and its machines may have changed while another management cluster had it.
        let was_away = design.cluster.is_owned_elsewhere();
        let mut record = match observed.record() {
            Some(current) if current.mark == saved.mark && was_away => saved,
            Some(current) if current.mark == saved.mark => current.clone().reading(&saved),
            None if !self.is_mark_taken(&saved.mark, id).await? => saved,
            _ => return Ok(Err("the backup has the mark of another cluster that runs here")),
        };
        let last = repository.owner(&address, &record.mark).await?.map(|owner| owner.epoch);
        let next = record.owner_epoch.max(last.unwrap_or(0)).saturating_add(1);
        // Each folder has a note of its own, so a plain count could give two owners one epoch.
        record.owner_epoch = next.max(now.as_second().try_into().unwrap_or(0));
        let holder = design.cluster.uid().unwrap_or_default();
        let owner = Owner { epoch: record.owner_epoch, holder };
        repository.set_owner(&address, &record.mark, &owner).await?;

        if observed.record.is_none() || was_away {
            let api = self.context.api::<Machine>(&id.control_plane_namespace());
            for machine in machines_in(&head, id, &record.mark) {
                match api.create(&PostParams::default(), &machine).await {
                    Err(kube::Error::Api(status)) if status.is_already_exists() => {}
                    created => drop(created?),
                }
            }
        }
        Ok(Ok(record))
    }

    /// A tenant has the key to its backups, and so can put any mark in one.
    async fn is_mark_taken(&self, mark: &str, id: &ClusterId) -> kube::Result<bool> {
        let in_record = |secret: &Secret| {
            let owner = ClusterId::owner_of(&secret.metadata).filter(|owner| owner != id);
            owner.is_some_and(|owner| Some(owner.control_plane_namespace()) == secret.namespace())
                && Record::from_secret(secret).is_ok_and(|record| record.mark == mark)
        };
        // These outlast a record that was lost.
        let on_machine = |DeserializeGuard(machine): &DeserializeGuard<Machine>| {
            machine.as_ref().is_ok_and(|it| it.spec.mark == mark && it.spec.cluster != *id)
        };
        let records = ListParams::default().fields(&format!("metadata.name={}", record::SECRET));
        Ok(self.any(records, in_record).await?
            || self.any(ListParams::default(), on_machine).await?)
    }

    /// Reads every namespace afresh, a page at a time.
    async fn any<K>(&self, which: ListParams, is_match: impl Fn(&K) -> bool) -> kube::Result<bool>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
    {
        let (api, mut params) = (Api::<K>::all(self.context.client.clone()), which.limit(100));
        loop {
            let page = api.list(&params).await?;
            if page.iter().any(&is_match) {
                return Ok(true);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(false);
            }
        }
    }
}

fn is_token(text: &str) -> bool {
    (1..=63).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric())
}

fn record_in(head: &Head) -> Option<Record> {
    let record = Record::from_secret(&serde_json::from_slice(&head.record).ok()?).ok()?;
    // The tunnel's name becomes a claim on the router that no limit on hostnames is asked about.
    let is_own_name = record.tunnel_server_name == Record::tunnel_name_of(&record.mark);
    (is_token(&record.mark) && is_own_name).then_some(record)
}

/// Only those that have joined. Nothing is ever made from their templates, which the tenant could
/// have written, and any other would lack its user data.
fn machines_in(head: &Head, id: &ClusterId, mark: &str) -> Vec<Machine> {
    let saved = objects::of_kind(&head.objects, "Machine");
    let saved = saved.filter_map(|object| object.try_parse::<Machine>().ok());
    let joined = saved.filter(|m| m.spec.registered && m.spec.provider_id.is_some());
    let adopted = joined.filter(|machine| is_token(&machine.spec.key)).map(|saved| {
        let name = saved.name_any();
        let spec =
            MachineSpec { cluster: id.clone(), mark: mark.into(), upgrade: None, ..saved.spec };
        let mut machine = Machine::new(&name, spec);
        let mut labels = id.labels();
        labels.insert(label::NODE_POOL.into(), machine.spec.pool.clone());
        machine.metadata.labels = Some(labels);
        machine.metadata.finalizers = Some(vec![FINALIZER.into()]);
        machine
    });
    adopted.collect()
}
