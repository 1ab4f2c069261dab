//! Whether a restore is asked for.

use hangar_crds::{
    HostedCluster,
    backup::{RESTORE_FROM, RESTORE_REJOINING, RESTORE_STARTING, RESTORED},
    conditions::reason,
};
use kube::ResourceExt;

use crate::observe::Observed;

/// Messages show this in place of the URL, which may hold a signature.
const SNAPSHOT: &str = "restoreSnapshotURL";

pub(crate) struct Request<'a> {
    /// Every message about it starts with this.
    pub(super) text: &'a str,
    pub(super) snapshot: Option<&'a str>,
}

impl<'a> Request<'a> {
    /// The request that has yet to be carried out.
    pub(crate) fn open(cluster: &'a HostedCluster, observed: &Observed) -> Option<Self> {
        let request = match cluster.annotations().get(RESTORE_FROM) {
            Some(text) => Self { text, snapshot: None },
            None => {
                let url =
                    cluster.spec.etcd.managed.as_ref()?.storage.restore_snapshot_url.first()?;
                let has_run = observed.record.is_some()
                    || cluster.completed_version().is_some()
                    || !observed.workloads.rollouts.is_empty();
                (!has_run).then_some(Self { text: SNAPSHOT, snapshot: Some(url) })?
            }
        };
        let is_done = match observed.record() {
            Some(record) => {
                record.maintenance.restored.iter().any(|done| done.request == request.text)
            }
            // Losing the record must not bring an old request back to life.
            None => cluster.condition(RESTORED).is_some_and(|reported| {
                [RESTORE_STARTING, RESTORE_REJOINING, reason::AS_EXPECTED]
                    .contains(&&*reported.reason)
                    && reported.message.starts_with(&format!("{}: ", request.text))
            }),
        };
        (!is_done).then_some(request)
    }
}

#[cfg(test)]
mod tests {
    use hangar_blueprint::maintenance::Restored;
    use serde_json::json;

    use super::*;
    use crate::samples::{cluster, running};

    #[test]
    fn each_value_is_one_request_even_if_the_record_is_lost() {
        let mut cluster = cluster(json!({}));
        let mut restored = running(&cluster);
        let lost = Observed { record: None, ..running(&cluster) };
        restored.record.as_mut().unwrap().record.maintenance.restored =
            Some(Restored { request: "a".into(), ..Restored::default() });
        let reported =
            json!({ "type": RESTORED, "status": "True", "reason": "AsExpected", "message": "a: " });
        cluster.status = serde_json::from_value(json!({ "conditions": [reported] })).unwrap();
        for (value, is_open) in [("a", false), ("a/again", true), ("b", true)] {
            cluster.annotations_mut().insert(RESTORE_FROM.into(), value.into());
            for observed in [&restored, &lost] {
                assert_eq!(Request::open(&cluster, observed).is_some(), is_open, "{value}");
            }
        }
    }

    #[test]
    fn a_snapshot_is_only_for_a_cluster_that_has_never_run() {
        let storage = json!({ "type": "PersistentVolume", "restoreSnapshotURL": ["s3://a/b"] });
        let etcd = json!({ "managementType": "Managed", "managed": { "storage": storage } });
        let cluster = cluster(json!({ "etcd": etcd }));
        let lost = Observed { record: None, ..running(&cluster) };
        let is_open = |observed| Request::open(&cluster, &observed).is_some();
        assert_eq!(
            [Observed::default(), running(&cluster), lost].map(is_open),
            [true, false, false]
        );
    }
}
