//! `hcp status`

use std::fmt::Debug;

use anyhow::Result;
use clap::Args;
use console::{Color, style};
use hangar_crds::{conditions::UPDATE_PENDING, machine::MachinePhase};

use crate::{
    cli::ClusterName,
    list::age,
    management::Target,
    output::{Output, printable, table},
    view::{Cause, ComponentView, Detail, MachineView, PoolView, State, detail},
};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    cluster: ClusterName,
    #[command(flatten)]
    output: Output,
}

/// A line of the tree, and those under it.
struct Branch {
    row: Vec<String>,
    children: Vec<Vec<String>>,
}

pub(crate) async fn run(target: &Target, options: Options) -> Result<()> {
    let detail = detail(&target.connect().await?, &options.cluster.id(target)).await?;
    options.output.show(&detail, |detail| {
        describe_causes(&detail.summary.causes) + &tree(detail) + &pending_updates(detail)
    })
}

fn describe_causes(causes: &[Cause]) -> String {
    let line = |cause: &Cause| {
        format!("{}: {}: {}\n", state(cause.state), cause.subject, printable(&cause.message))
    };
    causes.iter().map(line).chain(causes.first().map(|_| "\n".into())).collect()
}

fn pending_updates(Detail { summary, pools, .. }: &Detail) -> String {
    let own = ("HostedCluster", &summary.name, &summary.update_pending);
    let of_pools = pools.iter().map(|pool| ("NodePool", &pool.name, &pool.update_pending));
    let lines = [own].into_iter().chain(of_pools).filter_map(|(kind, name, message)| {
        let condition = style(UPDATE_PENDING).fg(Color::Cyan);
        Some(format!("\n{condition}: {kind} {name}: {}\n", printable(message.as_ref()?)))
    });
    lines.collect()
}

fn tree(Detail { summary, components, pools, .. }: &Detail) -> String {
    let version = printable(summary.version.as_ref().unwrap_or(&summary.release));
    let root = vec![
        format!("{}/{}", summary.namespace, summary.name),
        state(summary.state),
        version,
        format!("{}, {} old", summary.platform, age(summary.created)),
    ];
    let endpoint = printable(summary.endpoint.as_deref().unwrap_or_default());
    let plane = vec!["control plane".into(), state(summary.control_plane), String::new(), endpoint];
    let plane =
        Branch { row: plane, children: components.iter().flatten().map(component).collect() };
    let branches: Vec<_> = [plane].into_iter().chain(pools.iter().map(pool)).collect();

    let mut rows = vec![root];
    for (Branch { row, children }, (fork, trunk)) in with_lines(branches) {
        rows.push(indented(fork, row));
        rows.extend(
            with_lines(children).map(|(leaf, (fork, _))| indented(&format!("{trunk}{fork}"), leaf)),
        );
    }
    let hidden = "\nComponents and machines are not shown: you may not read the control plane's namespace.\n";
    table(rows) + if components.is_none() { hidden } else { "" }
}

/// Pairs each item with the tree lines that go before it and before its children.
fn with_lines<T>(items: Vec<T>) -> impl Iterator<Item = (T, (&'static str, &'static str))> {
    let lines = (0..items.len())
        .rev()
        .map(|left| if left == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") });
    items.into_iter().zip(lines)
}

fn indented(prefix: &str, mut row: Vec<String>) -> Vec<String> {
    if let Some(name) = row.first_mut() {
        name.insert_str(0, prefix);
    }
    row
}

fn component(ComponentView { name, ready, desired }: &ComponentView) -> Vec<String> {
    let color = if ready >= desired { Color::Green } else { Color::Yellow };
    vec![(*name).into(), style(format!("{ready}/{desired}")).fg(color).to_string()]
}

fn pool(pool: &PoolView) -> Branch {
    let mut notes = format!("{}/{} nodes", pool.ready, pool.desired);
    if pool.outdated > 0 {
        notes += &format!(", {} outdated", pool.outdated);
    }
    if let Some(bounds) = pool.auto_scaling {
        notes += &format!(", autoscaled from {} to {}", bounds.min, bounds.max);
    }
    let version = pool.version.clone().unwrap_or_default();
    let row = vec![format!("pool {}", pool.name), state(pool.state), version, notes];
    Branch { row, children: pool.machines.iter().flatten().map(machine).collect() }
}

fn machine(machine: &MachineView) -> Vec<String> {
    let color = match machine.phase {
        MachinePhase::Ready => Color::Green,
        MachinePhase::Failed | MachinePhase::NotReady => Color::Red,
        _ => Color::Yellow,
    };
    let notes: Vec<_> =
        machine.address.iter().chain(&machine.message).map(|text| printable(text)).collect();
    vec![
        machine.name.clone(),
        colored(machine.phase, color),
        machine.version.clone(),
        notes.join(", "),
    ]
}

fn state(state: State) -> String {
    let color = match state {
        State::Ready => Color::Green,
        State::Failing => Color::Red,
        State::Paused | State::Hibernating => Color::Cyan,
        State::Progressing | State::Deleting => Color::Yellow,
    };
    colored(state, color)
}

fn colored(word: impl Debug, color: Color) -> String {
    style(format!("{word:?}")).fg(color).to_string()
}
