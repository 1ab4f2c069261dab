//! A server's socket.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use tokio::net::TcpListener;

/// Listens on `address`, or else on every address of the host.
pub async fn listen(address: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    // The first serves both families, and the second is for hosts without IPv6.
    let every_address = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
    let choices = every_address.map(|any| SocketAddr::new(address.unwrap_or(any), port));
    TcpListener::bind(choices.as_slice()).await
}
