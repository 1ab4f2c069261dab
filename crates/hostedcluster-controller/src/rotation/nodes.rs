//! Bringing a stage to every Node, a tenth of them at a time.

use std::collections::BTreeMap;

use hangar_blueprint::{
    add_ons::{
        NAMESPACE,
        trust::{self, Trust},
    },
    digest,
    record::{Rotation, Stage},
};
use hangar_controller_kit::delete;
use hangar_crds::{Machine, names::annotation::TRUST};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

use super::GuestStage;
use crate::Error;

/// How long after a stage begins a new machine may still be given the last one's CAs.
const HANDOVER_PERIOD: SignedDuration = SignedDuration::from_mins(1);

impl GuestStage<'_> {
    /// Runs a renewal pod on each Node that has not confirmed this stage, and says what is still
    /// awaited.
    pub(super) async fn renew_nodes(&self, machines: &[Machine]) -> Result<Option<String>, Error> {
        let Some(trust) = Trust::of(self.record) else { return Ok(None) };
        // An upgrade in place chose its files when it began, and could undo a renewal.
        if let Some(machine) = machines.iter().find(|machine| machine.spec.upgrade.is_some()) {
            return Ok(Some(format!("waiting for the upgrade in place of {}", machine.name_any())));
        }
        let client = &self.guest.client();
        let trust_digest = digest(&trust);
        let nodes = Api::<Node>::all(client.clone());
        let pods = Api::<Pod>::namespaced(client.clone(), NAMESPACE);
        let all = nodes.list_metadata(&ListParams::default()).await?.items;
        let renewal_pods =
            pods.list(&ListParams::default().labels(&trust::renewal_pod_selector())).await?;
        let renewal_pods: BTreeMap<_, _> =
            renewal_pods.into_iter().map(|pod| (pod.name_any(), pod)).collect();

        let mut due = Vec::new();
        for node in all.iter().filter(|node| node.annotations().get(TRUST) != Some(&trust_digest)) {
            let renewal = trust.pod(self.validated, node);
            if renewal_pods.get(&renewal.name).and_then(phase) == Some("Succeeded") {
                let metadata = json!({ "uid": node.uid(), "annotations": { TRUST: trust_digest } });
                let confirmed = Patch::Merge(json!({ "metadata": metadata }));
                nodes.patch_metadata(&node.name_any(), &PatchParams::default(), &confirmed).await?;
            } else {
                due.push((node.name_any(), renewal));
            }
        }
        let left = due.len();
        // A kubelet that restarts may report its pods as not ready for a moment.
        due.sort_by_key(|(_, renewal)| !renewal_pods.contains_key(&renewal.name));
        due.truncate((all.len() / 10).max(1));

        for (name, pod) in &renewal_pods {
            let is_wanted =
                phase(pod) != Some("Failed") && due.iter().any(|(_, v)| v.name == *name);
            if !is_wanted && pod.metadata.deletion_timestamp.is_none() {
                delete(&pods, name).await?;
            }
        }
        for (_, renewal) in &due {
            self.guest.apply(renewal).await?;
        }
        let Some((node, renewal)) = due.first() else {
            let waiting = machines.iter().filter(|machine| !machine.spec.registered);
            let mut late = waiting.filter(|machine| {
                let made = machine.creation_timestamp().map(|time| time.0);
                machine.metadata.deletion_timestamp.is_none()
                    && has_old_user_data(self.rotation, made)
            });
            return Ok(late.next().map(|machine| {
                format!(
                    "waiting for the Machine {} to join: delete it if it will not",
                    machine.name_any()
                )
            }));
        };
        let cause = renewal_pods.get(&renewal.name).and_then(last_failure);
        let cause = cause.map(|detail| format!(": {detail:.400}")).unwrap_or_default();
        Ok(Some(format!(
            "{} of {} Nodes have confirmed; waiting for {node}{cause}",
            all.len() - left,
            all.len()
        )))
    }
}

/// Such a machine would join after the renewals, and either not trust the API or still trust the
/// old CAs.
fn has_old_user_data(rotation: &Rotation, made: Option<Timestamp>) -> bool {
    rotation.other_authorities.is_some()
        && [Stage::Trusting, Stage::Dropping].contains(&rotation.stage)
        && made.is_none_or(|made| made.duration_since(rotation.since) < HANDOVER_PERIOD)
}

pub(crate) fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

fn last_failure(pod: &Pod) -> Option<&str> {
    let container = pod.status.as_ref()?.container_statuses.as_ref()?.first()?;
    let mut states = container.state.iter().chain(&container.last_state);
    states.find_map(|state| state.terminated.as_ref()?.message.as_deref())
}
