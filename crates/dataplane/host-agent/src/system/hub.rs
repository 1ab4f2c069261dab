//! Calls to the host controller, over TLS that trusts the hub's CA and no other.

use std::{
    net::{IpAddr, SocketAddr},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use hangar_host_protocol::{BootConfig, REPORT_PATH, Report, SERVER_NAME, TASK_PATH, Task};
use parking_lot::Mutex;
use reqwest::{Certificate, Client, RequestBuilder, StatusCode, redirect::Policy};
use tokio::runtime::{self, Runtime};

use super::log;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const MAX_RESPONSE_SIZE: usize = 16 << 20;

/// Refuses an address that may not be dialled.
type Guard = fn(IpAddr) -> Result<(), String>;

pub(super) struct Hub {
    runtime: Runtime,
    config: BootConfig,
    guard: Guard,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Counts failures, each of which moves on to the next server.
    failures: usize,
    client: Option<(Client, u16)>,
    logged_errors: Vec<String>,
}

/// The token's operation has ended.
pub(super) struct OperationEnded;

enum Reply {
    Body(Vec<u8>),
    Empty,
    OperationEnded,
}

impl Hub {
    pub(super) fn new(config: BootConfig, guard: Guard) -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { runtime, config, guard, state: Mutex::default() })
    }

    /// Waits for a task. The inner error is for one that cannot be parsed.
    pub(super) fn task(&self) -> Result<serde_json::Result<Task>, OperationEnded> {
        loop {
            match self.call(ask_for_task) {
                Some(Reply::Body(body)) => return Ok(serde_json::from_slice(&body)),
                Some(Reply::OperationEnded) => return Err(OperationEnded),
                Some(Reply::Empty) | None => thread::sleep(RETRY_INTERVAL),
            }
        }
    }

    /// Repeats the report until it is stored.
    pub(super) fn deliver(&self, report: &Report) -> Result<(), OperationEnded> {
        while !self.try_deliver(report)? {
            thread::sleep(RETRY_INTERVAL);
        }
        Ok(())
    }

    /// Sends the report once, and says whether it was stored.
    pub(super) fn try_deliver(&self, report: &Report) -> Result<bool, OperationEnded> {
        match self.call(|client, origin| client.post(format!("{origin}{REPORT_PATH}")).json(report))
        {
            Some(Reply::OperationEnded) => Err(OperationEnded),
            reply => Ok(reply.is_some()),
        }
    }

    fn call(&self, request: impl FnOnce(&Client, &str) -> RequestBuilder) -> Option<Reply> {
        let mut state = self.state.lock();
        let server =
            self.config.servers.get(state.failures.checked_rem(self.config.servers.len())?)?;
        self.attempt(server, &mut state, request).map_err(|error| state.failed(server, &error)).ok()
    }

    fn attempt(
        &self,
        server: &str,
        state: &mut State,
        request: impl FnOnce(&Client, &str) -> RequestBuilder,
    ) -> Result<Reply> {
        self.runtime.block_on(async {
            let (client, port) = match state.client.take() {
                Some(known) => known,
                None => self.client(server).await?,
            };
            let request = request(&client, &format!("https://{SERVER_NAME}:{port}"));
            let reply = exchange(request.bearer_auth(&self.config.token)).await?;
            state.client = Some((client, port));
            Ok(reply)
        })
    }

    async fn client(&self, server: &str) -> Result<(Client, u16)> {
        let addresses: Vec<SocketAddr> = tokio::net::lookup_host(server).await?.collect();
        for address in &addresses {
            (self.guard)(address.ip()).map_err(anyhow::Error::msg)?;
        }
        let client = Client::builder()
            .tls_certs_only(Certificate::from_pem_bundle(self.config.authority.as_bytes())?)
            .resolve_to_addrs(SERVER_NAME, &addresses)
            .redirect(Policy::none())
            .no_proxy()
            .connect_timeout(Duration::from_secs(15))
            .timeout(Duration::from_secs(60))
            .build()?;
        Ok((client, addresses.first().context("it has no address")?.port()))
    }
}

fn ask_for_task(client: &Client, origin: &str) -> RequestBuilder {
    client.get(format!("{origin}{TASK_PATH}"))
}

async fn exchange(request: RequestBuilder) -> Result<Reply> {
    let mut response = request.send().await?;
    let mut body = Vec::new();
    match response.status() {
        StatusCode::OK => {}
        StatusCode::NO_CONTENT => return Ok(Reply::Empty),
        StatusCode::UNAUTHORIZED => return Ok(Reply::OperationEnded),
        status => bail!("it answered {status}"),
    }
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        anyhow::ensure!(body.len() <= MAX_RESPONSE_SIZE, "its answer is too long");
    }
    Ok(Reply::Body(body))
}

impl State {
    /// Moves on to the next server, and logs the error unless it was logged recently.
    fn failed(&mut self, server: &str, error: &anyhow::Error) {
        self.failures += 1;
        if self.failures.is_multiple_of(60) {
            self.logged_errors.clear();
        }
        let message = format!("waiting for the hub at {server}: {}", error.root_cause());
        if !self.logged_errors.contains(&message) {
            log(&message);
            self.logged_errors.push(message);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tls_server::TlsServer;

    const INSPECT: &str = r#"{"task":"inspect"}"#;
    const ANYWHERE: Guard = |_| Ok(());

    fn ask(server: &TlsServer, ca: &str, guard: Guard) -> Result<Reply> {
        let address = server.address.to_string();
        let config = BootConfig {
            servers: vec![address.clone()],
            authority: ca.into(),
            token: "secret".into(),
            boot_mac_address: None,
            network_data: None,
            not_before: 0,
        };
        Hub::new(config, guard)?.attempt(&address, &mut State::default(), ask_for_task)
    }

    #[test]
    fn the_hub_gets_the_token_and_gives_a_task() {
        let hub = TlsServer::start(SERVER_NAME, INSPECT);
        let reply = ask(&hub, &hub.ca, ANYWHERE).unwrap();
        assert!(matches!(reply, Reply::Body(body) if body == INSPECT.as_bytes()));
        assert!(hub.requests.recv().unwrap().contains(&"authorization: Bearer secret".into()));
    }

    #[test]
    fn no_other_server_hears_the_token() {
        let [hub, foreign] = [SERVER_NAME; 2].map(|name| TlsServer::start(name, INSPECT));
        let misnamed = TlsServer::start("127.0.0.1", INSPECT);
        for (server, ca, guard, words) in [
            (&foreign, &hub.ca, ANYWHERE, "invalid peer certificate"),
            (&misnamed, &misnamed.ca, ANYWHERE, "not valid for name"),
            (&hub, &hub.ca, hangar_egress::guard_address, "loopback"),
        ] {
            let error = ask(server, ca, guard).err().unwrap();
            assert!(format!("{error:#}").contains(words), "{error:#}");
            assert!(server.requests.try_recv().is_err());
        }
    }
}
