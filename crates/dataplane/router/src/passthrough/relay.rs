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
const LINGER: Duration = Duration::from_secs(10);
const MAX_SPARE_PIPES: usize = 16;

thread_local! {
    static SPARE_PIPES: RefCell<Vec<Pipe>> = const { RefCell::new(Vec::new()) };
}

/// Ends when both directions have, when either fails, or soon after the server has finished: a
/// client that never closes would otherwise keep its place under the cluster's cap for ever.
pub async fn relay(client: &TcpStream, server: &TcpStream) -> io::Result<()> {
    let (mut asking, mut answering) =
        (pin!(one_way(client, server)), pin!(one_way(server, client)));
    tokio::select! {
        asked = &mut asking => asked.and(Ok(answering))?.await,
        answered = &mut answering => answered.and(Ok(timeout(LINGER, asking)))?.await.unwrap_or(Ok(())),
    }
}

async fn one_way(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    loop {
        let Some((pipe, mut held)) = from.async_io(Interest::READABLE, || fill(from)).await? else {
            return SockRef::from(to).shutdown(Shutdown::Write);
        };
        // On failure the pipe is closed: what it holds must never reach another connection.
        while held > 0 {
            held -= to.async_io(Interest::WRITABLE, || transfer(&pipe.outlet, to, held)).await?;
        }
        pipe.give_back_empty();
    }
}

/// A pipe and how much of `from` it now holds, or none at the end of the stream.
fn fill(from: &TcpStream) -> io::Result<Option<(Pipe, usize)>> {
    let pipe = Pipe::borrow()?;
    match transfer(from, &pipe.inlet, CHUNK) {
        Ok(held @ 1..) => Ok(Some((pipe, held))),
        nothing => {
            pipe.give_back_empty();
            nothing.map(|_| None)
        }
    }
}

fn transfer(from: impl AsFd, to: impl AsFd, most: usize) -> io::Result<usize> {
    let flags = SpliceFFlags::SPLICE_F_MOVE | SpliceFFlags::SPLICE_F_NONBLOCK;
    Ok(splice(from, None, to, None, most, flags)?)
}

struct Pipe {
    outlet: OwnedFd,
    inlet: OwnedFd,
}

impl Pipe {
    fn borrow() -> io::Result<Self> {
        if let Some(spare) = SPARE_PIPES.with_borrow_mut(Vec::pop) {
            return Ok(spare);
        }
        let (outlet, inlet) = pipe2(OFlag::O_NONBLOCK | OFlag::O_CLOEXEC)?;
        Ok(Self { outlet, inlet })
    }

    fn give_back_empty(self) {
        SPARE_PIPES.with_borrow_mut(|spare| {
            if spare.len() < MAX_SPARE_PIPES {
                spare.push(self);
            }
        });
    }
}
