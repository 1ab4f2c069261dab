//! The API that agents call. Each answer is based on a fresh read of the host.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{Operation, Stage},
};
use hangar_host_protocol::{
    Cleaning, Installation, REPORT_PATH, Report, TASK_PATH, Task, disks::Sharing, pin,
};
use jiff::{SignedDuration, Timestamp};
use tracing::Instrument;

use super::{Door, Ticket, unavailable};
use crate::host::{
    Controller,
    api::is_superseded,
    data,
    reconciler::CONFLICTS,
    registry::{Seat, Summary},
    state_machine::agent::{self, Duty},
};

const MAX_REPORT: usize = 1 << 20;
const DEADLINE: Duration = Duration::from_secs(30);
const PROGRESS_EVERY: SignedDuration = SignedDuration::from_secs(10);
/// Tells an agent to stop work.
const OVER: StatusCode = StatusCode::UNAUTHORIZED;

pub(super) fn routes() -> Router<Arc<Controller>> {
    Router::new().route(TASK_PATH, get(task)).route(REPORT_PATH, post(report)).layer(from_fn(once))
}

/// Limits a request's time, and closes its connection. Agents call seldom, and a thousand idle TLS
/// connections would take more memory than everything else.
async fn once(request: Request, next: Next) -> Response {
    let answer = tokio::time::timeout(DEADLINE, next.run(request)).await;
    let mut response = answer.unwrap_or(StatusCode::REQUEST_TIMEOUT.into_response());
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    response
}

async fn task(
    State(controller): State<Arc<Controller>>,
    headers: HeaderMap,
) -> Result<Response, StatusCode> {
    let (seat, ticket) = controller.admit(&headers)?;
    let host = controller.current(&seat, ticket).await?;
    if agent::operation(&host).is_some_and(has_ended) {
        return Err(OVER);
    }
    let sharing = || Sharing {
        other_hosts: controller.fleet.sharers(&Summary::of(&host)),
        ..Sharing::of(&host)
    };
    let cleaning = || Cleaning { inspected: agent::inspected_disks(&host), sharing: sharing() };
    let task = match agent::duty(&host).ok_or(StatusCode::NO_CONTENT)? {
        Duty::Inspect => Task::Inspect,
        Duty::Clean => Task::Clean(cleaning()),
        Duty::Erase => Task::Erase(cleaning()),
        Duty::Write(image, hints) => {
            let config_drive = data::config_drive(&controller.context, &host).await;
            let config_drive = config_drive.map_err(unavailable)?;
            let image = image.clone();
            let hints = hints.cloned();
            let keeps_data = pin::keeps_data(&host);
            let sharing = sharing();
            Task::Write(Box::new(Installation { image, hints, keeps_data, sharing, config_drive }))
        }
    };
    // Only the first call counts as a heartbeat: an agent that keeps asking makes no progress.
    let mut visit = seat.visit.lock();
    if !visit.heard.has_called {
        visit.hear();
    }
    Ok(Json(task).into_response())
}

async fn report(
    State(controller): State<Arc<Controller>>,
    headers: HeaderMap,
    body: Body,
) -> Result<(), StatusCode> {
    let (seat, ticket) = controller.admit(&headers)?;
    let body = to_bytes(body, MAX_REPORT).await.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?;
    let report = match serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)? {
        Report::Failed { message } => {
            Report::Failed { message: controller.server.tickets.scrub(ticket, message) }
        }
        report => report,
    };
    if report.progress().is_some_and(|bytes| !is_news(&seat, ticket, bytes)) {
        return Ok(());
    }
    let is_final = report.progress().is_none();
    for _ in 0..=CONFLICTS {
        let host = controller.current(&seat, ticket).await?;
        if host.is_paused() {
            return if is_final { Err(StatusCode::SERVICE_UNAVAILABLE) } else { Ok(()) };
        }
        let Some(status) = agent::record(&host, report.clone(), &controller.moment(&host)) else {
            return Ok(());
        };
        if is_final {
            let mut visit = seat.visit.lock();
            visit.hear();
            // The next task's first progress is to be written at once.
            visit.progress_recorded = None;
        }
        match controller.write_status(host, status).instrument(seat.span()).await {
            Err(error) if is_superseded(&error) => {}
            written => return written.map(drop).map_err(unavailable),
        }
    }
    Err(unavailable("each write of a host's status is answered with a conflict"))
}

/// Notes the agent's progress, and says whether it is time to write it to the status.
fn is_news(seat: &Seat, ticket: Ticket, bytes: u64) -> bool {
    let mut visit = seat.visit.lock();
    let now = Timestamp::now();
    if !visit.is_of(ticket.operation) {
        return true;
    }
    if std::mem::replace(&mut visit.bytes_done, bytes) != bytes {
        visit.hear();
    }
    let is_due = visit.progress_recorded.is_none_or(|at| now.duration_since(at) >= PROGRESS_EVERY);
    if is_due {
        visit.progress_recorded = Some(now);
    }
    is_due
}

fn has_ended(operation: &Operation) -> bool {
    matches!(operation.stage, Stage::Succeeded | Stage::Abandoned)
}

impl Controller {
    fn admit<'a>(&self, headers: &'a HeaderMap) -> Result<(Arc<Seat>, Ticket<'a>), StatusCode> {
        let admitted = || {
            let token =
                headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?;
            let ticket = self.server.tickets.check(Door::Agent, token)?;
            Some((self.fleet.seat(ticket.uid)?, ticket))
        };
        admitted().ok_or(OVER)
    }

    /// The host, if it is still in the ticket's operation.
    async fn current(&self, seat: &Seat, ticket: Ticket<'_>) -> Result<BareMetalHost, StatusCode> {
        let host = self.read(seat).await.map_err(unavailable)?;
        let is_current =
            |host: &_| agent::operation(host).is_some_and(|it| it.id == ticket.operation);
        host.filter(is_current).ok_or(OVER)
    }
}
