//! What running a cluster has decided about it, beyond its spec.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use hangar_crds::release::Version;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use crate::component::Size;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MaintenanceState {
    /// No older minor may follow it, since it may have rewritten its files.
    pub newest_etcd_run: Option<Version>,
    /// The last request to recover etcd, whether it was carried out or declined.
    pub recovery_request: Option<String>,
    pub recovery: Option<Recovery>,
    /// How many recoveries have begun.
    pub recoveries: u32,
    /// When the last one that was asked for began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery_began: Option<Timestamp>,
    /// etcd's data directory, if a recovery has made one since the last restore.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovered_directory: Option<String>,
    /// As last seen under a quorum. Empty until then.
    #[serde(skip_serializing_if = "Membership::is_empty")]
    pub etcd_membership: Membership,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored: Option<Restored>,
    /// Whether the control plane has no replicas.
    pub is_asleep: bool,
    #[serde(deserialize_with = "size_or_null")]
    pub size: Size,
    /// Since when it has had few enough machines for a smaller class.
    pub smaller_since: Option<Timestamp>,
}

impl MaintenanceState {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The ordinals of the etcd members that there should be now.
    pub fn etcd_members(&self, replicas: i32) -> Range<i32> {
        self.recovery.map_or(0..replicas, |Recovery { survivor, members }| {
            let pods = members.max(1);
            let first = survivor.min(replicas - pods);
            first..first + pods
        })
    }

    /// Whether etcd is known to have fewer voters than `replicas`, running or not.
    pub fn lacks_voter(&self, replicas: i32) -> bool {
        let voters = self.etcd_membership.values().filter(|member| member.votes).count();
        !self.etcd_membership.is_empty() && usize::try_from(replicas).is_ok_and(|all| voters < all)
    }

    /// Whether this member is known to have joined only in part, so that it may hold no data.
    pub fn is_joining(&self, member: &str) -> bool {
        !self.etcd_membership.is_empty() && !self.etcd_membership.contains_key(member)
    }

    /// The directory on each member's volume that etcd runs on.
    pub fn data_directory(&self) -> &str {
        let restored = self.restored.as_ref().map(|restored| &restored.directory);
        self.recovered_directory.as_ref().or(restored).map_or("data", String::as_str)
    }

    /// None unless a restore has switched the data and is not complete.
    pub fn rejoin(&self) -> Option<&Rejoin> {
        self.restored.as_ref()?.rejoin.as_ref()
    }

    /// When a restore switched the data, while the other members have yet to be let in.
    pub fn restored_alone_since(&self) -> Option<Timestamp> {
        self.recovery.filter(|recovery| recovery.members == 1)?;
        Some(self.rejoin()?.since)
    }

    /// How the name starts of each copy that the last recovery makes.
    pub fn copy_prefix(&self) -> String {
        format!("data-{}-", self.recovery_began.unwrap_or_default().as_second())
    }
}

/// The members that etcd lists as voters, by their names.
pub type Membership = BTreeMap<String, Joined>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    pub id: String,
    /// Whether raft agrees with the list.
    pub votes: bool,
}

/// An etcd that is growing back from one member.
///
/// It takes a stage for each, since a member can join only if its flags list exactly the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    pub survivor: i32,
    pub members: i32,
}

impl Recovery {
    /// Whether no member serves yet, since the survivor's data is being copied.
    pub fn is_copying(self) -> bool {
        self.members == 0
    }
}

/// The restore that etcd's data last came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restored {
    pub request: String,
    /// On each member's volume. Storing its name is the one step that switches to the new data.
    pub directory: String,
    /// Whether every instance is known to have its Machine, or a person has said so. Machines that
    /// were taken over from a backup may be out of date.
    #[serde(default)]
    pub is_released: bool,
    /// None once the restore is complete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejoin: Option<Rejoin>,
}

/// What is left to put right inside a cluster, once its API serves the restored data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rejoin {
    /// When the data was switched. Objects that are older come from the backup.
    pub since: Timestamp,
    pub serving_since: Option<Timestamp>,
    /// When the first kubelet reported, which shows that the API's address leads here.
    pub reached_since: Option<Timestamp>,
    /// The Nodes of machines that have gone since the backup.
    pub former_nodes: BTreeSet<String>,
    pub root_ca: RootCa,
    /// Some while tokens that are kept in Secrets have the signature of a key that is gone.
    pub resigning: Option<Pass>,
}

/// The authorities that the restored cluster hands to its pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RootCa {
    Current,
    Outdated,
    UpdatedAt(Timestamp),
}

impl Rejoin {
    /// For data that has today's credentials.
    pub fn new(since: Timestamp) -> Self {
        Self {
            since,
            serving_since: None,
            reached_since: None,
            former_nodes: BTreeSet::new(),
            root_ca: RootCa::Current,
            resigning: None,
        }
    }
}

/// A way through the cluster's Secrets, a page at a time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pass {
    pub count: usize,
    pub next_page: Option<String>,
    pub is_done: bool,
}

/// Some stored records have null, and their control planes run in the smallest class.
fn size_or_null<'de, D: Deserializer<'de>>(stored: D) -> Result<Size, D::Error> {
    Option::deserialize(stored).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_size_may_be_missing_or_null() {
        let sizes = ["{}", r#"{"size":null}"#, r#"{"size":"large"}"#]
            .map(|stored| serde_json::from_str::<MaintenanceState>(stored).unwrap().size);
        assert_eq!(sizes, [Size::Small, Size::Small, Size::Large]);
    }

    #[test]
    fn every_stage_of_a_recovery_holds_the_survivor() {
        let stages = |survivor| {
            [0, 1, 2, 3].map(|members| {
                let recovery = Some(Recovery { survivor, members });
                MaintenanceState { recovery, ..MaintenanceState::default() }.etcd_members(3)
            })
        };
        assert_eq!(stages(0), [0..1, 0..1, 0..2, 0..3]);
        assert_eq!(stages(1), [1..2, 1..2, 1..3, 0..3]);
        assert_eq!(stages(2), [2..3, 2..3, 1..3, 0..3]);
    }
}
