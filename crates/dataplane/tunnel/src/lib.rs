//! Carries an API server's connections to its workers, over links that the workers open.
//!
//! ```text
//! kube-apiserver ── HTTP CONNECT ──▶ Server ◀── one link, a stream per connection ── Agent ──▶ kubelet
//! ```
//!
//! Both hops are mutual TLS. Every [`Agent`] keeps a link to every replica of the [`Server`], so
//! an API server may call any of them. Neither knows the Kubernetes API. [`daemon`] is the process
//! that runs a server and tells it of the cluster's Nodes, and the node agent runs the agent.

mod agent;
pub mod daemon;
mod endpoint;
mod link;
pub mod node_watch;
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
    server::{Node, Nodes, Server, Settings, TlsSettings},
};

/// Why a server cannot start, or a link has ended. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// This text does not parse as an [`Endpoint`].
    #[error("{0:?} is not HOST:PORT; write it like api.example.com:6443 or [2001:db8::1]:6443")]
    Endpoint(String),
    /// One of the agent's certificate files is unreadable.
    #[error("cannot read {path}: {cause}; check the pod's volumes")]
    File {
        /// The file's path in the pod.
        path: PathBuf,
        /// What the operating system reported.
        cause: io::Error,
    },
    /// A certificate or key is malformed. The parser's own message is left out, since it may quote
    /// the key.
    #[error("a certificate or key is not PEM")]
    Pem(#[from] rustls::pki_types::pem::Error),
    /// rustls rejected a certificate or key.
    #[error("a certificate cannot be used: {0}")]
    Tls(#[from] rustls::Error),
    /// No verifier can be built from a CA bundle.
    #[error("a CA cannot be used: {0}")]
    Ca(#[from] rustls::server::VerifierBuilderError),
    /// No random name could be generated for the replica.
    #[error(transparent)]
    Pki(#[from] hangar_pki::Error),
    /// A socket or a TLS handshake failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The HTTP/2 connection between server and agent failed.
    #[error("the link broke: {0}")]
    Link(#[from] h2::Error),
    /// An HTTP message could not be built.
    #[error("cannot write a request: {0}")]
    Request(#[from] http::Error),
    /// A handshake, request or ping timed out.
    #[error("the other end did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
    /// The agent's client certificate is not for a user in `system:nodes`.
    #[error("the certificate is not a kubelet's")]
    NotANode,
    /// The agent's Node, named here, is not registered or was deleted.
    #[error("the cluster has no Node {0}")]
    UnknownNode(String),
    /// The connection ended before `POST /hello` was exchanged.
    #[error("the tunnel sent no greeting; it admits only Nodes that are registered")]
    NoHello,
}
