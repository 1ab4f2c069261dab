//! Keeps what was written in a hosted cluster out of a bundle.
//!
//! Such text has no pattern to look for, and any error can quote it. So only what cannot contain it
//! is kept, and a log format or a condition that is not known here is left out.

use anyhow::Result;
use hangar_crds::conditions::{ALL_FIELDS_HONORED, VALID_RELEASE_IMAGE, cluster, pool};
use regex::Regex;
use serde_json::{Map, Value};

use super::redact::REMOVED;

/// Conditions whose messages never contain anything that was read from the hosted cluster.
const PLAIN_CONDITIONS: [&str; 14] = [
    ALL_FIELDS_HONORED,
    VALID_RELEASE_IMAGE,
    cluster::VALID_CONFIGURATION,
    cluster::INFRASTRUCTURE_READY,
    cluster::ETCD_AVAILABLE,
    cluster::ETCD_RECOVERY_ACTIVE,
    cluster::ETCD_HAS_SPACE,
    cluster::KUBE_API_SERVER_AVAILABLE,
    cluster::TUNNEL_AVAILABLE,
    cluster::CONTROL_PLANE_SPREAD,
    cluster::CLUSTER_SIZE_COMPUTED,
    pool::VALID_MACHINE_CONFIG,
    pool::VALID_PLATFORM_IMAGE,
    pool::VALID_PLATFORM_CONFIG,
];
/// A line's level, time and place in the source. Its message too if that is a constant, which klog
/// puts in quotes before any `key=value`.
const KLOG: &str = r#"^(?<head>[IWEF]\d{4} [\d:.]+ +\d+ [\w.-]+:\d+\])(?:(?<constant> "[^"\\]*")(?:$| [\w.-]+=))?"#;
const ETCD_FIELDS: [&str; 6] = ["level", "ts", "logger", "caller", "msg", "error"];
const HANGAR_FIELDS: [&str; 5] = ["timestamp", "level", "target", "reason", "span"];

pub(super) struct GuestFilter {
    klog: Regex,
}

impl GuestFilter {
    pub(super) fn new() -> Result<Self> {
        Ok(Self { klog: Regex::new(KLOG)? })
    }

    /// The part of a log's line that comes from the program itself. An audit record has none.
    pub(super) fn line(&self, line: &str) -> Option<String> {
        if let Some(found) = self.klog.captures(line) {
            let parts = ["head", "constant"].into_iter().filter_map(|part| found.name(part));
            return Some(parts.map(|part| part.as_str()).collect());
        }
        let mut fields: Map<String, Value> = serde_json::from_str(line).ok()?;
        if fields.contains_key("caller") {
            fields.retain(|key, _| ETCD_FIELDS.contains(&&**key));
        } else {
            // Libraries put values into their messages, and so does the copy of an Event.
            let target = fields.get("target")?.as_str()?;
            let is_constant = target.starts_with("hangar") && !target.ends_with("::events");
            fields.retain(|key, _| {
                HANGAR_FIELDS.contains(&&**key) || key == "message" && is_constant
            });
        }
        Some(Value::from(fields).to_string())
    }
}

/// Removes guest data from a Kubernetes object, a list of them, or hcp's own view of a cluster.
pub(super) fn remove_from(value: &mut Value) {
    if let Value::Array(objects) = value {
        return objects.iter_mut().for_each(remove_from);
    }
    let text = |pointer| value.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let is_hangars = |api: &str| api.starts_with("hypershift.") || api.starts_with("hangar.");
    match text("/kind") {
        "Event" => {
            // A failed probe quotes its answer.
            let is_probe = matches!(text("/reason"), "Unhealthy" | "ProbeWarning");
            if is_probe || is_hangars(text("/involvedObject/apiVersion")) {
                remove_messages(value, &|_| true);
            }
        }
        // A container that fails leaves the end of its log there.
        "Pod" => remove_messages(value, &|fields| fields.contains_key("exitCode")),
        "Service" => {
            let asked_by = "/metadata/annotations/hangar.dev~1guest-service";
            if value.pointer(asked_by).is_some() {
                for pointer in [asked_by, "/spec/loadBalancerSourceRanges"] {
                    if let Some(field) = value.pointer_mut(pointer) {
                        *field = REMOVED.into();
                    }
                }
            }
        }
        "" => remove_messages(value, &may_quote_guest),
        _ if is_hangars(text("/apiVersion")) => {
            if let Some(status) = value.get_mut("status") {
                remove_messages(status, &may_quote_guest);
            }
        }
        _ => {}
    }
}

