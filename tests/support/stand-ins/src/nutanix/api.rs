//! The calls: logins, routes, preconditions, pages and envelopes.

use std::collections::HashMap;

use axum::{
    Json,
    body::Bytes,
    extract::{self, Query},
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::{AppendHeaders, IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    PrismCentral, Refusal, State, Vm,
    changes::{Change, Task, no_vm},
    filter::Filter,
    number,
    schema::{self, Shape, is_uuid},
    set, site, text, with_id,
};

const COOKIE: &str = "NTNX_IAM_SESSION";
/// Stands for the errors that come as an object, and not as a list of messages.
const SCHEMA: &str = "SCHEMA";

type Outcome = Result<Response, Refusal>;

struct Request {
    headers: HeaderMap,
    query: HashMap<String, String>,
    body: Bytes,
}

pub(super) async fn answer(
    extract::State(central): extract::State<PrismCentral>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    Query(query): Query<HashMap<String, String>>,
    body: Bytes,
) -> Response {
    let (request, mut state) = (Request { headers, query, body }, central.state());
    // The SDK escapes the `=` and `:` of a task's id.
    let path = uri.path().replace("%3D", "=").replace("%3A", ":");
    let path: Vec<_> = path.split('/').skip(2).collect();
    let outcome = state.authenticate(&request).and_then(|new_session| {
        let cookie = new_session.map(|it| (header::SET_COOKIE, format!("{it}; Path=/; HttpOnly")));
        Ok((AppendHeaders(cookie), state.route(method.as_str(), &path, &request)?).into_response())
    });
    outcome.unwrap_or_else(|refusal| refusal.response(path.first().unwrap_or(&"prism")))
}

impl State {
    /// Gives the cookie of a new session, if the request had none.
    fn authenticate(&mut self, request: &Request) -> Result<Option<String>, Refusal> {
        if self.quirks.throttles {
            return Err(Refusal::new(429, "PLAT-10003", "RATE_LIMIT_EXCEEDED", "Too many calls."));
        }
        let is_live = |cookie: &str| self.sessions.iter().any(|live| live == cookie.trim());
        if request.header("cookie").split(';').any(is_live) {
            return Ok(None);
        }
        let is_given = |(user, password)| {
            let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
            request.header("authorization") == format!("Basic {encoded}")
        };
        let has_key = self.api_keys.iter().any(|key| key == request.header("x-ntnx-api-key"));
        if !has_key && !self.passwords.iter().any(is_given) {
            return Err(Refusal::new(401, "PLAT-10001", "AUTHENTICATION_REQUIRED", "Log in."));
        }
        let session = format!("{COOKIE}={}", self.new_id());
        self.sessions.push(session.clone());
        self.logins += 1;
        Ok(Some(session))
    }

    fn route(&mut self, method: &str, path: &[&str], request: &Request) -> Outcome {
        let has_v4_1 = !self.quirks.lacks_v4_1;
        let list = |all: &[Value], fields: &[&str]| self.page(request, all, fields);
        match (method, path) {
            (_, ["vmm", "v4.0", "ahv", "config", "vms", rest @ ..]) => {
                self.route_vms(method, rest, request, false)
            }
            (_, ["vmm", "v4.1", "ahv", "config", "vms", rest @ ..]) if has_v4_1 => {
                self.route_vms(method, rest, request, true)
            }
            ("GET", ["vmm", "v4.0", "content", "images"]) => list(&self.images, &["name"]),
            ("GET", ["vmm", "v4.0", "content", "images", id]) => {
                let missing =
                    || Refusal::new(404, "VMM-20005", "IMAGE_NOT_FOUND", "No such image.");
                Ok(single(StatusCode::OK, with_id(&self.images, id).ok_or_else(missing)?))
            }
            ("POST", ["vmm", "v4.0", "content", "images"]) => {
                self.once(request, None, |_| request.json(&schema::IMAGE).map(Change::Import))
            }
            (
                "POST",
                ["volumes", "v4.0", "config", "volume-groups", id, "$actions", "detach-vm"],
            ) => {
                let vm = request.json(&schema::ATTACHMENT)?;
                let change = Change::Detach { volume_group: (*id).into() };
                self.once(request, Some(text(&vm, "/extId")), |_| Ok(change))
            }
            (_, ["prism", "v4.0", "config", rest @ ..]) => self.route_prism(method, rest, request),
            ("GET", ["clustermgmt", "v4.0", "config", rest @ ..]) => match rest {
                ["clusters"] => list(&self.clusters, &["extId", "name", "config/clusterFunction"]),
                ["clusters", id, "physical-gpu-profiles"] => {
                    list(&site::gpu_profiles(id, false), &[])
                }
                ["clusters", id, "virtual-gpu-profiles"] => {
                    list(&site::gpu_profiles(id, true), &[])
                }
                ["storage-containers"] => {
                    list(&self.containers, &["containerExtId", "name", "clusterExtId"])
                }
                _ => Err(no_route()),
            },
            ("GET", ["networking", "v4.0", "config", "subnets"]) => {
                list(&self.subnets, &["extId", "name", "clusterReference"])
            }
            ("POST", ["nutanix", "v3", "projects", "list"]) => projects(request),
            _ => Err(no_route()),
        }
    }

    fn route_vms(&mut self, method: &str, path: &[&str], request: &Request, v4_1: bool) -> Outcome {
        match (method, path) {
            ("GET", []) => {
                let mut all: Vec<_> = self.visible().map(|vm| self.show(vm, v4_1)).collect();
                all.sort_by(|a, b| text(a, "/name").cmp(text(b, "/name")));
                self.page(request, &all, &["extId", "name", "cluster/extId", "powerState"])
            }
            ("GET", [id]) => {
                let vm = self.vm(id)?;
                let answer = single(StatusCode::OK, &self.show(vm, v4_1));
                Ok(([(header::ETAG, vm.etag())], answer).into_response())
            }
            ("POST", []) => self.once(request, None, |state| {
                let vm = request.json(&schema::VM)?;
                if !v4_1 && vm.get("project").is_some() {
                    return Err(malformed("/project is not allowed by the schema"));
                }
                if state.quirks.echoes {
                    let sent = text(&vm, "/guestCustomization/config/cloudInitScript/value");
                    return Err(malformed(format!("the user data \"{sent}\" cannot be used")));
                }
                Ok(Change::Create(vm))
            }),
            ("POST", [id, "$actions", "power-on"]) => self.change_vm(id, request, Change::PowerOn),
            ("DELETE", [id]) => self.change_vm(id, request, Change::Delete),
            _ => Err(no_route()),
        }
    }

    fn route_prism(&mut self, method: &str, path: &[&str], request: &Request) -> Outcome {
        match (method, path) {
            ("GET", ["tasks"]) => {
                let fields = ["status", "entitiesAffected/extId"];
                let filter = request.filter(&fields)?;
                self.advance(|task| filter.admits(&task.document()));
                self.page(request, &Vec::from_iter(self.tasks.iter().map(Task::document)), &fields)
            }
            ("GET", ["tasks", id]) => {
                self.advance(|task| task.id == *id);
                let task = self.tasks.iter().find(|task| task.id == *id);
                let missing = || Refusal::new(404, "TSKS-20801", "TASK_NOT_FOUND", "No such task.");
                Ok(single(StatusCode::OK, &task.ok_or_else(missing)?.document()))
            }
            ("GET", ["categories"]) => self.page(request, &self.categories, &["key", "value"]),
            ("POST", ["categories"]) => self.create_category(request.json(&schema::CATEGORY)?),
            ("DELETE", ["categories", id]) => self.delete_category(id),
            _ => Err(no_route()),
        }
    }

    fn create_category(&mut self, mut new: Value) -> Outcome {
        let is_same =
            |old: &Value| ["/key", "/value"].iter().all(|f| text(old, f) == text(&new, f));
        if self.categories.iter().any(is_same) {
            return Err(Refusal::new(400, "CTGRS-50023", "CATEGORY_EXISTS", "It exists already."));
        }
        set(&mut new, "$objectType", "prism.v4.config.Category");
        set(&mut new, "extId", self.new_id());
        set(&mut new, "type", "USER");
        self.categories.push(new.clone());
        Ok(single(StatusCode::CREATED, &new))
    }

    fn delete_category(&mut self, id: &str) -> Outcome {
        if with_id(&self.categories, id).is_none() {
            return Err(Refusal::new(
                404,
                "CTGRS-50006",
                "CATEGORY_NOT_FOUND",
                "No such category.",
            ));
        }
        if self.vms.iter().any(|vm| vm.has_category(id)) {
            return Err(Refusal::new(400, "CTGRS-50017", "CATEGORY_IN_USE", "A VM has it."));
        }
        self.categories.retain(|category| text(category, "/extId") != id);
        Ok(StatusCode::NO_CONTENT.into_response())
    }

    fn change_vm(&mut self, id: &str, request: &Request, change: Change) -> Outcome {
        self.once(request, Some(id), |state| match request.header("if-match") {
            "" => Err(Refusal::new(428, "PLAT-10004", "MISSING_ETAG", "If-Match is required.")),
            etag if etag == state.vm(id)?.etag() => Ok(change),
            _ => Err(Refusal::new(412, "PLAT-10005", "ETAG_MISMATCH", "If-Match is out of date.")),
        })
    }

    /// Answers with the request id's task, which is begun if there is none and `admit` agrees.
    fn once(
        &mut self,
        request: &Request,
        entity: Option<&str>,
        admit: impl FnOnce(&Self) -> Result<Change, Refusal>,
    ) -> Outcome {
        let id = request.header("ntnx-request-id");
        if !is_uuid(id) {
            let message = "NTNX-Request-Id must be a UUID.";
            return Err(Refusal::new(400, "VMM-30400", "VM_MISSING_REQUEST_ID_HEADER", message));
        }
        if !self.requests.contains_key(id) {
            let task = self.begin(admit(self)?, entity);
            self.requests.insert(id.into(), task);
        }
        let task = self.requests.get(id);
        let reference = json!({ "$objectType": "prism.v4.config.TaskReference", "extId": task });
        Ok(single(StatusCode::ACCEPTED, &reference))
    }

    fn visible(&self) -> impl Iterator<Item = &Vm> {
        self.vms.iter().filter(|vm| !(vm.is_recent && self.quirks.lags))
    }

    fn vm(&self, id: &str) -> Result<&Vm, Refusal> {
        self.visible().find(|vm| vm.text("/extId") == id).ok_or_else(|| no_vm(id))
    }

    fn show(&self, vm: &Vm, v4_1: bool) -> Value {
        let mut document = vm.document.clone();
        set(&mut document, "guestCustomization", Value::Null);
        if !v4_1 {
            set(&mut document, "project", Value::Null);
        }
        if self.quirks.hides_power_states {
            set(&mut document, "powerState", "HIBERNATING");
        }
        document
    }

    fn page(&self, request: &Request, all: &[Value], fields: &[&str]) -> Outcome {
        let (page, limit) = (request.number("$page", 0)?, request.number("$limit", 50)?);
        let is_known =
            |name: &String| ["$page", "$limit", "$filter", "$orderby"].contains(&&**name);
        if !(1..=100).contains(&limit) || !request.query.keys().all(is_known) {
            return Err(malformed("$limit is not from 1 to 100, or a parameter is unknown"));
        }
        let limit = if self.quirks.has_tiny_pages { 1 } else { limit };
        let filter = request.filter(fields)?;
        let found: Vec<_> = all.iter().filter(|entity| filter.admits(entity)).collect();
        let mut answer = json!({ "metadata": { "totalAvailableResults": found.len() } });
        set(&mut answer, "data", json!(found.chunks(limit).nth(page)));
        Ok(Json(answer).into_response())
    }
}

impl Request {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    fn json(&self, shape: &Shape) -> Result<Value, Refusal> {
        let body = serde_json::from_slice(&self.body).map_err(malformed)?;
        shape.check(&body, "").map(|()| body).map_err(malformed)
    }

    fn number(&self, name: &str, default: usize) -> Result<usize, Refusal> {
        self.query.get(name).map_or(Ok(default), |text| text.parse().map_err(malformed))
    }

    fn filter(&self, fields: &[&str]) -> Result<Filter, Refusal> {
        let Some(source) = self.query.get("$filter") else { return Ok(Filter::All(Vec::new())) };
        Filter::parse(source, fields).ok_or_else(|| malformed(format!("cannot filter by {source}")))
    }
}

impl Refusal {
    pub(super) fn document(&self, namespace: &str) -> Value {
        json!({
            "$objectType": format!("{namespace}.v4.error.AppMessage"),
            "message": self.message,
            "severity": "ERROR",
            "code": self.code,
            "errorGroup": self.group,
        })
    }

    fn response(self, namespace: &str) -> Response {
        let error = match self.code {
            SCHEMA => json!({
                "$objectType": format!("{namespace}.v4.error.SchemaValidationError"),
                "statusCode": self.status.as_u16(),
                "validationErrorMessages": [{ "message": self.message }],
            }),
            _ => json!([self.document(namespace)]),
        };
        let class = format!("{namespace}.v4.error.ErrorResponse");
        single(self.status, &json!({ "$objectType": class, "error": error }))
    }
}

/// One at a time, since v3 may give fewer than it is asked for.
fn projects(request: &Request) -> Outcome {
    let offset = number(&request.json(&schema::PROJECT_QUERY)?, "/offset").unwrap_or(0);
    let project = (0..).zip(site::PROJECTS).find(|(index, _)| *index == offset);
    let entity = project.map(|(_, (name, id))| {
        json!({ "metadata": { "kind": "project", "uuid": id }, "spec": { "name": name } })
    });
    let metadata = json!({ "total_matches": site::PROJECTS.len(), "offset": offset });
    Ok(Json(json!({ "metadata": metadata, "entities": entity.as_slice() })).into_response())
}

fn single(status: StatusCode, data: &Value) -> Response {
    (status, Json(json!({ "data": data }))).into_response()
}

fn malformed(message: impl ToString) -> Refusal {
    Refusal::new(400, SCHEMA, SCHEMA, message)
}

fn no_route() -> Refusal {
    Refusal::new(404, "PLAT-10002", "NOT_FOUND", "No such path.")
}
