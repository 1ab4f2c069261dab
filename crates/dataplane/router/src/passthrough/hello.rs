//! Reads and writes the ClientHello, the first message of a TLS connection.

use std::{io, str::FromStr, sync::Arc};

use rustls::{
    ClientConfig, ClientConnection, ContentType, RootCertStore,
    crypto::CryptoProvider,
    crypto::aws_lc_rs::{default_provider, kx_group::X25519},
    pki_types::DnsName,
    server::Acceptor,
};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::passthrough::Refusal;

/// A hello with post-quantum key shares takes under 2 KiB.
const USUAL_SIZE: usize = 2 << 10;
pub(crate) const MAX_SIZE: usize = 16 << 10;
/// A record's type, version and length.
const HEADER_SIZE: usize = 5;

/// What a client has sent by the time that its ClientHello is complete.
#[derive(Debug)]
pub(crate) struct Hello {
    /// In lower case.
    pub(crate) server_name: String,
    received: Vec<u8>,
    /// Where the hello's last record ends.
    end: usize,
}

impl Hello {
    /// Takes as long as the client does, so the caller sets a deadline.
    pub(crate) async fn read(client: &mut (impl AsyncRead + Unpin)) -> Result<Self, Refusal> {
        let mut client = client.take(MAX_SIZE as u64);
        let mut received = Vec::with_capacity(USUAL_SIZE);
        let mut end = 0;
        // Boxed, or it would enlarge every connection's task for as long as that runs.
        let mut acceptor = Box::<Acceptor>::default();
        loop {
            // rustls does not say where a hello ended, so it gets one record at a time.
            while let Some(record) = first_record(received.get(end..).unwrap_or_default())? {
                end += record.len();
                if let Some(server_name) = feed(&mut acceptor, record)? {
                    return Ok(Self { server_name, received, end });
                }
            }
            if client.limit() == 0 {
                return Err(Refusal::OversizedHello);
            }
            if !matches!(client.read_buf(&mut received).await, Ok(1..)) {
                return Err(Refusal::Abandoned);
            }
        }
    }

    pub(crate) fn all_bytes(&self) -> &[u8] {
        &self.received
    }

    pub(crate) fn trailing_bytes(&self) -> &[u8] {
        self.received.get(self.end..).unwrap_or_default()
    }
}

/// The first TLS record in `bytes`, or None until all of it has arrived.
fn first_record(bytes: &[u8]) -> Result<Option<&[u8]>, Refusal> {
    match *bytes {
        [kind, ..] if kind != u8::from(ContentType::Handshake) => Err(Refusal::NotTls),
        [_, _, _, high, low, ..] => {
            Ok(bytes.get(..HEADER_SIZE + usize::from(u16::from_be_bytes([high, low]))))
        }
        _ => Ok(None),
    }
}

/// The server name, if `record` completes the hello.
fn feed(acceptor: &mut Acceptor, mut record: &[u8]) -> Result<Option<String>, Refusal> {
    while !record.is_empty() {
        if !matches!(acceptor.read_tls(&mut record), Ok(1..)) {
            return Err(Refusal::NotTls);
        }
    }
    let Some(accepted) = acceptor.accept().map_err(|_| Refusal::NotTls)? else { return Ok(None) };
    let name = accepted.client_hello().server_name().map(str::to_ascii_lowercase);
    name.map(Some).ok_or(Refusal::NoName)
}

/// An extra ClientHello that only carries a server name, and is sent ahead of the connection's own.
///
/// Any proxy that chooses by server name routes it like a real one. A [`Server`](super::Server)
/// then drops it, so that the TLS session which follows is still end to end.
#[derive(Clone, Debug)]
pub struct Envelope(Arc<[u8]>);

