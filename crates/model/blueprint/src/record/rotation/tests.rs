use hangar_pki::{Credential, certificates_der, is_issued_by};
use jiff::SignedDuration;
use serde_json::json;

use super::*;
use crate::{
    add_ons::trust::Trust,
    component::Component,
    control_plane::ControlPlane,
    record::Progress,
    samples::{NOW, settled, validated},
};

/// Stored, read again and brought up to date, as by the next reconcile.
fn reconciled(record: &Record, validated: &ValidatedCluster, now: Timestamp) -> Record {
    let stored = Record::from_secret(&record.to_secret(&validated.id)).unwrap();
    let loaded_keys = stored.keyring.keys().map(EncryptionKey::name).collect();
    stored.advanced(validated, &Progress { loaded_keys, ..Progress::default() }, now).unwrap()
}

/// The record before, in each of the five stages, and after. Each stage takes a day.
fn history(validated: &ValidatedCluster, subjects: &[Subject]) -> Vec<Record> {
    let mut records = vec![settled(validated)];
    let mut next = records[0].rotating(&Request::new(subjects, 1), validated, NOW).unwrap();
    for day in 0..6 {
        let now = NOW + SignedDuration::from_hours(24 * day);
        let mut record = reconciled(&next, validated, now);
        if let Some(rotation) = record.rotations.current.as_mut() {
            rotation.rewriting.is_done =
                subjects.contains(&Subject::EncryptionKey) && rotation.stage > Stage::Trusting;
        }
        next = record.in_next_stage(now);
        records.push(record);
    }
    records
}

/// Whether `verifier` accepts the certificates, the tokens and the stored Secrets of `maker`.
fn accepts(verifier: &Record, maker: &Record) -> [bool; 3] {
    let vouches = |purpose: fn(&Authorities) -> &CertificateAuthority, leaf: &Credential| {
        let bundle = verifier.trusted(purpose);
        let mut authorities = bundle.split_inclusive("-----END CERTIFICATE-----\n");
        authorities.any(|authority| is_issued_by(&leaf.certificate, authority).unwrap())
    };
    let leaves = &maker.leaves;
    let writer = maker.keyring.keys().next();
    [
        vouches(|all| &all.serving, &leaves.api_server)
            && vouches(|all| &all.serving, &leaves.tunnel_agents)
            && vouches(|all| &all.client, &leaves.admin)
            && vouches(|all| &all.etcd, &leaves.etcd_member)
            && vouches(|all| &all.front_proxy, &leaves.front_proxy)
            && vouches(|all| &all.tunnel, &leaves.cluster_egress),
        verifier.verifying_keys().contains(maker.token_keys.current()),
        verifier.keyring.keys().any(|key| Some(key) == writer),
    ]
}

#[test]
fn neighbouring_stages_accept_each_other_and_the_last_accepts_nothing_old() {
    let records = history(&validated(json!({})), &Subject::ALL);
    for (index, pair) in records.windows(2).enumerate() {
        let both_ways = [accepts(&pair[0], &pair[1]), accepts(&pair[1], &pair[0])];
        assert_eq!(both_ways, [[true; 3]; 2], "after record {index}");
    }
    let first = &records[0];
    let prepared = &records[3];
    let last = &records[6];
    assert_eq!(accepts(prepared, first), [true; 3]);
    assert_eq!(prepared.leaves.api_server, first.leaves.api_server);
    assert_eq!(accepts(last, first), [false; 3]);
    assert_eq!(last.rotations.current, None);
}

#[test]
fn only_what_is_asked_for_is_replaced_and_only_its_users_restart() {
    use Component::{ApiServer, ControllerManager, Tunnel};

    let validated = validated(json!({}));
    let all = &Component::ALL[..];
    let cases: [(_, _, [&[Component]; 6], _); 3] = [
        (
            Subject::Authorities,
            [false, true, true],
            [all, all, &[], &[ApiServer, Tunnel], all, &[]],
            [false, true, true, true, true, true, false],
        ),
        (
            Subject::ServiceAccountKey,
            [true, false, true],
            [&[ApiServer], &[ApiServer, ControllerManager], &[], &[], &[ApiServer], &[]],
            [false, false, true, true, true, false, false],
        ),
        (
            Subject::EncryptionKey,
            [true, true, false],
            [&[ApiServer], &[ApiServer], &[], &[], &[ApiServer], &[]],
            [false; 7],
        ),
    ];
    for (subject, kept, restarts, concerns_nodes) in cases {
        let records = history(&validated, &[subject]);
        assert_eq!(accepts(&records[6], &records[0]), kept, "{subject}");
        for (pair, expected) in records.windows(2).zip(restarts) {
            let [old, new] =
                [0, 1].map(|i| ControlPlane::new(&validated, &pair[i]).unwrap().workloads);
            let changed = old.iter().zip(&new).filter(|(old, new)| old.1.digest != new.1.digest);
            assert_eq!(Vec::from_iter(changed.map(|(old, _)| old.0)), expected, "{subject}");
        }
        assert!(records.iter().map(|r| Trust::of(r).is_some()).eq(concerns_nodes), "{subject}");
    }
}

#[test]
fn the_controller_manager_signs_with_one_authority_and_publishes_both() {
    let validated = validated(json!({}));
    let plane = ControlPlane::new(&validated, &history(&validated, &Subject::ALL)[3]).unwrap();
    let files = plane.supporting.into_iter().find(|m| m.name == "kube-controller-manager").unwrap();
    let files = serde_json::from_value(files.body).unwrap();
    let counts = ["serving-ca.crt", "client-ca.crt", "serving-cas.crt"].map(|name| {
        let bytes = crate::manifest::secret_value(&files, name).unwrap();
        certificates_der(str::from_utf8(bytes).unwrap()).len()
    });
    assert_eq!(counts, [1, 1, 2]);
}

#[test]
fn the_specs_key_stays_and_no_key_goes_that_a_secret_may_be_stored_under() {
    let [first, second] = [1, 2].map(|byte| EncryptionKey::from_bytes(&[byte; 32]).unwrap());
    let mut validated = validated(json!({}));
    validated.inputs.encryption_key = Some(first.clone());
    let records = history(&validated, &[Subject::EncryptionKey]);
    assert!(records.iter().all(|record| record.keyring.keys().eq([&first])));

    validated.inputs.encryption_key = Some(second.clone());
    let switching = reconciled(&reconciled(&records[4], &validated, NOW), &validated, NOW);
    assert!(!switching.rotations.current.as_ref().unwrap().rewriting.is_done);
    assert!(switching.in_next_stage(NOW).keyring.keys().eq([&second, &first]));
}
