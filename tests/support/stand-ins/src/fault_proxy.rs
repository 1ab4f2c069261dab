//! A proxy between one controller and its API server, which makes the faults that a seed decides.

use std::{
    collections::BTreeMap,
    future::pending,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use axum::{
    Json, Router,
    body::{Body, Bytes, to_bytes},
    extract::{Request, State},
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use reqwest::{Certificate, Client};
use serde_json::{Value, json};
use tokio::{net::TcpListener, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::front::forward;

const LONGEST_DELAY: Duration = Duration::from_millis(800);

/// A fault between a controller and its API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// The write takes effect, and the controller is to be killed before it hears so.
    Death,
    /// The call takes effect, and its response is lost.
    LostAnswer,
    /// The call is refused with 409.
    Conflict,
    /// The call is refused with 429.
    TooManyRequests,
    /// The call is refused with 500.
    ServerError,
    /// A watch event arrives late.
    DelayedEvent,
    /// A watch's connection breaks.
    BrokenWatch,
    /// Events go missing, and then the watch expires.
    DroppedEvents,
}

/// The faults to inject, and how often.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Seeds the random choice of the calls and events that fail.
    pub seed: u64,
    /// Each happens to one call or event in so many.
    pub faults: Vec<(Fault, u32)>,
    /// The first write that is a [`Fault::Death`], and how many more it is to each next one.
    pub deaths: Option<(u64, u64)>,
}

/// It serves plain HTTP on loopback, until it is dropped.
pub struct FaultProxy {
    /// The address that the controller is to use as its API server.
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<io::Result<()>>,
}

struct Shared {
    client: Client,
    origin: String,
    /// Added to the name of a lease, which gives the controller one of its own.
    lease_suffix: &'static str,
    picker: Mutex<FaultPicker>,
}

#[derive(Default)]
struct FaultPicker {
    plan: Plan,
    random: fastrand::Rng,
    writes: u64,
    /// Nothing more gets through, once the last write is under way.
    is_dying: bool,
    under_way: usize,
    tally: BTreeMap<Fault, u32>,
}

impl FaultProxy {
    /// A rival's controller leads whoever else does.
    pub async fn start(origin: &str, authority: &[u8], is_rival: bool) -> Result<Self> {
        let roots = Certificate::from_pem_bundle(authority)?;
        let shared = Arc::new(Shared {
            client: Client::builder().no_proxy().tls_certs_only(roots).build()?,
            origin: origin.into(),
            lease_suffix: if is_rival { "-rival" } else { "" },
            picker: Mutex::default(),
        });
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, routes) = (listener.local_addr()?, Router::new().fallback(relay));
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let server = axum::serve(listener, routes.with_state(Arc::clone(&shared)));
        Ok(Self {
            address,
            shared,
            _server: AbortOnDropHandle::new(tokio::spawn(server.into_future())),
        })
    }

    /// Writes are counted from here.
    pub fn follow(&self, plan: Plan) {
        let mut picker = self.shared.picker.lock();
        (picker.random, picker.writes) = (fastrand::Rng::with_seed(plan.seed), 0);
        picker.plan = plan;
    }

    /// If the controller's time has come, calls `kill`, and lets its successor through.
    pub fn execute(&self, kill: impl FnOnce() -> Result<()>) -> Result<()> {
        let has_come = |picker: &FaultPicker| picker.is_dying && picker.under_way == 0;
        if has_come(&self.shared.picker.lock()) {
            kill()?;
            self.shared.picker.lock().is_dying = false;
        }
        Ok(())
    }

    /// How often each fault has happened.
    pub fn tally(&self) -> BTreeMap<Fault, u32> {
        self.shared.picker.lock().tally.clone()
    }
}

impl FaultPicker {
    fn roll(&mut self, possible: &[Fault]) -> Option<Fault> {
        let mut planned = self.plan.faults.iter().filter(|(fault, _)| possible.contains(fault));
        let (fault, _) = *planned.find(|(_, one_in)| self.random.u32(..one_in) == 0)?;
        *self.tally.entry(fault).or_default() += 1;
        Some(fault)
    }

