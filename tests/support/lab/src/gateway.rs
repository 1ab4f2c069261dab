//! The daemon that serves the registry inside the lab, and the management API outside it.

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, Result};

use crate::network::{self, API_PORT, Network};
use crate::{daemon, http};

pub(crate) const NAME: &str = "gateway";

pub(crate) fn run() -> Result<()> {
    // A socket stays in the namespace it was made in, so this one remains the host's.
    let outside = TcpListener::bind((Ipv4Addr::LOCALHOST, API_PORT))
        .with_context(|| format!("the lab needs port {API_PORT} on the host's loopback"))?;
    network::enter()?;
    let inside = TcpListener::bind((Network::MANAGEMENT.gateway(), 80))?;
    daemon::detach(NAME)?;
    thread::spawn(move || serve(&outside, forward_to_api_server));
    serve(&inside, http::answer);
    Ok(())
}

fn serve(listener: &TcpListener, handle: fn(TcpStream) -> io::Result<()>) {
    for stream in listener.incoming().flatten() {
        thread::spawn(move || handle(stream));
    }
}

fn forward_to_api_server(client: TcpStream) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, API_PORT))?;
    thread::scope(|scope| {
        scope.spawn(|| relay(&client, &server));
        relay(&server, &client)
    })
}

fn relay(mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    let copied = io::copy(&mut from, &mut to);
    to.shutdown(Shutdown::Write).and(copied.map(drop))
}
