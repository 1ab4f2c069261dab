//! What Prism Central says when a call or a task fails.

use hangar_cloud::{Error, ErrorClass, HttpResponse};
use reqwest::StatusCode;
use serde::Deserialize;

use super::{Operation, Single};

const CAPACITY_ERRORS: [&str; 5] =
    ["INSUFFICIENT", "QUOTA", "NOHOSTRESOURCES", "NO HOST HAS ENOUGH", "NO FREE IP"];
const TRANSIENT_ERRORS: [&str; 7] =
    ["ETAG", "TIME_OUT", "TIMEOUT", "UNAVAILABLE", "INTERNAL_ERROR", "RETRYABLE", "UNCAUGHT"];

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Message {
    message: String,
    code: Option<String>,
    error_group: Option<String>,
    attribute_path: Option<String>,
}

#[derive(Deserialize)]
struct Body {
    error: Messages,
}

#[derive(Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Messages {
    Application(Vec<Message>),
    Schema { validation_error_messages: Vec<Message> },
}

impl From<&str> for Message {
    fn from(message: &str) -> Self {
        Self { message: message.into(), ..Self::default() }
    }
}

/// Empty unless the answer is one of the API's own errors.
fn messages(answer: &HttpResponse) -> Vec<Message> {
    match answer.json::<Single<Body>>().map(|body| body.data.error) {
        Ok(Messages::Application(all) | Messages::Schema { validation_error_messages: all }) => all,
        Err(_) => Vec::new(),
    }
}

/// Whether the service that owns an entity says that there is none. The gateway before the
/// services, whose codes begin with `PLAT`, knows only paths.
pub(super) fn is_not_found(answer: &HttpResponse) -> bool {
    let is_a_service = |code: String| !code.starts_with("PLAT");
    answer.status == StatusCode::NOT_FOUND
        && messages(answer).into_iter().filter_map(|message| message.code).any(is_a_service)
}

pub(crate) fn refused(operation: &Operation, answer: &HttpResponse) -> Error {
    let messages = messages(answer);
    let permission = operation.permission;
    let context = format!("Prism Central refuses \"{permission}\"");
    match answer.status.as_u16() {
        401 => Error::new(
            ErrorClass::Auth,
            "Prism Central refuses the credentials: correct the Secret in \
             spec.platform.nutanix.prismCentral.credentialsSecret, or unlock its user",
        ),
        403 => Error::new(
            ErrorClass::Auth,
            format!("{context}: give Hangar's user a role that allows it"),
        ),
        429 => answer.unexpected(),
        _ if messages.is_empty() => answer.unexpected(),
        408 | 409 | 412 | 428 | 500.. => {
            Error::transient(format!("{context}: {}", summary(&messages)))
        }
        _ => failure(&context, &messages),
    }
}

/// An error of the class that `messages` suggest.
pub(crate) fn failure(context: &str, messages: &[Message]) -> Error {
    let summary = summary(messages);
    let groups: String = messages.iter().filter_map(|said| said.error_group.as_deref()).collect();
    let all = format!("{groups} {summary}").to_uppercase();
    if CAPACITY_ERRORS.iter().any(|sign| all.contains(sign)) {
        let remedy = "free some capacity, or ask for less";
        Error::new(ErrorClass::Capacity, format!("{context}: {summary}: {remedy}"))
    } else if messages.is_empty() || TRANSIENT_ERRORS.iter().any(|sign| groups.contains(sign)) {
        Error::transient(format!("{context}: {summary}"))
    } else {
        Error::invalid(format!("{context}: {summary}"))
    }
}

fn summary(messages: &[Message]) -> String {
    let one = |Message { message, code, attribute_path, .. }: &Message| {
        let message = message.trim_end_matches('.');
        let source = code.as_ref().or(attribute_path.as_ref());
        source.map_or_else(|| message.into(), |source| format!("{message} ({source})"))
    };
    let all: Vec<_> = messages.iter().map(one).collect();
    if all.is_empty() { "it gives no cause".into() } else { all.join("; ") }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failure_is_classed_by_its_group_or_its_older_words() {
        let class = |message| failure("", &[serde_json::from_value(message).unwrap()]).class;
        let grouped = |group| class(json!({ "message": "no", "errorGroup": group }));
        assert_eq!(grouped("INSUFFICIENT_RESOURCES_ERROR"), ErrorClass::Capacity);
        assert_eq!(grouped("VM_ETAG_MISMATCH"), ErrorClass::Transient);
        assert_eq!(grouped("VM_INVALID_ARGUMENT"), ErrorClass::Invalid);
        assert_eq!(class(json!({ "message": "NoHostResources: no memory" })), ErrorClass::Capacity);
        assert_eq!(failure("", &[]).class, ErrorClass::Transient);
    }
}
