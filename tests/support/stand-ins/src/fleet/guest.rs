//! A hosted cluster's API and etcd, under the certificates that Hangar made for them.

use std::{
    net::Ipv4Addr,
    sync::{Arc, OnceLock},
};

use anyhow::Result;
use axum::{
    Json, Router,
    body::Body,
    extract::{Request, State},
    http::{Response, StatusCode},
    routing::{any, get, post},
};
use hangar_blueprint::{
    component::{API_PORT, EtcdMember},
    record::Record,
};
use kube::Client;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Objects, api,
    serve::{serve, tls},
};

const ETCD_PORT: u16 = 2379;

/// The simulated control plane of one hosted cluster.
pub struct Guest {
    /// The objects that its API serves.
    pub objects: Arc<Objects>,
    pub(super) address: Ipv4Addr,
    silence: CancellationToken,
    version: Arc<Mutex<String>>,
    real: OnceLock<Client>,
    api: Mutex<Option<AbortOnDropHandle<()>>>,
    etcd: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Guest {
    pub(super) fn new(address: Ipv4Addr) -> Arc<Self> {
        let (objects, silence, version, real, api, etcd) = Default::default();
        Arc::new(Self { objects, address, silence, version, real, api, etcd })
    }

    /// From now on nothing that is sent to it is answered.
    pub fn cut_off(&self) {
        self.silence.cancel();
    }

    /// Has a real API server answer in place of the simulated one, which must not have started.
    /// No kubelet joins it.
    pub fn relay_to(&self, server: Client) {
        self.real.get_or_init(|| server);
    }

    pub(super) async fn run_api(&self, record: &Record, version: &str) -> Result<()> {
        *self.version.lock() = format!("v{}", version.trim_start_matches('v'));
        if self.api.lock().is_some() {
            return Ok(());
        }
        let version = Arc::clone(&self.version);
        let version = async move || Json(json!({ "gitVersion": *version.lock() }));
        let routes = Router::new().route("/version", get(version));
        let routes = match self.real.get() {
            Some(server) => routes.fallback_service(any(relay).with_state(server.clone())),
            None => routes.fallback_service(any(api::answer).with_state(Arc::clone(&self.objects))),
        };
        let tls = tls(&record.leaves.api_server, Some(&record.trusted(|all| &all.client)))?;
        let listener = TcpListener::bind((self.address, API_PORT)).await?;
        *self.api.lock() = Some(serve(listener, tls, routes, self.silence.clone()));
        Ok(())
    }

    /// A sound etcd of one member.
    pub(super) async fn run_etcd(&self, record: &Record, member: &EtcdMember) -> Result<()> {
        if self.etcd.lock().is_some() {
            return Ok(());
        }
        let status = json!({
            "header": { "member_id": "1", "revision": "1" },
            "leader": "1", "dbSize": "4194304", "dbSizeInUse": "4194304",
        });
        let (peer, client) = (member.peer_url(), member.client_url());
        let members =
            json!({ "members": [{ "ID": "1", "peerURLs": [peer], "clientURLs": [client] }] });
        let routes = Router::new()
            .route("/v3/maintenance/status", post(Json(status)))
            .route("/v3/cluster/member/list", post(Json(members)));
        let tls = tls(&record.leaves.etcd_member, Some(&record.trusted(|all| &all.etcd)))?;
        let listener = TcpListener::bind((self.address, ETCD_PORT)).await?;
        *self.etcd.lock() = Some(serve(listener, tls, routes, self.silence.clone()));
        Ok(())
    }

    /// Its data goes with it.
    pub(super) fn stop(&self) {
        [&self.api, &self.etcd].iter().for_each(|server| drop(server.lock().take()));
        self.objects.clear();
    }
}

async fn relay(State(server): State<Client>, call: Request) -> Result<Response<Body>, StatusCode> {
    let (head, body) = call.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.or(Err(StatusCode::BAD_REQUEST))?;
    let mut call = Request::new(body.into());
    *call.uri_mut() = head.uri.path_and_query().cloned().ok_or(StatusCode::BAD_REQUEST)?.into();
    (*call.method_mut(), *call.headers_mut()) = (head.method, head.headers);
    Ok(server.send(call).await.or(Err(StatusCode::BAD_GATEWAY))?.map(Body::new))
}
