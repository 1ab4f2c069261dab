//! What a restore does to a record.

use jiff::Timestamp;

use super::{Record, Rendered};
use crate::{
    maintenance::{Pass, Recovery, Rejoin, Restored, RootCa},
    validated::ValidatedCluster,
};

impl Rejoin {
    /// The steps for the data of `backup`, in a cluster that continues with `record`.
    pub fn of_backup(backup: &Record, record: &Record, since: Timestamp) -> Self {
        let trusted = |record: &Record| record.trusted(|all| &all.serving);
        let root_ca =
            if trusted(backup) == trusted(record) { RootCa::Current } else { RootCa::Outdated };
        // Until a rotation is complete, its Secrets keep tokens of the key before it.
        let signers = backup.verifying_keys();
        let verifiers = record.verifying_keys();
        let is_signed = backup.token_keys.current() == record.token_keys.current()
            && (backup.rotations.current.is_none() || verifiers.contains(&signers));
        Self { root_ca, resigning: (!is_signed).then(Pass::default), ..Self::new(since) }
    }

    /// The steps for another cluster's data. Its tokens can be valid only if the spec names their
    /// key.
    pub fn of_snapshot(validated: &ValidatedCluster, since: Timestamp) -> Self {
        let resigning = validated.inputs.service_account_key.is_none().then(Pass::default);
        Self { root_ca: RootCa::Outdated, resigning, ..Self::new(since) }
    }
}

impl Record {
    /// Adds the encryption keys of `backup`, to decrypt its Secrets. The current CAs stay, since
    /// the workers trust them.
    pub fn with_keys_of(mut self, backup: &Self) -> Self {
        backup.keyring.keys().for_each(|key| self.keyring.admit(key));
        self
    }

    /// Switches to the data that a restore has put on the first of `replicas` members' volume. The
    /// others join it as they do after a lost quorum.
    pub fn restored(mut self, restored: Restored, replicas: i32) -> Self {
        self.etcd_bootstrapped = true;
        // Every component restarts, and a backup's held templates could name any image.
        self.rendered = Some(Rendered::default());
        // The restored Secrets are under the keys of their time, which must not be dropped yet.
        if let Some(rotation) = &mut self.rotations.current {
            rotation.rewriting = Pass::default();
            rotation.resigning = Pass::default();
        }
        self.maintenance.restored = Some(restored);
        self.maintenance.recovered_directory = None;
        self.maintenance.etcd_membership.clear();
        self.maintenance.recovery = (replicas > 1).then_some(Recovery { survivor: 0, members: 1 });
        self.maintenance.recoveries = self.maintenance.recoveries.saturating_add(1);
        self
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        inputs::Request,
        maintenance::Joined,
        samples::{NOW, settled, validated},
    };

    #[test]
    fn a_restore_in_place_keeps_the_authorities_and_can_read_the_backups_secrets() {
        let [current, backup] = [(); 2].map(|()| settled(&validated(json!({}))));
        let restored = Restored { directory: "data-1".into(), ..Restored::default() };
        let after = current.clone().with_keys_of(&backup).restored(restored, 3);
        assert_eq!(after.authorities, current.authorities);
        assert!(after.keyring.keys().eq(current.keyring.keys().chain(backup.keyring.keys())));
        assert_eq!(
            (after.maintenance.data_directory(), after.maintenance.etcd_members(3)),
            ("data-1", 0..1)
        );
    }

    #[test]
    fn a_restore_leaves_the_data_and_the_members_of_an_earlier_recovery() {
        let mut record = settled(&validated(json!({})));
        record.maintenance.recovered_directory = Some("data-1-uid".into());
        record.maintenance.etcd_membership =
            [("etcd-1".into(), Joined { id: "1".into(), votes: true })].into();
        let restored = Restored { directory: "data-2".into(), ..Restored::default() };
        let maintenance = record.restored(restored, 3).maintenance;
        assert_eq!(
            (maintenance.data_directory(), maintenance.is_joining("etcd-0")),
            ("data-2", false)
        );
    }

    #[test]
    fn what_a_rotation_replaced_since_the_backup_is_replaced_in_its_data() {
        let validated = validated(json!({}));
        let backup = settled(&validated);
        for (subject, root_ca, is_resigned) in [
            ("encryption-key", RootCa::Current, false),
            ("authorities", RootCa::Outdated, false),
            ("service-account-key", RootCa::Current, true),
        ] {
            let request = Request::parse(&format!("{subject}/a")).unwrap();
            let mut record = backup.rotating(&request, &validated, NOW).unwrap();
            while record.rotations.current.is_some() {
                record = record
                    .in_next_stage(NOW)
                    .advanced(&validated, &Default::default(), NOW)
                    .unwrap();
            }
            let rejoin = Rejoin::of_backup(&backup, &record, NOW);
            assert_eq!(
                (rejoin.root_ca, rejoin.resigning.is_some()),
                (root_ca, is_resigned),
                "{subject}"
            );
        }
    }

    #[test]
    fn a_restore_that_was_recorded_without_its_progress_is_complete_and_keeps_its_hold() {
        let stored = json!({ "request": "a", "directory": "data-1" });
        let restored: Restored = serde_json::from_value(stored).unwrap();
        assert_eq!((restored.rejoin, restored.is_released), (None, false));
    }

    #[test]
    fn a_rotation_rewrites_the_restored_secrets_before_it_drops_a_key() {
        let validated = validated(json!({}));
        let request = Request::parse("encryption-key/a").unwrap();
        let mut record = settled(&validated).rotating(&request, &validated, NOW).unwrap();
        record.rotations.current.as_mut().unwrap().rewriting.is_done = true;
        let after = record.restored(Restored::default(), 1);
        assert!(!after.rotations.current.unwrap().rewriting.is_done);
    }
}