    fn handling(&mut self, is_write: bool) -> Option<Fault> {
        use Fault::{Conflict, Death, LostAnswer, ServerError, TooManyRequests};

        if !is_write {
            return self.roll(&[LostAnswer, TooManyRequests, ServerError]);
        }
        self.writes += 1;
        let is_last = |(first, step)| self.writes.checked_sub(first).is_some_and(|n| n % step == 0);
        if self.plan.deaths.is_some_and(is_last) {
            self.is_dying = true;
            *self.tally.entry(Death).or_default() += 1;
            return Some(Death);
        }
        self.roll(&[LostAnswer, Conflict, TooManyRequests, ServerError])
    }
}

async fn relay(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    if request.uri().path().contains("/leases") {
        return shared.relay_lease(request).await.unwrap_or_else(|_| refuse(500, "InternalError"));
    }
    let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
    let handling = {
        let mut picker = shared.picker.lock();
        (!picker.is_dying).then(|| {
            picker.under_way += 1;
            picker.handling(request.method() != Method::GET)
        })
    };
    let Some(handling) = handling else { return pending().await };
    let call = UnderWay(&shared);
    let answer = forward(&shared.client, &shared.origin, request);
    match handling {
        Some(Fault::Conflict) => refuse(409, "Conflict"),
        Some(Fault::TooManyRequests) => refuse(429, "TooManyRequests"),
        Some(Fault::ServerError) => refuse(500, "InternalError"),
        Some(Fault::LostAnswer) => {
            answer.await;
            Body::from_stream(stream::iter([broken()])).into_response()
        }
        Some(_) => {
            answer.await;
            drop(call);
            pending().await
        }
        None if is_watch => answer.await.map(|events| disturb(events, Arc::clone(&shared))),
        None => answer.await,
    }
}

/// Counts a call until it has landed, or its caller has given up.
struct UnderWay<'a>(&'a Shared);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.picker.lock().under_way -= 1;
    }
}

impl Shared {
    async fn relay_lease(&self, request: Request) -> Result<Response> {
        let ((mut head, body), suffix) = (request.into_parts(), self.lease_suffix);
        let renamed = |name: &str| format!("{}{suffix}", name.trim_end_matches("-rival"));
        if !head.uri.path().ends_with("/leases") {
            let query = head.uri.query().unwrap_or_default();
            head.uri = format!("{}?{query}", renamed(head.uri.path())).parse()?;
        }
        let mut body = to_bytes(body, usize::MAX).await?;
        if let Ok(mut lease) = serde_json::from_slice::<Value>(&body)
            && let Some(Value::String(name)) = lease.pointer_mut("/metadata/name")
        {
            *name = renamed(name);
            body = lease.to_string().into();
            head.headers.remove(header::CONTENT_LENGTH);
        }
        Ok(forward(&self.client, &self.origin, Request::from_parts(head, body.into())).await)
    }
}

fn disturb(events: Body, shared: Arc<Shared>) -> Body {
    use Fault::{BrokenWatch, DelayedEvent, DroppedEvents};

    let start = Some((events.into_data_stream(), shared, true));
    Body::from_stream(stream::unfold(start, async |state| {
        let (mut events, shared, is_between_events) = state?;
        let bytes = events.next().await?.ok()?;
        let (fault, delay) = {
            let mut picker = shared.picker.lock();
            let possible = [DelayedEvent, BrokenWatch, DroppedEvents];
            let fault = is_between_events.then(|| picker.roll(&possible)).flatten();
            (fault, LONGEST_DELAY.mul_f32(picker.random.f32()))
        };
        if fault.is_some() {
            sleep(delay).await;
        }
        let expired = json!({ "type": "ERROR", "object": status(410, "Expired") });
        let is_whole = bytes.ends_with(b"\n");
        Some(match fault {
            Some(BrokenWatch) => (broken(), None),
            Some(DroppedEvents) => (Ok(format!("{expired}\n").into()), None),
            _ => (Ok(bytes), Some((events, shared, is_whole))),
        })
    }))
}

fn broken() -> io::Result<Bytes> {
    Err(io::Error::other("the connection is broken on purpose"))
}

fn status(code: u16, reason: &str) -> Value {
    json!({
        "kind": "Status", "apiVersion": "v1", "status": "Failure",
        "code": code, "reason": reason, "message": format!("an injected {code}"),
    })
}

fn refuse(code: u16, reason: &str) -> Response {
    (StatusCode::from_u16(code).unwrap_or_default(), Json(status(code, reason))).into_response()
}
