//! `hcp validate`

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use crate::{
    check::{Finding, Severity, review},
    files::Manifests,
    management::Target,
    output::{self, Output, count, printable},
    releases,
};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    manifests: Manifests,
    /// Also fails on a warning, such as a field that Hangar ignores.
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn run(target: &Target, options: Options) -> Result<()> {
    let (documents, syntax_errors) = options.manifests.read()?;
    let review = review(&documents, target.namespace(), &releases::shipped()?)?;
    let findings: Vec<_> =
        syntax_errors.into_iter().map(Finding::from).chain(review.findings).collect();
    let line = |finding: &Finding| match finding.severity {
        Severity::Error => format!("error: {}\n", printable(&finding.to_string())),
        Severity::Warning => format!("warning: {}\n", printable(&finding.to_string())),
    };
    options
        .output
        .show(&json!({ "findings": findings }), |_| findings.iter().map(line).collect())?;

    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    let warnings = findings.len() - errors;
    let summary = format!("{}, {}", count(errors, "error"), count(warnings, "warning"));
    ensure!(errors == 0 && (warnings == 0 || !options.strict), "found {summary}");
    let clusters = review.clusters.len();
    let pools = review.pools.len();
    output::progress(format!(
        "checked {} and {}: {summary}",
        count(clusters, "cluster"),
        count(pools, "pool")
    ));
    Ok(())
}

/// Prints every finding, and fails if any is an error. It is for commands that check before they
/// act.
pub(crate) fn enforce(findings: &[Finding]) -> Result<()> {
    let (errors, warnings): (Vec<_>, Vec<_>) =
        findings.iter().partition(|finding| finding.severity == Severity::Error);
    warnings.into_iter().for_each(output::warn);
    let Some((last, others)) = errors.split_last() else { return Ok(()) };
    others.iter().for_each(output::error);
    anyhow::bail!("{last}")
}
