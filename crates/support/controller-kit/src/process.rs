//! The life of a controller's process.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{Router, extract::State, http::StatusCode, response::IntoResponse, routing::get};
use k8s_openapi::{
    api::core::v1::ObjectReference,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client, Config};
use prometheus_client::{collector::Collector, encoding::text::encode};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{client, crds, events, leader, metrics::Metrics};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Why a controller's process has to exit.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The health port cannot be bound.
    #[error("cannot serve health and metrics: choose another --health-address")]
    Listen(#[source] std::io::Error),
    /// A call failed while the process was starting.
    #[error("cannot use the management cluster")]
    Api(#[from] kube::Error),
    /// The CRDs could not be waited for.
    #[error("cannot watch the custom resource definitions")]
    Watch(#[from] kube::runtime::wait::Error),
    /// The Lease could not be set up.
    #[error("cannot take part in leader election")]
    Election(#[from] kube_lease_manager::LeaseManagerError),
    /// Another replica may be leading by now.
    #[error("lost the leader's lease; stopping so that two leaders never act at once")]
    LeaseLost,
}

/// What every reconciler in a process shares.
#[derive(Clone)]
pub struct Context {
    /// For the management cluster.
    pub client: Client,
    /// Cancelled when the process is told to stop.
    pub shutdown: CancellationToken,
    /// Apart from the other, so that a renewal waits behind no call.
    pub(crate) leases: Client,
    pub(crate) role: &'static str,
    pub(crate) instance: String,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) events: Arc<events::Recent>,
}

impl Context {
    /// Objects of one kind in a namespace of the management cluster.
    pub fn api<K>(&self, namespace: &str) -> Api<K>
    where
        K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
    {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub(crate) fn lease(&self) -> String {
        format!("hangar-{}", self.role)
    }
}

/// A process that serves `/healthz`, `/readyz` and `/metrics`.
pub struct Process {
    context: Context,
    is_ready: Arc<AtomicBool>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Process {
    /// `instance` is this pod's name, and the default namespace of `config` is this pod's.
    pub async fn start(
        config: &Config,
        role: &'static str,
        instance: String,
        addresses: &[SocketAddr],
        shutdown: CancellationToken,
    ) -> Result<Self, Error> {
        let metrics = Arc::new(Metrics::new());
        let is_ready = Arc::new(AtomicBool::new(false));
        let listener = TcpListener::bind(addresses).await.map_err(Error::Listen)?;
        let server = axum::serve(listener, routes(Arc::clone(&metrics), Arc::clone(&is_ready)));

        let [client, leases] = [client::bounded(config)?, client::bounded(config)?];
        let events = Arc::default();
        Ok(Self {
            context: Context { client, leases, shutdown, role, instance, metrics, events },
            is_ready,
            _server: AbortOnDropHandle::new(tokio::spawn(server.into_future())),
        })
    }

    /// What to give to the process's reconcilers.
    pub fn context(&self) -> Context {
        self.context.clone()
    }

    /// Adds a role's own metrics to `/metrics`.
    pub fn collect(&self, collector: impl Collector) {
        self.context.metrics.registry.lock().register_collector(Box::new(collector));
    }

    /// For a role whose every replica works. One with a leader is active once it leads.
    pub fn set_active(&self) {
        self.context.note_active();
        self.set_ready();
    }

    fn set_ready(&self) {
        self.is_ready.store(true, Ordering::Relaxed);
    }

    /// Installs the CRDs in `needed`, and runs `controller` while this process leads. Where
    /// another operator owns one of them, it stays off until that one has gone.
    pub async fn run_controller(
        &self,
        needed: Vec<CustomResourceDefinition>,
        controller: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        if !self.stand_aside(&needed).await? {
            return Ok(());
        }
        crds::install(&Api::all(self.context.client.clone()), &needed).await?;
        // Their schemas take megabytes.
        drop(needed);
        // A standby is ready too, or a rollout would wait for ever on the old leader's lease.
        self.set_ready();
        leader::lead(&self.context, controller).await
    }

    /// Waits while another operator owns one of `needed`. False means that shutdown came first.
    pub async fn stand_aside(&self, needed: &[CustomResourceDefinition]) -> Result<bool, Error> {
        let api = Api::all(self.context.client.clone());
        while let Some(name) = crds::first_foreign(&api, needed).await? {
            let note = format!(
                "{} stays off: the CustomResourceDefinition {name} was installed by another \
                 operator, such as HyperShift. It starts by itself once that definition is gone",
                self.context.role
            );
            self.context.warning(&self.pod(), "ForeignDefinition", &note).await;
            self.set_ready();
            let freed = crds::until_not_foreign(&api, &name);
            if self.context.shutdown.run_until_cancelled(freed).await.transpose()?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn pod(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: Some(self.context.client.default_namespace().into()),
            name: Some(self.context.instance.clone()),
            ..ObjectReference::default()
        }
    }
}

fn routes(metrics: Arc<Metrics>, is_ready: Arc<AtomicBool>) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness).with_state(is_ready))
        .route("/metrics", get(scrape).with_state(metrics))
}

async fn readiness(State(is_ready): State<Arc<AtomicBool>>) -> (StatusCode, &'static str) {
    if is_ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "starting\n")
    }
}

async fn scrape(State(metrics): State<Arc<Metrics>>) -> Result<impl IntoResponse, StatusCode> {
    let mut text = String::new();
    encode(&mut text, &metrics.registry.lock()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([("content-type", OPEN_METRICS)], text))
}
