//! One HTTP/2 connection to a hosted cluster, which carries all calls and watches.
//!
//! It is h2's own, since hyper and a kept kube client would double what an idle cluster costs.

use std::{
    pin::pin,
    sync::{Arc, LazyLock},
    time::Duration,
};

use bytes::Bytes;
use futures::{Stream, stream};
use h2::{
    Ping, RecvStream,
    client::{Connection, SendRequest},
};
use hangar_crds::login::ApiLogin;
use http::{HeaderValue, Request, Response, header::USER_AGENT};
use http_body_util::StreamBody;
use hyper::body::Frame;
use kube::client::Body;
use rustls::{
    ClientConfig, RootCertStore,
    client::Resumption,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::{
    net::TcpStream,
    sync::{Mutex, Notify},
    time::{Instant, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tower::BoxError;

const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
/// An API server that has lost power closes no connection, so it is pinged: this often, and as soon
/// as a call has waited for [`PING_AFTER_WAITING`].
const PING_INTERVAL: Duration = Duration::from_secs(150);
const PING_AFTER_WAITING: Duration = Duration::from_secs(2);
const PING_DEADLINE: Duration = Duration::from_secs(8);
const CONNECTION_WINDOW: u32 = 1 << 20;
const MAX_HEADERS: u32 = 64 << 10;

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| aws_lc_rs::default_provider().into());

pub(crate) struct GuestConnection {
    host: String,
    port: u16,
    tls: TlsConnector,
    state: Mutex<State>,
}

enum State {
    Unused,
    Open(Open),
    Failed { at: Instant, cause: String },
}

#[derive(Clone)]
struct Open {
    sender: SendRequest<Bytes>,
    ping_now: Arc<Notify>,
}

impl GuestConnection {
    /// It connects when it is first used, and again whenever the connection has ended.
    pub(crate) fn new(login: &ApiLogin) -> Result<Self, BoxError> {
        let certificates = |pem: &str| {
            CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>()
        };
        let mut roots = RootCertStore::empty();
        certificates(login.serving_ca)?.into_iter().try_for_each(|root| roots.add(root))?;
        let key = PrivateKeyDer::from_pem_slice(login.key.as_bytes())?;
        let mut tls = ClientConfig::builder_with_provider(Arc::clone(&PROVIDER))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(certificates(login.certificate)?, key)?;
        (tls.alpn_protocols, tls.resumption) = (vec![b"h2".into()], Resumption::disabled());
        Ok(Self {
            host: login.host.clone(),
            port: login.port,
            tls: Arc::new(tls).into(),
            state: State::Unused.into(),
        })
    }

    pub(crate) async fn send(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> Result<Response<StreamBody<impl Stream<Item = Chunk> + use<>>>, BoxError> {
        let (mut head, body) = request.into_parts();
        head.uri = format!("https://{}:{}{}", self.host, self.port, head.uri).parse()?;
        head.headers.insert(USER_AGENT, HeaderValue::from_static("hangar"));
        let body = body.collect_bytes().await?;

        let Open { mut sender, ping_now } = self.open().await?;
        let (response, mut stream) =
            sender.send_request(Request::from_parts(head, ()), body.is_empty())?;
        if !body.is_empty() {
            stream.send_data(body, true)?;
        }
        let mut response = pin!(response);
        let response = match timeout(PING_AFTER_WAITING, &mut response).await {
            Ok(response) => response?,
            Err(_) => {
                ping_now.notify_one();
                response.await?
            }
        };
        Ok(response.map(|body| StreamBody::new(chunks(body))))
    }

    async fn open(&self) -> Result<Open, BoxError> {
        let asked = Instant::now();
        let mut state = self.state.lock().await;
        match &*state {
            State::Open(open) => {
                if let Ok(sender) = open.sender.clone().ready().await {
                    return Ok(Open { sender, ping_now: Arc::clone(&open.ping_now) });
                }
            }
            // Those who waited for one attempt share its outcome.
            State::Failed { at, cause } if *at >= asked => return Err(cause.clone().into()),
            State::Failed { .. } | State::Unused => {}
        }
        let attempt = timeout(CONNECT_DEADLINE, self.connect()).await;
        let outcome = attempt.unwrap_or_else(|_| Err("it does not answer".into()));
        *state = match &outcome {
            Ok(open) => State::Open(open.clone()),
            Err(cause) => State::Failed { at: Instant::now(), cause: cause.to_string() },
        };
        outcome
    }

    async fn connect(&self) -> Result<Open, BoxError> {
        let socket = TcpStream::connect((&*self.host, self.port)).await?;
        socket.set_nodelay(true)?;
        let stream = self.tls.connect(ServerName::try_from(self.host.clone())?, socket).await?;
        let (sender, connection) = h2::client::Builder::new()
            .enable_push(false)
            .header_table_size(0)
            .max_header_list_size(MAX_HEADERS)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake(stream)
            .await?;
        let ping_now = Arc::new(Notify::new());
        tokio::spawn(drive(Box::new(connection), Arc::clone(&ping_now)));
        Ok(Open { sender, ping_now })
    }
}

/// Ends when nothing uses the connection any more, or the server has fallen silent.
async fn drive(mut connection: Box<Connection<TlsStream<TcpStream>>>, ping_now: Arc<Notify>) {
    let Some(mut pings) = connection.ping_pong() else { return };
    let silence = async {
        loop {
            timeout(PING_INTERVAL, ping_now.notified()).await.ok();
            if !matches!(timeout(PING_DEADLINE, pings.ping(Ping::opaque())).await, Ok(Ok(_))) {
                return;
            }
        }
    };
    tokio::select! {
        biased;
        _ = connection => {}
        () = silence => {}
    }
}

type Chunk = Result<Frame<Bytes>, BoxError>;

fn chunks(mut body: RecvStream) -> impl Stream<Item = Chunk> {
    stream::poll_fn(move |context| {
        body.poll_data(context).map(|chunk| {
            chunk.map(|chunk| {
                let bytes = chunk?;
                body.flow_control().release_capacity(bytes.len())?;
                Ok(Frame::data(bytes))
            })
        })
    })
}
