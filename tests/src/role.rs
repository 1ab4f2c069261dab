//! One process of `hangar`, run as its Deployment would run it.

use std::{
    fs,
    io::{Write, read_to_string},
    net::{Ipv4Addr, SocketAddr, TcpStream},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_lab::{
    free_ports,
    process::{Run, TETHER, tail, wait_until},
};
use hangar_stand_ins::front::Front;
use tempfile::NamedTempFile;

use crate::{Management, Usage, program};

/// Only a failure takes this long.
pub(crate) const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Runs its arguments with the files of the directory `$0` in place of those in `/etc`.
const WITH_ETC: &str =
    r#"for file in "$0"/*; do mount --bind "$file" "/etc/${file##*/}"; done; exec "$@""#;

/// How a role's surroundings differ from this process's.
#[derive(Clone, Copy, Default)]
pub struct Environment<'a> {
    /// Files in place of those in `/etc`. This takes root, or user namespaces.
    pub etc: Option<&'a Path>,
    /// Serves the API in plain HTTP.
    pub proxy: Option<SocketAddr>,
    /// Serves the API over TLS, under a CA of its own.
    pub front: Option<&'a Front>,
}

/// A running subcommand of `hangar`, such as a controller.
pub struct Role {
    /// The pod name that the process is given.
    pub pod: String,
    /// The loopback port of its probes and metrics.
    pub health_port: u16,
    child: Child,
    command: Command,
    log: NamedTempFile,
    _kubeconfig: NamedTempFile,
}

impl Role {
    /// Starts with the chart's ServiceAccount and arguments, and then `more`.
    pub fn start(management: &Management, role: &str, more: &[String]) -> Result<Self> {
        Self::start_in(management, role, more, Environment::default())
    }

    /// Like [`Role::start`], with control over the process's environment.
    pub fn start_in(
        management: &Management,
        role: &str,
        more: &[String],
        environment: Environment,
    ) -> Result<Self> {
        let deployment = management.admin.get(&format!("deployment/hangar-{role}"))?;
        let arguments = deployment.items("/spec/template/spec/containers/0/args");
        let arguments = arguments.iter().map(|argument| argument.text("").into());
        let account = deployment.text("/spec/template/spec/serviceAccountName");
        let arguments = Vec::from_iter(arguments.chain(more.to_vec()));
        Self::start_as(management, account, &arguments, environment)
    }

    /// For a role whose Deployment is not in the chart. The first argument names the role.
    pub fn start_as(
        management: &Management,
        account: &str,
        arguments: &[String],
        Environment { etc, proxy, front }: Environment,
    ) -> Result<Self> {
        let (kubeconfig, role) =
            (management.kubeconfig_of(account)?, arguments.first().context("no role")?);
        let (log, [health_port]) = (NamedTempFile::new()?, free_ports()?);
        let pod = format!("hangar-{role}-{health_port}");
        let mut command = Command::new("sh");
        command.args(["-c", TETHER]);
        if let Some(etc) = etc {
            command.args(["unshare", "--map-root-user", "--mount", "sh", "-ec", WITH_ETC]).arg(etc);
        }
        if let Some(proxy) = proxy {
            let (text, (origin, _)) = (fs::read_to_string(&kubeconfig)?, management.origin()?);
            fs::write(&kubeconfig, text.replace(&origin, &format!("http://{proxy}")))?;
        }
        if let Some(front) = front {
            let (origin, ca) = management.origin()?;
            let text = fs::read_to_string(&kubeconfig)?
                .replace(&origin, &front.url())
                .replace(&BASE64_STANDARD.encode(ca), &BASE64_STANDARD.encode(&front.authority));
            fs::write(&kubeconfig, text)?;
        }
        command
            .arg(program("hangar")?)
            .args(arguments)
            .arg(format!("--health-address=127.0.0.1:{health_port}"))
            .env_clear()
            .env("KUBECONFIG", kubeconfig.path())
            .env("POD_NAME", &pod)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(log.reopen()?);
        Ok(Self {
            pod,
            health_port,
            child: command.spawn()?,
            command,
            log,
            _kubeconfig: kubeconfig,
        })
    }

    /// Ends it without warning.
    pub fn kill(&mut self) -> Result<()> {
        Ok(self.child.wait().map(drop)?)
    }

    /// Starts it again in the same pod, so that it still has its lease.
    pub fn restart(&mut self) -> Result<()> {
        self.keep_running()?;
        self.until_leads()
    }

    /// Starts it again if it has ended, as a kubelet would.
    pub fn keep_running(&mut self) -> Result<()> {
        if self.child.try_wait()?.is_some() {
            self.child = self.command.spawn()?;
        }
        Ok(())
    }

    /// The memory and processor time that it has used.
    pub fn usage(&self) -> Result<Usage> {
        Usage::of(self.child.id()).with_context(|| self.log_tail())
    }

    /// The end of its log, for the message of a failure.
    pub(crate) fn log_tail(&self) -> String {
        tail(self.log.path())
    }

    /// How many reconciles it has finished, apart from the etcd monitors', which run on timers.
    pub fn reconciles(&self) -> Result<u64> {
        let (_, page) = get(self.health_port, "/metrics")?;
        let series = page.lines().filter(|line| line.starts_with("hangar_reconciles_total{"));
        let series = series.filter(|line| !line.contains(r#"controller="etcd""#));
        Ok(series.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum())
    }

    /// All that it has logged so far.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// The value of one series, such as `hangar_objects{controller="nodepool",kind="NodePool"}`.
    pub fn metric(&self, series: &str) -> Option<u64> {
        let (_, page) = get(self.health_port, "/metrics").ok()?;
        page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// Waits until its readiness probe succeeds.
    pub fn until_ready(&self) -> Result<()> {
        self.until("readiness", || matches!(get(self.health_port, "/readyz"), Ok((200, _))))
    }

    /// Waits until it holds its leader Lease.
    pub fn until_leads(&self) -> Result<()> {
        self.until("leadership", || self.metric("hangar_leader") == Some(1))
    }

    /// Waits until it has reconciled an object of `kind` successfully.
    pub fn until_reconciled(&self, kind: &str) -> Result<()> {
        let labels = format!(r#"controller="{}",kind="{kind}""#, kind.to_lowercase());
        let series = format!(r#"hangar_reconciles_total{{{labels},result="success"}}"#);
        self.until(&series, || self.metric(&series).is_some())
    }

    /// Stops it as a kubelet would.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        Command::new("sh").args(["-c", "kill -TERM $0", &self.child.id().to_string()]).read()?;
        wait_until("an exit", WAIT_TIMEOUT, || Ok(self.child.try_wait()?.is_some()))?;
        Ok(self.child.wait()?)
    }

    fn until(&self, what: &str, holds: impl Fn() -> bool) -> Result<()> {
        wait_until(what, WAIT_TIMEOUT, || Ok(holds()))
            .with_context(|| format!("{} logged:\n{}", self.pod, self.log()))
    }
}

impl Drop for Role {
    fn drop(&mut self) {
        // `wait` closes its input first.
        self.child.wait().ok();
    }
}

/// The status and body of an HTTP answer from loopback.
pub fn get(port: u16, path: &str) -> Result<(u16, String)> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(WAIT_TIMEOUT))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let answer = read_to_string(stream)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("the answer is not HTTP")?;
    Ok((head.split(' ').nth(1).context("the answer has no status")?.parse()?, body.into()))
}
