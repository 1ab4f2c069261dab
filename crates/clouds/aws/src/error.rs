//! The errors of Amazon's APIs: the class of each, and what a user can do about it.

use hangar_cloud::{Error, ErrorClass};
use reqwest::StatusCode;
use serde::Deserialize;

use crate::{endpoints::Service, query::Query};

pub(crate) enum Failure {
    /// The API itself said no.
    Refused(ApiError),
    Other(Error),
}

pub(crate) struct ApiError {
    code: String,
    message: String,
    status: StatusCode,
    service: Service,
    action: &'static str,
}

/// EC2 wraps its error in `Errors`, and STS does not.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Envelope {
    errors: Option<Wrapper>,
    error: Option<Detail>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Wrapper {
    error: Vec<Detail>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Detail {
    code: String,
    #[serde(default)]
    message: String,
}

/// What AWS says of keys that are wrong, revoked or out of date.
const INVALID_KEY_CODES: [&str; 6] = [
    "AuthFailure",
    "ExpiredToken",
    "IncompleteSignature",
    "InvalidClientTokenId",
    "RequestExpired",
    "SignatureDoesNotMatch",
];

impl ApiError {
    pub(crate) fn read(query: &Query, status: StatusCode, xml: &str) -> Option<Self> {
        let Envelope { errors, error } = quick_xml::de::from_str(xml).ok()?;
        let Detail { code, message } = error.or_else(|| errors?.error.into_iter().next())?;
        Some(Self { code, message, status, service: query.service, action: query.action })
    }

    fn class(&self) -> ErrorClass {
        let (class, _remedy) = self.classify();
        class
    }

    /// Returns the class, and the remedy to show the user.
    fn classify(&self) -> (ErrorClass, String) {
        let (class, remedy) = match self.code.as_str() {
            "RequestLimitExceeded" | "Throttling" | "ThrottlingException" => {
                (ErrorClass::Throttled, "waiting")
            }
            code if INVALID_KEY_CODES.contains(&code) => {
                (ErrorClass::Auth, "renew the credentials, and check that the region is enabled")
            }
            "AccessDenied" | "UnauthorizedOperation" => {
                let Self { service, action, .. } = self;
                let remedy = format!("allow {}:{action} in the IAM policy", service.name());
                return (ErrorClass::Auth, remedy);
            }
            "ExpiredTokenException" | "IDPRejectedClaim" | "InvalidIdentityToken" => {
                (ErrorClass::Auth, "have an admin check Hangar's web identity and its IAM provider")
            }
            "Blocked" | "OptInRequired" | "PendingVerification" => {
                (ErrorClass::Auth, "settle this in the AWS account")
            }
            "IDPCommunicationError" => (ErrorClass::Transient, "trying again"),
            "InsufficientFreeAddressesInSubnet" => {
                (ErrorClass::Capacity, "free some addresses, or choose another subnet")
            }
            "SpotMaxPriceTooLow" => {
                (ErrorClass::Capacity, "raise or remove placement.spot.maxPrice")
            }
            "ReservationCapacityExceeded" => {
                (ErrorClass::Capacity, "enlarge the reservation, or lower the pool's replicas")
            }
            code if code.starts_with("Insufficient") || code == "UnfulfillableCapacity" => {
                (ErrorClass::Capacity, "wait, or choose another instanceType or subnet")
            }
            code if code.ends_with("LimitExceeded") || code.ends_with("CountExceeded") => {
                (ErrorClass::Capacity, "have the quota raised, or use less")
            }
            "DependencyViolation" => (ErrorClass::Invalid, "first delete what still uses it"),
            "IdempotentInstanceTerminated" => {
                (ErrorClass::Invalid, "delete the Machine to replace it")
            }
            _ if self.status == StatusCode::TOO_MANY_REQUESTS => (ErrorClass::Throttled, "waiting"),
            _ if self.status.is_server_error() => (ErrorClass::Transient, "trying again"),
            _ => (ErrorClass::Invalid, "correct spec.platform.aws"),
        };
        (class, remedy.into())
    }
}

impl Failure {
    pub(crate) fn is(&self, code: &str) -> bool {
        matches!(self, Self::Refused(api_error) if api_error.code == code)
    }

    pub(crate) fn class(&self) -> ErrorClass {
        match self {
            Self::Refused(api_error) => api_error.class(),
            Self::Other(error) => error.class,
        }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused(api_error) if api_error.code.ends_with("NotFound"))
    }

    pub(crate) fn is_invalid_keys(&self) -> bool {
        INVALID_KEY_CODES.iter().any(|code| self.is(code))
    }

    /// Converts the failure of a lookup. If the request was invalid, the message names `field` as
    /// the cause.
    pub(crate) fn for_field(self, field: &str) -> Error {
        match self {
            Self::Refused(api_error) if api_error.class() == ErrorClass::Invalid => {
                Error::invalid(format!(
                    "spec.platform.aws.{field}: {} ({}): correct it, or check the cluster's region \
                 and account",
                    first_line(&api_error.message),
                    api_error.code
                ))
            }
            other => other.into(),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let api_error = match failure {
            Failure::Refused(api_error) => api_error,
            Failure::Other(error) => return error,
        };
        let (class, remedy) = api_error.classify();
        let ApiError { action, code, message, .. } = &api_error;
        Self::new(
            class,
            format!("AWS refused {action}: {} ({code}): {remedy}", first_line(message)),
        )
    }
}

/// Later lines can repeat the request's headers, and the encoded part differs each time.
fn first_line(message: &str) -> &str {
    let line = message.trim().lines().next().unwrap_or_default();
    line.split("Encoded authorization").next().unwrap_or_default().trim_end_matches(['.', ' '])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(status: u16, xml: &str) -> Option<Error> {
        let api_error =
            ApiError::read(&Query::ec2("RunInstances"), status.try_into().unwrap(), xml)?;
        Some(Failure::Refused(api_error).into())
    }

    #[test]
    fn the_code_decides_the_class_before_the_status_does() {
        for (status, code, class) in [
            (503, "RequestLimitExceeded", ErrorClass::Throttled),
            (500, "InsufficientInstanceCapacity", ErrorClass::Capacity),
            (400, "VcpuLimitExceeded", ErrorClass::Capacity),
            (400, "MaxSpotInstanceCountExceeded", ErrorClass::Capacity),
            (400, "RequestExpired", ErrorClass::Auth),
            (403, "UnauthorizedOperation", ErrorClass::Auth),
            (500, "InternalError", ErrorClass::Transient),
            (400, "Unsupported", ErrorClass::Invalid),
        ] {
            let xml =
                format!("<Response><Errors><Error><Code>{code}</Code></Error></Errors></Response>");
            assert_eq!(error(status, &xml).unwrap().class, class, "{code}");
        }
    }

    #[test]
    fn only_the_first_line_of_the_apis_own_error_is_quoted() {
        let detail = "<Code>AccessDenied</Code><Message>Not &apos;you&apos;.\ntoken</Message>";
        assert_eq!(
            error(403, &format!("<ErrorResponse><Error>{detail}</Error></ErrorResponse>"))
                .unwrap()
                .to_string(),
            "AWS refused RunInstances: Not 'you' (AccessDenied): allow ec2:RunInstances in the \
             IAM policy"
        );
        assert_eq!(error(404, "<html><h1>Not Found</h1></html>"), None);
    }
}
