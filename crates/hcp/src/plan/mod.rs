//! `hcp plan`
//!
//! ```text
//! files ── dry run ──▶ objects as they would be stored ──▶ a Scene for each cluster ──▶ Forecast
//! ```

mod changes;
mod dry_run;
mod forecast;
mod scene;
#[cfg(test)]
mod tests;
mod world;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use self::forecast::{Obstacle, PoolForecast};
pub(crate) use self::{forecast::Forecast, scene::forecasts, world::control_plane_of};
use crate::{
    check::{Finding, Review, Severity, namespace_of, review},
    files::{Document, Manifests},
    management::{Management, Target},
    output::{self, Output, count, plain},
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
    let (documents, faults) = options.manifests.read()?;
    enforce(&Vec::from_iter(faults.into_iter().map(Finding::from)))?;
    let management = target.connect().await?;
    // Where `kubectl apply` would put an object that names no namespace.
    let namespace = target.namespace.as_deref().unwrap_or(management.client.default_namespace());
    let releases = releases::installed(&management).await?;
    let mut review = review(&documents, namespace, &releases)?;
    excuse_stored(&management, &documents, namespace, &mut review).await?;
    enforce(&review.findings)?;

    let manager = options.server_side.then_some(&*options.field_manager);
    let mut stored = BTreeMap::<_, Vec<_>>::new();
    for document in documents.iter().filter(|document| dry_run::matters(document)) {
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

/// Offline, every object counts as new. An error that the stored object has too stops no apply.
async fn excuse_stored(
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
    let lines = consequences(forecast).into_iter().map(|line| format!("  {}\n", plain(&line)));
    format!(
        "{}/{}\n{}",
        plain(&forecast.namespace),
        plain(&forecast.name),
        String::from_iter(lines)
    )
}

/// A line for the control plane, and one for each pool.
pub(crate) fn consequences(forecast: &Forecast) -> Vec<String> {
    let because = |fields: &[String]| match fields {
        [] => ", by an earlier change".into(),
        _ => format!(", because of {}", fields.join(", ")),
    };
    let mut plane = Vec::from_iter(forecast.obstacle.iter().map(obstacle));
    plane.extend(forecast.is_new.then(|| "will be created".into()));
    plane.extend(
        forecast
            .is_unknown
            .then(|| "may restart: the spec that it has now is not in effect".into()),
    );
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    forecast.restarts.iter().for_each(|r| alike.entry(&r.because).or_default().push(r.component));
    plane.extend(
        alike
            .iter()
            .map(|(fields, parts)| format!("restarts {}{}", parts.join(", "), because(fields))),
    );

    let mut lines = vec![line("control plane", plane, "no restart")];
    for pool in &forecast.pools {
        lines.push(line(
            &format!("pool {}", pool.name),
            effects(pool, &because(&pool.because)),
            "no machine changes",
        ));
    }
    lines.extend(
        forecast.is_paused.then(|| "the cluster is paused, so this happens when it resumes".into()),
    );
    lines
}

fn effects(pool: &PoolForecast, because: &str) -> Vec<String> {
    let machines = |number| count(number, "machine");
    let mut effects = Vec::from_iter(pool.obstacle.iter().map(obstacle));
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
        effects
            .extend((number > 0).then(|| format!("{verb} {}{manner}{because}", machines(number))));
    }
    effects.extend(
        (pool.is_paused && !effects.is_empty()).then(|| "but not while it is paused".into()),
    );
    effects
}

fn obstacle(Obstacle { message, is_new }: &Obstacle) -> String {
    format!("{} blocked: {message}", if *is_new { "would be" } else { "stays" })
}

fn line(subject: &str, effects: Vec<String>, otherwise: &str) -> String {
    format!("{subject}: {}", if effects.is_empty() { otherwise.into() } else { effects.join("; ") })
}
