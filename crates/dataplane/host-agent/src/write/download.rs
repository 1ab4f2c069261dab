//! Downloads that outlast broken connections.

use std::{
    io::{self, Read},
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver},
    },
    thread,
    time::Duration,
};

use bytes::{Buf, Bytes};
use hangar_egress::{Client, Egress};
use parking_lot::Mutex;
use reqwest::{
    Response, StatusCode,
    header::{CONTENT_RANGE, ETAG, HeaderMap, HeaderValue, LAST_MODIFIED, RANGE},
};
use tokio::runtime::{self, Runtime};
use url::{Origin, Url};

use super::checksum::{Checksum, ChecksumError};
use crate::Error;

/// How many attempts in a row may bring no new bytes.
const MAX_FAILED_ATTEMPTS: u32 = 12;
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// How far the download may run ahead of the disk. A chunk is at most 400 KiB.
const CHUNKS_AHEAD: usize = 16;
const MAX_CHECKSUM_FILE_SIZE: usize = 4 << 20;

/// An HTTP client that resumes a download where its connection broke.
pub struct Downloader {
    runtime: Runtime,
    http: Client,
    /// The step by which the wait between failed attempts grows.
    pause: Duration,
}

/// What a download shares with whoever watches it.
#[derive(Default)]
pub struct Progress {
    fetched: Mutex<(u64, Option<u64>)>,
    is_stopped: AtomicBool,
}

/// Where a download stands, across its connections.
#[derive(Default)]
struct Transfer {
    fetched: u64,
    version: Option<Version>,
}

/// What tells one file from its successor at the same URL.
struct Version {
    /// The server that answered, after any redirects.
    origin: Origin,
    length: Option<u64>,
    /// The ETag, or else Last-Modified.
    validator: Option<HeaderValue>,
}

enum AttemptError {
    Transient(String),
    Permanent(String),
    Other(Error),
}

impl Downloader {
    /// `pause` is the wait after an attempt that brings nothing, and is added again for each
    /// further one.
    pub fn new(egress: &Egress, pause: Duration) -> anyhow::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { runtime, http: egress.client()?.build()?, pause })
    }

    pub(super) fn bytes(&self, url: &Url, progress: &Progress) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        self.fetch("the checksum file", url, |chunk, _| {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_CHECKSUM_FILE_SIZE {
                return Err(ChecksumError::TooLarge.into());
            }
            progress.check()
        })?;
        Ok(bytes)
    }

    /// Lets `consume` read the file as it arrives, and succeeds only if all of it has `checksum`.
    pub(super) fn stream<T>(
        &self,
        url: &Url,
        checksum: &Checksum,
        progress: &Progress,
        consume: impl FnOnce(&mut dyn Read) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
        thread::scope(|scope| {
            let fetcher = scope.spawn(move || {
                let mut hasher = checksum.hasher();
                self.fetch("the image", url, |chunk, position| {
                    *progress.fetched.lock() = position;
                    hasher.update(&chunk);
                    sender.send(chunk).map_err(|_| Error::Stopped).and(progress.check())
                })?;
                checksum.verify(&hasher.finalize())
            });
            let mut body = Body { chunks, current: Bytes::new() };
            let consumed = consume(&mut body).inspect(|_| body.chunks.iter().for_each(drop));
            drop(body);
            match fetcher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                Err(Error::Stopped) => progress.check().and(consumed),
                fetched => fetched.and(consumed),
            }
        })
    }

    /// Gives `take` each byte once, with how many there have been and will be.
    fn fetch(
        &self,
        what: &'static str,
        url: &Url,
        mut take: impl FnMut(Bytes, (u64, Option<u64>)) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut transfer = Transfer::default();
        let mut failures = 0;
        loop {
            let before = transfer.fetched;
            let outcome = self.runtime.block_on(self.attempt(url, &mut transfer, &mut take));
            failures = if transfer.fetched > before { 0 } else { failures + 1 };
            match outcome {
                Ok(()) => return Ok(()),
                Err(AttemptError::Transient(_)) if failures < MAX_FAILED_ATTEMPTS => {
                    thread::sleep(self.pause * failures);
                }
                Err(AttemptError::Transient(why) | AttemptError::Permanent(why)) => {
                    return Err(Error::Fetch { what, why });
                }
                Err(AttemptError::Other(error)) => return Err(error),
            }
        }
    }

    async fn attempt(
        &self,
        url: &Url,
        transfer: &mut Transfer,
        take: &mut impl FnMut(Bytes, (u64, Option<u64>)) -> Result<(), Error>,
    ) -> Result<(), AttemptError> {
        let range = HeaderValue::try_from(format!("bytes={}-", transfer.fetched)).ok();
        let range = range.filter(|_| transfer.fetched > 0).map(|range| (RANGE, range));
        let mut response = self.http.download(url.clone(), range.into_iter().collect()).await?;
        let (mut position, version) = describe(&response)?;
        let length = version.length;
        let has_changed = transfer.version.as_ref().is_some_and(|last| last.differs(&version));
        if transfer.fetched > 0 && has_changed {
            return Err(AttemptError::Other(Error::Changed));
        }
        if position > transfer.fetched {
            return Err(AttemptError::Permanent(
                "its server sent a range that was not asked for".into(),
            ));
        }
        transfer.version = Some(version);

        let broke = || AttemptError::Transient("the connection keeps breaking".into());
        while let Some(mut chunk) = (tokio::time::timeout(READ_TIMEOUT, response.chunk()).await)
            .map_err(|_| AttemptError::Transient("its server has gone silent".into()))?
            .map_err(|_| broke())?
        {
            // A server that ignores Range sends again what has been taken.
            let known = (transfer.fetched - position).min(chunk.len() as u64);
            position += chunk.len() as u64;
            chunk.advance(known as usize);
            if !chunk.is_empty() {
                transfer.fetched = position;
                take(chunk, (position, length)).map_err(AttemptError::Other)?;
            }
        }
        if position < length.unwrap_or(transfer.fetched) { Err(broke()) } else { Ok(()) }
    }
}

