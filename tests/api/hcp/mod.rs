//! The command line, as a script and as a person use it.

mod clouds;
mod clusters;
mod console_access;
mod files;
mod kubeconfig;
mod plans;
mod prompts;
mod terminal;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_lab::process::Run;
use hangar_tests::{Object, program};
use libtest_mimic::Trial;

pub(crate) fn trials() -> Vec<Trial> {
    let areas = [
        clouds::trials,
        plans::trials,
        clusters::trials,
        prompts::trials,
        files::trials,
        kubeconfig::trials,
        console_access::trials,
    ];
    areas.into_iter().flat_map(|trials| trials()).collect()
}

/// With no kubeconfig, no home and no credentials.
fn offline(arguments: &str) -> Result<Command> {
    let mut hcp = Command::new(program("hcp")?);
    hcp.env_clear().env("HOME", "/nonexistent").args(arguments.split_whitespace());
    Ok(hcp)
}

fn json_from(hcp: &mut Command) -> Result<Object> {
    Ok(Object(serde_json::from_str(&hcp.arg("--output=json").read()?)?))
}

/// What a command that succeeds says on standard error.
fn told_by(hcp: &mut Command) -> Result<String> {
    let output = hcp.output()?;
    let told = String::from_utf8(output.stderr)?;
    ensure!(output.status.success(), "{hcp:?} failed: {told}");
    Ok(told)
}

/// The object of this name and kind in a List.
fn item(list: &Object, kind: &str, name: &str) -> Result<Object> {
    let found =
        list.items("/items").into_iter().find(|o| o.text("/kind") == kind && o.name() == name);
    found.with_context(|| format!("no {kind} {name} in {list:?}"))
}

fn secret_text(secret: &Object, key: &str) -> Result<String> {
    Ok(String::from_utf8(BASE64_STANDARD.decode(secret.text(&format!("/data/{key}")))?)?)
}
