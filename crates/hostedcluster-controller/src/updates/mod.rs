//! Leaves a component running as it is when only Hangar's version or settings would restart it.
//!
//! When a pod template renders differently than the record says it last did, the recorded spec is
//! rendered too. If that gives the same new template, nothing that was asked for has a part in the
//! change. The running template then goes into the record, and is applied in place of the new one
//! until the component has another reason to restart.

mod live;
#[cfg(test)]
mod tests;
mod unrecorded;

use std::{cell::LazyCell, collections::BTreeMap};

use hangar_blueprint::{
    Manifest,
    component::Component,
    control_plane::ControlPlane,
    digest,
    record::{Held, KeptFile, Record, Rendering},
    validated::ValidatedCluster,
};
use hangar_controller_kit::{ConditionUpdate, contains};
use hangar_crds::names::annotation::RESTART_DATE;
use serde_json::Value;

pub(crate) use self::live::Live;
use crate::{
    observe::Observed,
    workloads::{Phase, Workloads},
};

#[derive(Default)]
pub(crate) struct Updates {
    /// Each component that is held, and the image that it runs if the update would change that.
    pending: Vec<(Component, Option<String>)>,
    /// These could be held once their workloads have been read into [`Observed::live`].
    pub(crate) unread: Vec<Component>,
}

impl Updates {
    pub(crate) fn condition(&self) -> ConditionUpdate {
        if self.pending.is_empty() {
            return ConditionUpdate::as_expected(false, "");
        }
        let named = self.pending.iter().map(|(component, image)| match image {
            Some(image) => format!("{component} (now {image})"),
            None => component.to_string(),
        });
        let message = format!(
            "a change of Hangar's version or settings reaches {} at the next restart: to take it \
             now, give the annotation {RESTART_DATE} a new value",
            named.collect::<Vec<_>>().join(", ")
        );
        ConditionUpdate::new(true, "RestartNeeded", message)
    }
}

/// Puts the held templates and their files into `plane`, which was rendered from `validated` and
/// `record`. It gives what to record of each component.
pub(crate) fn hold(
    plane: &mut ControlPlane,
    validated: &ValidatedCluster,
    record: &Record,
    observed: &Observed,
) -> (BTreeMap<String, Rendering>, Updates) {
    let as_recorded = LazyCell::new(|| render_as_recorded(validated, observed));
    let mut renderings = BTreeMap::new();
    let mut updates = Updates::default();
    for component in Component::ALL.into_iter().filter(|component| component.is_upstream()) {
        let Some(mut workload) = plane.workload(component).cloned() else { continue };
        let template = workload.template();
        let last = last_rendering(observed, component);
        let rendered_as = digest(template);
        let mut files = last.map(|last| last.files.clone()).unwrap_or_default();
        let is_hangars_doing = || {
            let recorded = as_recorded.as_ref().and_then(|plane| plane.workload(component));
            recorded.is_some_and(|recorded| recorded.template() == template)
        };
        let live = observed.live.get(&component);
        let held = match (last, live) {
            (Some(last), _) if last.template == rendered_as => last.held.clone(),
            _ if !is_hangars_doing() => None,
            (_, Some(live)) => running(live, validated, observed, component, template),
            (_, None) => {
                updates.unread.push(component);
                None
            }
        };
        let held = held.filter(|held| {
            !is_rendered(held, template)
                && !is_stopped(&workload)
                && !lacks_image(held, &observed.workloads, component)
        });

        if let Some(held) = &held {
            if let Some((live, stored)) = live.zip(observed.record()) {
                for (name, text) in live.files_unlike(&plane.files(component)) {
                    files.entry(name.clone()).or_insert(KeptFile::new(text, &stored.leaves));
                }
            }
            let other_image = image(&held.template).filter(|&old| Some(old) != image(template));
            updates.pending.push((component, other_image.map(String::from)));
            workload = workload.with_template(held.template.clone());
        } else if observed.workloads.runs(component, &workload.digest) {
            files.clear();
        } else {
            // The old pods may have to start again before their turn comes.
            files.retain(|name, _| !plane.files(component).contains_key(name));
        }
        if !files.is_empty() {
            let texts = files.iter().map(|(name, file)| (name.clone(), file.text(&record.leaves)));
            plane.add_files(validated, component, texts.collect());
        }
        let next =
            Rendering { template: rendered_as, workload: workload.digest.clone(), held, files };
        renderings.insert(component.name().into(), next);
        plane.replace_workload(component, workload);
    }
    (renderings, updates)
}

pub(crate) fn image(template: &Value) -> Option<&str> {
    template.pointer("/spec/containers/0/image")?.as_str()
}

fn last_rendering(observed: &Observed, component: Component) -> Option<&Rendering> {
    observed.record()?.rendered.as_ref()?.components.get(component.name())
}

/// What this Hangar makes of the stored record. None if that has changed since it was last rendered.
fn render_as_recorded(validated: &ValidatedCluster, observed: &Observed) -> Option<ControlPlane> {
    let record = observed.record()?;
    if record.rendered.as_ref().is_some_and(|rendered| !rendered.is_of_this_record()) {
        return None;
    }
    let recorded = match record.accepted {
        Some(_) => {
            let contents = record.accepted_inputs.contents();
            record.accepted_cluster(
                &validated.cluster,
                &contents,
                &validated.operator_config,
                &observed.published,
            )?
        }
        None => ValidatedCluster {
            control_plane_release: record.control_plane_release.clone(),
            maintenance: record.maintenance.clone(),
            ..validated.clone()
        },
    };
    ControlPlane::new(&recorded, record).ok()
}

/// The template in force, unless it lags behind what was asked for: a controller manager may still
/// be waiting for its turn in an upgrade.
fn running(
    live: &Live,
    validated: &ValidatedCluster,
    observed: &Observed,
    component: Component,
    rendered: &Value,
) -> Option<Held> {
    let last = last_rendering(observed, component);
    if let Some(held) = last.and_then(|last| last.held.clone()) {
        return Some(held);
    }
    let live::AppliedWorkload { digest: applied, template } = live.workload.as_ref()?;
    let is_as_asked = match (&observed.record()?.rendered, last) {
        (_, Some(last)) => *applied == last.workload,
        (Some(_), None) => false,
        (None, None) => unrecorded::is_as_asked(validated, observed, component, template, rendered),
    };
    let rendered_as = last.map(|last| last.template.clone());
    is_as_asked.then(|| Held { template: template.clone(), rendered_as })
}

/// Whether applying `template` would leave the pods as they are, as after a rollback of Hangar.
fn is_rendered(held: &Held, template: &Value) -> bool {
    match &held.rendered_as {
        Some(rendered_as) => *rendered_as == digest(template),
        None => contains(&held.template, template),
    }
}

fn is_stopped(workload: &Manifest) -> bool {
    workload.body.pointer("/spec/replicas").is_some_and(|replicas| replicas == 0)
}

/// Whether no pod runs the held image, and one cannot pull it. The update may be the remedy, as a
/// new mirror is, and pods of an earlier template may still be serving.
fn lacks_image(held: &Held, workloads: &Workloads, component: Component) -> bool {
    let pods = workloads.pods_of(component).map(|(_, pod)| pod);
    let of_image = pods.filter(|pod| pod.image.as_deref() == image(&held.template));
    let phases: Vec<_> = of_image.map(|pod| &pod.phase).collect();
    phases.iter().any(|phase| matches!(phase, Phase::CannotPull(_)))
        && !phases.contains(&&Phase::Running)
}
