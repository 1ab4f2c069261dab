//! A cluster's record: everything about it that cannot be worked out again.
//!
//! It is one Secret, written whole and before anything that depends on it. Every other object in
//! the control plane namespace follows from the spec and the record.

mod accepted;
mod certificates;
mod rendered;
mod restored;
mod restored_releases;
mod rotation;
mod token_keys;

use std::collections::BTreeSet;

use hangar_crds::{
    hosted_cluster::{AvailabilityPolicy, Endpoint},
    names::{ClusterId, INTERNAL_DOMAIN},
    release::Version,
};
use hangar_pki::random;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::{
    certificates::{Authorities, Leaves},
    rendered::{Held, KeptFile, Rendered, Rendering},
    restored_releases::MissingRelease,
    rotation::{Rotation, Rotations, Stage},
    token_keys::TokenKeys,
};
use crate::{
    Error,
    accepted::Accepted,
    inputs::Snapshot,
    keyring::{EncryptionKey, Keyring},
    maintenance::MaintenanceState,
    manifest::{map, named, secret, secret_value},
    release::Pinned,
    strategy::{Names, Strategy},
    validated::ValidatedCluster,
};

/// The Secret in the control plane namespace that holds the record.
pub const SECRET: &str = "cluster-record";
const KEY: &str = "record.json";
const FORMAT: u32 = 1;
/// An annotation on the Secret. Without it, the chart's admission policy lets no etcd PVC be
/// deleted.
const ETCD_REPLICATED: &str = "hangar.dev/etcd-replicated";

/// A cluster's identity, keys and history. It travels in backups, and its JSON is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format: u32,
    /// The cluster's ID, which every cloud resource carries. It is random, because names collide
    /// and UIDs change on restore.
    pub mark: String,
    /// Rises each time that a management cluster takes this cluster over.
    pub owner_epoch: u32,
    /// The release that `spec.release` resolved to.
    pub release: Pinned,
    /// The release that the control plane is to run.
    pub control_plane_release: Pinned,
    /// The names of those two releases, once they have run. Editing their Releases then changes
    /// nothing.
    pub releases_run: BTreeSet<String>,
    /// The newest API server that has run. No older minor may follow it, since it may have
    /// rewritten stored objects.
    pub newest_version_run: Option<Version>,
    /// Once set, an empty etcd member never starts a cluster of its own.
    pub etcd_bootstrapped: bool,
    /// Where the API was last published. It stays while a load balancer reports no address.
    pub endpoint: Option<Endpoint>,
    /// How the API is published, once it has an endpoint. Hangar does not choose a strategy twice.
    pub api_strategy: Option<Strategy>,
    /// Where node agents dial the tunnel. It may be known later than `endpoint`, and is kept in the
    /// same way.
    pub tunnel_endpoint: Option<Endpoint>,
    /// What node agents send as SNI and verify, wherever they dial. It has no DNS record.
    pub tunnel_server_name: String,
    /// Where the names of `spec.dns` lead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub names: Option<Names>,
    /// The CAs that sign. During a rotation, see also [`Self::trusted`] and [`Self::issuers`].
    pub authorities: Authorities,
    /// The certificates of the control plane and its clients.
    pub leaves: Leaves,
    /// The keys for service account tokens.
    pub token_keys: TokenKeys,
    /// The keys that encrypt Secrets in etcd.
    pub keyring: Keyring,
    /// The rotation in progress, and the requests before it.
    #[serde(default, skip_serializing_if = "Rotations::is_empty")]
    pub rotations: Rotations,
    /// The size class, hibernation, and etcd's recoveries and restores.
    #[serde(rename = "upkeep", default, skip_serializing_if = "MaintenanceState::is_empty")]
    pub maintenance: MaintenanceState,
    /// The last accepted spec. None in a record from before specs were recorded, until its
    /// cluster's next valid spec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted: Option<Box<Accepted>>,
    /// What the Secrets and ConfigMaps of that spec held.
    #[serde(default, skip_serializing_if = "Snapshot::is_empty")]
    pub accepted_inputs: Snapshot,
    /// How each component was last rendered. None in a record from before renderings were recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rendered: Option<Rendered>,
}

