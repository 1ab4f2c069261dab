//! Serves each host's ISO to its BMC.

use std::{ops::Range, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::{Path, State},
    http::{HeaderMap, Method, StatusCode, header},
    response::Response,
    routing::get,
};
use hangar_crds::{BareMetalHost, bare_metal_host::Operation};
use hangar_host_protocol::{BootConfig, SlotError};

use super::{Ticket, TicketScope, UnusableIso, unavailable};
use crate::host::{
    HostController,
    data::{self, DataError},
    state_machine::agent,
};

/// Why a host's agent cannot be booted.
#[derive(Debug, thiserror::Error)]
pub(in crate::host) enum BootConfigError {
    #[error(transparent)]
    Iso(#[from] UnusableIso),
    #[error(transparent)]
    Data(#[from] DataError),
    #[error("{0}: shorten the agent's network data")]
    TooLarge(#[from] SlotError),
}

pub(super) fn routes() -> Router<Arc<HostController>> {
    Router::new().route("/media/{*file}", get(send))
}

async fn send(
    State(controller): State<Arc<HostController>>,
    Path(file): Path<String>,
    method: Method,
    headers: HeaderMap,
) -> Result<Response, StatusCode> {
    let server = &controller.server;
    let ticket =
        file.strip_suffix(".iso").and_then(|it| server.tickets.check(TicketScope::Media, it));
    let boot = controller.boot_config_for(ticket.ok_or(StatusCode::NOT_FOUND)?).await?;
    let iso = server.iso.clone().map_err(unavailable)?;

    let asked = headers.get(header::RANGE).and_then(|value| value.to_str().ok());
    let size = iso.size;
    let response = Response::builder().header(header::ACCEPT_RANGES, "bytes");
    let (response, range) = match asked.and_then(|asked| parse_range(asked, size)) {
        None => (response, 0..size),
        Some(range) if range.is_empty() => {
            let response = response.status(StatusCode::RANGE_NOT_SATISFIABLE);
            (response.header(header::CONTENT_RANGE, format!("bytes */{size}")), 0..0)
        }
        Some(range) => {
            let sent = format!("bytes {}-{}/{size}", range.start, range.end - 1);
            (
                response.status(StatusCode::PARTIAL_CONTENT).header(header::CONTENT_RANGE, sent),
                range,
            )
        }
    };
    let response = response
        .header(header::CONTENT_TYPE, "application/octet-stream")
        .header(header::CONTENT_LENGTH, range.end - range.start);
    let body = match method {
        Method::HEAD => Body::empty(),
        _ => Body::from_stream(iso.stream(range, boot)),
    };
    response.body(body).map_err(unavailable)
}

/// None unless the header is one well-formed range. The whole file is sent then.
fn parse_range(header: &str, size: u64) -> Option<Range<u64>> {
    let number = |text: &str| text.parse::<u64>().ok();
    match header.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", length) => Some(size.saturating_sub(number(length)?)..size),
        (first, "") => Some(number(first)?..size),
        (first, last) => {
            let first = number(first)?;
            let last = number(last)?;
            (first <= last).then(|| first..last.saturating_add(1).min(size))
        }
    }
}

impl HostController {
    async fn boot_config_for(&self, ticket: Ticket<'_>) -> Result<Arc<BootConfig>, StatusCode> {
        let handle = self.registry.handle(ticket.uid).ok_or(StatusCode::NOT_FOUND)?;
        let remembered = {
            let session = handle.session.lock();
            session.boot.clone().filter(|_| session.is_of(ticket.operation))
        };
        if let Some(boot) = remembered {
            return Ok(boot);
        }
        let host = self.read(&handle).await.map_err(unavailable)?.ok_or(StatusCode::NOT_FOUND)?;
        let operation = agent::operation(&host).filter(|it| it.id == ticket.operation);
        let boot = self.boot_config(&host, operation.ok_or(StatusCode::NOT_FOUND)?).await;
        let boot = Arc::new(boot.map_err(unavailable)?);
        let mut session = handle.session.lock();
        Ok(if session.is_of(ticket.operation) {
            Arc::clone(session.boot.get_or_insert(boot))
        } else {
            boot
        })
    }

    pub(in crate::host) async fn boot_config(
        &self,
        host: &BareMetalHost,
        operation: &Operation,
    ) -> Result<BootConfig, BootConfigError> {
        let server = &self.server;
        let ticket = Ticket::of(host, operation);
        server.iso.as_ref().map_err(UnusableIso::clone)?;
        let network_data = data::agent_network(&self.context, host).await?;
        let boot = BootConfig {
            servers: server.agent_addresses.clone(),
            authority: server.identity.lock().ca.clone(),
            token: server.tickets.issue(TicketScope::Agent, ticket),
            boot_mac_address: host.spec.boot_mac_address.clone().filter(|mac| !mac.is_empty()),
            network_data,
            not_before: operation.start.0.as_second(),
        };
        boot.to_slot()?;
        Ok(boot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_follow_http() {
        for (header, expected) in [
            ("bytes=0-0", Some(0..1)),
            ("bytes=10-", Some(10..100)),
            ("bytes=-10", Some(90..100)),
            ("bytes=-1000", Some(0..100)),
            ("bytes=90-18446744073709551615", Some(90..100)),
            ("bytes=100-", Some(100..100)),
            ("bytes=-0", Some(100..100)),
            ("bytes=5-4", None),
            ("bytes=0-1,5-6", None),
            ("bytes=-", None),
            ("lines=0-1", None),
        ] {
            assert_eq!(parse_range(header, 100), expected, "{header}");
        }
        assert!(parse_range("bytes=200-300", 100).unwrap().is_empty());
    }
}
