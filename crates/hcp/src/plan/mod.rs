//! `hcp plan`
//!
//! ```text
//! files ── dry run ──▶ objects as they would be stored ──▶ PlanInput per cluster ──▶ Forecast
//! ```

mod changes;
mod dry_run;
mod forecast;
mod input;
mod render;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use self::forecast::{Blocker, PoolForecast};
pub(crate) use self::{forecast::Forecast, input::forecasts, render::control_plane_of};
use crate::{
    check::{Finding, Review, Severity, namespace_of, review},
    files::{Document, Manifests},
    management::{Management, Target},
    output::{self, Output, count, printable},
    releases,
    validate::enforce,
};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    manifests: Manifests,
    /// Predicts `kubectl apply --server-side`.
    #[arg(long)]
    server_side: bool,
    /// The manager that such an apply would name.
    #[arg(long, default_value = "kubectl", value_name = "NAME")]
    field_manager: String,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn run(target: &Target, options: Options) -> Result<()> {
    let (documents, syntax_errors) = options.manifests.read()?;
    enforce(&syntax_errors.into_iter().map(Finding::from).collect::<Vec<_>>())?;
    let management = target.connect().await?;
    // Where `kubectl apply` would put an object that names no namespace.
    let namespace = target.namespace.as_deref().unwrap_or(management.client.default_namespace());
    let releases = releases::installed(&management).await?;
    let mut review = review(&documents, namespace, &releases)?;
    downgrade_stored_errors(&management, &documents, namespace, &mut review).await?;
    enforce(&review.findings)?;

    let manager = options.server_side.then_some(&*options.field_manager);
    let mut stored = BTreeMap::<_, Vec<_>>::new();
    for document in documents.iter().filter(|document| dry_run::is_relevant(document)) {
        let namespace = namespace_of(document, namespace);
        let object = dry_run::apply(&management, document, namespace, manager).await?;
        stored.entry(namespace).or_default().push(object);
    }
    let mut all = Vec::new();
    for (namespace, objects) in stored {
        all.extend(forecasts(&management, namespace, &objects, &review.releases).await?);
    }
    options.output.show(&json!({ "clusters": all }), |_| all.iter().map(describe).collect())?;
    if all.is_empty() {
        output::progress("these manifests touch no cluster");
    }
    ensure!(!all.iter().any(Forecast::is_blocked), "Hangar would not act on this change");
    Ok(())
}

/// Turns each error that the stored object has too into a warning. The offline checks treat every
/// object as new, but such an error does not stop an apply.
async fn downgrade_stored_errors(
    management: &Management,
    documents: &[Document],
    namespace: &str,
    found: &mut Review<'_>,
) -> Result<()> {
    if found.findings.iter().all(|finding| finding.severity != Severity::Error) {
        return Ok(());
    }
    let mut stored = Vec::new();
    for document in documents.iter().filter(|document| dry_run::is_cluster_or_pool(document)) {
        let live = dry_run::stored(management, document, namespace_of(document, namespace)).await;
        // An object that cannot even be looked up keeps its errors.
        stored.extend(live.ok().flatten().map(|live| Document::made(json!(live))));
    }
    let known = review(&stored, namespace, &found.releases)?.findings;
    for finding in &mut found.findings {
        let is_same = |old: &Finding| {
            [&old.object, &old.field, &old.message]
                == [&finding.object, &finding.field, &finding.message]
        };
        if known.iter().any(is_same) {
            finding.severity = Severity::Warning;
        }
    }
    Ok(())
}

pub(crate) fn describe(forecast: &Forecast) -> String {
    let lines = consequences(forecast).into_iter().map(|line| format!("  {}\n", printable(&line)));
    format!(
        "{}/{}\n{}",
        printable(&forecast.namespace),
        printable(&forecast.name),
        lines.collect::<String>()
    )
}

/// A line for the control plane, and one for each pool.
pub(crate) fn consequences(forecast: &Forecast) -> Vec<String> {
    let because = |fields: &[String]| match fields {
        [] => ", by an earlier change".into(),
        _ => format!(", because of {}", fields.join(", ")),
    };
    let mut control_plane: Vec<_> = forecast.blocker.iter().map(blocker).collect();
    if forecast.is_new {
        control_plane.push("will be created".into());
    }
    if forecast.is_unknown {
        control_plane.push("may restart: the spec that it has now is not in effect".into());
    }
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for restart in &forecast.restarts {
        by_cause.entry(&restart.because).or_default().push(restart.component);
    }
    control_plane.extend(
        by_cause
            .iter()
            .map(|(fields, parts)| format!("restarts {}{}", parts.join(", "), because(fields))),
    );

    let mut lines = vec![line("control plane", control_plane, "no restart")];
    for pool in &forecast.pools {
        lines.push(line(
            &format!("pool {}", pool.name),
            effects(pool, &because(&pool.because)),
            "no machine changes",
        ));
    }
    if forecast.is_paused {
        lines.push("the cluster is paused, so this happens when it resumes".into());
    }
    lines
}

fn effects(pool: &PoolForecast, because: &str) -> Vec<String> {
    let machines = |number| count(number, "machine");
    let mut effects: Vec<_> = pool.blocker.iter().map(blocker).collect();
    match pool.current_size {
        None => effects.push(format!("will be created, with {}", machines(pool.size))),
        Some(now) if now != pool.size => {
            effects.push(format!("goes from {now} to {}", machines(pool.size)))
        }
        Some(_) => {}
    }
    for (number, verb, manner) in [
        (pool.replaced, "replaces", ""),
        (pool.upgraded_in_place, "drains and upgrades", " in place"),
        (pool.replaced_on_delete, "replaces", " as you delete them"),
    ] {
        if number > 0 {
            effects.push(format!("{verb} {}{manner}{because}", machines(number)));
        }
    }
    if pool.is_paused && !effects.is_empty() {
        effects.push("but not while it is paused".into());
    }
    effects
}

fn blocker(Blocker { message, is_new }: &Blocker) -> String {
    format!("{} blocked: {message}", if *is_new { "would be" } else { "stays" })
}

fn line(subject: &str, effects: Vec<String>, otherwise: &str) -> String {
    format!("{subject}: {}", if effects.is_empty() { otherwise.into() } else { effects.join("; ") })
}