fn may_quote_guest(fields: &Map<String, Value>) -> bool {
    !fields.get("type").and_then(Value::as_str).is_some_and(|it| PLAIN_CONDITIONS.contains(&it))
}

/// Removes the `message` of each object within `value` that `is_suspect`.
fn remove_messages(value: &mut Value, is_suspect: &impl Fn(&Map<String, Value>) -> bool) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| remove_messages(item, is_suspect)),
        Value::Object(fields) => {
            let message = fields.get("message").and_then(Value::as_str);
            if message.is_some_and(|message| !message.is_empty()) && is_suspect(fields) {
                fields.insert("message".into(), REMOVED.into());
            }
            fields.values_mut().for_each(|field| remove_messages(field, is_suspect));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn of_a_log_only_the_programs_own_words_are_kept() {
        let filter = GuestFilter::new().unwrap();
        let head = "E0102 15:04:05.000001       1 status.go:71]";
        for (line, kept) in [
            (format!(r#"{head} "Unhandled Error" err="canary""#), Some(r#"71] "Unhandled Error""#)),
            (format!(r#"{head} "Caches are synced""#), Some("Caches are synced")),
            (format!("{head} cannot sync canary"), Some(head)),
            (format!(r#"{head} "canary" is not a name"#), Some(head)),
            ("\tthe second line of canary".into(), None),
            (r#"{"kind":"Event","level":"Request","requestObject":{"a":"canary"}}"#.into(), None),
            (r#"{"kind":"Event","level":"Request","requestObject":{"a":"canary"#.into(), None),
            (
                r#"{"caller":"util.go:1","msg":"too slow","request":"canary"}"#.into(),
                Some("too slow"),
            ),
            (
                r#"{"target":"hangar_guest","message":"failed","error":"canary"}"#.into(),
                Some("failed"),
            ),
            (
                r#"{"target":"hangar::events","message":"canary","reason":"Why"}"#.into(),
                Some("Why"),
            ),
            (
                r#"{"target":"kube_client","message":"cannot parse canary"}"#.into(),
                Some("kube_client"),
            ),
        ] {
            match (filter.line(&line), kept) {
                (Some(left), Some(kept)) => {
                    assert!(left.contains(kept) && !left.contains("canary"), "{left}");
                }
                (left, _) => assert_eq!((left, kept), (None, None), "{line}"),
            }
        }
    }

    #[test]
    fn of_an_object_only_messages_that_cannot_quote_a_guest_are_kept() {
        let conditions = json!([
            { "type": "AddOnsApplied", "message": "canary" },
            { "type": "OfALaterVersion", "message": "canary" },
            { "type": "EtcdAvailable", "message": "stays" },
        ]);
        let event = |api: &str, reason: &str, message: &str| json!({ "kind": "Event", "involvedObject": { "apiVersion": api }, "reason": reason, "message": message });
        let ended =
            json!({ "lastState": { "terminated": { "exitCode": 1, "message": "canary" } } });
        for mut value in [
            json!({ "kind": "NodePool", "apiVersion": "hypershift.openshift.io/v1beta1", "status": { "conditions": conditions } }),
            json!({ "kind": "Machine", "apiVersion": "hangar.dev/v1alpha1", "spec": { "message": "stays" }, "status": { "message": "canary" } }),
            json!({ "causes": [{ "message": "canary" }], "conditions": conditions }),
            json!([
                event("hangar.dev/v1alpha1", "Draining", "canary"),
                event("v1", "Unhealthy", "canary"),
                event("v1", "Pulled", "stays")
            ]),
            json!({ "kind": "Pod", "status": { "message": "stays", "containerStatuses": [ended] } }),
            json!({ "kind": "Service", "metadata": { "name": "stays", "annotations": { "hangar.dev/guest-service": "canary" } } }),
        ] {
            remove_from(&mut value);
            let left = value.to_string();
            assert!(left.contains("stays") && !left.contains("canary"), "{left}");
        }
    }
}
