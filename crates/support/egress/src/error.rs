//! Why a client could not be built, or a request failed.

use std::error::Error as StdError;

use crate::Reserved;

/// Why a [`Client`](crate::Client) could not be built. No variant quotes what it was given.
#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    /// One of the admin's proxy settings is malformed.
    #[error("Hangar's proxy is not a URL: correct it")]
    Proxy,
    /// The CA bundle is malformed, or is empty where it would be the only roots.
    #[error("the CA bundle holds no certificate: give it as PEM")]
    CaBundle,
    /// The client certificate or its key is malformed or missing.
    #[error("the client certificate or its key is not PEM")]
    Identity,
    /// The TLS library refused the settings, for this reason.
    #[error("cannot set up TLS: {0}")]
    Tls(String),
}

/// Why a request got no complete response. No variant holds more of a URL than its origin.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request could not be built, for this reason.
    #[error("cannot be sent: {0}")]
    Malformed(String),
    /// The URL's host is a reserved name or address.
    #[error(transparent)]
    ReservedHost(Reserved),
    /// The URL's host resolves to a reserved address.
    #[error("{origin} is refused: {reason}")]
    ReservedAddress {
        /// The URL's scheme, host and port.
        origin: String,
        /// Which address it is, and why it is reserved.
        reason: Reserved,
    },
    /// The server at this origin was too slow. It may still carry out the request.
    #[error("{0} did not answer in time")]
    Timeout(String),
    /// The server's certificate is not trusted. The caller knows the remedy.
    #[error("{origin} cannot be verified ({cause})")]
    Certificate {
        /// The URL's scheme, host and port.
        origin: String,
        /// What the TLS library found wrong.
        cause: String,
    },
    /// The connection could not be made, or broke.
    #[error("cannot reach {origin}: {cause}")]
    Unreachable {
        /// The URL's scheme, host and port.
        origin: String,
        /// The innermost error.
        cause: String,
    },
    /// The body is longer than the caller allows.
    #[error("{origin} answered with over {}", size(*.limit))]
    TooLarge {
        /// The URL's scheme, host and port.
        origin: String,
        /// The caller's limit, in bytes.
        limit: usize,
    },
    /// A download was still being redirected, last to this origin, when it gave up.
    #[error("{0} redirects too often: give the final URL")]
    TooManyRedirects(String),
}

impl Error {
    /// Classifies a failure to send a request to `origin`, or to read its response.
    pub fn from_reqwest(origin: &str, error: &reqwest::Error) -> Self {
        let origin = origin.to_owned();
        if let Some(reason) = find_cause::<Reserved>(error) {
            return Self::ReservedAddress { origin, reason: reason.clone() };
        }
        let cause = root_cause(error);
        if error.is_timeout() {
            Self::Timeout(origin)
        } else if cause.contains("invalid peer certificate") {
            Self::Certificate { origin, cause }
        } else {
            Self::Unreachable { origin, cause }
        }
    }

    /// Whether the same request may succeed later, with no change to any setting.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Timeout(_) | Self::Unreachable { .. } | Self::TooLarge { .. })
    }
}

/// Finds the first error of type `E` among `error` and its sources.
pub fn find_cause<'a, E: StdError + 'static>(error: &'a (dyn StdError + 'static)) -> Option<&'a E> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

/// The message of the innermost source. Unlike the error's own, it does not repeat the URL.
pub(crate) fn root_cause(error: &reqwest::Error) -> String {
    causes(error).skip(1).last().map_or("no cause is known".into(), ToString::to_string)
}

fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn size(bytes: usize) -> String {
    if bytes >= 1 << 20 { format!("{} MiB", bytes >> 20) } else { format!("{} KiB", bytes >> 10) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_given_in_the_unit_that_suits_it() {
        let message =
            |limit| Error::TooLarge { origin: "https://a.test".into(), limit }.to_string();
        assert_eq!(message(32 << 20), "https://a.test answered with over 32 MiB");
        assert_eq!(message(512 << 10), "https://a.test answered with over 512 KiB");
    }
}
