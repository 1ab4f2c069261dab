//! What running a cluster has decided about it, beyond its spec.

use std::{collections::BTreeMap, fmt, ops::Range};

use hangar_crds::release::Version;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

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
    pub restored: Option<super::Restored>,
    /// Whether the control plane has no replicas.
    pub is_asleep: bool,
    #[serde(deserialize_with = "size_or_null")]
    pub size: Size,
    /// Since when it has had few enough machines for a smaller class.
    pub smaller_since: Option<Timestamp>,
}

impl MaintenanceState {
    pub(super) fn is_empty(&self) -> bool {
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Size {
    #[default]
    Small,
    Medium,
    Large,
}

impl Size {
    pub const ALL: [Self; 3] = [Self::Small, Self::Medium, Self::Large];
}

/// Some stored records have null, and their control planes run in the smallest class.
fn size_or_null<'de, D: Deserializer<'de>>(stored: D) -> Result<Size, D::Error> {
    Option::deserialize(stored).map(Option::unwrap_or_default)
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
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
