//! What EC2 and STS do and moto does not.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;
use axum::{
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use parking_lot::Mutex;
use url::form_urlencoded;

use super::{
    Account,
    moto::TRUSTED,
    xml::{items, text},
};

const MAX_USER_DATA: usize = 16 << 10;

/// A call's parameters.
pub type Form = BTreeMap<String, String>;

/// A way in which the simulated AWS misbehaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// Instances and security groups made meanwhile are in no read.
    Lag,
    /// Calls are refused with `RequestLimitExceeded`.
    Throttling,
    /// An empty page, and then an instance at a time.
    TinyPages,
    /// Running instances are reported in a state that EC2 does not have.
    UnknownState,
    /// Launches are refused with `InsufficientInstanceCapacity`.
    NoCapacity,
    /// A launch is refused in words that quote its user data.
    Echo,
    /// STS fails.
    NoSessions,
}

/// What the proxy remembers, and what a test may set.
#[derive(Default)]
pub struct ProxyState {
    /// The fault in force, or `None` to behave well.
    pub trouble: Option<Trouble>,
    /// How long a role's session lasts, in seconds. Without it, an hour.
    pub session_length: Option<u32>,
    /// The one token that STS takes, and the roles that trust it.
    pub web_identity: Option<(String, Vec<String>)>,
    /// `item` elements for `DescribeCapacityReservations`.
    pub capacity_reservations: Vec<String>,
    /// The call and its answer, by client token.
    launches: BTreeMap<String, (Form, String)>,
    hidden: BTreeSet<String>,
    /// Whether each session's access key is still good.
    sessions: BTreeMap<String, bool>,
}

pub(super) struct Proxy {
    pub(super) account: Account,
    pub(super) proxy_state: Mutex<ProxyState>,
}

type Answer = (StatusCode, String);

/// Parses a form-encoded request body.
pub fn form(body: &[u8]) -> Form {
    form_urlencoded::parse(body).into_owned().collect()
}

impl ProxyState {
    /// Makes every STS session that has been issued so far expire.
    pub fn expire_sessions(&mut self) {
        self.sessions.values_mut().for_each(|is_good| *is_good = false);
    }

    /// An answer that needs no word from moto.
    fn early_refusal(&self, call: &Call) -> Option<Answer> {
        let is_expired = |(key, is_good): (&String, &bool)| !is_good && call.is_signed_by(key);
        let launches = call.action() == "RunInstances" && call.get("DryRun").is_empty();
        let user_data = BASE64_STANDARD.decode(call.get("UserData")).unwrap_or_default();
        Some(match self.trouble {
            Some(Trouble::Throttling) => call.refuse(503, "RequestLimitExceeded", "Slow down."),
            Some(Trouble::NoSessions) if call.is_to_sts() => {
                call.refuse(500, "InternalFailure", "")
            }
            _ if self.sessions.iter().any(is_expired) => {
                let code = if call.is_to_sts() { "ExpiredToken" } else { "RequestExpired" };
                call.refuse(400, code, "Request has expired.")
            }
            _ if !launches => return None,
            _ if user_data.len() > MAX_USER_DATA => {
                call.refuse(400, "InvalidParameterValue", "User data is limited to 16384 bytes")
            }
            Some(Trouble::NoCapacity) => {
                call.refuse(500, "InsufficientInstanceCapacity", "The zone has none of that type.")
            }
            Some(Trouble::Echo) => {
                let (encoded, plain) = (call.get("UserData"), String::from_utf8_lossy(&user_data));
                call.refuse(
                    400,
                    "InvalidParameterValue",
                    &format!("Bad value {encoded}: {plain:?}"),
                )
            }
            _ => match self.launches.get(call.get("ClientToken"))? {
                (first, answer) if *first == call.form => (StatusCode::OK, answer.clone()),
                _ => call.refuse(400, "IdempotentParameterMismatch", "The arguments differ."),
            },
        })
    }

    /// Notes what moto has done, and gives its answer as EC2 would.
    fn amend(&mut self, call: &Call, xml: String) -> Answer {
        let lags = self.trouble == Some(Trouble::Lag);
        match call.action() {
            "RunInstances" => {
                self.hidden.extend(lags.then(|| text(&xml, "instanceId").into()));
                if let Some(token) = call.form.get("ClientToken") {
                    self.launches.insert(token.clone(), (call.form.clone(), xml.clone()));
                }
            }
            "CreateSecurityGroup" => self.hidden.extend(lags.then(|| text(&xml, "groupId").into())),
            "AssumeRole" | "AssumeRoleWithWebIdentity" => {
                self.sessions.insert(text(&xml, "AccessKeyId").into(), true);
            }
            "DescribeSecurityGroups" => {
                return call.page("securityGroupInfo", &self.visible(&xml, "groupId"), None);
            }
            "DescribeInstances" => return self.instances(call, &xml),
            _ => {}
        }
        (StatusCode::OK, xml)
    }

    fn visible<'a>(&self, xml: &'a str, id: &str) -> Vec<&'a str> {
        let lags = self.trouble == Some(Trouble::Lag);
        items(xml)
            .into_iter()
            .filter(|item| !(lags && self.hidden.contains(text(item, id))))
            .collect()
    }

    fn instances(&self, call: &Call, xml: &str) -> Answer {
        let xml = match self.trouble {
            Some(Trouble::UnknownState) => xml.replace("<name>running<", "<name>pondering<"),
            _ => xml.into(),
        };
        let listed = self.visible(&xml, "instanceId");
        let is_by_id = call.form.contains_key("InstanceId.1");
        if is_by_id && listed.is_empty() {
            return call.refuse(400, "InvalidInstanceID.NotFound", "The instance does not exist");
        }
        if is_by_id || self.trouble != Some(Trouble::TinyPages) {
            return call.page("reservationSet", &listed, None);
        }
        let at = call.get("NextToken").parse::<usize>().ok();
        let page = Vec::from_iter(at.and_then(|at| listed.get(at).copied()));
        let next = at.map_or(0, |at| at + 1);
        call.page("reservationSet", &page, (next < listed.len()).then_some(next))
    }
}

