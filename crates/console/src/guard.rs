//! Keeps out other users of the machine, who lack the token, and other sites in the browser.
//!
//! The token is the first segment of every path. A cookie would also go to every other port of
//! the host.

use std::sync::Arc;

use aws_lc_rs::{constant_time::verify_slices_are_equal, rand};
use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode},
    middleware::Next,
    response::{IntoResponse, Response},
};

use crate::Error;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

pub(crate) struct Guard {
    port: u16,
    token: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum Refusal {
    #[error("The console answers only to 127.0.0.1 and localhost, on its own port.")]
    Host,
    #[error("The console answers only to its own pages.")]
    Origin,
    #[error("Open the whole address that `hcp console` printed. It is new at each start.")]
    Token,
}

impl Guard {
    pub(crate) fn new(port: u16) -> Result<Self, Error> {
        let mut bytes = [0; 16];
        rand::fill(&mut bytes).map_err(|_| Error::Token)?;
        Ok(Self { port, token: hex::encode(bytes) })
    }

    pub(crate) fn url(&self) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, self.token)
    }

    fn check(&self, path: &str, headers: &HeaderMap) -> Result<(), Refusal> {
        let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        // With DNS rebinding, another site's requests arrive here as same-origin, under its name.
        let host = header("host").unwrap_or_default();
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        if !["127.0.0.1", "localhost"].contains(&name) || port != self.port.to_string() {
            return Err(Refusal::Host);
        }
        let is_own_origin = header("origin").is_none_or(|from| from == format!("http://{host}"));
        let is_own_site = matches!(header("sec-fetch-site"), None | Some("same-origin" | "none"));
        // Navigation is allowed from anywhere, since the terminal may itself be a web page.
        let is_link = header("sec-fetch-dest") == Some("document");
        if !(is_own_origin && (is_own_site || is_link)) {
            return Err(Refusal::Origin);
        }
        let token = path.split('/').nth(1).unwrap_or_default();
        verify_slices_are_equal(token.as_bytes(), self.token.as_bytes()).map_err(|_| Refusal::Token)
    }
}

pub(crate) async fn enforce(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Response {
    let allowed = guard.check(request.uri().path(), request.headers());
    let mut response = match allowed {
        Ok(()) => next.run(request).await,
        Err(refusal) => (StatusCode::FORBIDDEN, refusal.to_string()).into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderName;

    use super::*;

    const HOST: (&str, &str) = ("host", "127.0.0.1:8080");

    fn check(path: &str, headers: &[(&'static str, &str)]) -> Result<(), Refusal> {
        let header = |&(name, value): &(_, &str)| {
            (HeaderName::from_static(name), HeaderValue::from_bytes(value.as_bytes()).unwrap())
        };
        Guard { port: 8080, token: "f00d".into() }
            .check(path, &headers.iter().map(header).collect())
    }

    #[test]
    fn only_the_whole_token_in_its_place_will_do() {
        for path in ["/f00d", "/f00d/", "/f00d/api/session"] {
            assert_eq!(check(path, &[HOST]), Ok(()), "{path}");
        }
        for path in ["", "*", "/", "/f00", "/f00dd/", "/F00D/", "//f00d/", "/api/f00d"] {
            assert_eq!(check(path, &[HOST]), Err(Refusal::Token), "{path}");
        }
    }

    #[test]
    fn only_loopbacks_names_with_its_own_port_will_do() {
        assert_eq!(check("/f00d/", &[("host", "localhost:8080")]), Ok(()));
        assert_eq!(check("/f00d/", &[]), Err(Refusal::Host));
        for host in ["a.test:8080", "localhost.a.test:8080", "localhost", "localhost:808", "é"] {
            assert_eq!(check("/f00d/", &[("host", host)]), Err(Refusal::Host), "{host}");
        }
    }

    #[test]
    fn another_site_may_link_to_it_and_nothing_more() {
        let link = ("sec-fetch-dest", "document");
        let elsewhere = ("sec-fetch-site", "cross-site");
        assert_eq!(check("/f00d/", &[HOST, ("origin", "http://127.0.0.1:8080")]), Ok(()));
        assert_eq!(check("/f00d/", &[HOST, elsewhere, link]), Ok(()));
        for origin in ["http://a.test", "http://127.0.0.1:8081", "null", "", "é"] {
            assert_eq!(check("/f00d/", &[HOST, link, ("origin", origin)]), Err(Refusal::Origin));
        }
        for site in ["cross-site", "same-site"] {
            assert_eq!(check("/f00d/", &[HOST, ("sec-fetch-site", site)]), Err(Refusal::Origin));
        }
    }

    #[test]
    fn each_start_has_a_long_token_of_its_own() {
        let [one, other] = [(); 2].map(|()| Guard::new(1).unwrap().token);
        assert!(one != other && one.len() == 32);
    }
}
