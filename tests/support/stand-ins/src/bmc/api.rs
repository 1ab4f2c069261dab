//! A simulated BMC's logins, reads and tasks.

use std::sync::Arc;

use axum::{
    Json, extract,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    LOCK_OUT, Quirk, State, USERNAME,
    tree::{ROOT, SESSIONS},
};

const TASKS: &str = "/redfish/v1/TaskService/Monitors";

/// A status, and the identifier of a Redfish message. After a space, the property that it is about.
pub(super) struct Refusal(pub u16, pub &'static str);

pub(super) type Outcome<T = Response> = Result<T, Refusal>;

pub(super) const NOT_FOUND: Refusal = Refusal(404, "Base.1.8.ResourceMissingAtURI");
const UNAUTHORIZED: Refusal = Refusal(401, "Base.1.8.NoValidSession");

/// What a document stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    System,
    Settings,
    Drive,
    SecureBoot,
    Other,
}

pub(super) async fn answer(
    extract::State(state): extract::State<Arc<Mutex<State>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Outcome {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let (mut state, path) = (state.lock(), uri.path().trim_end_matches('/'));
    if state.has(Quirk::RefusesIdentityEncoding) && header("accept-encoding") == Some("identity") {
        return Err(Refusal(406, "Base.1.8.GeneralError"));
    }
    let body = || {
        let body = serde_json::from_slice(&body).ok().filter(Value::is_object);
        let is_json = header("content-type") == Some("application/json");
        body.filter(|_| is_json).ok_or(Refusal(415, "Base.1.8.MalformedJSON"))
    };
    match (method.as_str(), path) {
        ("GET", ROOT) => return state.read(path),
        ("POST", SESSIONS) => return state.log_in(&body()?),
        _ => state.authenticate(header("x-auth-token"), header("authorization"))?,
    }
    let number_under = |parent| path.strip_prefix(parent)?.strip_prefix('/')?.parse().ok();
    match (method.as_str(), number_under(SESSIONS), number_under(TASKS)) {
        ("DELETE", Some(session), _) if state.sessions.remove(&session) => Ok(done()),
        ("GET", _, Some(task)) => state.poll(task),
        ("GET", ..) => state.read(path),
        ("POST", ..) => state.act(path, &body()?),
        ("PATCH", ..) => state.patch(path, header("if-match"), &body()?),
        _ => Err(NOT_FOUND),
    }
}

pub(super) fn done() -> Response {
    StatusCode::NO_CONTENT.into_response()
}

pub(super) fn text<'a>(body: &'a Value, pointer: &str) -> Option<&'a str> {
    body.pointer(pointer)?.as_str()
}

impl State {
    fn log_in(&mut self, body: &Value) -> Outcome {
        if self.has(Quirk::NoSessions) {
            return Err(NOT_FOUND);
        }
        self.check_password(text(body, "/UserName").zip(text(body, "/Password")))?;
        if self.has(Quirk::NoSessionLeft) {
            return Err(Refusal(503, "Base.1.8.SessionLimitExceeded"));
        }
        self.logins += 1;
        self.sessions.insert(self.logins);
        let session = self.logins.to_string();
        let headers = [("location", format!("{SESSIONS}/{session}")), ("x-auth-token", session)];
        Ok((StatusCode::CREATED, headers).into_response())
    }

    fn authenticate(&mut self, token: Option<&str>, authorization: Option<&str>) -> Outcome<()> {
        if token.and_then(|token| token.parse().ok()).is_some_and(|id| self.sessions.contains(&id))
        {
            return Ok(());
        }
        let encoded = authorization.and_then(|it| it.strip_prefix("Basic ")).ok_or(UNAUTHORIZED)?;
        let login = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        self.check_password(String::from_utf8_lossy(&login).split_once(':'))
    }

    fn check_password(&mut self, login: Option<(&str, &str)>) -> Outcome<()> {
        if login != Some((USERNAME, &self.password)) {
            self.bad_logins += 1;
            self.bad_logins_in_a_row += 1;
            return Err(UNAUTHORIZED);
        }
        if self.bad_logins_in_a_row >= LOCK_OUT {
            return Err(UNAUTHORIZED);
        }
        self.bad_logins_in_a_row = 0;
        Ok(())
    }

