//! A cluster as the console's form describes it.

use anyhow::Result;
use hangar_console::{Note, Order, Rendering};
use hangar_crds::release::ReleaseSpec;
use serde_json::{Value, json};

use super::{apply, check, draft::Draft, stream};
use crate::{
    check::{Finding, Severity},
    management::Management,
    output::Format,
    validate::enforce,
};

pub(crate) fn render(order: &Order, releases: &[ReleaseSpec]) -> Result<Rendering> {
    let manifests = manifests(order);
    let note = |finding: Finding| Note {
        is_error: finding.severity == Severity::Error,
        text: finding.to_string(),
    };
    Ok(Rendering {
        notes: check(&manifests, &order.id.namespace, releases)?.into_iter().map(note).collect(),
        yaml: stream(&manifests.iter().collect::<Vec<_>>(), Format::Yaml)?,
    })
}

pub(crate) async fn create(
    management: &Management,
    order: &Order,
    releases: &[ReleaseSpec],
) -> Result<()> {
    let manifests = manifests(order);
    enforce(&check(&manifests, &order.id.namespace, releases)?)?;
    apply::dry_run(management, &order.id, &manifests).await?.perform().await
}

fn manifests(order: &Order) -> Vec<Value> {
    let mut draft = Draft::new(order.id.clone(), order.platform, false);
    draft.set(order.parts.cluster.clone());
    draft.pools.push(order.parts.pool.clone());
    draft.manifests(&order.release, &json!({ "spec": { "arch": order.arch } }))
}

#[cfg(test)]
mod tests {
    use hangar_crds::names::ClusterId;
    use hangar_validation::{CATALOG, Support, SupportQuery, form::Requirement};

    use super::*;
    use crate::releases;

    #[test]
    fn the_forms_examples_are_valid_on_every_platform_with_or_without_the_optional_ones() {
        let releases = releases::shipped().unwrap();
        let target = SupportQuery::default();
        for (platform, wants_all) in CATALOG.0.iter().flat_map(|p| [(p, false), (p, true)]) {
            let answers = (platform.form().into_iter().flat_map(|(_, questions)| questions))
                .filter(|asked| !matches!(asked.support(platform, target), Some(Support::Off(_))))
                .filter(|asked| wants_all || asked.need != Requirement::Optional)
                .map(|asked| (asked.path.into(), asked.example.into()));
            let order = Order {
                id: ClusterId::new("clusters", "one"),
                platform: platform.kind,
                release: releases::newest(&releases).unwrap(),
                arch: platform.architectures[0],
                parts: platform.fill(&answers.collect(), target).unwrap(),
            };
            let Rendering { yaml, notes } = render(&order, &releases).unwrap();
            // No release has a node image for every platform.
            let is_sound = |note: &Note| !note.is_error && note.text.contains("image");
            assert!(notes.iter().all(is_sound), "{notes:#?} in {yaml}");
        }
    }
}
