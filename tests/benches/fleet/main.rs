//! `cargo xtask bench fleet` and `bench faults`, against the `hangar` that is built beside it.
//!
//! Each argument is a part to run: a number of clusters, `sweep` or `soak`.

mod baseline;
mod calls;
mod faults;
mod scale;

use std::env;

use anyhow::{Context, Result};

fn main() -> Result<()> {
    hangar_router::passthrough::raise_file_limit()?;
    let mut parts = env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    parts.try_for_each(|part| match &*part {
        "sweep" => faults::sweep(),
        "soak" => faults::soak(),
        number => scale::run(number.parse().context("give a number of clusters, sweep or soak")?),
    })
}
