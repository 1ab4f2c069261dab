//! For tests: an HTTPS server on loopback, under a CA of its own.

use std::{
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    sync::{Arc, mpsc},
    thread,
};

use hangar_pki::{CertificateAuthority, Identity};
use jiff::Timestamp;
use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

pub(crate) struct TlsServer {
    pub address: SocketAddr,
    pub ca: String,
    /// The lines of each request's head.
    pub requests: mpsc::Receiver<Vec<String>>,
}

impl TlsServer {
    /// Its certificate holds `name`, and it answers every request with `body`.
    pub(crate) fn start(name: &str, body: &'static str) -> Self {
        let ca = CertificateAuthority::generate("test", Timestamp::now()).unwrap();
        let config = Arc::new(config(&ca, name));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let (sender, requests) = mpsc::channel();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let connection = ServerConnection::new(Arc::clone(&config)).unwrap();
                let mut stream = StreamOwned::new(connection, socket);
                let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                if !head.is_empty() && sender.send(head).is_ok() {
                    let length = body.len();
                    write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{body}")
                        .ok();
                }
            }
        });
        Self { address, ca: ca.certificate().into(), requests }
    }
}

fn config(ca: &CertificateAuthority, name: &str) -> ServerConfig {
    let leaf = ca.issue(&Identity::server("test", vec![name.into()]), Timestamp::now()).unwrap();
    let certificate = CertificateDer::from_pem_slice(leaf.certificate.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(leaf.key.pem().as_bytes()).unwrap();
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    builder.with_single_cert(vec![certificate], key).unwrap()
}
