//! Joins a socket to a stream of a link.

use std::{future::poll_fn, pin::pin, time::Duration};

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use h2::{RecvStream, SendStream};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::sleep,
};

/// The most that is read, or sent in a frame, at once.
pub(crate) const CHUNK: usize = 128 * 1024;
/// A buffer with less room than one TLS record is replaced.
const MIN_SPARE_CAPACITY: usize = 16 * 1024;

/// How long the far end may go on after this socket has ended. One that never closes would
/// otherwise hold its stream for ever.
const HALF_CLOSE_TIMEOUT: Duration = Duration::from_secs(60);

/// The HTTP/2 stream that carries one connection.
pub(crate) struct Stream {
    pub(crate) send: SendStream<Bytes>,
    pub(crate) receive: RecvStream,
}

/// Copies both ways until both have ended. Each way waits for its reader, and so holds back only
/// its own writer.
pub(crate) async fn splice(socket: impl AsyncRead + AsyncWrite, stream: Stream) {
    let (reader, writer) = tokio::io::split(socket);
    let Stream { mut send, mut receive } = stream;
    let mut sending = pin!(send_all(reader, &mut send));
    let mut receiving = pin!(receive_all(&mut receive, writer));
    tokio::select! {
        sent = &mut sending => tokio::select! {
            _ = receiving => {}
            () = sleep(HALF_CLOSE_TIMEOUT), if sent.is_some() => {}
        },
        received = &mut receiving => if received.is_ok() {
            sending.await;
        },
    }
}

/// `None` if the stream was reset before the socket ended.
async fn send_all(
    mut socket: impl AsyncRead + Unpin,
    stream: &mut SendStream<Bytes>,
) -> Option<()> {
    let mut buffer = BytesMut::new();
    loop {
        let mut chunk = tokio::select! {
            biased;
            chunk = read(&mut socket, &mut buffer) => chunk,
            _ = poll_fn(|cx| stream.poll_reset(cx)) => return None,
        };
        if chunk.is_empty() {
            return stream.send_data(chunk, true).ok();
        }
        while !chunk.is_empty() {
            stream.reserve_capacity(chunk.len());
            while stream.capacity() == 0 {
                poll_fn(|cx| stream.poll_capacity(cx)).await?.ok()?;
            }
            stream.send_data(chunk.split_to(stream.capacity().min(chunk.len())), false).ok()?;
        }
    }
}

/// All that has arrived, or nothing once the socket has ended or broken.
async fn read(socket: &mut (impl AsyncRead + Unpin), buffer: &mut BytesMut) -> Bytes {
    if buffer.capacity() < MIN_SPARE_CAPACITY {
        buffer.reserve(CHUNK);
    }
    let mut outcome = Some(socket.read_buf(buffer).await);
    // TLS gives one record at a time.
    while matches!(outcome, Some(Ok(1..))) && buffer.len() < buffer.capacity() {
        outcome = socket.read_buf(buffer).now_or_never();
    }
    buffer.split().freeze()
}

/// Fails if the stream breaks. A socket that takes no more is no failure: what it has already
/// sent must still be delivered.
async fn receive_all(
    stream: &mut RecvStream,
    mut socket: impl AsyncWrite + Unpin,
) -> Result<(), h2::Error> {
    while let Some(chunk) = stream.data().await.transpose()? {
        if socket.write_all(&chunk).await.is_err() || socket.flush().await.is_err() {
            return Ok(());
        }
        stream.flow_control().release_capacity(chunk.len())?;
    }
    socket.shutdown().await.ok();
    Ok(())
}
