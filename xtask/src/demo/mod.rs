//! `cargo xtask demo`: from nothing to a hosted cluster with three workers.

mod bare_metal;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use hangar_lab::clouds::{self, Cloud};
use hangar_lab::process::{Run, wait_until};
use hangar_lab::{Kubectl, check_network, paths, ready_nodes};
use indicatif::ProgressBar;
use serde_json::json;

use crate::{Workspace, lab};

/// A command, and what to show while it runs.
type Step<'a> = (&'a str, Option<Progress>);

const SCALE_UP: [Step; 4] = [
    (
        "kubectl -n clusters wait hostedcluster/hcp01 --for=condition=Available --timeout=5m",
        Some(Progress { object: "hostedcluster/hcp01", condition: "Available" }),
    ),
    ("kubectl -n clusters-hcp01 get pods", None),
    ("kubectl -n clusters scale nodepool/hcp01 --replicas=3", None),
    (
        "kubectl -n clusters wait nodepool/hcp01 --for=jsonpath={.status.replicas}=3 --timeout=5m",
        Some(Progress { object: "nodepool/hcp01", condition: "Ready" }),
    ),
];

const CREATE_KUBECONFIG: &str = "hcp create kubeconfig --name hcp01 --namespace clusters";

/// The condition whose message says what a slow command is waiting for.
struct Progress {
    object: &'static str,
    condition: &'static str,
}

pub(crate) fn run(workspace: &Workspace, cloud: Option<Cloud>) -> Result<()> {
    workspace.build()?;
    lab::install_clouds(workspace, cloud)?;
    lab::up(workspace, &[])?;
    lab::inside(workspace, &workspace.xtask)?
        .arg("demo-in-lab")
        .args(cloud.map(Cloud::name))
        .run()?;
    println!("\n{}", include_str!("../../assets/after-demo.txt").trim_end());
    Ok(())
}

/// Runs inside the lab.
pub(crate) fn in_lab(cloud: Option<Cloud>) -> Result<()> {
    let manifest = cloud.map_or(Ok("deploy/examples/kubevirt.yaml".into()), manifest_for)?;
    let start = Instant::now();
    run_steps(&[(&format!("kubectl apply -f {manifest}"), None)])?;
    if cloud == Some(Cloud::BareMetal) {
        run_steps(&bare_metal::JOIN)?;
        use_guest(1, |_| Ok(()))?;
        run_steps(&bare_metal::RELEASE)?;
    } else {
        run_steps(&SCALE_UP)?;
        use_guest(3, |guest| {
            let title =
                "# In the hosted cluster, a pod calls a Service on another node, and the API";
            show(title, None, || check_network(guest))
        })?;
    }
    println!("\nAll of that took {:.1} s.", start.elapsed().as_secs_f32());
    Ok(())
}

fn run_steps(steps: &[Step]) -> Result<()> {
    steps.iter().try_for_each(|(line, progress)| {
        show(&format!("$ {line}"), progress.as_ref(), || command(line)?.read())
    })
}

/// Shows the hosted cluster's nodes, then calls `then` with its kubeconfig.
fn use_guest(nodes: usize, then: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let guest = directory.path().join("hcp01.kubeconfig");
    show(&format!("$ {CREATE_KUBECONFIG} > hcp01.kubeconfig"), None, || {
        fs::write(&guest, command(CREATE_KUBECONFIG)?.read()?)?;
        Ok(String::new())
    })?;
    show("$ kubectl --kubeconfig hcp01.kubeconfig get nodes", None, || {
        // On a second run the pool shrinks and grows again, and its status may lag behind that.
        wait_until("the nodes to be Ready", Duration::from_secs(300), || {
            Ok(ready_nodes(&guest)?.len() == nodes)
        })?;
        Kubectl::new(&guest)?.read(&["get", "nodes"])
    })?;
    then(&guest)
}

/// Starts the cloud, and writes its platform's example as the lab needs it.
fn manifest_for(cloud: Cloud) -> Result<String> {
    let example = format!("deploy/examples/{}.yaml", cloud.name());
    let items = clouds::start(cloud)?.on(Path::new(&example))?;
    let path = cloud.directory().join("hcp01.json");
    fs::write(
        &path,
        format!("{:#}", json!({ "apiVersion": "v1", "kind": "List", "items": items })),
    )?;
    let peer = match cloud {
        Cloud::Aws => "AWS is played by moto",
        Cloud::Nutanix => "Prism Central is played by a simulator",
        Cloud::PowerVc => "PowerVC is played by stock OpenStack, and its machines are x86-64",
        Cloud::BareMetal => "The BMC is sushy-tools, and the server is emulated by QEMU",
    };
    println!("\n# {peer}.\n# The manifest is {example}, with the lab's endpoint and credentials.");
    Ok(path.display().to_string())
}

/// Prints `title`, then the progress, output and time of `work`.
fn show(
    title: &str,
    progress: Option<&Progress>,
    work: impl FnOnce() -> Result<String> + Send,
) -> Result<()> {
    println!("\n{title}");
    let start = Instant::now();
    let spinner = ProgressBar::new_spinner();
    spinner.enable_steady_tick(Duration::from_millis(120));

    let (finished, outcome) = mpsc::channel();
    let (output, elapsed) = thread::scope(|scope| {
        scope.spawn(move || finished.send((work(), start.elapsed())));
        let mut shown = String::new();
        loop {
            match outcome.recv_timeout(Duration::from_secs(1)) {
                Ok(outcome) => return Ok(outcome),
                Err(RecvTimeoutError::Disconnected) => bail!("`{title}` panicked"),
                Err(RecvTimeoutError::Timeout) => {}
            }
            let message = progress.and_then(|progress| progress.message().ok()).unwrap_or_default();
            if !message.is_empty() && message != shown {
                spinner.suspend(|| println!("  {:>3} s  {message}", start.elapsed().as_secs()));
                shown = message;
            }
        }
    })?;
    spinner.finish_and_clear();
    println!("{}({:.1} s)", output?, elapsed.as_secs_f32());
    Ok(())
}

impl Progress {
    fn message(&self) -> Result<String> {
        let Self { object, condition } = self;
        let message = format!("jsonpath={{.status.conditions[?(@.type=='{condition}')].message}}");
        Kubectl::new(&paths::kubeconfig())?.read(&["-n", "clusters", "get", object, "-o", &message])
    }
}

fn command(line: &str) -> Result<Command> {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().context("an empty command")?);
    command.args(words);
    Ok(command)
}
