//! The web console that `hcp console` serves on loopback, with the user's own rights.
//!
//! ```text
//! browser ──▶ guard ─┬▶ assets
//!                    ├▶ live ◀── watches ◀── management cluster
//!                    └▶ api ──▶ Actions, which hcp does as its commands would
//! ```
//!
//! [`view`] works out the state of clusters and pools, for these pages and for hcp's own output.

mod actions;
mod api;
mod assets;
mod form;
mod guard;
mod live;
mod name;
pub mod view;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use axum::{Json, Router, middleware, routing::get};
use kube::Client;
use serde::Serialize;
use tokio::net::TcpListener;

pub use self::actions::{Actions, Failure, Note, Order, Plan, Rendering, Size, Upgrade};
use self::guard::Guard;

/// Why the console cannot start, or has stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// This address could not be bound.
    #[error("cannot listen on {0}: choose another port")]
    Listen(SocketAddr, #[source] io::Error),
    /// The access token could not be generated.
    #[error("the system gave no random numbers for the token")]
    Token,
    /// The HTTP server failed.
    #[error("the console stopped")]
    Serve(#[source] io::Error),
}

/// What the pages are told when they start.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    /// The management cluster's address.
    pub server: String,
    /// The namespace to show first. None means all.
    pub namespace: Option<String>,
    /// Where a new cluster goes, unless the user says otherwise.
    pub usual_namespace: String,
}

/// A console that has its port and its access token, and is not yet serving.
pub struct Console {
    listener: TcpListener,
    guard: Guard,
}

impl Console {
    /// Listens on 127.0.0.1. Port 0 is any that is free.
    pub async fn bind(port: u16) -> Result<Self, Error> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let failed = |error| Error::Listen(address, error);
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let guard = Guard::new(listener.local_addr().map_err(failed)?.port())?;
        Ok(Self { listener, guard })
    }

    /// The address to open. It holds the token, so whoever has it has the user's rights.
    pub fn url(&self) -> String {
        self.guard.url()
    }

    /// Serves until dropped. Pages are read through `client`, and changes are made through
    /// `actions`.
    pub async fn serve(
        self,
        session: Session,
        client: Client,
        actions: impl Actions + 'static,
    ) -> Result<(), Error> {
        let api = api::routes(Arc::new(actions))
            .merge(live::routes(client))
            .route("/session", get(move || std::future::ready(Json(session.clone()))));
        let routes = Router::new()
            .nest("/{token}/api", api)
            .fallback(get(assets::serve))
            .layer(middleware::from_fn_with_state(Arc::new(self.guard), guard::enforce));
        axum::serve(self.listener, routes).await.map_err(Error::Serve)
    }
}
