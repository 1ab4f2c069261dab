//! Whether a workload runs what was asked for, where the record does not say what that was.

use hangar_blueprint::{component::Component, validated::ValidatedCluster};
use hangar_crds::names::annotation::{CERTIFICATE_LIFETIME, ETCD_QUOTA, RESTART_DATE};
use kube::ResourceExt;
use serde_json::Value;

use super::image;
use crate::observe::Observed;

/// The parts of a pod template that a user's settings reach.
const SETTINGS: [&str; 6] = [
    "/metadata/annotations/hangar.dev~1config-digest",
    "/metadata/labels",
    "/spec/nodeSelector",
    "/spec/tolerations",
    "/spec/imagePullSecrets",
    "/spec/containers/0/resources/requests",
];
/// Likewise, the starts of flags.
const FLAGS: [&str; 6] = [
    "--allocate-node-cidrs",
    "--cluster-signing-duration",
    "--cors-",
    "--etcd-servers",
    "--quota-backend-bytes",
    "--tls-",
];
/// An edit of these annotations shows in no generation.
const ANNOTATED_FLAGS: [(&str, &str); 2] =
    [(ETCD_QUOTA, "--quota-backend-bytes"), (CERTIFICATE_LIFETIME, "--cluster-signing-duration")];

/// If the status shows that the spec was applied, any difference that no annotation explains is
/// Hangar's. Otherwise a difference is taken for an edit wherever an edit could have made it.
pub(super) fn is_as_asked(
    validated: &ValidatedCluster,
    observed: &Observed,
    component: Component,
    live: &Value,
    rendered: &Value,
) -> bool {
    let same_field = |pointer: &str| live.pointer(pointer) == rendered.pointer(pointer);
    let same_flags = |start: &str| flags(live, start).eq(flags(rendered, start));
    let is_annotated = |key: &str| validated.cluster.annotations().contains_key(key);
    // Its flags may be those of one stage.
    let is_regrowing = component == Component::Etcd && validated.maintenance.recovery.is_some();
    !is_regrowing
        && tag(live) == tag(rendered)
        && same_flags("--data-dir")
        && same_field(&format!("/metadata/annotations/{}", RESTART_DATE.replace('/', "~1")))
        && ANNOTATED_FLAGS.into_iter().all(|(key, flag)| !is_annotated(key) || same_flags(flag))
        && (was_applied(validated, observed, component)
            || SETTINGS.into_iter().all(same_field) && FLAGS.into_iter().all(same_flags))
}

fn was_applied(validated: &ValidatedCluster, observed: &Observed, component: Component) -> bool {
    let cluster = &validated.cluster;
    let version = cluster.status.as_ref().and_then(|status| status.control_plane_version.as_ref());
    let is_moving = observed.record().is_some_and(|record| {
        record.rotations.current.is_some() || record.maintenance.recovery.is_some()
    });
    let api_servers = observed.workloads.rollouts.get(&Component::ApiServer);
    let may_await_its_turn =
        matches!(component, Component::ControllerManager | Component::Scheduler)
            && api_servers.is_some_and(|rollout| !rollout.is_complete);
    version.is_some_and(|version| version.observed_generation == cluster.metadata.generation)
        && !is_moving
        && !may_await_its_turn
}

fn flags<'a>(template: &'a Value, start: &'a str) -> impl Iterator<Item = &'a str> {
    let all = template.pointer("/spec/containers/0/args").and_then(Value::as_array);
    all.into_iter().flatten().filter_map(Value::as_str).filter(move |flag| flag.starts_with(start))
}

/// A mirror changes the rest of an image's name.
fn tag(template: &Value) -> Option<&str> {
    Some(image(template)?.rsplit_once(':')?.1)
}
