//! Streams an OVA from its URL into Glance, with a few pieces of it in memory at a time.
//!
//! ```text
//! download ──▶ a thread that hashes and unpacks ──▶ upload
//! ```

use std::{
    convert::Infallible,
    io::{self, Read},
    sync::Arc,
    time::Duration,
};

use bytes::{Buf, Bytes};
use futures::stream;
use hangar_cloud::{Class, Egress, Error, Http};
use reqwest::Body;
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_blocking,
    time::timeout,
};
use url::Url;

use super::{
    CHECKSUM, FIELD,
    ova::{self, Disk, Sink},
};
use crate::{Session, dialect};

pub(super) const DEADLINE: Duration = Duration::from_secs(3 * 3600);
const SILENCE: Duration = Duration::from_secs(120);
const PIECES_IN_FLIGHT: usize = 4;

#[derive(Clone, PartialEq)]
pub(super) struct Source {
    pub url: Url,
    pub sha256: String,
}

pub(super) struct Import {
    /// The id of the record to fill.
    pub image: String,
    pub source: Source,
    pub session: Arc<Session>,
    pub egress: Egress,
}

impl Import {
    pub(super) async fn run(self) -> Result<(), Error> {
        let late = |_| Err(Error::transient("it did not finish in time"));
        let outcome = timeout(DEADLINE, self.transfer()).await.unwrap_or_else(late);
        let (client, disk) = match outcome {
            Ok(disk) => (&self.session.client, disk),
            Err(error) => {
                // Should this fail too, the next attempt finds the image abandoned.
                self.session.client.delete_image(&self.image).await.ok();
                let message = format!("{FIELD}: the OVA cannot be imported: {error}");
                return Err(Error::new(error.class, message));
            }
        };
        let mut properties = dialect::image_properties(&disk);
        properties.push((CHECKSUM, self.source.sha256.into()));
        Ok(client.update_image(&self.image, &properties).await.map(drop)?)
    }

    async fn transfer(&self) -> Result<Disk, Error> {
        let (downloaded, pieces) = mpsc::channel(PIECES_IN_FLIGHT);
        let (sender, unpacked) = mpsc::channel(PIECES_IN_FLIGHT);
        let (announcer, announced) = oneshot::channel();
        let (input, sha256) = (Input { pieces, rest: Bytes::new() }, self.source.sha256.clone());
        let mut output = Output { size: Some(announcer), pieces: sender };
        let unpacking = spawn_blocking(move || ova::unpack(input, &sha256, &mut output));
        let store = async {
            let uploaded = self.upload(announced, unpacked).await;
            // A bad archive also breaks the upload, and is then the better explanation.
            match unpacking.await.map_err(|_| Error::transient("unpacking it was cut short"))? {
                Ok(disk) => uploaded.map(|()| disk),
                Err(ova::Error::Unwanted) => uploaded.and(Err(Error::transient("Glance hung up"))),
                Err(error) => Err(Error::invalid(error.to_string())),
            }
        };
        // A failed download ends this before the unpacking can blame the archive.
        Ok(futures::try_join!(self.download(downloaded), store)?.1)
    }

    async fn download(&self, pieces: mpsc::Sender<Bytes>) -> Result<(), Error> {
        // The rest of the URL may hold a signature.
        let origin = self.source.url.origin().ascii_serialization();
        let http = Http::public(&self.egress)?;
        let mut response = http.download(self.source.url.clone()).await?;
        let status = response.status();
        if !status.is_success() {
            let is_passing = status.is_server_error() || status.as_u16() == 429;
            return Err(Error::new(
                if is_passing { Class::Transient } else { Class::Invalid },
                format!("{origin} answered {status}: give a URL that needs no login"),
            ));
        }
        loop {
            let Ok(Ok(piece)) = timeout(SILENCE, response.chunk()).await else {
                return Err(Error::transient(format!("the download from {origin} broke off")));
            };
            let Some(piece) = piece else { return Ok(()) };
            // If the unpacking has stopped, it says why.
            if pieces.send(piece).await.is_err() {
                return Ok(());
            }
        }
    }

    async fn upload(
        &self,
        size: oneshot::Receiver<u64>,
        mut pieces: mpsc::Receiver<Bytes>,
    ) -> Result<(), Error> {
        let size = size.await.map_err(|_| Error::invalid("it has no disk"))?;
        let pieces = stream::poll_fn(move |context| {
            pieces.poll_recv(context).map(|piece| piece.map(Ok::<_, Infallible>))
        });
        let data = Body::wrap_stream(pieces);
        Ok(self.session.client.upload_image(&self.image, size, data, DEADLINE).await?)
    }
}

struct Input {
    pieces: mpsc::Receiver<Bytes>,
    rest: Bytes,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty()
            && let Some(piece) = self.pieces.blocking_recv()
        {
            self.rest = piece;
        }
        (&mut self.rest).reader().read(buffer)
    }
}

struct Output {
    size: Option<oneshot::Sender<u64>>,
    pieces: mpsc::Sender<Bytes>,
}

impl Sink for Output {
    fn take(&mut self, disk: &Disk, piece: Vec<u8>) -> Result<(), ova::Error> {
        if let Some(announcer) = self.size.take() {
            announcer.send(disk.size).map_err(|_| ova::Error::Unwanted)?;
        }
        self.pieces.blocking_send(piece.into()).map_err(|_| ova::Error::Unwanted)
    }
}