struct Call {
    headers: HeaderMap,
    body: Bytes,
    form: Form,
}

impl Call {
    fn get(&self, name: &str) -> &str {
        self.form.get(name).map_or("", String::as_str)
    }

    fn action(&self) -> &str {
        self.get("Action")
    }

    fn is_to_sts(&self) -> bool {
        self.get("Version") == "2011-06-15"
    }

    fn is_signed_by(&self, key: &str) -> bool {
        let authorization = self.headers.get(header::AUTHORIZATION);
        authorization.and_then(|value| value.to_str().ok()).is_some_and(|text| text.contains(key))
    }

    fn refuse(&self, status: u16, code: &str, message: &str) -> Answer {
        let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
        let xml = if self.is_to_sts() {
            format!("<ErrorResponse>{error}</ErrorResponse>")
        } else {
            format!("<Response><Errors>{error}</Errors></Response>")
        };
        (StatusCode::from_u16(status).unwrap_or_default(), xml)
    }

    fn page(&self, set: &str, items: &[&str], next: Option<usize>) -> Answer {
        let next = next.map(|next| format!("<nextToken>{next}</nextToken>")).unwrap_or_default();
        let (root, items) = (format!("{}Response", self.action()), items.concat());
        (StatusCode::OK, format!("<{root}><{set}>{items}</{set}>{next}</{root}>"))
    }
}

pub(super) async fn handle(
    State(proxy): State<Arc<Proxy>>,
    mut headers: HeaderMap,
    body: Bytes,
) -> Response {
    headers.remove(TRUSTED);
    // As on a real cloud, a call takes its full effect even if the caller has hung up.
    let call = Call { headers, form: form(&body), body };
    let answer = tokio::spawn(async move { proxy.answer(&call).await }).await;
    match answer.map_err(anyhow::Error::from).flatten() {
        Ok((status, xml)) => (status, [(header::CONTENT_TYPE, "text/xml")], xml).into_response(),
        Err(error) => (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response(),
    }
}

impl Proxy {
    async fn answer(&self, call: &Call) -> Result<Answer> {
        if let Some(early_refusal) = self.proxy_state.lock().early_refusal(call) {
            return Ok(early_refusal);
        }
        let (status, xml) = match call.action() {
            "AssumeRoleWithWebIdentity" => self.assume_by_token(call).await?,
            "DescribeCapacityReservations" => self.capacity_reservations(call),
            "DeleteSecurityGroup" if self.is_in_use(call.get("GroupId")).await? => {
                call.refuse(400, "DependencyViolation", "The group has a dependent object")
            }
            _ => self.forward(call).await?,
        };
        if !status.is_success() {
            return Ok((status, xml));
        }
        let mut proxy_state = self.proxy_state.lock();
        let xml = match (proxy_state.session_length, text(&xml, "Expiration")) {
            (None, _) | (_, "") => xml,
            (Some(seconds), old) => {
                let length = jiff::SignedDuration::from_secs(seconds.into());
                xml.replace(old, &(jiff::Timestamp::now() + length).to_string())
            }
        };
        Ok(proxy_state.amend(call, xml))
    }

    async fn forward(&self, call: &Call) -> Result<Answer> {
        let (request, mut headers) =
            (self.account.client.post(&self.account.origin), call.headers.clone());
        headers.remove(header::CONTENT_LENGTH);
        let request = request.headers(headers);
        let mut form = call.form.clone();
        let request = match form.remove("NextToken") {
            None => request.body(call.body.clone()),
            // The token is ours, and taking it out breaks the signature.
            Some(_) => request.header(TRUSTED, "yes").form(&form),
        };
        let answer = request.send().await?;
        Ok((answer.status(), answer.text().await?))
    }

    async fn assume_by_token(&self, call: &Call) -> Result<Answer> {
        let (token, roles) = self.proxy_state.lock().web_identity.clone().unwrap_or_default();
        if token.is_empty() || token != call.get("WebIdentityToken") {
            return Ok(call.refuse(400, "InvalidIdentityToken", "No provider vouches for it"));
        }
        if !roles.iter().any(|role| role == call.get("RoleArn")) {
            return Ok(call.refuse(403, "AccessDenied", "Not authorized"));
        }
        let parameters = ["RoleArn", "RoleSessionName"].map(|name| (name, call.get(name)));
        Ok((StatusCode::OK, self.account.call("sts", call.action(), &parameters).await?))
    }

    fn capacity_reservations(&self, call: &Call) -> Answer {
        let (proxy_state, id) = (self.proxy_state.lock(), call.get("CapacityReservationId.1"));
        match proxy_state
            .capacity_reservations
            .iter()
            .find(|r| text(r, "capacityReservationId") == id)
        {
            Some(reservation) => call.page("capacityReservationSet", &[reservation], None),
            None => call.refuse(400, "InvalidCapacityReservationId.NotFound", "There is none"),
        }
    }

    async fn is_in_use(&self, group: &str) -> Result<bool> {
        let filter = [("Filter.1.Name", "instance-state-name"), ("Filter.1.Value.1", "running")];
        Ok(self.account.ec2("DescribeInstances", &filter).await?.contains(group))
    }
}
