//! What a change does to a cluster, and which of its edits does it.

use anyhow::Result;
use hangar_blueprint::validation::{Finding, Findings};
use hangar_crds::{NodePool, common::PausedUntil, machine::MachineTemplate};
use hangar_planner::{
    Member,
    pool::{self, Goal},
};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    changes::{self, Change},
    input::PlanInput,
    render::{RenderedPool, RenderedState},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Forecast {
    pub(super) namespace: String,
    pub(super) name: String,
    /// Whether the change creates the cluster.
    pub(super) is_new: bool,
    pub(super) is_paused: bool,
    /// The stored spec is blocked, and the one that is in force cannot be read.
    pub(super) is_unknown: bool,
    #[serde(rename = "obstacle")]
    pub(super) blocker: Option<Blocker>,
    pub(super) restarts: Vec<Restart>,
    pub(super) pools: Vec<PoolForecast>,
}

#[derive(Serialize)]
pub(super) struct Restart {
    pub(super) component: &'static str,
    pub(super) because: Vec<String>,
}

/// Why a controller would not act.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Blocker {
    pub(super) message: String,
    /// Whether the change brings it about.
    pub(super) is_new: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PoolForecast {
    pub(super) name: String,
    pub(super) is_paused: bool,
    #[serde(rename = "obstacle")]
    pub(super) blocker: Option<Blocker>,
    /// None for a new pool.
    pub(super) current_size: Option<usize>,
    pub(super) size: usize,
    pub(super) replaced: usize,
    pub(super) replaced_on_delete: usize,
    pub(super) upgraded_in_place: usize,
    pub(super) because: Vec<String>,
}

struct Comparison {
    /// With the edits that are stored and not in force.
    stored: RenderedState,
    before: RenderedState,
    after: RenderedState,
    trials: Vec<Trial>,
}

/// One edit, rendered two ways to find out what it causes.
struct Trial {
    change: Change,
    /// With this edit and no other.
    alone: RenderedState,
    /// With every edit but this one.
    without: RenderedState,
}

impl Forecast {
    pub(crate) fn is_blocked(&self) -> bool {
        let of_pools = self.pools.iter().flat_map(|pool| &pool.blocker);
        self.blocker.iter().chain(of_pools).any(|blocker| blocker.is_new)
    }
}

impl PlanInput<'_> {
    pub(super) fn forecast(self, now: Timestamp) -> Forecast {
        let mut plan_context = self.plan_context(now);
        let in_force = self.in_force();
        plan_context.assume_record(&in_force);
        let trials = changes::between(&in_force, &self.after, &[]).into_iter().map(|change| {
            let alone = plan_context.render(&change.applied_to(&in_force));
            let without = plan_context.render(&change.undone_in(&self.after));
            Trial { change, alone, without }
        });
        let [stored, before, after] =
            [&self.before, &in_force, &self.after].map(|it| plan_context.render(it));
        let comparison = Comparison { trials: trials.collect(), stored, before, after };

        let Comparison { stored, before, after, .. } = &comparison;
        let is_new = before.cluster.is_none() && after.cluster.is_some();
        Forecast {
            is_new,
            is_paused: after.cluster.as_ref().is_some_and(|c| is_paused(&c.spec.paused_until, now)),
            is_unknown: !is_new && before.pods.is_err() && after.pods.is_ok(),
            blocker: blocker(Some(&stored.pods), &after.pods),
            restarts: comparison.restarts(),
            pools: after
                .pools
                .values()
                .map(|RenderedPool { pool, template }| self.pool(&comparison, pool, template, now))
                .collect(),
            namespace: self.id.namespace.clone(),
            name: self.id.name.clone(),
        }
    }

    fn pool(
        &self,
        comparison: &Comparison,
        pool: &NodePool,
        template: &Result<MachineTemplate>,
        now: Timestamp,
    ) -> PoolForecast {
        let name = pool.name_any();
        let Comparison { stored, before, after, .. } = comparison;
        let (live, old_template) =
            before.pools.get(&name).map(|old| (&old.pool, &old.template)).unzip();
        let target = live.and_then(|live| live.status.as_ref()?.target_replicas);
        let current_size = live.map(|live| size(live, target));
        let asked = size(pool, current_size.and_then(|size| size.try_into().ok()));

        // No part of a blocked spec is acted on, neither a size nor a hibernation.
        let is_blocked = after.pods.is_ok() && template.is_err();
        let size = current_size.filter(|_| is_blocked).unwrap_or(asked);
        let hibernates =
            |state: &RenderedState| state.cluster.as_ref().is_some_and(|c| c.is_hibernating());
        let was_hibernating =
            hibernates(before) && (before.pods.is_ok() || target.unwrap_or(0) == 0);
        let will_hibernate = if after.pods.is_ok() { hibernates(after) } else { was_hibernating };
        let current_size = current_size.map(|n| if was_hibernating { 0 } else { n });
        let [size, asked] = [size, asked].map(|n| if will_hibernate { 0 } else { n });

        let goal = Goal::of(pool, size, template.as_ref().ok());
        let members = self.members(
            &name,
            old_template.and_then(|t| t.as_ref().ok()),
            current_size.unwrap_or(0),
        );
        // A pool that shrinks gives up outdated machines first.
        let surplus = members.len().saturating_sub(size);
        let outdated: Vec<_> =
            members.iter().filter(|m| goal.is_outdated(m)).skip(surplus).collect();
        let to_replace = outdated.iter().filter(|member| goal.needs_replacing(member)).count();
        PoolForecast {
            is_paused: is_paused(&pool.spec.paused_until, now),
            blocker: blocker(stored.pools.get(&name).map(|stored| &stored.template), template)
                .filter(|_| is_blocked && (size.max(asked) > 0 || is_refusal(template))),
            replaced: if goal.rolling_update.is_some() { to_replace } else { 0 },
            replaced_on_delete: if goal.rolling_update.is_some() { 0 } else { to_replace },
            upgraded_in_place: outdated.len() - to_replace,
            because: comparison.causes(
                |state| state.pools.get(&name)?.template.as_ref().ok(),
                |old, new| pool::changes::between(old, new).next().is_some(),
            ),
            current_size,
            size,
            name,
        }
    }

    /// The pool's machines. If the user cannot read them, they are assumed to match the pool's
    /// current template and size.
    fn members(&self, pool: &str, template: Option<&MachineTemplate>, size: usize) -> Vec<Member> {
        let Some(machines) = &self.machines else {
            let template = template.cloned().unwrap_or_default().into();
            return vec![
                Member { template, has_joined: true, ..Member::default() };
                size.min(MAX_ASSUMED_MACHINES)
            ];
        };
        let own = machines.iter().filter(|machine| machine.spec.pool == pool).map(Member::from);
        own.filter(|member| !member.is_deleting).collect()
    }
}

