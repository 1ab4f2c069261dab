//! The two programs that are compared, each in a process of its own.

use std::{
    env, fs,
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    path::Path,
    process::{Child, Command},
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use hangar_router::passthrough::{Route, Server, Table, listen};

use crate::{OPEN_CONNECTIONS, ROUTES, name};

/// As many as `hangar router` has.
const THREADS: usize = 2;

pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    child: Child,
}

/// What `hangar router` runs, with its table filled here and not by a watch.
pub(crate) fn serve(address: SocketAddr, backend: SocketAddr) -> Result<()> {
    let table = Table::new(OPEN_CONNECTIONS);
    for name in (0..ROUTES).map(name) {
        let tenant = name.as_str().into();
        let allowed_clients = Vec::new();
        table.set(&name, Some(Route { tenant, backend, allowed_clients, is_enveloped: false }));
    }
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(THREADS).enable_all().build()?.block_on(async {
        match tokio::spawn(Server::new(table).serve(listen(address)?)).await? {}
    })
}

impl Proxy {
    pub(crate) fn router(backend: SocketAddr) -> Result<Self> {
        let address = free_address()?;
        let mut command = Command::new(env::current_exe()?);
        Self::start(command.args(["serve", &address.to_string(), &backend.to_string()]), address)
    }

    /// From the packages unpacked in `root`, and at its best: with a map of names, and splicing.
    pub(crate) fn haproxy(root: &Path, backend: SocketAddr) -> Result<Self> {
        let address = free_address()?;
        let directory = tempfile::tempdir()?;
        let routes: String = (0..ROUTES).map(|n| format!("{} cluster-{n}\n", name(n))).collect();
        let backends: String =
            (0..ROUTES).map(|n| format!("backend cluster-{n}\n  server api {backend}\n")).collect();
        let configuration = format!(
            "global
               nbthread {THREADS}
               maxconn {}
             defaults
               mode tcp
               option splice-auto
               timeout connect 5s
               timeout client 1h
               timeout server 1h
             frontend tls
               bind {address}
               tcp-request inspect-delay 5s
               tcp-request content accept if {{ req.ssl_hello_type 1 }}
               use_backend %[req.ssl_sni,lower,map(routes.map)]
             {backends}",
            OPEN_CONNECTIONS + 100
        );
        fs::write(directory.path().join("routes.map"), routes)?;
        fs::write(directory.path().join("haproxy.cfg"), configuration)?;
        let mut command = Command::new(root.join("usr/sbin/haproxy"));
        command.env("LD_LIBRARY_PATH", root.join("usr/lib/x86_64-linux-gnu"));
        Self::start(command.args(["-db", "-f", "haproxy.cfg"]).current_dir(&directory), address)
    }

    fn start(command: &mut Command, address: SocketAddr) -> Result<Self> {
        let child = command.spawn().with_context(|| format!("cannot start {command:?}"))?;
        let mut proxy = Self { address, child };
        while TcpStream::connect(address).is_err() {
            ensure!(proxy.child.try_wait()?.is_none(), "{command:?} exited");
            sleep(Duration::from_millis(50));
        }
        Ok(proxy)
    }

    /// The most memory that it has had resident.
    pub(crate) fn peak_mib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(kib.context("the kernel reports no VmHWM")?.trim().parse::<f64>()? / 1024.0)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // It may have exited already.
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}