    fn read(&self, path: &str) -> Outcome {
        let (kind, document) = self.document(path)?;
        if kind == Kind::SecureBoot && self.has(Quirk::SecureBootNeedsLicence) {
            return Err(Refusal(403, "SMC.1.0.OemLicenseNotPassed"));
        }
        let weak = if self.has(Quirk::RefusesWeakEtags) { "W/" } else { "" };
        Ok(([("etag", format!("{weak}{}", self.etag(path)))], Json(document)).into_response())
    }

    pub(super) fn etag(&self, path: &str) -> String {
        let server = self.servers.get(self.tree.system_of(path));
        format!("\"{}\"", server.map_or(0, |server| server.version))
    }

    /// With its server's state written in.
    pub(super) fn document(&self, path: &str) -> Outcome<(Kind, Value)> {
        let mut document = self.tree.document(path).ok_or(NOT_FOUND)?;
        let server = self.servers.get(self.tree.system_of(path)).ok_or(NOT_FOUND)?;
        let boot = json!({
            "BootSourceOverrideTarget": server.boot_target,
            "BootSourceOverrideEnabled": server.boot_override,
            "BootSourceOverrideMode": server.boot_mode,
        });
        let kind = Kind::of(&document);
        let state = match kind {
            Kind::System => {
                json!({ "PowerState": if server.is_on { "On" } else { "Off" }, "Boot": boot })
            }
            Kind::Settings if self.has(Quirk::BootInSettings) => json!({ "Boot": boot }),
            Kind::SecureBoot => json!({ "SecureBootEnable": server.secure_boot }),
            Kind::Drive => {
                let image = server.drives.get(path);
                let stale = server.ejected.as_ref().filter(|_| self.has(Quirk::EjectedUrlLingers));
                let via = if image.is_some() { "URI" } else { "NotConnected" };
                json!({ "Image": image.or(stale), "Inserted": image.is_some(), "ConnectedVia": via })
            }
            Kind::Settings | Kind::Other => json!({}),
        };
        overlay(&mut document, state);
        // Supermicro's drives show only the action that applies.
        let actions = document.get_mut("Actions").and_then(Value::as_object_mut);
        if let Some(actions) = actions.filter(|_| server.drives.contains_key(path))
            && !actions.contains_key("#VirtualMedia.EjectMedia")
        {
            let eject = json!({ "target": format!("{path}/Actions/VirtualMedia.EjectMedia") });
            *actions = [("#VirtualMedia.EjectMedia".into(), eject)].into_iter().collect();
        }
        Ok((kind, document))
    }

    /// A task that ends at its second poll, and fails if there is a `failure`.
    pub(super) fn start_task(&mut self, failure: Option<String>) -> Response {
        let task = self.tasks.len();
        self.tasks.insert(task, (1, failure));
        (StatusCode::ACCEPTED, [("location", format!("{TASKS}/{task}"))]).into_response()
    }

    fn poll(&mut self, task: usize) -> Outcome {
        let (status, body) = match self.tasks.get_mut(&task).ok_or(NOT_FOUND)? {
            (0, None) => (StatusCode::OK, json!({ "TaskState": "Completed", "TaskStatus": "OK" })),
            (0, Some(why)) => (
                StatusCode::OK,
                json!({ "TaskState": "Exception", "Messages": [{ "Message": why }] }),
            ),
            (polls, _) => {
                *polls -= 1;
                (StatusCode::ACCEPTED, json!({ "TaskState": "Running" }))
            }
        };
        Ok((status, Json(body)).into_response())
    }
}

impl Kind {
    fn of(document: &Value) -> Self {
        let marks = [
            ("MemorySummary", Self::System),
            ("Boot", Self::Settings),
            ("MediaTypes", Self::Drive),
            ("SecureBootEnable", Self::SecureBoot),
        ];
        let found = marks.into_iter().find(|(field, _)| document.get(field).is_some());
        found.map_or(Self::Other, |(_, kind)| kind)
    }
}

fn overlay(document: &mut Value, state: Value) {
    match (document, state) {
        (Value::Object(document), Value::Object(state)) => {
            for (name, value) in state {
                overlay(document.entry(name).or_insert(Value::Null), value);
            }
        }
        (document, state) => *document = state,
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, message) = self;
        let (id, property) = message.split_once(' ').unzip();
        let related = property.map(|name| [format!("#/{name}")]);
        let detail = json!({ "MessageId": id.unwrap_or(message), "RelatedProperties": related });
        let error = json!({ "code": "Base.1.8.GeneralError", "@Message.ExtendedInfo": [detail] });
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
        (status, Json(json!({ "error": error }))).into_response()
    }
}
