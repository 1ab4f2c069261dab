//! `hcp list`

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use crate::{
    management::Target,
    output::{self, Output, heading, printable, table},
    view::{Summary, summaries},
};

#[derive(Args)]
pub(crate) struct Options {
    /// In every namespace.
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn run(target: &Target, options: Options) -> Result<()> {
    let namespace = (!options.all_namespaces).then(|| target.namespace());
    let clusters = summaries(&target.connect().await?, namespace).await?;
    if clusters.is_empty() && options.output.format.is_none() {
        let place = namespace.map(|name| format!(" in {name}: --all-namespaces looks everywhere"));
        output::progress(format!("no clusters{}", place.unwrap_or_default()));
        return Ok(());
    }
    options.output.show(&json!({ "items": clusters }), |_| {
        let head = heading("NAMESPACE NAME STATE PLATFORM VERSION NODES AGE MESSAGE");
        let rows = [head].into_iter().chain(clusters.iter().map(row));
        table(rows.map(|row| row.into_iter().skip(namespace.is_some().into()).collect()))
    })
}

fn row(cluster: &Summary) -> Vec<String> {
    vec![
        cluster.namespace.clone(),
        cluster.name.clone(),
        format!("{:?}", cluster.state),
        cluster.platform.to_string(),
        cluster.version.clone().unwrap_or("-".into()),
        format!("{}/{}", cluster.ready_nodes, cluster.desired_nodes),
        age(cluster.created),
        cluster.causes.first().map(|cause| printable(&cause.message)).unwrap_or_default(),
    ]
}

/// The time since `created`, in the largest unit of which at least two have passed.
pub(crate) fn age(created: Option<Timestamp>) -> String {
    let seconds = created.map_or(0, |time| Timestamp::now().duration_since(time).as_secs().max(0));
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}
