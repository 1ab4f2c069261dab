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
use hangar_controller_kit::Trigger;
use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{Operation, Stage},
};
use hangar_host_protocol::{
    Cleaning, Installation, REPORT_PATH, Report, TASK_PATH, Task, disks::Sharing, pin,
};
use jiff::{SignedDuration, Timestamp};
use tracing::Instrument;

use super::{Ticket, TicketScope, unavailable};
use crate::host::{
    HostController,
    api::is_conflict,
    data,
    reconciler::MAX_CONFLICT_RETRIES,
    registry::{HostHandle, HostSummary},
    state_machine::agent::{self, AgentTask},
};

const MAX_REPORT_BYTES: usize = 1 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const PROGRESS_INTERVAL: SignedDuration = SignedDuration::from_secs(10);
/// Tells an agent to stop work.
const OPERATION_OVER: StatusCode = StatusCode::UNAUTHORIZED;

pub(super) fn routes() -> Router<Arc<HostController>> {
    Router::new()
        .route(TASK_PATH, get(task))
        .route(REPORT_PATH, post(report))
        .layer(from_fn(close_after_response))
}

/// Limits a request's time, and closes its connection. Agents call seldom, and a thousand idle TLS
/// connections would take more memory than everything else.
async fn close_after_response(request: Request, next: Next) -> Response {
    let answer = tokio::time::timeout(REQUEST_TIMEOUT, next.run(request)).await;
    let mut response = answer.unwrap_or(StatusCode::REQUEST_TIMEOUT.into_response());
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    response
}

async fn task(
    State(controller): State<Arc<HostController>>,
    headers: HeaderMap,
) -> Result<Response, StatusCode> {
    let (handle, ticket) = controller.authenticate(&headers)?;
    let host = controller.read_current(&handle, ticket).await?;
    if agent::operation(&host).is_some_and(has_ended) {
        return Err(OPERATION_OVER);
    }
    let sharing = || Sharing {
        other_hosts: controller.registry.shared_disks(&HostSummary::of(&host)),
        ..Sharing::of(&host)
    };
    let cleaning = || Cleaning { inspected: agent::inspected_disks(&host), sharing: sharing() };
    let task = match agent::task(&host).ok_or(StatusCode::NO_CONTENT)? {
        AgentTask::Inspect => Task::Inspect,
        AgentTask::Clean => Task::Clean(cleaning()),
        AgentTask::Erase => Task::Erase(cleaning()),
        AgentTask::Write(image, hints) => {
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
    let mut session = handle.session.lock();
    if !session.heartbeat.has_called {
        session.record_heartbeat();
    }
    Ok(Json(task).into_response())
}

async fn report(
    State(controller): State<Arc<HostController>>,
    headers: HeaderMap,
    body: Body,
) -> Result<(), StatusCode> {
    let (handle, ticket) = controller.authenticate(&headers)?;
    let body = to_bytes(body, MAX_REPORT_BYTES).await.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?;
    let report = match serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)? {
        Report::Failed { message } => {
            Report::Failed { message: controller.server.tickets.scrub(ticket, message) }
        }
        report => report,
    };
    if report.progress().is_some_and(|bytes| !note_progress(&handle, ticket, bytes)) {
        return Ok(());
    }
    let is_final = report.progress().is_none();
    for _ in 0..=MAX_CONFLICT_RETRIES {
        let host = controller.read_current(&handle, ticket).await?;
        if host.is_paused() {
            return if is_final { Err(StatusCode::SERVICE_UNAVAILABLE) } else { Ok(()) };
        }
        let Some(status) = agent::record(&host, report.clone(), &controller.plan_context(&host))
        else {
            return Ok(());
        };
        if is_final {
            let mut session = handle.session.lock();
            session.record_heartbeat();
            // The next task's first progress is to be written at once.
            session.progress_recorded = None;
        }
        match controller.write_status(host, status).instrument(handle.span()).await {
            Err(error) if is_conflict(&error) => {}
            Err(error) => return Err(unavailable(error)),
            Ok(_) => {
                // The queue damps changes to a status alone, and the next step should not wait for that.
                if is_final {
                    controller.registry.enqueue(&handle, Trigger::Progress);
                }
                return Ok(());
            }
        }
    }
    Err(unavailable("each write of a host's status is answered with a conflict"))
}

/// Notes the agent's progress, and says whether it is time to write it to the status.
fn note_progress(handle: &HostHandle, ticket: Ticket, bytes: u64) -> bool {
    let mut session = handle.session.lock();
    let now = Timestamp::now();
    if !session.is_of(ticket.operation) {
        return true;
    }
    if std::mem::replace(&mut session.bytes_done, bytes) != bytes {
        session.record_heartbeat();
    }
    let is_due =
        session.progress_recorded.is_none_or(|at| now.duration_since(at) >= PROGRESS_INTERVAL);
    if is_due {
        session.progress_recorded = Some(now);
    }
    is_due
}

fn has_ended(operation: &Operation) -> bool {
    matches!(operation.stage, Stage::Succeeded | Stage::Abandoned)
}

impl HostController {
    fn authenticate<'a>(
        &self,
        headers: &'a HeaderMap,
    ) -> Result<(Arc<HostHandle>, Ticket<'a>), StatusCode> {
        let authenticated = || {
            let token =
                headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?;
            let ticket = self.server.tickets.check(TicketScope::Agent, token)?;
            Some((self.registry.handle(ticket.uid)?, ticket))
        };
        authenticated().ok_or(OPERATION_OVER)
    }

    /// The host, if it is still in the ticket's operation.
    async fn read_current(
        &self,
        handle: &HostHandle,
        ticket: Ticket<'_>,
    ) -> Result<BareMetalHost, StatusCode> {
        let host = self.read(handle).await.map_err(unavailable)?;
        let is_current =
            |host: &_| agent::operation(host).is_some_and(|it| it.id == ticket.operation);
        host.filter(is_current).ok_or(OPERATION_OVER)
    }
}
