//! `hcp status`

use std::fmt::Debug;

use anyhow::Result;
use clap::Args;
use console::{Color, style};
use hangar_crds::{conditions::UPDATE_PENDING, machine::MachinePhase};

use crate::{
    cli::Named,
    list::age,
    management::Target,
    output::{Output, plain, table},
    view::{Cause, ComponentView, Detail, MachineView, PoolView, State, detail},
};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    cluster: Named,
    #[command(flatten)]
    output: Output,
}

/// A line of the tree, and those under it.
struct Branch(Vec<String>, Vec<Vec<String>>);

pub(crate) async fn run(target: &Target, options: Options) -> Result<()> {
    let detail = detail(&target.connect().await?, &options.cluster.id(target)).await?;
    options.output.show(&detail, |detail| {
        lead(&detail.summary.causes) + &tree(detail) + &pending_updates(detail)
    })
}

fn lead(causes: &[Cause]) -> String {
    let line = |cause: &Cause| {
        format!("{}: {}: {}\n", state(cause.state), cause.subject, plain(&cause.message))
    };
    causes.iter().map(line).chain(causes.first().map(|_| "\n".into())).collect()
}

fn pending_updates(Detail { summary, pools, .. }: &Detail) -> String {
    let own = ("HostedCluster", &summary.name, &summary.update_pending);
    let of_pools = pools.iter().map(|pool| ("NodePool", &pool.name, &pool.update_pending));
    let lines = [own].into_iter().chain(of_pools).filter_map(|(kind, name, message)| {
        let condition = style(UPDATE_PENDING).fg(Color::Cyan);
        Some(format!("\n{condition}: {kind} {name}: {}\n", plain(message.as_ref()?)))
    });
    lines.collect()
}

fn tree(Detail { summary, components, pools, .. }: &Detail) -> String {
    let version = plain(summary.version.as_ref().unwrap_or(&summary.release));
    let root = vec![
        format!("{}/{}", summary.namespace, summary.name),
        state(summary.state),
        version,
        format!("{}, {} old", summary.platform, age(summary.created)),
    ];
    let endpoint = plain(summary.endpoint.as_deref().unwrap_or_default());
    let plane = vec!["control plane".into(), state(summary.control_plane), String::new(), endpoint];
    let plane = Branch(plane, components.iter().flatten().map(component).collect());
    let branches = Vec::from_iter([plane].into_iter().chain(pools.iter().map(pool)));

    let mut rows = vec![root];
    for (Branch(own, leaves), (fork, trunk)) in with_lines(branches) {
        rows.push(indented(fork, own));
        rows.extend(
            with_lines(leaves).map(|(leaf, (fork, _))| indented(&format!("{trunk}{fork}"), leaf)),
        );
    }
    let hidden = "\nComponents and machines are not shown: you may not read the control plane's namespace.\n";
    table(rows) + if components.is_none() { hidden } else { "" }
}

/// Each with the line that leads to it, and the line that goes on beneath it.
fn with_lines<T>(items: Vec<T>) -> impl Iterator<Item = (T, (&'static str, &'static str))> {
    let lines = (0..items.len())
        .rev()
        .map(|left| if left == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") });
    items.into_iter().zip(lines)
}

fn indented(prefix: &str, mut row: Vec<String>) -> Vec<String> {
    row.first_mut().into_iter().for_each(|name| name.insert_str(0, prefix));
    row
}

fn component(ComponentView { name, ready, desired }: &ComponentView) -> Vec<String> {
    let colour = if ready >= desired { Color::Green } else { Color::Yellow };
    vec![(*name).into(), style(format!("{ready}/{desired}")).fg(colour).to_string()]
}

fn pool(pool: &PoolView) -> Branch {
    let mut notes = format!("{}/{} nodes", pool.ready, pool.desired);
    notes.extend((pool.outdated > 0).then(|| format!(", {} outdated", pool.outdated)));
    notes.extend(
        pool.auto_scaling
            .map(|bounds| format!(", autoscaled from {} to {}", bounds.min, bounds.max)),
    );
    let version = pool.version.clone().unwrap_or_default();
    let own = vec![format!("pool {}", pool.name), state(pool.state), version, notes];
    Branch(own, pool.machines.iter().flatten().map(machine).collect())
}

fn machine(machine: &MachineView) -> Vec<String> {
    let colour = match machine.phase {
        MachinePhase::Ready => Color::Green,
        MachinePhase::Failed | MachinePhase::NotReady => Color::Red,
        _ => Color::Yellow,
    };
    let notes =
        Vec::from_iter(machine.address.iter().chain(&machine.message).map(|text| plain(text)));
    vec![
        machine.name.clone(),
        painted(machine.phase, colour),
        machine.version.clone(),
        notes.join(", "),
    ]
}

fn state(state: State) -> String {
    let colour = match state {
        State::Ready => Color::Green,
        State::Failing => Color::Red,
        State::Paused | State::Hibernating => Color::Cyan,
        State::Progressing | State::Deleting => Color::Yellow,
    };
    painted(state, colour)
}

fn painted(word: impl Debug, colour: Color) -> String {
    style(format!("{word:?}")).fg(colour).to_string()
}
