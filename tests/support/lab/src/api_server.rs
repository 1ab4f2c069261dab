//! A real API server for tests that need neither nodes nor root.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::control_plane::ControlPlane;
use crate::process::{TETHER, tail};
use crate::releases::Release;
use crate::{Kubectl, network, tools};

/// etcd and kube-apiserver on free loopback ports, with RBAC and no controllers.
///
/// Both stop when this is dropped, and when this process dies in any way.
pub struct ApiServer {
    kubectl: Kubectl,
    kubeconfig: PathBuf,
    // Fields drop in order: the processes stop before their files go.
    _processes: [Tethered; 2],
    _directory: TempDir,
}

impl ApiServer {
    /// Starts the newest release's API server, and waits until it is ready.
    pub fn start() -> Result<Self> {
        Self::listening_on(Ipv4Addr::LOCALHOST)
    }

    /// For a process in the lab's network: one that pods can reach too, at the router's address.
    pub fn start_in_lab() -> Result<Self> {
        ensure!(network::is_entered(), "only the lab's network may reach a test's API server");
        Self::listening_on(Ipv4Addr::UNSPECIFIED)
    }

    fn listening_on(address: Ipv4Addr) -> Result<Self> {
        let etcd = tools::etcd()?;
        let api_server = tools::kubernetes(&Release::newest()?.version, "kube-apiserver")?;
        let directory = tempfile::Builder::new().prefix("hangar-api-").tempdir()?;
        let [api_port, etcd_port, etcd_peer_port] = free_ports()?;
        let plane = ControlPlane {
            directory: directory.path().into(),
            api_port,
            etcd_port,
            etcd_peer_port,
        };
        let kubeconfig = plane.prepare()?;

        let mut flags = plane.api_server_flags();
        flags.extend([
            format!("--bind-address={address}"),
            "--endpoint-reconciler-type=none".into(),
        ]);
        let mut processes = [
            Tethered::start(&etcd, &plane.etcd_flags(), plane.directory.join("etcd.log"))?,
            Tethered::start(&api_server, &flags, plane.directory.join("kube-apiserver.log"))?,
        ];
        let kubectl = Kubectl::new(&kubeconfig)?;
        kubectl.wait_for_api(|| processes.iter_mut().try_for_each(Tethered::check))?;
        Ok(Self { kubectl, kubeconfig, _processes: processes, _directory: directory })
    }

    /// An admin's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// kubectl, as that admin.
    pub fn kubectl(&self) -> Command {
        self.kubectl.command()
    }
}

/// Loopback ports for a process that starts within the next minute.
///
/// Each is left in TIME_WAIT. The kernel then gives it to nobody who asks for any port, but lets a
/// listener with SO_REUSEADDR, as Go's and Rust's are, have it by number.
pub fn free_ports<const N: usize>() -> Result<[u16; N]> {
    // All are held at once, so that they differ.
    let (mut ports, mut held) = ([0; N], Vec::new());
    for port in &mut ports {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let _client = TcpStream::connect(address)?;
        // The end that closes first is the one that waits.
        drop(listener.accept()?);
        *port = address.port();
        held.push(listener);
    }
    Ok(ports)
}

/// A process that is killed when a pipe from this one closes.
///
/// The kernel's parent-death signal would not do: it fires when the starting *thread* ends.
pub struct Tethered {
    child: Child,
    log: PathBuf,
}

impl Tethered {
    /// Starts `program`, with its output going to the file `log`.
    pub fn start(program: &Path, arguments: &[String], log: PathBuf) -> Result<Self> {
        let output = File::create(&log)?;
        let child = Command::new("sh")
            .args(["-c", TETHER])
            .arg(program)
            .args(arguments)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()?;
        Ok(Self { child, log })
    }

    /// Fails if it has exited.
    pub fn check(&mut self) -> Result<()> {
        ensure!(self.child.try_wait()?.is_none(), "a process exited; {}", tail(&self.log));
        Ok(())
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        self.child.wait().ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tethered_process_runs_until_its_pipe_closes() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut sleeper =
            Tethered::start(Path::new("sleep"), &["600".into()], log.path().into()).unwrap();
        sleeper.check().unwrap();
        drop(sleeper.child.stdin.take());
        assert_eq!(sleeper.child.wait().unwrap().code(), None);
    }
}
