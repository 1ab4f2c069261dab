//! As much of the Kubernetes API as Hangar uses of a guest or an infrastructure cluster.
//!
//! It has no schemas, defaults or rights. Every patch is a merge patch, and every list one page.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Json,
    body::{Body, Bytes},
    extract::{Query, State},
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, future::ready, stream};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::objects::{Change, Objects, Place, place, text};

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
/// Those whose lists Hangar tells by their kind.
const KINDS: [(&str, &str); 9] = [
    ("datavolumes", "DataVolume"),
    ("networkpolicies", "NetworkPolicy"),
    ("nodes", "Node"),
    ("pods", "Pod"),
    ("secrets", "Secret"),
    ("servicecidrs", "ServiceCIDR"),
    ("services", "Service"),
    ("virtualmachineinstances", "VirtualMachineInstance"),
    ("virtualmachines", "VirtualMachine"),
];

type Options = HashMap<String, String>;

/// Which objects a call is for, and how much of each.
struct View {
    labels: String,
    is_metadata_only: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Shown<'a> {
    Whole(&'a Value),
    Metadata { metadata: Option<&'a Value> },
}

#[derive(Serialize)]
struct List<'a> {
    kind: String,
    metadata: Value,
    items: Vec<Shown<'a>>,
}

#[derive(Serialize)]
struct Event<'a> {
    r#type: &'a str,
    object: Shown<'a>,
}

pub(super) async fn answer(
    State(objects): State<Arc<Objects>>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    Query(options): Query<Options>,
    body: Bytes,
) -> Response {
    let Some(mut place) = parse(uri.path()) else { return refuse(404, "NotFound", "") };
    let says = |name, words| {
        headers.get(name).is_some_and(|v| v.to_str().is_ok_and(|v| v.contains(words)))
    };
    let view = View {
        labels: options.get("labelSelector").cloned().unwrap_or_default(),
        is_metadata_only: says(header::ACCEPT, "PartialObjectMetadata"),
    };
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    if method == Method::POST {
        place.name = text(&body, "/metadata/name").into();
    }
    if options.contains_key("dryRun") {
        return Json(body).into_response();
    } else if method != Method::GET {
        objects.count_write();
    }
    let (old, is_apply) = (objects.get(&place), says(header::CONTENT_TYPE, "apply-patch"));
    let is_stale = ["/metadata/uid", "/metadata/resourceVersion"].iter().any(|pointer| {
        let expected = text(&body, pointer);
        !expected.is_empty() && old.as_ref().is_none_or(|old| text(old, pointer) != expected)
    });
    let object = match (method, old) {
        (Method::GET, _) if options.contains_key("watch") => {
            return watch(objects, place, view, &options);
        }
        (Method::GET, _) if place.name.is_empty() => return list(&objects, &place, &view),
        (Method::POST, Some(_)) => return refuse(409, "AlreadyExists", &place.name),
        (Method::POST, None) => Some(objects.merge(&place, body)),
        (_, None) if !is_apply => None,
        _ if is_stale => return refuse(409, "Conflict", &place.name),
        (Method::GET, old) => old,
        (Method::DELETE, _) => objects.remove(&place),
        _ => Some(objects.merge(&place, body)),
    };
    match object {
        Some(object) => Json(view.show(&object)).into_response(),
        None => refuse(404, "NotFound", &place.name),
    }
}

/// A subresource counts as its object.
fn parse(path: &str) -> Option<Place> {
    let parts: Vec<_> = path.split('/').skip(1).collect();
    let (["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) = &*parts else { return None };
    let (namespace, plural, rest) = match rest {
        ["namespaces", namespace, plural, rest @ ..] => (*namespace, plural, rest),
        [plural, rest @ ..] => ("", plural, rest),
        [] => return None,
    };
    Some(place(plural, namespace, rest.first().copied().unwrap_or_default()))
}

fn refuse(code: u16, reason: &str, name: &str) -> Response {
    let status = json!({
        "kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason,
        "message": format!("{name}: {reason}"), "details": { "name": name },
    });
    (StatusCode::from_u16(code).unwrap_or_default(), Json(status)).into_response()
}

fn list(objects: &Objects, within: &Place, view: &View) -> Response {
    let (found, version) = objects.list(within);
    let kind = KINDS.iter().find(|(plural, _)| *plural == within.plural).map_or("", |k| k.1);
    Json(List {
        kind: format!("{kind}List"),
        metadata: json!({ "resourceVersion": version.to_string() }),
        items: found.iter().filter(|object| view.selects(object)).map(|o| view.show(o)).collect(),
    })
    .into_response()
}

fn watch(objects: Arc<Objects>, within: Place, view: View, options: &Options) -> Response {
    let number = |name| options.get(name).and_then(|text| text.parse().ok());
    let changes = number("resourceVersion").and_then(|since| objects.watch_since(within, since));
    let Some(changes) = changes else { return refuse(410, "Expired", "") };
    let bookmarks = stream::unfold(objects, async |objects| {
        sleep(BOOKMARK_INTERVAL).await;
        let metadata = json!({ "resourceVersion": objects.version().to_string() });
        let object = Arc::new(json!({ "metadata": metadata }));
        Some((Change { kind: "BOOKMARK", place: Place::default(), object }, objects))
    });
    let line = move |Change { kind, object, .. }| {
        let event = Event { r#type: kind, object: view.show(&object) };
        let line = serde_json::to_string(&event).unwrap_or_default() + "\n";
        ready((kind == "BOOKMARK" || view.selects(&object)).then_some(Ok::<_, Infallible>(line)))
    };
    let has_bookmarks = options.get("allowWatchBookmarks").is_some_and(|asked| asked == "true");
    let bookmarks = bookmarks.take(if has_bookmarks { usize::MAX } else { 0 });
    // A bookmark must not overtake the changes that it counts.
    let events =
        stream::select_with_strategy(changes, bookmarks, |(): &mut _| stream::PollNext::Left);
    let end = sleep(Duration::from_secs(number("timeoutSeconds").unwrap_or(1800)));
    Body::from_stream(events.filter_map(line).take_until(end)).into_response()
}

impl View {
    fn selects(&self, object: &Value) -> bool {
        let label = |key: &str| object.pointer("/metadata/labels")?.get(key)?.as_str();
        self.labels.split_terminator(',').all(|term| match term.split_once('=') {
            Some((key, value)) => label(key) == Some(value),
            None => label(term).is_some(),
        })
    }

    fn show<'a>(&self, object: &'a Value) -> Shown<'a> {
        if self.is_metadata_only {
            Shown::Metadata { metadata: object.get("metadata") }
        } else {
            Shown::Whole(object)
        }
    }
}
