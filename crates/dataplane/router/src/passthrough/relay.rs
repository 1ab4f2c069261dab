//! Moves bytes between two sockets inside the kernel.
//!
//! `splice` goes through a pipe. A connection borrows one only while bytes are on their way, so an
//! idle connection holds no buffer at all.

use std::{
    cell::RefCell,
    io,
    net::Shutdown,
    os::fd::{AsFd, OwnedFd},
    pin::pin,
    time::Duration,
};

use nix::{
    fcntl::{OFlag, SpliceFFlags, splice},
    unistd::pipe2,
};
use socket2::SockRef;
use tokio::{io::Interest, net::TcpStream, time::timeout};

/// More than a pipe holds.
const CHUNK: usize = 1 << 20;
const HALF_CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_SPARE_PIPES: usize = 16;

thread_local! {
    static SPARE_PIPES: RefCell<Vec<Pipe>> = const { RefCell::new(Vec::new()) };
}

/// Copies both ways. Ends when both directions have, when either fails, or soon after the server
/// has finished: a client that never closes would otherwise count against its cluster's limit for
/// ever.
pub async fn relay(client: &TcpStream, server: &TcpStream) -> io::Result<()> {
    let mut requests = pin!(one_way(client, server));
    let mut responses = pin!(one_way(server, client));
    tokio::select! {
        sent = &mut requests => {
            sent?;
            responses.await
        }
        received = &mut responses => {
            received?;
            timeout(HALF_CLOSE_TIMEOUT, requests).await.unwrap_or(Ok(()))
        }
    }
}

async fn one_way(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    loop {
        let Some((pipe, mut buffered)) = from.async_io(Interest::READABLE, || fill(from)).await?
        else {
            return SockRef::from(to).shutdown(Shutdown::Write);
        };
        // On failure the pipe is closed: what it holds must never reach another connection.
        while buffered > 0 {
            buffered -=
                to.async_io(Interest::WRITABLE, || transfer(&pipe.read_end, to, buffered)).await?;
        }
        pipe.recycle_empty();
    }
}

/// A pipe and how much of `from` it now holds, or none at the end of the stream.
fn fill(from: &TcpStream) -> io::Result<Option<(Pipe, usize)>> {
    let pipe = Pipe::borrow()?;
    match transfer(from, &pipe.write_end, CHUNK) {
        Ok(buffered @ 1..) => Ok(Some((pipe, buffered))),
        nothing => {
            pipe.recycle_empty();
            nothing.map(|_| None)
        }
    }
}

fn transfer(from: impl AsFd, to: impl AsFd, limit: usize) -> io::Result<usize> {
    let flags = SpliceFFlags::SPLICE_F_MOVE | SpliceFFlags::SPLICE_F_NONBLOCK;
    Ok(splice(from, None, to, None, limit, flags)?)
}

struct Pipe {
    read_end: OwnedFd,
    write_end: OwnedFd,
}

impl Pipe {
    fn borrow() -> io::Result<Self> {
        if let Some(spare) = SPARE_PIPES.with_borrow_mut(Vec::pop) {
            return Ok(spare);
        }
        let (read_end, write_end) = pipe2(OFlag::O_NONBLOCK | OFlag::O_CLOEXEC)?;
        Ok(Self { read_end, write_end })
    }

    fn recycle_empty(self) {
        SPARE_PIPES.with_borrow_mut(|spare| {
            if spare.len() < MAX_SPARE_PIPES {
                spare.push(self);
            }
        });
    }
}
