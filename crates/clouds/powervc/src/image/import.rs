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
use hangar_cloud::{Egress, Error, ErrorClass, Http};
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

pub(super) const IMPORT_TIMEOUT: Duration = Duration::from_secs(3 * 3600);
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const CHUNKS_IN_FLIGHT: usize = 4;

#[derive(Clone, PartialEq)]
pub(super) struct Source {
    pub url: Url,
    pub sha256: String,
}

pub(super) struct Import {
    /// The ID of the Glance image to upload into.
    pub image: String,
    pub source: Source,
    pub session: Arc<Session>,
    pub egress: Egress,
}

impl Import {
    pub(super) async fn run(self) -> Result<(), Error> {
        let late = |_| Err(Error::transient("it did not finish in time"));
        let outcome = timeout(IMPORT_TIMEOUT, self.transfer()).await.unwrap_or_else(late);
        let client = &self.session.client;
        let disk = match outcome {
            Ok(disk) => disk,
            Err(error) => {
                // Should this fail too, the next attempt finds the image abandoned.
                client.delete_image(&self.image).await.ok();
                let message = format!("{FIELD}: the OVA cannot be imported: {error}");
                return Err(Error::new(error.class, message));
            }
        };
        let mut properties = dialect::image_properties(&disk);
        properties.push((CHECKSUM, self.source.sha256.into()));
        Ok(client.update_image(&self.image, &properties).await.map(drop)?)
    }

    async fn transfer(&self) -> Result<Disk, Error> {
        let (downloaded, chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let (sender, unpacked) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let (size_sender, size_receiver) = oneshot::channel();
        let input = Input { chunks, rest: Bytes::new() };
        let sha256 = self.source.sha256.clone();
        let mut output = Output { size: Some(size_sender), chunks: sender };
        let unpacking = spawn_blocking(move || ova::unpack(input, &sha256, &mut output));
        let store = async {
            let uploaded = self.upload(size_receiver, unpacked).await;
            // A bad archive also breaks the upload, and is then the better explanation.
            match unpacking.await.map_err(|_| Error::transient("unpacking it was cut short"))? {
                Ok(disk) => uploaded.map(|()| disk),
                Err(ova::Error::Cancelled) => uploaded.and(Err(Error::transient("Glance hung up"))),
                Err(error) => Err(Error::invalid(error.to_string())),
            }
        };
        // A failed download ends this before the unpacking can blame the archive.
        let ((), disk) = futures::try_join!(self.download(downloaded), store)?;
        Ok(disk)
    }

    async fn download(&self, chunks: mpsc::Sender<Bytes>) -> Result<(), Error> {
        // The rest of the URL may hold a signature.
        let origin = self.source.url.origin().ascii_serialization();
        let http = Http::public(&self.egress)?;
        let mut response = http.download(self.source.url.clone()).await?;
        let status = response.status();
        if !status.is_success() {
            let is_transient = status.is_server_error() || status.as_u16() == 429;
            return Err(Error::new(
                if is_transient { ErrorClass::Transient } else { ErrorClass::Invalid },
                format!("{origin} answered {status}: give a URL that needs no login"),
            ));
        }
        loop {
            let Ok(Ok(chunk)) = timeout(READ_TIMEOUT, response.chunk()).await else {
                return Err(Error::transient(format!("the download from {origin} broke off")));
            };
            let Some(chunk) = chunk else { return Ok(()) };
            // If the unpacking has stopped, it returns the error that explains why.
            if chunks.send(chunk).await.is_err() {
                return Ok(());
            }
        }
    }

    async fn upload(
        &self,
        size: oneshot::Receiver<u64>,
        mut chunks: mpsc::Receiver<Bytes>,
    ) -> Result<(), Error> {
        let size = size.await.map_err(|_| Error::invalid("it has no disk"))?;
        let chunks = stream::poll_fn(move |context| {
            chunks.poll_recv(context).map(|chunk| chunk.map(Ok::<_, Infallible>))
        });
        let data = Body::wrap_stream(chunks);
        Ok(self.session.client.upload_image(&self.image, size, data, IMPORT_TIMEOUT).await?)
    }
}

struct Input {
    chunks: mpsc::Receiver<Bytes>,
    rest: Bytes,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty()
            && let Some(chunk) = self.chunks.blocking_recv()
        {
            self.rest = chunk;
        }
        (&mut self.rest).reader().read(buffer)
    }
}

struct Output {
    size: Option<oneshot::Sender<u64>>,
    chunks: mpsc::Sender<Bytes>,
}

impl Sink for Output {
    fn take(&mut self, disk: &Disk, chunk: Vec<u8>) -> Result<(), ova::Error> {
        if let Some(size_sender) = self.size.take() {
            size_sender.send(disk.size).map_err(|_| ova::Error::Cancelled)?;
        }
        self.chunks.blocking_send(chunk.into()).map_err(|_| ova::Error::Cancelled)
    }
}
