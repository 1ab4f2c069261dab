//! Changes calls and answers on their way, so that the real services show each trouble.

use std::{collections::BTreeSet, sync::Arc};

use axum::{
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header::CONTENT_LENGTH},
    middleware::Next,
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::clouds::peer::Trouble;

const TOKEN: &str = "x-auth-token";

#[derive(Clone, Default)]
pub(super) struct Troubles {
    pub current: Option<Trouble>,
    /// The servers that a lagging list shows.
    pub settled: Vec<String>,
    /// Nova says that it has no microversions, and so no tags.
    pub old_nova: bool,
    pub no_swift: bool,
    handed_out: BTreeSet<HeaderValue>,
    expired: BTreeSet<HeaderValue>,
}

impl Troubles {
    /// The services cache a token for minutes after Keystone revokes it, so these are spoilt instead.
    pub(super) fn expire_tokens(&mut self) {
        self.expired.append(&mut self.handed_out);
    }
}

pub(super) async fn inject_faults(
    State(shared): State<Arc<Mutex<Troubles>>>,
    request: Request,
    next: Next,
) -> Response {
    let (troubles, (mut head, mut body)) = (shared.lock().clone(), request.into_parts());
    let (path, is_read) = (head.uri.path().to_owned(), head.method == Method::GET);
    if head.headers.get(TOKEN).is_some_and(|token| troubles.expired.contains(token)) {
        head.headers.insert(TOKEN, HeaderValue::from_static("expired"));
    }
    let is_list = is_read && ["/detail", "/ports", "/images"].iter().any(|end| path.ends_with(end));
    match troubles.current {
        Some(Trouble::Throttling) => return StatusCode::TOO_MANY_REQUESTS.into_response(),
        Some(Trouble::TinyPages) if is_list => {
            let paged = format!("{path}?limit=1&{}", head.uri.query().unwrap_or_default());
            head.uri = paged.parse().unwrap_or(head.uri);
        }
        // Nova quotes the whole server when one of its fields is missing.
        Some(Trouble::Echo) if !is_read && path.ends_with("/servers") => {
            let spoil = |sent: &mut Value| drop(fields(sent, "/server").map(|s| s.remove("name")));
            body = edited(&mut head.headers, body, spoil).await;
        }
        _ => {}
    }

    let (mut head, body) = next.run(Request::from_parts(head, body)).await.into_parts();
    shared.lock().handed_out.extend(head.headers.get("x-subject-token").cloned());
    let body = edited(&mut head.headers, body, |answer| edit_answer(&troubles, answer)).await;
    Response::from_parts(head, body)
}

fn edit_answer(troubles: &Troubles, answer: &mut Value) {
    if let Some(Value::Array(servers)) = answer.get_mut("servers") {
        if troubles.current == Some(Trouble::Lag) {
            servers.retain(|server| troubles.settled.iter().any(|id| server["id"] == *id));
        }
        if troubles.current == Some(Trouble::UnknownState) {
            let servers = servers.iter_mut().filter_map(Value::as_object_mut);
            servers.for_each(|server| drop(server.insert("status".into(), json!("PONDERING"))));
        }
    }
    if let Some(version) = fields(answer, "/version").filter(|_| troubles.old_nova) {
        version.insert("version".into(), json!(""));
    }
    if let Some(Value::Array(catalog)) = answer.pointer_mut("/token/catalog") {
        catalog.retain(|service| !(troubles.no_swift && service["type"] == "object-store"));
    }
}

fn fields<'a>(value: &'a mut Value, at: &str) -> Option<&'a mut serde_json::Map<String, Value>> {
    value.pointer_mut(at)?.as_object_mut()
}

/// A body that is not JSON, or that `edit` leaves alone, stays the same bytes.
async fn edited(headers: &mut HeaderMap, body: Body, edit: impl FnOnce(&mut Value)) -> Body {
    let bytes = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let before: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let mut after = before.clone();
    edit(&mut after);
    if after == before {
        return bytes.into();
    }
    headers.remove(CONTENT_LENGTH);
    after.to_string().into()
}