/// Why a server name cannot be made into an [`Envelope`].
#[derive(Debug, thiserror::Error)]
pub enum EnvelopeError {
    /// The server name is malformed.
    #[error("it is not a DNS name")]
    Name(#[from] rustls::pki_types::InvalidDnsNameError),
    /// rustls refused to start a connection.
    #[error("cannot make a TLS hello: {0}")]
    Tls(#[from] rustls::Error),
    /// rustls could not serialize the ClientHello.
    #[error("cannot write a TLS hello: {0}")]
    Write(#[from] io::Error),
}

impl Envelope {
    /// The TLS record to send ahead of the connection's own bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl FromStr for Envelope {
    type Err = EnvelopeError;

    fn from_str(server_name: &str) -> Result<Self, EnvelopeError> {
        // No key is ever agreed, so the smallest share will do.
        let provider = CryptoProvider { kx_groups: vec![X25519], ..default_provider() };
        let config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth();
        let name = DnsName::try_from(server_name.to_owned())?;
        let mut hello = Vec::new();
        ClientConnection::new(Arc::new(config), name.into())?.write_tls(&mut hello)?;
        Ok(Self(hello.into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};
    use tokio::io::AsyncWriteExt;

    use super::*;

    fn hello(name: &str) -> Vec<u8> {
        name.parse::<Envelope>().unwrap().as_bytes().to_vec()
    }

    fn records(message: &[u8], size: usize) -> Vec<u8> {
        let record = |part: &[u8]| {
            [&[22, 3, 1][..], &u16::try_from(part.len()).unwrap().to_be_bytes(), part].concat()
        };
        message.chunks(size).flat_map(record).collect()
    }

    /// Reads `bytes` as they arrive, `segment` at a time.
    fn read(bytes: &[u8], segment: usize) -> Result<Hello, Refusal> {
        let (mut client, mut server) = tokio::io::duplex(segment);
        let send = async move { client.write_all(bytes).await };
        let receive = async move { Hello::read(&mut server).await };
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(async { tokio::join!(send, receive).1 })
    }

    proptest! {
        #[test]
        fn a_hello_is_read_however_it_is_cut(record in 1..400_usize, segment in 1..3000_usize) {
            let sent = records(&hello("API.example.com")[HEADER_SIZE..], record);
            let read = read(&sent, segment).unwrap();
            prop_assert_eq!(&read.server_name, "api.example.com");
            prop_assert_eq!(read.all_bytes(), sent);
        }

        #[test]
        fn a_damaged_hello_loses_no_byte_or_is_refused(
            damage in vec((any::<prop::sample::Index>(), any::<u8>()), 1..8),
        ) {
            let mut sent = hello("api.example.com");
            damage.into_iter().for_each(|(place, byte)| *place.get_mut(&mut sent) = byte);
            prop_assert!(read(&sent, MAX_SIZE).ok().is_none_or(|read| read.all_bytes() == sent));
        }
    }

    #[test]
    fn what_follows_a_hello_is_kept_apart() {
        let inner = hello("kubernetes.default.svc");
        let read = read(&[hello("outer.test"), inner.clone()].concat(), MAX_SIZE).unwrap();
        assert_eq!((&*read.server_name, read.trailing_bytes()), ("outer.test", &*inner));
    }

    #[test]
    fn anything_else_is_refused_for_what_it_is() {
        let endless = [&[1, 0, 0xff, 0xff][..], &[0; 2 * MAX_SIZE]].concat();
        let mut by_address = hello("a00.b.c.d");
        let name = by_address.windows(9).position(|name| name == b"a00.b.c.d").unwrap();
        by_address[name..][..9].copy_from_slice(b"192.0.2.1");
        for (sent, expected) in [
            (b"G".to_vec(), Refusal::NotTls),
            (records(&[2, 0, 0, 0], 4), Refusal::NotTls),
            (records(&endless, 1000), Refusal::OversizedHello),
            (hello("api.example.com")[..100].to_vec(), Refusal::Abandoned),
            (by_address, Refusal::NoName),
        ] {
            assert_eq!(read(&sent, 512).unwrap_err(), expected);
        }
    }
}
