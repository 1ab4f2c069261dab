//! The CAs that a cluster hands to its own pods.

use futures::{TryStreamExt, future::ready};
use hangar_blueprint::{
    add_ons::{NAMESPACE, trust},
    digest,
    record::{Authorities, Stage},
};
use hangar_controller_kit::paged;
use hangar_crds::names::annotation::TRUST;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::{
    Api, ResourceExt,
    api::{ListParams, PostParams},
};

use super::{GuestStage, Step, is_ready};

pub(crate) const ROOT_CA: &str = "kube-root-ca.crt";
pub(crate) const EXTENSION_AUTHENTICATION: &str = "extension-apiserver-authentication";

/// Whether a namespace's copy of [`ROOT_CA`] holds exactly the CAs in `trusted`.
pub(crate) fn publishes(copy: &ConfigMap, trusted: &str) -> bool {
    let published = copy.data.as_ref().and_then(|data| data.get("ca.crt"));
    published.is_some_and(|text| text.trim() == trusted.trim())
}

impl GuestStage<'_> {
    pub(super) async fn publish_cas(&self) -> kube::Result<Option<Step>> {
        let Some(other) = &self.rotation.other_authorities else { return Ok(None) };
        let trusted = self.record.trusted(|all| &all.serving);
        let trust_digest = digest(&trusted);
        // An add-on that restarted any earlier would read the old file again.
        if self.record.rotations.pods_trust.as_ref() != Some(&trust_digest) {
            if !publishes(&self.config_maps().get(ROOT_CA).await?, &trusted) {
                let wait = format!("waiting for kube-controller-manager to update {ROOT_CA}");
                return Ok(Some(Step::Wait(wait)));
            }
            let mut record = self.record.clone();
            record.rotations.pods_trust = Some(trust_digest);
            return Ok(Some(Step::Record(record.into())));
        }

        let running =
            ListParams::default().labels(&trust::restart_selector()).fields("status.phase=Running");
        let pods = Api::<Pod>::namespaced(self.guest.client(), NAMESPACE);
        let pods = pods.list_metadata(&running).await?;
        let stale = pods.iter().find(|pod| {
            pod.metadata.deletion_timestamp.is_none()
                && pod.annotations().get(TRUST) != Some(&trust_digest)
        });
        if let Some(name) = stale.map(ResourceExt::name_any) {
            // A DaemonSet replaces no healthy pod while one of its others is down.
            let cause = self.first_unready_node().await?.map(|node| {
                format!(", which the Node {node} may hold up, as it is not Ready: fix or delete it")
            });
            return Ok(Some(Step::Wait(format!(
                "waiting for the pod {NAMESPACE}/{name} to be replaced{}",
                cause.unwrap_or_default()
            ))));
        }
        if self.rotation.stage == Stage::Dropping {
            self.withdraw_from_aggregated_apis(other).await?;
        }
        Ok(None)
    }

    async fn first_unready_node(&self) -> kube::Result<Option<String>> {
        let nodes = paged(Api::<Node>::all(self.guest.client()), ListParams::default());
        let unready = nodes.try_filter(|node| ready(!is_ready(node))).try_next().await?;
        Ok(unready.map(|node| node.name_any()))
    }

    /// API servers add their CAs to this ConfigMap, and take out only those that expire.
    async fn withdraw_from_aggregated_apis(&self, old: &Authorities) -> kube::Result<()> {
        let before = self.config_maps().get(EXTENSION_AUTHENTICATION).await?;
        let mut after = before.clone();
        for text in after.data.iter_mut().flat_map(|data| data.values_mut()) {
            for authority in [&old.client, &old.front_proxy] {
                *text = text.replace(authority.certificate(), "");
            }
        }
        if after != before {
            self.config_maps()
                .replace(EXTENSION_AUTHENTICATION, &PostParams::default(), &after)
                .await?;
        }
        Ok(())
    }

    fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.guest.client(), NAMESPACE)
    }
}
