//! What stands between Hangar and a cloud: TLS, a log of calls, and faults on demand.

use std::{future::pending, io, net::SocketAddr, sync::Arc};

use anyhow::Result;
use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{Method, StatusCode, Uri, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    serve::Listener,
};
use bytes::Bytes;
use futures::stream;
use hangar_pki::{CertificateAuthority, Identity};
use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::task::AbortOnDropHandle;

/// An HTTPS server with a CA of its own. It stops listening when it is dropped.
pub struct Front {
    /// The address that it listens on.
    pub address: SocketAddr,
    /// The PEM certificate that verifies it.
    pub authority: String,
    interceptor: Arc<Interceptor>,
    _server: AbortOnDropHandle<io::Result<()>>,
}

/// An HTTP request that the front has received.
#[derive(Clone, Debug)]
pub struct Call {
    /// The request's HTTP method.
    pub method: Method,
    /// The request's path and query.
    pub uri: Uri,
    /// The request's whole body.
    pub body: Bytes,
}

/// What becomes of a call.
pub enum Handling {
    /// It reaches the cloud, and is answered normally.
    Pass,
    /// The cloud never sees it.
    Answer(Response),
    /// It takes effect, and the connection breaks.
    LoseAnswer,
    /// It is never answered: see [`Front::stalled`].
    StallBefore,
    /// It takes effect, and is never answered.
    StallAfter,
}

type Rule = Box<dyn FnMut(&Call) -> Handling + Send>;

#[derive(Default)]
struct Interceptor {
    rule: Mutex<Option<Rule>>,
    calls: Mutex<Vec<Call>>,
    stalled: Notify,
}

impl Front {
    /// Serves `cloud` over TLS at `address`, under a CA that is made for it.
    pub async fn serve(address: SocketAddr, cloud: Router) -> Result<Self> {
        let now = Timestamp::now();
        let authority = CertificateAuthority::generate("stand-in", now)?;
        let identity = Identity::server("stand-in", vec![address.ip().to_string()]);
        let leaf = authority.issue(&identity, now)?;
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let tls = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_slice(leaf.certificate.as_bytes())?],
                PrivateKeyDer::from_pem_slice(leaf.key.pem().as_bytes())?,
            )?;
        let socket = TcpListener::bind(address).await?;
        let (address, interceptor) = (socket.local_addr()?, Arc::<Interceptor>::default());
        let listener = Tls { socket, acceptor: Arc::new(tls).into(), handshakes: JoinSet::new() };
        let app = cloud.layer(from_fn_with_state(Arc::clone(&interceptor), intercept));
        let server = tokio::spawn(axum::serve(listener, app).into_future());
        let authority = authority.certificate().into();
        Ok(Self { address, authority, interceptor, _server: AbortOnDropHandle::new(server) })
    }

    /// With no trailing slash.
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// Decides how every call is handled from now on.
    pub fn decide(&self, rule: impl FnMut(&Call) -> Handling + Send + 'static) {
        *self.interceptor.rule.lock() = Some(Box::new(rule));
    }

    /// Every call so far, however it was handled.
    pub fn calls(&self) -> Vec<Call> {
        self.interceptor.calls.lock().clone()
    }

    /// Waits until a call is held for good.
    pub async fn stalled(&self) {
        self.interceptor.stalled.notified().await;
    }
}

async fn intercept(
    State(board): State<Arc<Interceptor>>,
    request: Request,
    next: Next,
) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let call = Call { method: head.method.clone(), uri: head.uri.clone(), body: body.clone() };
    let handling = board.rule.lock().as_mut().map_or(Handling::Pass, |rule| rule(&call));
    board.calls.lock().push(call);

    let answer = next.run(Request::from_parts(head, body.into()));
    match handling {
        Handling::Pass => return answer.await,
        Handling::Answer(instead) => return instead,
        Handling::LoseAnswer => {
            answer.await;
            let broken = stream::iter([Err::<Bytes, _>(io::Error::other("the answer is lost"))]);
            return Body::from_stream(broken).into_response();
        }
        Handling::StallBefore => {}
        Handling::StallAfter => drop(answer.await),
    }
    board.stalled.notify_one();
    pending().await
}

/// Passes `request` to the server at `origin`, `Host` and all, since signatures cover it.
pub async fn forward(client: &reqwest::Client, origin: &str, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    head.headers.remove(header::TRANSFER_ENCODING);
    let url = format!("{origin}{}", head.uri.path_and_query().map_or("/", |path| path.as_str()));
    let answer = async {
        let body = to_bytes(body, usize::MAX).await?;
        anyhow::Ok(client.request(head.method, url).headers(head.headers).body(body).send().await?)
    };
    match answer.await {
        Ok(answer) => {
            let (status, mut headers) = (answer.status(), answer.headers().clone());
            headers.remove(header::TRANSFER_ENCODING);
            headers.remove(header::CONNECTION);
            (status, headers, Body::from_stream(answer.bytes_stream())).into_response()
        }
        Err(error) => (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response(),
    }
}

struct Tls {
    socket: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<io::Result<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.socket) => {
                    let acceptor = self.acceptor.clone();
                    self.handshakes.spawn(async move {
                        stream.set_nodelay(true)?;
                        Ok((acceptor.accept(stream).await?, peer))
                    });
                }
                Some(finished) = self.handshakes.join_next() => {
                    if let Ok(Ok(connection)) = finished {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}
