//! The state of operations on a running cluster: its size class, hibernation, and etcd's recoveries
//! and restores.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use hangar_crds::release::Version;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use crate::component::Size;

/// What the controller has decided or learned about a cluster that its spec does not say. It is
/// stored in the record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MaintenanceState {
    /// The newest etcd that has run. No older minor may follow it, since it may have rewritten its
    /// files.
    pub newest_etcd_run: Option<Version>,
    /// The last request to recover etcd, whether it was carried out or declined.
    pub recovery_request: Option<String>,
    /// The recovery in progress, if there is one.
    pub recovery: Option<Recovery>,
    /// How many recoveries have begun.
    pub recoveries: u32,
    /// When the last requested recovery began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery_began: Option<Timestamp>,
    /// etcd's data directory, if a recovery has made one since the last restore.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovered_directory: Option<String>,
    /// etcd's members, as last seen while it had a quorum. Empty until then.
    #[serde(skip_serializing_if = "Membership::is_empty")]
    pub etcd_membership: Membership,
    /// The last restore. None if there has been none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored: Option<Restored>,
    /// Whether the control plane is hibernated, and so has no replicas.
    pub is_asleep: bool,
    /// The size class in force.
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

    /// The remaining steps of a restore. None unless one has switched the data and is not complete.
    pub fn rejoin(&self) -> Option<&Rejoin> {
        self.restored.as_ref()?.rejoin.as_ref()
    }

    /// When a restore switched the data. None once a second member may join.
    pub fn restored_alone_since(&self) -> Option<Timestamp> {
        self.recovery.filter(|recovery| recovery.members == 1)?;
        Some(self.rejoin()?.since)
    }

    /// The prefix of the data directories that the last recovery copies into.
    pub fn copy_prefix(&self) -> String {
        format!("data-{}-", self.recovery_began.unwrap_or_default().as_second())
    }
}

/// The members that etcd lists as voters, by their names.
pub type Membership = BTreeMap<String, Joined>;

/// A member that etcd lists as a voter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    /// etcd's member ID.
    pub id: String,
    /// Whether raft really counts its vote, which the member list does not prove.
    pub votes: bool,
}

/// An etcd that is growing back from one member.
///
/// It takes a stage for each, since a member can join only if its flags list exactly the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    /// The ordinal of the member whose data is kept.
    pub survivor: i32,
    /// How many members there are in this stage. It is 0 while the survivor's data is being copied.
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
    /// The request that it was made for.
    pub request: String,
    /// The data directory on each member's volume. Storing its name is the single step that
    /// switches to the new data.
    pub directory: String,
    /// Whether every instance is known to have its Machine, or a person has said so. Until then,
    /// Machines that came from a backup may be out of date.
    #[serde(default)]
    pub is_released: bool,
    /// The remaining steps. None once the restore is complete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejoin: Option<Rejoin>,
}

/// What is left to fix inside a cluster, once its API serves the restored data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rejoin {
    /// When the data was switched. Objects that are older come from the backup.
    pub since: Timestamp,
    /// When the API first served the restored data.
    pub serving_since: Option<Timestamp>,
    /// When the first kubelet reported, which shows that the API's address leads here.
    pub reached_since: Option<Timestamp>,
    /// The Nodes of machines that have gone since the backup.
    pub former_nodes: BTreeSet<String>,
    /// Whether pods are given the current CA bundle.
    pub root_ca: RootCa,
    /// The progress of re-signing the tokens in Secrets. None unless their signing key is gone.
    pub resigning: Option<Pass>,
}

/// The state of the CA bundle that a restored cluster gives to its pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RootCa {
    /// The restored data had the current bundle.
    Current,
    /// The restored data has another bundle, which is still to be replaced.
    Outdated,
    /// The bundle was replaced at this time, so older pods may have read the earlier one.
    UpdatedAt(Timestamp),
}

impl Rejoin {
    /// The steps for data whose CAs and token key are the current ones.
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

/// The progress of one pass over the cluster's Secrets, a page at a time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pass {
    /// How many Secrets have been handled so far.
    pub count: usize,
    /// The list's `continue` token. None before the first page.
    pub next_page: Option<String>,
    /// Whether the last page has been handled.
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
