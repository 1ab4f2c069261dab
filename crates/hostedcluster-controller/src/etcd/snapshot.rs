//! Streams a snapshot. This one call is gRPC, since the JSON gateway would make base64 of it all.

use std::{net::IpAddr, sync::Arc, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use futures::{
    StreamExt,
    stream::{BoxStream, try_unfold},
};
use h2::RecvStream;
use hangar_backup::Error;
use http::{Request, Uri};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::{io::BufReader, net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::{
    EtcdTarget,
    gateway::{EtcdStatus, Gateway},
};

const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const WINDOW: u32 = 1 << 20;
/// etcd sends 32 KiB at a time.
const MAX_MESSAGE: usize = 1 << 20;
/// The field of a SnapshotResponse that holds the data.
const BLOB: u64 = 3;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// The member that has every acknowledged write.
pub(crate) struct Leader {
    target: EtcdTarget,
    url: String,
    address: IpAddr,
    pub(crate) revision: u64,
}

struct Download {
    body: RecvStream,
    unread: BytesMut,
    _connection: AbortOnDropHandle<Result<(), h2::Error>>,
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("etcd's snapshot broke off: {cause}"))
}

impl Leader {
    /// None without a quorum, or if etcd has found its data corrupt.
    pub(crate) async fn find(target: EtcdTarget) -> Option<Self> {
        let etcd = Gateway::new(&target).ok()?.status().await?;
        Self::of(target, &etcd).filter(|_| !etcd.is_corrupt())
    }

    pub(super) fn of(target: EtcdTarget, etcd: &EtcdStatus) -> Option<Self> {
        let slot = target.expected.slots.iter().find(|slot| slot.member == etcd.leader)?;
        let address = slot.pod.as_ref()?.address?;
        let revision = etcd.statuses.values().map(|status| status.header.revision).max()?;
        Some(Self { target, url: etcd.leader.client_url(), address, revision })
    }

    /// What the snapshot holds is settled by the time that this returns.
    pub(crate) async fn snapshot(&self) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        let download =
            timeout(STALL_TIMEOUT, self.call()).await.map_err(failed)?.map_err(failed)?;
        Ok(try_unfold(download, Download::next).boxed())
    }

    async fn call(&self) -> Result<Download, Cause> {
        let uri: Uri = format!("{}/etcdserverpb.Maintenance/Snapshot", self.url).parse()?;
        let name = ServerName::try_from(uri.host().unwrap_or_default().to_owned())?;
        let socket = TcpStream::connect((self.address, uri.port_u16().unwrap_or_default())).await?;
        socket.set_nodelay(true)?;
        let connector = self.connector()?;
        let tls = connector.connect(name, BufReader::with_capacity(64 << 10, socket)).await?;
        let mut settings = h2::client::Builder::new();
        settings.initial_window_size(WINDOW).initial_connection_window_size(WINDOW);
        let (sender, connection) =
            settings.max_frame_size(WINDOW).handshake::<_, Bytes>(tls).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));

        let request = Request::post(uri).header("content-type", "application/grpc");
        let request = request.header("te", "trailers").body(())?;
        let (response, mut question) = sender.ready().await?.send_request(request, false)?;
        question.send_data(Bytes::from_static(&[0; 5]), true)?;
        Ok(Download { body: response.await?.into_body(), unread: BytesMut::new(), _connection })
    }

    fn connector(&self) -> Result<TlsConnector, Cause> {
        let certificates = |pem: &str| {
            CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>()
        };
        let mut roots = RootCertStore::empty();
        let client = &self.target.client;
        roots.add_parsable_certificates(certificates(&self.target.ca_bundle)?);
        let key = PrivateKeyDer::from_pem_slice(client.key.pem().as_bytes())?;
        let mut config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(certificates(&client.certificate)?, key)?;
        config.alpn_protocols.push(b"h2".to_vec());
        Ok(Arc::new(config).into())
    }
}

impl Download {
    /// An end that comes early is found by the snapshot's own hash.
    async fn next(mut self) -> Result<Option<(Bytes, Self)>, Error> {
        loop {
            if let Some(message) = take_message(&mut self.unread)? {
                let data = blob(message).ok_or_else(|| failed("the answer is not etcd's"))?;
                return Ok(Some((data, self)));
            }
            let Some(frame) = timeout(STALL_TIMEOUT, self.body.data()).await.map_err(failed)?
            else {
                return Ok(None);
            };
            let frame = frame.map_err(failed)?;
            self.body.flow_control().release_capacity(frame.len()).map_err(failed)?;
            self.unread.extend_from_slice(&frame);
        }
    }
}

fn take_message(unread: &mut BytesMut) -> Result<Option<Bytes>, Error> {
    let Some(&[_, a, b, c, d]) = unread.first_chunk::<5>() else { return Ok(None) };
    match u32::from_be_bytes([a, b, c, d]) as usize {
        length if length > MAX_MESSAGE => Err(failed("the answer is not etcd's")),
        length if unread.len() < 5 + length => Ok(None),
        length => Ok(Some(unread.split_to(5 + length).freeze().slice(5..))),
    }
}

/// The message has only numbers, and fields that follow their length.
fn blob(mut message: Bytes) -> Option<Bytes> {
    while message.has_remaining() {
        let key = varint(&mut message)?;
        let number = varint(&mut message)?;
        if key & 7 == 2 {
            let length = usize::try_from(number).ok().filter(|&length| length <= message.len())?;
            let field = message.split_to(length);
            if key >> 3 == BLOB {
                return Some(field);
            }
        }
    }
    None
}

fn varint(bytes: &mut Bytes) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.try_get_u8().ok()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_data_is_found_among_other_fields_and_never_in_a_part_of_a_message() {
        let message = b"\x0a\x01h\x10\x80\x01\x1a\x04data";
        let framed = [&[0, 0, 0, 0, 12][..], message].concat();
        let whole = take_message(&mut BytesMut::from(&framed[..])).unwrap().unwrap();
        assert_eq!(blob(whole).unwrap(), "data");
        for cut in 0..message.len() {
            assert_eq!(blob(Bytes::from_static(&message[..cut])), None);
            assert_eq!(take_message(&mut BytesMut::from(&framed[..cut + 5])).unwrap(), None);
        }
        assert!(take_message(&mut BytesMut::from(&[0xff; 5][..])).is_err());
    }
}
