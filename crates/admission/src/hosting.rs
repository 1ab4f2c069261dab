//! What to refuse in a HostedCluster or a NodePool, and what to warn of.

use std::time::Duration;

use hangar_blueprint::{
    machine_config::MachineConfig,
    validation::{
        ClusterFacts, Finding, Findings, PoolFacts, PoolVersions, validate_cluster, validate_pool,
    },
};
use hangar_crds::{HostedCluster, Machine, NodePool, Release, release::ReleaseSpec};
use hangar_validation::{Problems, ignored_in_cluster, ignored_in_pool};
use kube::{Api, Client, api::ListParams};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

/// Leaves time to answer within the webhook's own timeout.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Default, PartialEq)]
pub(crate) struct ValidationResult {
    /// Any of these denies the write.
    pub(crate) refused: Problems,
    /// What the object will wait for, such as a missing Release. They become warnings.
    pub(crate) awaited: Problems,
    /// Fields that have no effect. They become warnings.
    pub(crate) ignored: Problems,
}

/// The other objects that validation depends on. No Secret or ConfigMap is read.
#[derive(Default)]
struct RelatedObjects {
    /// None if they could not be read.
    releases: Option<Vec<ReleaseSpec>>,
    /// A pool's cluster.
    cluster: Option<HostedCluster>,
    pools: Vec<PoolVersions>,
    has_machines: bool,
}

enum Object {
    Cluster(Box<HostedCluster>),
    Pool(Box<NodePool>),
}

impl Object {
    fn read(object: &Value) -> Result<Self, Problems> {
        let read = match object.get("kind").and_then(Value::as_str) {
            Some("NodePool") => Deserialize::deserialize(object).map(Self::Pool),
            _ => Deserialize::deserialize(object).map(Self::Cluster),
        };
        read.map_err(|error| Problems::one("spec", format!("cannot be read: {error}")))
    }

    fn as_cluster(&self) -> Option<&HostedCluster> {
        if let Self::Cluster(cluster) = self { Some(cluster) } else { None }
    }
}

/// `old` is null on creation. If a lookup fails, the manifest is still checked on its own.
pub(crate) async fn review(client: &Client, new: &Value, old: &Value) -> ValidationResult {
    let is_spec_changed = new.get("spec") != old.get("spec");
    let new = Object::read(new);
    let old = (!old.is_null()).then(|| Object::read(old));
    let mut related = RelatedObjects::default();
    if let Ok(new) = &new {
        let lookups = related.look_up(client, new, old.iter().flatten().next());
        match timeout(LOOKUP_TIMEOUT, lookups).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!(%error, "checking only the manifest"),
            Err(_) => tracing::warn!("a lookup timed out; checking only the manifest"),
        }
    }
    related.validate_write(&new, old.as_ref(), is_spec_changed)
}

impl RelatedObjects {
    async fn look_up(
        &mut self,
        client: &Client,
        new: &Object,
        old: Option<&Object>,
    ) -> kube::Result<()> {
        // A cached list could miss what the same `kubectl apply` has just written.
        let all = ListParams::default();
        let releases = Api::<Release>::all(client.clone()).list(&all).await?;
        self.releases = Some(releases.into_iter().map(|release| release.spec).collect());
        match (new, old.and_then(Object::as_cluster)) {
            (Object::Pool(pool), _) => {
                let id = pool.cluster_id();
                let clusters = Api::<HostedCluster>::namespaced(client.clone(), &id.namespace);
                // A new cluster of this name may follow one that is being deleted.
                let found = clusters.get_opt(&id.name).await?;
                self.cluster = found.filter(|it| it.metadata.deletion_timestamp.is_none());
            }
            (Object::Cluster(new), Some(old)) => {
                let id = new.id();
                let new = &new.spec;
                let old = &old.spec;
                if new.networking.network_type != old.networking.network_type {
                    let namespace = id.control_plane_namespace();
                    let machines = Api::<Machine>::namespaced(client.clone(), &namespace);
                    let any = ListParams::default().labels(&id.selector()).limit(1);
                    self.has_machines = !machines.list_metadata(&any).await?.items.is_empty();
                }
                if new.release != old.release
                    || new.control_plane_release != old.control_plane_release
                {
                    let pools = Api::<NodePool>::namespaced(client.clone(), &id.namespace);
                    let pools = pools.list(&all).await?;
                    let own = pools.iter().filter(|pool| pool.spec.cluster_name == id.name);
                    self.pools = own.map(PoolVersions::from).collect();
                }
            }
            (Object::Cluster(_), None) => {}
        }
        Ok(())
    }

