//! Why a call failed, in words that are safe to show in a host's status.

use hangar_egress::BuildError;
use reqwest::StatusCode;
use serde_json::Value;

const MAX_MESSAGE_LEN: usize = 400;
const REMOVED: &str = "[removed]";

/// Why a call to a BMC failed. No variant holds a password or a media URL.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The login was rejected. Each further attempt brings the account closer to being locked.
    #[error("the BMC rejected the username or password: correct them in the Secret")]
    Credentials,
    /// The address does not lead to exactly one ComputerSystem.
    #[error("{path} is not one System of the BMC: {}", choices(systems))]
    NotASystem {
        /// The path in the address.
        path: String,
        /// The paths of the first few Systems that the BMC has.
        systems: Vec<String>,
    },
    /// The BMC's address is malformed or reserved, and was never dialled.
    #[error("{0}")]
    Address(String),
    /// The connection failed or broke.
    #[error("{0}")]
    Unreachable(String),
    /// The BMC did not answer in time. What was asked for may still happen.
    #[error("{0}")]
    Timeout(String),
    /// TLS could not be set up, the handshake failed, or the certificate is not trusted.
    #[error("{0}")]
    Tls(String),
    /// The BMC answered with an error, or its task failed.
    #[error(transparent)]
    Refused(Refusal),
    /// The BMC does not offer what the call needs.
    #[error("the BMC offers no {0}")]
    Unsupported(&'static str),
    /// The answer is not Redfish.
    #[error("{0}: check the address, and any proxy before the BMC")]
    InvalidResponse(String),
}

/// The BMC's own reason for not doing something.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the BMC refused {request} ({status}): {message}")]
pub struct Refusal {
    request: String,
    /// The HTTP status. For a failed task it may be a success.
    pub status: StatusCode,
    /// Its messages, each with its identifier and the properties that it is about.
    message: String,
}

fn choices(systems: &[String]) -> String {
    match systems {
        [] => "it lists none, so check the user's privileges".into(),
        _ => format!("end the address with one of {}", systems.join(", ")),
    }
}

impl From<BuildError> for Error {
    fn from(error: BuildError) -> Self {
        Self::Tls(error.to_string())
    }
}

impl Error {
    /// Whether the BMC may only be busy or restarting.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::Timeout(_) => true,
            Self::Refused(refusal) => refusal.status.is_server_error(),
            _ => false,
        }
    }

    /// Removes `secret` from the message, because BMCs quote what they were sent.
    pub(crate) fn redact(mut self, secret: &str) -> Self {
        if let Self::Refused(refusal) = &mut self
            && !secret.is_empty()
        {
            refusal.message = refusal.message.replace(secret, REMOVED);
        }
        self
    }

    /// Removes a media URL from the message. Its file name is a secret by itself too.
    pub(crate) fn redact_url(self, url: &str) -> Self {
        let file = url.rsplit('/').next().unwrap_or_default();
        self.redact(url).redact(file)
    }
}

impl Refusal {
    /// From an error or a failed task. No other body is quoted: a tenant could otherwise read any
    /// server that Hangar can reach.
    pub(crate) fn new(request: String, status: StatusCode, body: &Value) -> Self {
        let list = |pointer| body.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
        let details = list("/error/@Message.ExtendedInfo").chain(list("/Messages"));
        let mut parts: Vec<_> = details.take(4).filter_map(describe).collect();
        let is_explained = body.pointer("/error/@Message.ExtendedInfo/0/Message").is_some();
        if !is_explained && body.pointer("/error/code").is_some_and(Value::is_string) {
            parts.extend(body.get("error").and_then(describe));
        }
        let message = if parts.is_empty() { "it gave no reason".into() } else { parts.join("; ") };
        Self { request, status, message }
    }

    pub(crate) fn mentions(&self, word: &str) -> bool {
        self.message.contains(word)
    }
}

fn describe(detail: &Value) -> Option<String> {
    let text = |names: [&str; 2]| names.into_iter().find_map(|name| detail.get(name)?.as_str());
    let list = |name| detail.get(name).and_then(Value::as_array).into_iter().flatten();
    let message = text(["Message", "message"]);
    // Without a message, as from iLO, its arguments are all that names the cause.
    let arguments = list("MessageArgs").filter(|_| message.is_none());
    let about = list("RelatedProperties").chain(arguments).filter_map(Value::as_str);
    let words = text(["MessageId", "code"]).into_iter().chain(message).chain(about.take(4));
    let whole = words.collect::<Vec<_>>().join(" ");
    // Cut between words, because `redact` would not recognise half of a secret.
    let mut room = MAX_MESSAGE_LEN;
    let fits = |word: &&str| room.checked_sub(word.len() + 1).map(|left| room = left).is_some();
    let kept: Vec<_> = whole.split_whitespace().take_while(fits).collect();
    (!kept.is_empty()).then(|| kept.join(" "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(body: Value) -> Refusal {
        Refusal::new("POST /a".into(), StatusCode::BAD_REQUEST, &body)
    }

    #[test]
    fn only_redfish_errors_are_quoted_and_only_in_part() {
        let details = |detail| json!({ "error": { "@Message.ExtendedInfo": [detail] } });
        for (body, expected) in [
            (
                details(
                    json!({ "MessageId": "A.B", "Message": "No.\n", "RelatedProperties": ["#/C"] }),
                ),
                "A.B No. #/C",
            ),
            (details(json!({ "MessageId": "A.B", "MessageArgs": ["Image", 7] })), "A.B Image"),
            (details(json!({ "Message": format!("Long {}", "o".repeat(9000)) })), "Long"),
            (json!({ "error": { "code": "A.B", "message": "No." } }), "A.B No."),
            (json!({ "error": { "message": "of another service" } }), "it gave no reason"),
            (json!(["anything"]), "it gave no reason"),
        ] {
            assert_eq!(refusal(body).message, expected);
        }
    }

    #[test]
    fn a_media_url_is_not_repeated() {
        let url = "https://hub/media/secret.iso";
        let body = json!({ "Messages": [{ "Message": format!("{url} failed: no secret.iso") }] });
        let error = Error::Refused(refusal(body)).redact_url(url).to_string();
        assert!(error.ends_with("[removed] failed: no [removed]"), "{error}");
    }

    #[test]
    fn a_corrupt_refusal_stays_short() {
        let detail = serde_json::json!({ "MessageId": "Base.1", "Message": "no", "RelatedProperties": ["a"] });
        let sample = serde_json::json!({ "error": { "code": "c", "@Message.ExtendedInfo": [detail] }, "Messages": [detail] });
        hangar_generators::json(&sample, 1 << 20, |body| {
            let refusal = Refusal::new("a call".into(), StatusCode::BAD_REQUEST, &body);
            assert!(refusal.message.len() < 6 * MAX_MESSAGE_LEN);
            refusal.mentions("Base.1")
        });
    }
}
