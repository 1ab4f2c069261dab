//! The annotation that records a migration on the HostedCluster that it has stopped.

use std::fmt;

use hangar_crds::{HostedCluster, backup::OWNED_ELSEWHERE, names::ClusterId};
use kube::ResourceExt;

const BACKUP_INFIX: &str = "-migration-";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Direction {
    Out,
    Back,
}

#[derive(Debug, PartialEq)]
pub(super) struct Migration {
    pub(super) direction: Direction,
    /// The host and port of the destination's API server.
    pub(super) destination: String,
    /// The Backup that carries the data there. It has this name on both sides.
    pub(super) backup: String,
}

impl Direction {
    fn prefix(self) -> &'static str {
        match self {
            Self::Out => "migrating to ",
            Self::Back => "returning from ",
        }
    }
}

impl Migration {
    pub(super) fn new(id: &ClusterId, timestamp: &str, destination: &str) -> Self {
        let backup = format!("{}{BACKUP_INFIX}{timestamp}", id.name);
        Self { direction: Direction::Out, destination: destination.into(), backup }
    }

    pub(super) fn of(cluster: &HostedCluster) -> Option<Self> {
        Self::parse(cluster.annotations().get(OWNED_ELSEWHERE)?)
    }

    fn parse(text: &str) -> Option<Self> {
        [Direction::Out, Direction::Back].into_iter().find_map(|direction| {
            let (destination, backup) =
                text.strip_prefix(direction.prefix())?.split_once(" by backup/")?;
            Some(Self { direction, destination: destination.into(), backup: backup.into() })
        })
    }

    /// The name of a trial Backup, which shows that both sides can use the storage before anything
    /// is stopped.
    pub(super) fn rehearsal(&self) -> String {
        format!("{}-rehearsal", self.backup)
    }

    pub(super) fn return_backup(&self) -> String {
        format!("{}-return", self.backup)
    }

    /// Whether this migration created the destination's cluster, and has not released it yet.
    pub(super) fn created(&self, there: &HostedCluster) -> bool {
        there.backup_to_restore() == Some(&self.backup)
            || Self::of(there).is_some_and(|marked| marked.backup == self.backup)
    }

    /// Whether any migration created the destination's cluster, and has not released it yet.
    pub(super) fn any_created(there: &HostedCluster) -> bool {
        there.backup_to_restore().is_some_and(|backup| backup.contains(BACKUP_INFIX))
    }
}

impl fmt::Display for Migration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{} by backup/{}", self.direction.prefix(), self.destination, self.backup)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_migrations_own_words_are_read_as_one() {
        let out = Migration::new(&ClusterId::new("clusters", "one"), "1", "[::1]:6443");
        assert_eq!(out.to_string(), "migrating to [::1]:6443 by backup/one-migration-1");
        assert_eq!(Migration::parse(&out.to_string()).as_ref(), Some(&out));
        let back = Migration { direction: Direction::Back, ..out };
        assert_eq!(Migration::parse(&back.to_string()), Some(back));
        assert_eq!(Migration::parse("restored elsewhere, with the owner epoch 2"), None);
    }
}
