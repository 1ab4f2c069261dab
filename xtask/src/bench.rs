//! `cargo xtask bench`

use anyhow::Result;
use clap::ValueEnum;
use hangar_lab::process::Run;

use crate::{Workspace, lab};

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Benchmark {
    /// From apply to Available, and from scale to Node Ready
    Provision,
}

pub(crate) fn run(workspace: &Workspace, only: Option<Benchmark>) -> Result<()> {
    workspace.build()?;
    let was_up = lab::is_up(workspace)?;
    let chosen = only.as_ref().map_or(Benchmark::value_variants(), std::slice::from_ref);
    let outcome = chosen.iter().flat_map(ValueEnum::to_possible_value).try_for_each(|benchmark| {
        let program = workspace.build_benchmark(benchmark.get_name())?;
        lab::up(workspace, &[])?;
        lab::inside(workspace, program)?.run()
    });
    let cleanup = if was_up { Ok(()) } else { lab::down(workspace) };
    outcome.and(cleanup)
}