/// More than any cluster can have.
const MAX_ASSUMED_MACHINES: usize = 100_000;

impl Comparison {
    fn restarts(&self) -> Vec<Restart> {
        let (Ok(old), Ok(new)) = (&self.before.pods, &self.after.pods) else { return Vec::new() };
        let changed = new.iter().filter(|(component, digest)| old.get(*component) != Some(digest));
        let restart = |(&component, _)| Restart {
            component,
            because: self.causes(|state| state.pods.as_ref().ok()?.get(component), String::ne),
        };
        changed.map(restart).collect()
    }

    /// The edits that change the part that `made` selects, either alone or when applied last.
    fn causes<T>(
        &self,
        made: impl Fn(&RenderedState) -> Option<&T>,
        is_changed: impl Fn(&T, &T) -> bool,
    ) -> Vec<String> {
        let old = made(&self.before);
        let new = made(&self.after);
        let differs = |a: Option<&T>, b: Option<&T>| a.zip(b).map(|(a, b)| is_changed(a, b));
        let causing = self.trials.iter().filter(|Trial { alone, without, .. }| {
            match [differs(old, made(alone)), differs(made(without), new)] {
                // It is valid only together with other edits, and they only with it.
                [None, None] => true,
                results => results.contains(&Some(true)),
            }
        });
        let has_changed = differs(old, new) == Some(true);
        causing.filter(|_| has_changed).map(|trial| trial.change.to_string()).collect()
    }
}

fn blocker<T>(before: Option<&Result<T>>, after: &Result<T>) -> Option<Blocker> {
    let message_of = |outcome: &Result<T>| outcome.as_ref().err().map(ToString::to_string);
    let message = message_of(after)?;
    Some(Blocker { is_new: before.and_then(message_of).as_ref() != Some(&message), message })
}

/// Whether the spec is at fault, and not only waiting for something.
fn is_refusal<T>(outcome: &Result<T>) -> bool {
    let findings = outcome.as_ref().err().and_then(|error| error.downcast_ref::<Findings>());
    findings.is_some_and(|findings| findings.iter().any(Finding::is_refusal))
}

fn is_paused(until: &Option<PausedUntil>, now: Timestamp) -> bool {
    until.as_ref().and_then(|until| until.at(now)).is_some()
}

/// An autoscaled pool keeps its `current` size, within its bounds.
fn size(pool: &NodePool, current: Option<i32>) -> usize {
    let autoscaled = pool.spec.auto_scaling.map(|b| current.unwrap_or(0).min(b.max).max(b.min));
    pool.spec.replicas.or(autoscaled).unwrap_or(0).try_into().unwrap_or(0)
}
