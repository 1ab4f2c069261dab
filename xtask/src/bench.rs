//! `cargo xtask bench`

use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;
use hangar_lab::{process::Run, tools};

use crate::{Workspace, lab};

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Benchmark {
    /// From apply to Available, and from scale to Node Ready
    Provision,
    /// Throughput through the tunnel, beside direct TLS
    Tunnel,
    /// The router's throughput, new connections and memory, beside HAProxy's
    Router,
    /// From a pending pod to a Machine, and planning for a thousand nodes
    Autoscale,
    /// Writing an image, beside `curl | dd`; a thousand simulated hosts, from creation to available
    Baremetal,
    /// Gaps in service under failures and in a migration; a backup and a restore, beside etcdctl
    Recovery,
    /// How long `hcp --help` and `--render` take
    Hcp,
    /// The controllers' memory, time and writes with 100 and 1,000 simulated clusters
    Fleet,
    /// Every fault that an API server can have, at every write, and then a soak
    Faults,
    /// Twenty real control planes: their time to start, and their memory and CPU when idle
    Density,
}

pub(crate) fn run(workspace: &Workspace, only: Option<Benchmark>) -> Result<()> {
    let chosen = only.as_ref().map_or(Benchmark::value_variants(), std::slice::from_ref);
    chosen.iter().try_for_each(|benchmark| match benchmark {
        Benchmark::Provision => in_the_lab(workspace, "provision"),
        Benchmark::Density => in_the_lab(workspace, "density"),
        Benchmark::Autoscale => in_the_lab(workspace, "autoscale"),
        Benchmark::Recovery => tools::seaweedfs().and_then(|_| in_the_lab(workspace, "recovery")),
        Benchmark::Baremetal => {
            optimised(workspace, "host-agent", "write").run().and(hosts(workspace))
        }
        Benchmark::Hcp => {
            workspace.cargo("bench").args(["--locked", "--package=hcp", "--bench=start"]).run()
        }
        Benchmark::Fleet => simulated(workspace, ["100", "1000"]),
        Benchmark::Faults => simulated(workspace, ["sweep", "soak"]),
        Benchmark::Tunnel => optimised(workspace, "tunnel", "tunnel").run(),
        Benchmark::Router => {
            optimised(workspace, "router", "router").env("HAPROXY_ROOT", tools::haproxy()?).run()
        }
    })
}

/// A crate's own benchmark, which needs no lab.
fn optimised(workspace: &Workspace, package: &str, name: &str) -> Command {
    let mut cargo = workspace.cargo("bench");
    cargo.args(["--locked", &format!("--package=hangar-{package}"), "--bench", name]);
    cargo
}

fn hosts(workspace: &Workspace) -> Result<()> {
    let hangar = workspace.build_release()?;
    Command::new(workspace.build_benchmark("hosts")?).arg(hangar).run()
}

/// The simulation is optimised too, since it shares the cores.
fn simulated(workspace: &Workspace, parts: [&str; 2]) -> Result<()> {
    // For the API server, which would otherwise spend much of the run collecting garbage.
    Command::new(workspace.build_release_benchmark("fleet")?).args(parts).env("GOGC", "300").run()
}

fn in_the_lab(workspace: &Workspace, name: &str) -> Result<()> {
    workspace.build()?;
    let (program, was_up) = (workspace.build_benchmark(name)?, lab::is_up(workspace)?);
    let outcome = lab::up(workspace, &[]).and_then(|()| lab::inside(workspace, program)?.run());
    let cleanup = if was_up { Ok(()) } else { lab::down(workspace) };
    outcome.and(cleanup)
}
