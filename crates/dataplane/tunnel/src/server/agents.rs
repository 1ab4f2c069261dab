//! Admits agents, and sends them requests.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use h2::{RecvStream, SendStream, client::SendRequest};
use http::{Request, Response, request::Builder};
use rustls::pki_types::CertificateDer;
use tokio::{io::BufReader, net::TcpStream, time::timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{Nodes, Server, listener::PendingConnection, refusal::Refusal};
use crate::{Endpoint, Error, link, splice::Stream, tls};

/// How long to wait for the watch to show a Node that has just registered.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than the agent takes to give up on a name and one address.
const DIAL_TIMEOUT: Duration = Duration::from_secs(12);
const MAX_CERTIFICATE_SIZE: usize = 16 * 1024;

type Connection = h2::client::Connection<tls::Accepted, Bytes>;

/// The HTTP/2 connection to one node's agent.
#[derive(Clone)]
pub(super) struct Link {
    pub(super) node: String,
    requests: SendRequest<Bytes>,
    /// Cancelled when the same node attaches again, since only its newest link is kept.
    superseded: CancellationToken,
}

impl Server {
    pub(super) async fn serve_agent(
        self: Arc<Self>,
        pending: PendingConnection,
    ) -> Result<(), Error> {
        let (link, mut connection) = pending.run_handshake(|socket| self.admit(socket)).await?;
        let node = &*link.node;
        self.links.send_modify(|links| {
            links.insert(node.into(), link.clone()).inspect(|old| old.superseded.cancel());
        });
        info!(node, "an agent has attached");

        let pings = connection.ping_pong();
        let mut nodes = self.nodes.clone();
        let saying_goodbye = async {
            self.terminating.cancelled().await;
            link.send_request(Request::post(uri(link::GOODBYE)), true).await
        };
        let ended = tokio::select! {
            ended = connection => ended.map_err(Error::from),
            ended = link::keep_alive(pings) => ended,
            Err(error) = saying_goodbye => Err(error),
            _ = nodes.wait_for(|nodes| !has(nodes, node)) => Err(Error::UnknownNode(node.into())),
            () = link.superseded.cancelled() => Ok(()),
        };
        self.links.send_if_modified(|links| {
            !link.superseded.is_cancelled() && links.remove(node).is_some()
        });
        info!(node, cause = ended.err().map(tracing::field::display), "an agent has gone");
        Ok(())
    }

    async fn admit(&self, socket: BufReader<TcpStream>) -> Result<(Link, Connection), Error> {
        let socket = self.agents_tls.accept(socket).await?;
        let node = tls::client_certificate(&socket).and_then(tls::node_name);
        let node = node.ok_or(Error::NotANode)?;
        let mut nodes = self.nodes.clone();
        if timeout(REGISTRATION_TIMEOUT, nodes.wait_for(|nodes| has(nodes, &node))).await.is_err() {
            warn!(node, "turned away an agent whose Node is not known");
            return Err(Error::UnknownNode(node));
        }

        let (requests, mut connection) = link::server_builder().handshake(socket).await?;
        let link = Link { node, requests, superseded: CancellationToken::new() };
        let hello = Request::post(uri(link::HELLO))
            .header(link::REPLICA_HEADER, &self.replica)
            .header(link::REPLICAS_HEADER, u16::from(self.settings.replicas));
        tokio::select! {
            answer = link.send_request(hello, true) => drop(answer?),
            ended = &mut connection => return Err(ended.map_or_else(Error::from, |()| Error::NoHello)),
        }
        Ok((link, connection))
    }
}

impl Link {
    /// Has the agent connect to `target`.
    pub(super) async fn dial(&self, target: &Endpoint) -> Result<Stream, Refusal> {
        let refusal = |reason| Refusal::Unreachable { node: self.node.clone(), reason };
        let request = self.send_request(Request::connect(target.to_string()), false);
        let answer = timeout(DIAL_TIMEOUT, request).await.unwrap_or_else(|late| Err(late.into()));
        let (response, send) = answer.map_err(|error| refusal(error.to_string()))?;
        if response.status().is_success() {
            return Ok(Stream { send, receive: response.into_body() });
        }
        let reason = response.headers().get(link::REASON_HEADER).and_then(|r| r.to_str().ok());
        Err(refusal(reason.unwrap_or("it gave no reason").into()))
    }

    /// What the agent says is its kubelet's serving certificate.
    pub(super) async fn certificate(&self) -> Option<CertificateDer<'static>> {
        let (response, _) =
            self.send_request(Request::get(uri(link::CERTIFICATE)), true).await.ok()?;
        let mut body = response.into_body();
        let mut certificate = Vec::new();
        while certificate.len() < MAX_CERTIFICATE_SIZE
            && let Some(chunk) = body.data().await
        {
            certificate.extend(chunk.ok()?);
        }
        Some(certificate.into())
    }

    async fn send_request(
        &self,
        request: Builder,
        end_of_stream: bool,
    ) -> Result<(Response<RecvStream>, SendStream<Bytes>), Error> {
        let mut requests = self.requests.clone().ready().await?;
        let (response, body) = requests.send_request(request.body(())?, end_of_stream)?;
        Ok((response.await?, body))
    }
}

fn uri(path: &str) -> String {
    format!("https://agent{path}")
}

fn has(nodes: &Option<Nodes>, name: &str) -> bool {
    nodes.as_ref().is_some_and(|nodes| nodes.contains_key(name))
}