/// What has been seen of the running control plane.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// Where the API is published now, if it has an address.
    pub endpoint: Option<Endpoint>,
    /// Where the tunnel is published now, if it has an address.
    pub tunnel_endpoint: Option<Endpoint>,
    /// What the names from `spec.dns` resolve to now.
    pub names: Option<Names>,
    /// Whether etcd has a quorum, which shows that it has bootstrapped.
    pub etcd_has_quorum: bool,
    /// The highest version among the running API servers.
    pub newest_api_server: Option<Version>,
    /// The names of the encryption keys that every API server has loaded.
    pub loaded_keys: Vec<String>,
}

impl Record {
    /// The record of a cluster that has none yet.
    pub fn new(validated: &ValidatedCluster, now: Timestamp) -> Result<Self, Error> {
        let authorities = Authorities::generate(now)?;
        let first_key = validated.inputs.encryption_key.clone();
        let mark = random::text::<20>()?;
        let tunnel_server_name = Self::tunnel_name_of(&mark);
        Ok(Self {
            format: FORMAT,
            mark,
            owner_epoch: 1,
            release: validated.release.clone(),
            control_plane_release: validated.control_plane_release.clone(),
            releases_run: BTreeSet::new(),
            newest_version_run: None,
            etcd_bootstrapped: false,
            endpoint: None,
            api_strategy: None,
            tunnel_endpoint: None,
            names: None,
            leaves: Leaves::ensure(None, &authorities, validated, None, &tunnel_server_name, now)?,
            tunnel_server_name,
            authorities,
            token_keys: TokenKeys::new(validated)?,
            keyring: Keyring::new(first_key.map_or_else(EncryptionKey::generate, Ok)?),
            rotations: Rotations::new(validated),
            maintenance: MaintenanceState::default(),
            accepted: None,
            accepted_inputs: Snapshot::default(),
            rendered: None,
        })
    }

    /// This record, brought up to date. A settled cluster's record comes back equal.
    pub fn advanced(
        &self,
        validated: &ValidatedCluster,
        observed: &Progress,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let endpoint = observed.endpoint.clone().or_else(|| self.endpoint.clone());
        let inputs = &validated.inputs;
        let leaves = Some(&self.leaves);
        let mut keyring = self.keyring.clone();
        if let Some(key) = &inputs.backup_encryption_key {
            keyring.admit(key);
        }
        if let Some(key) = &inputs.encryption_key {
            keyring.activate(key, &observed.loaded_keys);
        }
        Ok(Self {
            release: validated.release.clone(),
            control_plane_release: validated.control_plane_release.clone(),
            releases_run: self
                .releases_run
                .intersection(&validated.release_names())
                .cloned()
                .collect(),
            newest_version_run: self.newest_version_run.max(observed.newest_api_server),
            maintenance: validated.maintenance.clone(),
            token_keys: self.token_keys.advanced(validated, now)?,
            etcd_bootstrapped: self.etcd_bootstrapped || observed.etcd_has_quorum,
            leaves: Leaves::ensure(
                leaves,
                &self.issuers(),
                validated,
                endpoint.as_ref(),
                &self.tunnel_server_name,
                now,
            )?,
            api_strategy: endpoint.as_ref().map(|_| validated.publishing.api.clone()),
            endpoint,
            tunnel_endpoint: observed
                .tunnel_endpoint
                .clone()
                .or_else(|| self.tunnel_endpoint.clone()),
            names: observed.names.clone(),
            rotations: self.rotations.advanced(&self.keyring, &keyring),
            keyring,
            ..self.clone().accepting(validated)
        })
    }

    /// The [`tunnel_server_name`](Self::tunnel_server_name) of the cluster with this mark.
    pub fn tunnel_name_of(mark: &str) -> String {
        format!("tunnel.{mark}.{INTERNAL_DOMAIN}")
    }

    /// The SNI name by which a router recognises pods' connections to the API, whose own SNI does
    /// not identify the cluster.
    pub(crate) fn envelope_name(&self) -> String {
        format!("api.{}.{INTERNAL_DOMAIN}", self.mark)
    }

