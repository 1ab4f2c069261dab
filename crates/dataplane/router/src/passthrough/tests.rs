//! The whole server, over loopback.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
    time::sleep,
};

use crate::passthrough::{server::MAX_PENDING_HELLOS, *};

const LOOPBACK: &str = "127.0.0.1:0";

struct Rig {
    server: Arc<Server>,
    address: SocketAddr,
}

fn hello(name: &str) -> Vec<u8> {
    name.parse::<Envelope>().unwrap().as_bytes().to_vec()
}

fn route(tenant: &str, backend: SocketAddr) -> Route {
    Route { tenant: tenant.into(), backend, allowed_clients: Vec::new(), is_enveloped: false }
}

async fn expect(stream: &mut TcpStream, expected: &[u8]) {
    let mut received = vec![0; expected.len()];
    stream.read_exact(&mut received).await.unwrap();
    assert!(received == expected);
}

async fn closed(mut stream: TcpStream) {
    assert!(!matches!(stream.read(&mut [0]).await, Ok(1..)));
}

impl Rig {
    fn new(connections_per_tenant: usize) -> Self {
        let listener = listen(LOOPBACK.parse().unwrap()).unwrap();
        let address = listener.local_addr().unwrap();
        let server = Server::new(Table::new(connections_per_tenant));
        tokio::spawn(Arc::clone(&server).serve(listener));
        Self { server, address }
    }

    async fn backend(&self, name: &str, tenant: &str) -> TcpListener {
        let backend = TcpListener::bind(LOOPBACK).await.unwrap();
        self.server.table.set(name, Some(route(tenant, backend.local_addr().unwrap())));
        backend
    }

    async fn send(&self, bytes: &[u8]) -> TcpStream {
        let mut client = TcpStream::connect(self.address).await.unwrap();
        client.write_all(bytes).await.unwrap();
        client
    }

    /// Both ends of a connection whose hello has arrived untouched.
    async fn open(&self, name: &str, backend: &TcpListener) -> (TcpStream, TcpStream) {
        let hello = hello(name);
        let client = self.send(&hello).await;
        let (mut server, _) = backend.accept().await.unwrap();
        expect(&mut server, &hello).await;
        (client, server)
    }

    fn refused(&self) -> Vec<(Refusal, u64)> {
        self.server.refusals().filter(|(_, count)| *count > 0).collect()
    }
}

#[tokio::test]
async fn a_large_reply_follows_a_half_close() {
    let rig = Rig::new(1);
    let (mut client, mut server) = rig.open("a.test", &rig.backend("a.test", "a").await).await;
    client.shutdown().await.unwrap();
    assert_eq!(server.read(&mut [0]).await.unwrap(), 0);

    let reply: Vec<_> = (0..1_u32 << 21).flat_map(u32::to_be_bytes).collect();
    let (sent, ()) = tokio::join!(server.write_all(&reply), expect(&mut client, &reply));
    sent.unwrap();
}

#[tokio::test]
async fn changing_a_route_leaves_open_connections_alone() {
    let rig = Rig::new(9);
    let (mut client, mut server) = rig.open("a.test", &rig.backend("a.test", "a").await).await;
    rig.open("a.test", &rig.backend("a.test", "a").await).await;
    rig.server.table.set("a.test", None);
    closed(rig.send(&hello("a.test")).await).await;
    assert_eq!(rig.refused(), [(Refusal::UnknownName, 1)]);

    client.write_all(b"still here").await.unwrap();
    expect(&mut server, b"still here").await;
}

#[tokio::test]
async fn an_envelope_is_dropped_whenever_its_contents_arrive() {
    let rig = Rig::new(9);
    let backend = TcpListener::bind(LOOPBACK).await.unwrap();
    let route = Route { is_enveloped: true, ..route("a", backend.local_addr().unwrap()) };
    rig.server.table.set("a.test", Some(route));
    let inner = hello("kubernetes.default.svc");
    for cut in [0, 20, inner.len()] {
        let mut client = rig.send(&[&hello("a.test"), &inner[..cut]].concat()).await;
        let (mut server, _) = backend.accept().await.unwrap();
        client.write_all(&inner[cut..]).await.unwrap();
        expect(&mut server, &inner).await;
    }
}

