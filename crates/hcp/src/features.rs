//! `hcp features`

use anyhow::Result;
use clap::Args;
use hangar_blueprint::release::resolve;
use hangar_crds::{common::Arch, platform::PlatformType};
use hangar_validation::{CATALOG, Feature, Support, SupportLevel, SupportQuery};
use serde::Serialize;
use serde_json::json;

use crate::{
    cli::{self, platform_word},
    output::{Output, heading, table},
    releases,
};

#[derive(Args)]
pub(crate) struct Options {
    /// Only this platform, with the reason for whatever is unavailable.
    #[arg(value_parser = cli::platform)]
    platform: Option<PlatformType>,
    /// For this release, such as kubernetes:v1.34.
    #[arg(long, value_name = "RELEASE")]
    release_image: Option<String>,
    /// For this architecture.
    #[arg(long, value_parser = cli::arch)]
    arch: Option<Arch>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Entry {
    feature: &'static str,
    platform: PlatformType,
    level: SupportLevel,
    reason: Option<String>,
}

pub(crate) fn run(options: Options) -> Result<()> {
    let releases = releases::shipped()?;
    let release = options.release_image.map(|name| resolve(&name, [], &releases)).transpose()?;
    let target =
        SupportQuery { version: release.map(|pinned| pinned.spec.version), arch: options.arch };
    let kinds = CATALOG.0.iter().map(|platform| platform.kind);
    let kinds: Vec<_> =
        kinds.filter(|&kind| options.platform.is_none_or(|only| only == kind)).collect();
    let rows = Feature::ALL.map(|feature| {
        (feature, kinds.iter().map(|&kind| entry(feature, kind, target)).collect::<Vec<_>>())
    });

    let line = |(feature, entries): &(Feature, Vec<Entry>)| {
        let cells = entries.iter().flat_map(|entry| match (options.platform, entry.level) {
            (Some(_), level) => vec![level.to_string(), entry.reason.clone().unwrap_or_default()],
            (None, SupportLevel::Unavailable) => vec!["-".into()],
            (None, level) => vec![level.to_string()],
        });
        [feature.id().into()].into_iter().chain(cells).collect()
    };
    let columns = match options.platform {
        Some(_) => "LEVEL REASON".into(),
        None => {
            kinds.iter().copied().map(platform_word).collect::<Vec<_>>().join(" ").to_uppercase()
        }
    };
    let all = json!({ "items": rows.iter().flat_map(|(_, entries)| entries).collect::<Vec<_>>() });
    let head = heading(&format!("FEATURE {columns}"));
    options.output.show(&all, |_| table([head.clone()].into_iter().chain(rows.iter().map(line))))
}

fn entry(feature: Feature, platform: PlatformType, target: SupportQuery) -> Entry {
    let support = CATALOG.support(feature, Some(platform), target);
    let reason = match support {
        Support::On(_) => None,
        Support::Off(limit) => Some(limit.reason(platform)),
    };
    Entry { feature: feature.id(), platform, level: support.level(), reason }
}