/// Where in the file the body starts, and which file it is.
fn describe(response: &Response) -> Result<(u64, Version), AttemptError> {
    let status = response.status();
    let headers = response.headers();
    let origin = response.url().origin();
    let refusal = format!("{} answered {status}", origin.ascii_serialization());
    let (start, length) = match status {
        StatusCode::OK => (0, response.content_length()),
        StatusCode::PARTIAL_CONTENT => {
            content_range(headers).ok_or(AttemptError::Permanent(refusal))?
        }
        StatusCode::RANGE_NOT_SATISFIABLE => return Err(AttemptError::Other(Error::Changed)),
        _ if status.is_server_error() || [408, 429].contains(&status.as_u16()) => {
            return Err(AttemptError::Transient(refusal));
        }
        _ => return Err(AttemptError::Permanent(format!("{refusal}: check its URL"))),
    };
    let validator = headers.get(ETAG).or(headers.get(LAST_MODIFIED)).cloned();
    Ok((start, Version { origin, length, validator }))
}

fn content_range(headers: &HeaderMap) -> Option<(u64, Option<u64>)> {
    let range = headers.get(CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?;
    Some((range.split_once('-')?.0.parse().ok()?, range.split_once('/')?.1.parse().ok()))
}

impl Version {
    /// Each mirror has validators of its own, and a chunked answer has no length. A change that
    /// this misses fails the checksum.
    fn differs(&self, other: &Self) -> bool {
        let lengths = self.length.zip(other.length);
        let validators = self.validator.as_ref().zip(other.validator.as_ref());
        lengths.is_some_and(|(own, other)| own != other)
            || self.origin == other.origin && validators.is_some_and(|(own, other)| own != other)
    }
}

impl From<hangar_egress::Error> for AttemptError {
    fn from(error: hangar_egress::Error) -> Self {
        match error {
            hangar_egress::Error::Certificate { .. } => {
                Self::Permanent(format!("{error}: {}", hangar_egress::USE_A_PUBLIC_CA))
            }
            _ if error.is_transient() => Self::Transient(error.to_string()),
            _ => Self::Permanent(error.to_string()),
        }
    }
}

impl Progress {
    /// Bytes so far, and in all.
    pub(crate) fn fetched(&self) -> (u64, Option<u64>) {
        *self.fetched.lock()
    }

    /// Makes the installation fail with [`Error::Stopped`] at its next check.
    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        if self.is_stopped.load(Ordering::Relaxed) { Err(Error::Stopped) } else { Ok(()) }
    }
}

struct Body {
    chunks: Receiver<Bytes>,
    current: Bytes,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() {
            self.current = self.chunks.recv().unwrap_or_default();
        }
        (&mut self.current).reader().read(buffer)
    }
}
