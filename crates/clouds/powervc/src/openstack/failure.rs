//! Tells an OpenStack service's own error from any other response, such as a proxy's page.

use hangar_cloud::{Error, ErrorClass, HttpResponse};
use reqwest::StatusCode;
use serde_json::Value;

use super::Service;

#[derive(Debug)]
pub(crate) enum Failure {
    Refused { service: Service, status: StatusCode, message: String },
    Other(Error),
}

impl Failure {
    pub(crate) fn is(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == wanted)
    }
}

/// Makes `None` of the service's own "not found".
pub(crate) trait Found<T> {
    fn found(self) -> Result<Option<T>, Failure>;
}

impl<T> Found<T> for Result<T, Failure> {
    fn found(self) -> Result<Option<T>, Failure> {
        match self {
            Err(failure) if failure.is(StatusCode::NOT_FOUND) => Ok(None),
            other => other.map(Some),
        }
    }
}

pub(super) fn check(service: Service, answer: HttpResponse) -> Result<HttpResponse, Failure> {
    let status = answer.status;
    // Swift's answers have no body to know them by.
    let is_foreign = service == Service::Swift && answer.header("x-trans-id").is_none();
    if is_foreign || status == StatusCode::TOO_MANY_REQUESTS {
        return Err(answer.unexpected().into());
    }
    if status.is_success() {
        return Ok(answer);
    }
    Err(match error_message(service, &answer) {
        Some(message) => Failure::Refused { service, status, message },
        None => answer.unexpected().into(),
    })
}

fn error_message(service: Service, answer: &HttpResponse) -> Option<String> {
    let body = answer.json::<Value>().unwrap_or_default();
    let reason = answer.status.canonical_reason();
    let message = match service {
        // Keystone's middleware answers for each of them.
        Service::Keystone => body.pointer("/error/message")?.as_str(),
        _ if answer.status == StatusCode::UNAUTHORIZED => reason,
        Service::Nova => {
            let (_, fault) = body.as_object()?.iter().find(|(kind, _)| *kind != "error")?;
            fault.get("message")?.as_str()
        }
        Service::Neutron => body.pointer("/NeutronError/message")?.as_str(),
        Service::Glance => {
            answer.header("x-openstack-request-id")?;
            body.get("message").and_then(Value::as_str).or(reason)
        }
        Service::Swift => reason,
    }?;
    Some(without_quoted_value(message.replace("<br />", "").trim()))
}

/// Nova quotes the value that it refuses, which may be the whole server, and then says why.
fn without_quoted_value(message: &str) -> String {
    let Some((subject, rest)) = message.split_once(" Value: ") else { return message.into() };
    match rest.rsplit_once(". ") {
        Some((_, why)) => format!("{subject} {why}"),
        None => subject.into(),
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (service, status, message) = match failure {
            Failure::Other(error) => return error,
            Failure::Refused { service, status, message } => (service, status, message),
        };
        let lowercase = message.to_lowercase();
        let is_full = ["quota", "no more ip addresses"].iter().any(|sign| lowercase.contains(sign));
        let (class, remedy) = match status.as_u16() {
            403 | 409 if is_full => (ErrorClass::Capacity, "raise the limit, or free some of it"),
            413 | 507 => (ErrorClass::Capacity, "raise the project's quota, or free some of it"),
            401 => (ErrorClass::Auth, "check the credentials and the project in clouds.yaml"),
            403 => (ErrorClass::Auth, "give the user in clouds.yaml a role that allows this"),
            408 | 409 | 500.. => (ErrorClass::Transient, "Hangar tries again"),
            _ => (ErrorClass::Invalid, "correct the cluster's or the pool's spec.platform"),
        };
        let code = status.as_u16();
        let message = message.trim_end_matches('.');
        Self::new(class, format!("{service} answered {code} ({message}): {remedy}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_value_that_nova_quotes_is_left_out() {
        let message = "Invalid input for field/attribute server. Value: {'user_data': 'I2Ns'}. \
                       'name' is a required property";
        let expected = "Invalid input for field/attribute server. 'name' is a required property";
        assert_eq!(without_quoted_value(message), expected);
    }

    #[test]
    fn a_corrupt_refusal_does_no_harm() {
        hangar_generators::text(
            "Quota exceeded. Value: {'a': 1}. It is too much.",
            1 << 20,
            |message| {
                let service = Service::Nova;
                let status = StatusCode::FORBIDDEN;
                let message = without_quoted_value(message);
                Error::from(Failure::Refused { service, status, message }).class
                    == ErrorClass::Capacity
            },
        );
    }
}
