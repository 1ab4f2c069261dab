//! Calls to the host controller, over TLS that trusts the hub's authority and no other.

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

use super::say;

const PAUSE: Duration = Duration::from_secs(1);
const MAX_ANSWER: usize = 16 << 20;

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
    turn: usize,
    client: Option<(Client, u16)>,
    complaints: Vec<String>,
}

/// The token's operation has ended.
pub(super) struct Over;

enum Answer {
    Body(Vec<u8>),
    Nothing,
    Over,
}

impl Hub {
    pub(super) fn new(config: BootConfig, guard: Guard) -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { runtime, config, guard, state: Mutex::default() })
    }

    /// Waits for a task. One that cannot be read comes as the reason why.
    pub(super) fn task(&self) -> Result<serde_json::Result<Task>, Over> {
        loop {
            match self.call(ask_for_task) {
                Some(Answer::Body(body)) => return Ok(serde_json::from_slice(&body)),
                Some(Answer::Over) => return Err(Over),
                Some(Answer::Nothing) | None => thread::sleep(PAUSE),
            }
        }
    }

    /// Repeats the report until it is stored.
    pub(super) fn deliver(&self, report: &Report) -> Result<(), Over> {
        while !self.offer(report)? {
            thread::sleep(PAUSE);
        }
        Ok(())
    }

    /// Sends the report once, and says whether it was stored.
    pub(super) fn offer(&self, report: &Report) -> Result<bool, Over> {
        match self.call(|client, origin| client.post(format!("{origin}{REPORT_PATH}")).json(report))
        {
            Some(Answer::Over) => Err(Over),
            answer => Ok(answer.is_some()),
        }
    }

    fn call(&self, request: impl FnOnce(&Client, &str) -> RequestBuilder) -> Option<Answer> {
        let mut state = self.state.lock();
        let server = self.config.servers.get(state.turn.checked_rem(self.config.servers.len())?)?;
        self.attempt(server, &mut state, request).map_err(|error| state.failed(server, &error)).ok()
    }

    fn attempt(
        &self,
        server: &str,
        state: &mut State,
        request: impl FnOnce(&Client, &str) -> RequestBuilder,
    ) -> Result<Answer> {
        self.runtime.block_on(async {
            let (client, port) = match state.client.take() {
                Some(known) => known,
                None => self.client(server).await?,
            };
            let request = request(&client, &format!("https://{SERVER_NAME}:{port}"));
            let answer = exchange(request.bearer_auth(&self.config.token)).await?;
            state.client = Some((client, port));
            Ok(answer)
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

async fn exchange(request: RequestBuilder) -> Result<Answer> {
    let (mut response, mut body) = (request.send().await?, Vec::new());
    match response.status() {
        StatusCode::OK => {}
        StatusCode::NO_CONTENT => return Ok(Answer::Nothing),
        StatusCode::UNAUTHORIZED => return Ok(Answer::Over),
        status => bail!("it answered {status}"),
    }
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        anyhow::ensure!(body.len() <= MAX_ANSWER, "its answer is too long");
    }
    Ok(Answer::Body(body))
}

impl State {
    /// Says so on the console, unless it has lately.
    fn failed(&mut self, server: &str, error: &anyhow::Error) {
        self.turn += 1;
        if self.turn.is_multiple_of(60) {
            self.complaints.clear();
        }
        let complaint = format!("waiting for the hub at {server}: {}", error.root_cause());
        if !self.complaints.contains(&complaint) {
            say(&complaint);
            self.complaints.push(complaint);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tls_server::TlsServer;

    const INSPECT: &str = r#"{"task":"inspect"}"#;
    const ANYWHERE: Guard = |_| Ok(());

    fn ask(server: &TlsServer, authority: &str, guard: Guard) -> Result<Answer> {
        let address = server.address.to_string();
        let config = BootConfig {
            servers: vec![address.clone()],
            authority: authority.into(),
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
        let answer = ask(&hub, &hub.authority, ANYWHERE).unwrap();
        assert!(matches!(answer, Answer::Body(body) if body == INSPECT.as_bytes()));
        assert!(hub.requests.recv().unwrap().contains(&"authorization: Bearer secret".into()));
    }

    #[test]
    fn no_other_server_hears_the_token() {
        let [hub, foreign] = [SERVER_NAME; 2].map(|name| TlsServer::start(name, INSPECT));
        let misnamed = TlsServer::start("127.0.0.1", INSPECT);
        for (server, authority, guard, words) in [
            (&foreign, &hub.authority, ANYWHERE, "invalid peer certificate"),
            (&misnamed, &misnamed.authority, ANYWHERE, "not valid for name"),
            (&hub, &hub.authority, hangar_egress::guard_address, "loopback"),
        ] {
            let error = ask(server, authority, guard).err().unwrap();
            assert!(format!("{error:#}").contains(words), "{error:#}");
            assert!(server.requests.try_recv().is_err());
        }
    }
}