    /// Reports only what the write adds, so that an object that was already invalid can be fixed in
    /// steps, or deleted.
    fn validate_write(
        &self,
        new: &Result<Object, Problems>,
        old: Option<&Result<Object, Problems>>,
        is_spec_changed: bool,
    ) -> ValidationResult {
        let earlier = old.into_iter().flatten().find_map(Object::as_cluster);
        let new = self.validate(new, earlier);
        let old = old.map(|old| self.validate(old, earlier)).unwrap_or_default();
        ValidationResult {
            refused: new.refused.without(&old.refused),
            awaited: new.awaited.without(&old.awaited),
            // Whoever changes only an annotation did not write the rest.
            ignored: if is_spec_changed { new.ignored } else { new.ignored.without(&old.ignored) },
        }
    }

    fn validate(
        &self,
        object: &Result<Object, Problems>,
        earlier: Option<&HostedCluster>,
    ) -> ValidationResult {
        let (findings, ignored) = match object {
            Ok(Object::Cluster(it)) => (self.check_cluster(it, earlier), ignored_in_cluster(it)),
            Ok(Object::Pool(it)) => (self.check_pool(it), ignored_in_pool(it)),
            Err(unreadable) => {
                return ValidationResult {
                    refused: unreadable.clone(),
                    ..ValidationResult::default()
                };
            }
        };
        let Some(findings) = findings else {
            return ValidationResult { ignored, ..ValidationResult::default() };
        };
        // GitOps applies a commit's objects one at a time, so the upgrade of a pool's cluster may
        // follow.
        let is_early = |finding: &Finding| match (object, finding) {
            (Ok(Object::Pool(_)), Finding::Release(_, error)) => error.is_ahead(),
            _ => false,
        };
        let is_refusal = |finding: &Finding| finding.is_refusal() && !is_early(finding);
        let is_urgent_at_startup = |finding: &Finding| {
            matches!(finding, Finding::Release(..))
                && !is_refusal(finding)
                && self.releases.is_some()
        };
        ValidationResult {
            refused: findings.problems(is_refusal),
            awaited: findings.problems(is_urgent_at_startup),
            ignored,
        }
    }

    fn check_cluster(
        &self,
        cluster: &HostedCluster,
        earlier: Option<&HostedCluster>,
    ) -> Option<Findings> {
        let facts = ClusterFacts {
            earlier,
            running: earlier.map(HostedCluster::running).unwrap_or_default(),
            releases: self.releases.as_deref().unwrap_or_default(),
            pools: &self.pools,
            has_machines: self.has_machines,
            ..ClusterFacts::default()
        };
        validate_cluster(cluster, &facts).err()
    }

    fn check_pool(&self, pool: &NodePool) -> Option<Findings> {
        let releases = self.releases.as_deref().unwrap_or_default();
        let facts = PoolFacts::asked_by(self.cluster.as_ref(), releases);
        validate_pool(pool, Ok(MachineConfig::default()), &facts).err()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn cluster(annotations: Value, is_flawed: bool) -> Value {
        json!({
            "kind": "HostedCluster",
            "metadata": { "namespace": "clusters", "name": "hcp01", "annotations": annotations },
            "spec": {
                "release": { "image": "kubernetes:v1.34" },
                "platform": { "type": "None" },
                "fips": is_flawed,
                "channel": is_flawed.then_some("stable"),
            },
        })
    }

    fn paths(new: &Value, old: Option<&Value>) -> [Vec<String>; 3] {
        let is_spec_changed = old.is_none_or(|old| old["spec"] != new["spec"]);
        let new = Object::read(new);
        let old = old.map(Object::read);
        let ValidationResult { refused, awaited, ignored } =
            RelatedObjects::default().validate_write(&new, old.as_ref(), is_spec_changed);
        [refused, awaited, ignored].map(|found| found.iter().map(|p| p.path.clone()).collect())
    }

    #[test]
    fn without_lookups_the_manifest_is_judged_and_no_release_is_missed() {
        let sound = cluster(json!({}), false);
        let flawed = cluster(json!({}), true);
        assert_eq!(paths(&sound, None), [[""; 0]; 3]);
        for old in [None, Some(&sound)] {
            assert_eq!(paths(&flawed, old), [&["spec.fips"][..], &[], &["spec.channel"]]);
        }
    }

    #[test]
    fn an_update_answers_only_for_what_it_adds() {
        let stored = cluster(json!({ "hangar.dev/team": "a" }), true);
        let edited = cluster(json!({ "hangar.dev/team": "b", "example.com/note": "c" }), true);
        assert_eq!(paths(&edited, Some(&stored)), [[""; 0]; 3]);

        let worse = cluster(json!({ "hangar.dev/team": "a", "hangar.dev/hibernate": "yes" }), true);
        let [refused, ..] = paths(&worse, Some(&stored));
        assert_eq!(refused, ["metadata.annotations[hangar.dev/hibernate]"]);
    }

    #[test]
    fn an_unreadable_object_is_refused_unless_it_is_stored_so() {
        let pool = json!({ "kind": "NodePool", "metadata": {}, "spec": {} });
        assert_eq!(paths(&pool, None)[0], ["spec"]);
        assert_eq!(paths(&pool, Some(&pool))[0], [""; 0]);
    }
}
