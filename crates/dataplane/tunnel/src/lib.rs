//! Carries an API server's connections to its workers, over links that the workers open.
//!
//! ```text
//! kube-apiserver ── HTTP CONNECT ──▶ Server ◀── one link, a stream per connection ── Agent ──▶ kubelet
//! ```
//!
//! Both hops are mutual TLS. Every [`Agent`] keeps a link to every replica of the [`Server`], so
//! an API server may call any of them. Nothing here knows the Kubernetes API.

mod agent;
pub mod daemon;
mod endpoint;
mod link;
mod server;
mod splice;
#[cfg(test)]
mod tests;
mod tls;

use std::{io, path::PathBuf};

pub use rustls::pki_types::ServerName;

pub use crate::{
    agent::Agent,
    endpoint::{Endpoint, Guard},
    server::{Door, Node, Nodes, Server, Settings},
};

/// Why a server cannot start, or a link has ended. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not HOST:PORT; write it like api.example.com:6443 or [2001:db8::1]:6443")]
    Endpoint(String),
    #[error("cannot read {path}: {cause}; check the pod's volumes")]
    File { path: PathBuf, cause: io::Error },
    /// The parser's own message may quote the key.
    #[error("a certificate or key is not PEM")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error("a certificate cannot be used: {0}")]
    Tls(#[from] rustls::Error),
    #[error("an authority cannot be used: {0}")]
    Authority(#[from] rustls::server::VerifierBuilderError),
    #[error(transparent)]
    Pki(#[from] hangar_pki::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the link broke: {0}")]
    Link(#[from] h2::Error),
    #[error("cannot write a request: {0}")]
    Request(#[from] http::Error),
    #[error("the other end did not answer in time")]
    Silent(#[from] tokio::time::error::Elapsed),
    #[error("the certificate is not a kubelet's")]
    NotANode,
    #[error("the cluster has no Node {0}")]
    UnknownNode(String),
    #[error("the tunnel sent no greeting; it admits only Nodes that are registered")]
    NotGreeted,
}