    /// Reads the Secret [`SECRET`], and refuses a record of another format.
    pub fn from_secret(secret: &Secret) -> Result<Self, Error> {
        let read = || {
            let stored: Value = serde_json::from_slice(secret_value(secret, KEY)?).ok()?;
            let mut record = Self::deserialize(&stored).ok()?;
            if let Some(rendered) = &mut record.rendered {
                rendered.verify(stored);
            }
            Some(record)
        };
        read().filter(|record| record.format == FORMAT).ok_or(Error::Unreadable(SECRET))
    }

    /// The Secret that stores this record.
    pub fn to_secret(&self, cluster: &ClusterId) -> Secret {
        let metadata = ObjectMeta {
            labels: Some(cluster.labels()),
            annotations: self.is_etcd_replicated().then(|| map([(ETCD_REPLICATED, "true")])),
            ..named(&cluster.control_plane_namespace(), SECRET)
        };
        secret(metadata, [(KEY.into(), json!(self).to_string())].into())
    }

    /// Whether other members are meant to be running, from which a lost one can be replaced.
    fn is_etcd_replicated(&self) -> bool {
        let policy = self.accepted.as_ref().map(|it| it.spec.controller_availability_policy);
        policy == Some(AvailabilityPolicy::HighlyAvailable)
            && !self.maintenance.is_asleep
            && self.maintenance.recovery.is_none()
    }
}

#[cfg(test)]
mod tests {
    use hangar_pki::Name;

    use super::*;
    use crate::samples::{NOW, endpoint, settled, validated};

    #[test]
    fn a_settled_record_survives_storage_and_does_not_change() {
        let validated = validated(json!({}));
        let record = settled(&validated);
        let stored = Record::from_secret(&record.to_secret(&validated.id)).unwrap();
        assert_eq!(stored.advanced(&validated, &Progress::default(), NOW).unwrap(), record);
    }

    /// A field that is renamed, or added without a default, would make every stored record unreadable.
    #[test]
    fn format_1_keeps_its_fields() {
        let record = json!(settled(&validated(json!({}))));
        for (pointer, fields) in [
            (
                "",
                "accepted apiStrategy authorities controlPlaneRelease endpoint etcdBootstrapped \
                 format keyring leaves mark newestVersionRun ownerEpoch release releasesRun tokenKeys \
                 tunnelEndpoint tunnelServerName",
            ),
            ("/authorities", "client etcd frontProxy serving tunnel"),
            ("/authorities/etcd", "certificate key"),
            ("/keyring", "readers writer"),
            (
                "/leaves",
                "admin apiServer clusterEgress controlPlaneEgress controllerManager etcdClient \
                 etcdMember frontProxy kubeletClient operator scheduler tunnelAgents \
                 tunnelClient tunnelEgress",
            ),
            ("/release", "reference spec"),
            ("/tokenKeys", "current generated retired"),
        ] {
            let stored = record.pointer(pointer).unwrap().as_object().unwrap();
            assert!(
                stored.keys().eq(fields.split(' ')),
                "{pointer}: {:?}",
                Vec::from_iter(stored.keys())
            );
        }
    }

    #[test]
    fn a_record_with_no_accepted_spec_is_read_and_gains_one() {
        let validated = validated(json!({}));
        let record = settled(&validated);
        let earlier = Record { accepted: None, ..record.clone() }.to_secret(&validated.id);
        let stored = Record::from_secret(&earlier).unwrap();
        assert_eq!(stored.advanced(&validated, &Progress::default(), NOW).unwrap(), record);
    }

    #[test]
    fn a_record_of_another_format_is_not_read() {
        let validated = validated(json!({}));
        let record = Record { format: FORMAT + 1, ..settled(&validated) };
        assert!(Record::from_secret(&record.to_secret(&validated.id)).is_err());
    }

    #[test]
    fn a_new_endpoint_reissues_only_the_serving_certificate() {
        let validated = validated(json!({}));
        let before = settled(&validated);
        let observed =
            Progress { endpoint: Some(endpoint("lb.example.com")), ..Progress::default() };
        let after = before.advanced(&validated, &observed, NOW).unwrap();
        assert!(after.leaves.api_server.names().unwrap().contains(&Name::from("lb.example.com")));
        assert_eq!(
            Leaves { api_server: before.leaves.api_server.clone(), ..after.leaves },
            before.leaves
        );
    }
}
