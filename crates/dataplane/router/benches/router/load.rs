//! The clients on one side of a proxy, and the server on the other.
//!
//! After its hello a client sends one byte to say what it wants, and the server answers with it.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpStream},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use hangar_router::passthrough::{Envelope, listen};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    runtime::{Builder, Runtime},
};

use crate::{ROUND, ROUTES, name};

const CLOSE: u8 = b'c';
const HOLD: u8 = b'h';
const STREAM: u8 = b's';
const CHUNK: usize = 256 << 10;
/// Only a failure takes this long.
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Backend {
    pub(crate) address: SocketAddr,
    _runtime: Runtime,
}

impl Backend {
    pub(crate) fn start() -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(async { listen((Ipv4Addr::LOCALHOST, 0).into()) })?;
        let address = listener.local_addr()?;
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(answer(stream));
            }
        });
        Ok(Self { address, _runtime: runtime })
    }
}

async fn answer(stream: tokio::net::TcpStream) -> io::Result<()> {
    let mut stream = BufReader::with_capacity(1024, stream);
    stream.read_exact(&mut [0; 3]).await?;
    let mut hello = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut hello).await?;
    let wish = stream.read_u8().await?;
    stream.write_u8(wish).await?;
    match wish {
        HOLD => stream.read_u8().await.map(drop),
        STREAM => {
            let chunk = vec![0; CHUNK];
            loop {
                stream.write_all(&chunk).await?;
            }
        }
        _ => Ok(()),
    }
}

pub(crate) struct Clients {
    hellos: Vec<Envelope>,
}

impl Clients {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { hellos: (0..ROUTES).map(|n| name(n).parse()).collect::<Result<_, _>>()? })
    }

    /// MiB a second, downloaded by `clients` together.
    pub(crate) fn bulk(&self, proxy: SocketAddr, clients: usize) -> Result<f64> {
        self.rate(clients, |hello, deadline| {
            let mut stream = open(proxy, hello, STREAM)?;
            let mut chunk = vec![0; CHUNK];
            let mut mib = 0.0;
            while Instant::now() < deadline {
                stream.read_exact(&mut chunk)?;
                mib += CHUNK as f64 / f64::from(1 << 20);
            }
            Ok(mib)
        })
    }

    /// Connections a second that reach the server, are answered and are closed.
    pub(crate) fn churn(&self, proxy: SocketAddr, clients: usize) -> Result<f64> {
        self.rate(clients, |hello, _| {
            ensure!(open(proxy, hello, CLOSE)?.read(&mut [0])? == 0, "the server said more");
            Ok(1.0)
        })
    }

    pub(crate) fn hold(&self, proxy: SocketAddr, count: usize) -> Result<Vec<TcpStream>> {
        self.hellos.iter().cycle().take(count).map(|hello| open(proxy, hello, HOLD)).collect()
    }

    /// Each client repeats `work` for a round, on one route after another.
    fn rate(
        &self,
        clients: usize,
        work: impl Fn(&Envelope, Instant) -> Result<f64> + Sync,
    ) -> Result<f64> {
        let start = Instant::now();
        let client = &|first: usize| -> Result<f64> {
            let hellos = self.hellos.iter().cycle().skip(first * ROUTES / clients);
            hellos
                .take_while(|_| start.elapsed() < ROUND)
                .map(|hello| work(hello, start + ROUND))
                .sum()
        };
        let done: Result<f64> = thread::scope(|scope| {
            let running: Vec<_> = (0..clients).map(|n| scope.spawn(move || client(n))).collect();
            running
                .into_iter()
                .map(|one| one.join().map_err(|_| anyhow!("a client panicked"))?)
                .sum()
        });
        Ok(done? / start.elapsed().as_secs_f64())
    }
}

fn open(proxy: SocketAddr, hello: &Envelope, wish: u8) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(proxy)?;
    let mut answer = [0];
    stream.set_read_timeout(Some(WAIT_TIMEOUT))?;
    stream.write_all(&[hello.as_bytes(), &[wish]].concat())?;
    stream.read_exact(&mut answer)?;
    ensure!(answer == [wish], "the server answered another wish");
    Ok(stream)
}