#[tokio::test]
async fn a_full_tenant_starves_no_other_and_recovers() {
    let rig = Rig::new(2);
    let api = rig.backend("api.test", "a").await;
    let tunnel = rig.backend("tunnel.test", "a").await;
    let open = (rig.open("api.test", &api).await, rig.open("tunnel.test", &tunnel).await);
    closed(rig.send(&hello("api.test")).await).await;
    assert_eq!(rig.refused(), [(Refusal::TenantFull, 1)]);
    rig.open("b.test", &rig.backend("b.test", "b").await).await;

    drop(open);
    while rig.server.table.connections() > 0 {
        sleep(Duration::from_millis(5)).await;
    }
    rig.open("api.test", &api).await;
}

#[tokio::test]
async fn bytes_stranded_by_one_connection_never_reach_the_next() {
    let rig = Rig::new(9);
    let backend = rig.backend("a.test", "a").await;
    let (stalled, mut flooding) = rig.open("a.test", &backend).await;
    let flood = async { while flooding.write_all(&[b'x'; 1 << 16]).await.is_ok() {} };
    let leave = async {
        // Time for the buffers to fill. Were it too short, the test would only prove less.
        sleep(Duration::from_millis(200)).await;
        drop(stalled);
    };
    tokio::join!(flood, leave);

    let (mut client, mut server) = rig.open("a.test", &backend).await;
    server.write_all(b"fresh").await.unwrap();
    expect(&mut client, b"fresh").await;
}

#[tokio::test]
async fn unfinished_hellos_make_room_and_then_time_out() {
    let rig = Rig::new(1);
    let backend = rig.backend("a.test", "a").await;
    let mut idle = Vec::new();
    for _ in 0..MAX_PENDING_HELLOS {
        idle.push(rig.send(&[22, 3]).await);
    }
    let (mut client, mut server) = rig.open("a.test", &backend).await;
    for stream in idle {
        closed(stream).await;
    }
    // By now this is no longer a short connection.
    sleep(Duration::from_millis(500)).await;
    client.write_all(b"still here").await.unwrap();
    expect(&mut server, b"still here").await;
    assert_eq!(rig.refused(), [(Refusal::SlowHello, MAX_PENDING_HELLOS as u64)]);
}

#[tokio::test]
async fn a_backend_that_is_slow_to_answer_still_gets_the_hello() {
    let rig = Rig::new(1);
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(LOOPBACK.parse().unwrap()).unwrap();
    // While its queue is full, the kernel ignores the server's first attempt to connect.
    let backend = socket.listen(0).unwrap();
    let _in_the_way = TcpStream::connect(backend.local_addr().unwrap()).await.unwrap();
    rig.server.table.set("a.test", Some(route("a", backend.local_addr().unwrap())));
    let sent = hello("a.test");
    let _client = rig.send(&sent).await;
    while rig.server.table.connections() == 0 {
        sleep(Duration::from_millis(5)).await;
    }
    backend.accept().await.unwrap();
    expect(&mut backend.accept().await.unwrap().0, &sent).await;
}

#[tokio::test]
async fn a_client_that_cannot_be_served_is_closed_and_counted() {
    let rig = Rig::new(1);
    let not_listening = TcpSocket::new_v4().unwrap();
    not_listening.bind(LOOPBACK.parse().unwrap()).unwrap();
    let down = route("a", not_listening.local_addr().unwrap());
    let allowed_clients = vec!["192.0.2.0/24".parse().unwrap()];
    rig.server.table.set("private.test", Some(Route { allowed_clients, ..down.clone() }));
    rig.server.table.set("down.test", Some(down));

    for sent in [b"GET / HTTP/1.1\r\n".to_vec(), hello("private.test"), hello("down.test")] {
        closed(rig.send(&sent).await).await;
    }
    let expected = [Refusal::NotTls, Refusal::ForbiddenClient, Refusal::BackendDown];
    assert_eq!(rig.refused(), expected.map(|refusal| (refusal, 1)));
    assert_eq!(rig.server.table.connections(), 0);
}
