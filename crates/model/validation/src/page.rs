//! The compatibility page, from the tables of features and fields.

use std::fmt::{self, Display, Formatter};

use crate::{
    Feature, FeatureSupport, Platform,
    catalog::SHIPPED_MINORS,
    fields::{CLUSTER, Field, Outcome, POOL, Table, Treatment, Values},
};

const INTRODUCTION: &str = "\
# Compatibility

<!-- Generated from crates/model/validation by `cargo xtask generate`. -->

Hangar accepts HyperShift's HostedCluster and NodePool, and runs upstream Kubernetes for them.
Each field of their specs is treated in one of three ways.

| Treatment | Meaning | Where it shows |
|---|---|---|
| honoured | Hangar acts on it. | |
| ignored | It is stored, and the rest of the manifest proceeds. | A warning from `kubectl apply`, and `AllFieldsHonored=False` |
| refused | Ignoring it would weaken security, lose data or deliver nothing, so [the write is refused](gitops.md#what-an-apply-refuses). | An error from `kubectl apply`; if the webhook was down, `ValidConfiguration=False` on a cluster or `ValidPlatformConfig=False` on a pool |

A value that is empty, false or only HyperShift's default is never reported. A misspelt field is an
error, except inside the subtrees that only OpenShift reads, which are stored unchanged.

Some combinations are refused too: `APIServer` or `Konnectivity` published by `None` or `S3`,
`allowedCIDRBlocks` wherever it [cannot be enforced](publishing.md#limiting-clients), and some
[IPv6 networks](publishing.md#ipv6).
";

const FEATURE_API: &str = "\
## The feature API

The admission Service answers with the same table over HTTP, on port 8090, in the shapes of the
Assisted Installer's routes. A bad parameter gets 400 and a `reason`.

| Route | Answer |
|---|---|
| `GET /v2/support-levels/features` | `{\"features\": {ID: level}}` |
| `GET /v2/support-levels/features/detailed` | A list, with the `reason` of each unavailable feature |
| `GET /v2/support-levels/architectures` | `{\"architectures\": {ID: level}}`, for making machines |

| Parameter | Values |
|---|---|
| `openshift_version`, or `version` | Required. A Kubernetes version such as `1.34`, or the OpenShift version built on one, such as `4.21` |
| `cpu_architecture` | `x86_64` (the default) or `amd64`, `aarch64` or `arm64`, `ppc64le`, `s390x`, `multi` |
| `platform_type` | A platform's name in the API. Without one, each feature has its best level on any platform, and the platforms are listed as features too |
";

pub(crate) struct Page<'a> {
    pub(crate) platforms: &'a [Platform],
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{INTRODUCTION}")?;
        write_platforms(f, self.platforms)?;
        write_fields(f, &CLUSTER)?;
        write_fields(f, &POOL)?;
        f.write_str(FEATURE_API)
    }
}

fn write_platforms(f: &mut Formatter<'_>, platforms: &[Platform]) -> fmt::Result {
    let (oldest, newest) = SHIPPED_MINORS.into_inner();
    writeln!(
        f,
        "## Platforms\n\n\
         A cluster of any platform gets its control plane. A dash means that a feature is off\n\
         (`unavailable`). The levels hold for Kubernetes 1.{oldest} to 1.{newest}; with a Release of \
         your own for\nanother version, what is on is `unsupported`.\n"
    )?;
    let mut row = |title: &str, cell: &dyn Fn(&Platform) -> String| {
        writeln!(f, "| {title} | {} |", join(platforms.iter().map(cell), " | "))
    };
    row("", &|platform| match platform.page {
        Some(page) => format!("[{}]({page})", platform.kind),
        None => platform.kind.to_string(),
    })?;
    row("---", &|_| "---".into())?;
    row("name in the API", &|platform| format!("`{}`", platform.name))?;
    row("architectures", &|platform| join(platform.architectures, ", "))?;
    for feature in Feature::ALL {
        let title = format!("{feature} (`{}`)", feature.id());
        row(&title, &|platform| platform.offer(feature).map_or("-".into(), describe_offer))?;
    }
    writeln!(f)
}

fn describe_offer(offer: &FeatureSupport) -> String {
    match offer.since {
        Some(minor) => format!("{}, from 1.{minor}", offer.level),
        None => offer.level.to_string(),
    }
}

fn write_fields(f: &mut Formatter<'_>, table: &Table) -> fmt::Result {
    writeln!(f, "## {}\n", table.kind)?;
    writeln!(f, "A row for particular values overrides its field's general row.\n")?;
    writeln!(f, "| Field | Treatment | Notes |\n|---|---|---|")?;
    for field in table.fields {
        let (treatment, notes) = match field.treatment {
            Treatment::Honoured => ("honoured".into(), ""),
            Treatment::Always(outcome) => describe(outcome),
            Treatment::Requires(feature, outcome) => {
                let (treatment, notes) = describe(outcome);
                (format!("{treatment} where `{}` is off", feature.id()), notes)
            }
        };
        writeln!(f, "| {} | {treatment} | {notes} |", subject(field))?;
    }

    writeln!(f, "\n| Annotation | Treatment | Notes |\n|---|---|---|")?;
    for entry in table.annotations {
        let treatment = if entry.instead.is_some() { "ignored" } else { "honoured" };
        let any_other = if entry.key.ends_with('*') { "any other " } else { "" };
        let notes = entry.instead.unwrap_or_default();
        writeln!(f, "| {any_other}`{}` | {treatment} | {notes} |", entry.key)?;
    }
    writeln!(f, "| any other `hangar.dev/*` | refused | one that is already stored is ignored |")?;
    writeln!(f)
}

fn describe(outcome: Outcome) -> (String, &'static str) {
    match outcome {
        Outcome::Ignored(instead) => ("ignored".into(), instead),
        Outcome::Refused(remedy) => ("refused".into(), remedy),
    }
}

fn subject(field: &Field) -> String {
    let list = |values: &[&str]| join(values.iter().map(|value| format!("`{value}`")), " or ");
    let values = match field.values {
        Values::Any => String::new(),
        Values::Only(values) => format!(" set to {}", list(values)),
        Values::Except(values) => format!(" other than {}", list(values)),
        Values::OpenShiftReleases => " set to an OpenShift or OKD release".into(),
    };
    let unless = field.unless.map(|(path, value)| format!(", unless `{path}` is `{value}`"));
    // Spaces let a long choice wrap.
    format!("`{}`{values}{}", field.path.replace(',', ", "), unless.unwrap_or_default())
}

fn join(items: impl IntoIterator<Item: Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
