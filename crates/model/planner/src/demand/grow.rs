//! Adds as many nodes as pending pods need, to the pools that suit them best.

use std::{
    cmp::Reverse,
    hash::{DefaultHasher, Hash, Hasher},
};

use hangar_crds::hosted_cluster::Expander;

use super::{Change, Planning, Pod, Pool, Resources, named};

/// The most nodes that one decision adds to a pool.
pub(super) const MAX_STEP: usize = 1000;

/// What growing one pool would achieve.
struct Expansion<'a> {
    pool: &'a Pool,
    domains: Vec<Option<String>>,
    still_pending: Vec<&'a Pod>,
    /// The percentages of the new nodes' processor and memory that stay free, added up.
    waste: i64,
}

impl<'a> Planning<'a> {
    pub(super) fn grow(&mut self, mut pending: Vec<&'a Pod>) {
        let pools = self.pools;
        let nodes = &self.snapshot.nodes;
        let machines = pools.iter().flat_map(|pool| &pool.members).map(|member| member.node());
        let machines: std::collections::HashSet<_> = machines.collect();
        let foreign = nodes.iter().filter(|node| !machines.contains(&*node.name)).count();
        let total = pools.iter().map(|pool| pool.size).fold(foreign, usize::saturating_add);
        let mut room = self.settings.max_nodes.saturating_sub(total);

        while !pending.is_empty() {
            let start = self.scheduler.checkpoint();
            let mut expansions = Vec::new();
            for pool in pools {
                let is_backed_off = self.memory.backoff_until.contains_key(&pool.name);
                if !is_backed_off && !self.decision.changes.contains_key(&pool.name) {
                    expansions.push(self.expand(pool, &pending, room));
                    self.scheduler.rewind(start);
                }
            }
            expansions.retain(|expansion| !expansion.domains.is_empty());
            let Some(best) = expansions.iter().min_by_key(|e| self.rank(e)) else { return };
            let Expansion { pool, domains, still_pending, .. } =
                self.expand(best.pool, &pending, room);
            (pending, room) = (still_pending, room - domains.len());
            self.decision.changes.insert(pool.name.clone(), Change::Grow(domains));
            self.memory.last_add = self.now;
        }
    }

    /// Simulates growing `pool` by at most `room` nodes, and leaves them in the scheduler.
    fn expand(&mut self, pool: &'a Pool, pending: &[&'a Pod], room: usize) -> Expansion<'a> {
        let most = pool.max.saturating_sub(pool.size).min(room).min(MAX_STEP);
        let staying = || pool.members.iter().filter(|member| !member.is_deleting);
        let count = |domain: &Option<_>| staying().filter(|m| m.failure_domain == *domain).count();
        let mut template_nodes: Vec<_> =
            pool.template_nodes.iter().map(|(d, node)| (count(d), d, node)).collect();
        let mut domains = Vec::new();
        let first = self.scheduler.nodes.len();
        let mut still_pending = Vec::new();

        for &pod in pending {
            if self.scheduler.place_on_any(pod, first..self.scheduler.nodes.len()) {
                continue;
            }
            template_nodes.sort_by_key(|&(count, domain, _)| (count, domain));
            let could_fit = |(_, _, node): &&mut (_, _, &super::Node)| {
                domains.len() < most
                    && node.allocatable.covers(&pod.requests)
                    && pod.rules.tolerates(node)
            };
            let opened = template_nodes.iter_mut().filter(could_fit).find(|(.., template_node)| {
                let before = self.scheduler.checkpoint();
                let index = self.scheduler.add_upcoming(named(
                    template_node,
                    &format!("#{}", self.scheduler.nodes.len()),
                ));
                let fits = self.scheduler.place_on_any(pod, index..index + 1);
                if !fits {
                    self.scheduler.rewind(before);
                }
                fits
            });
            match opened {
                Some((count, domain, _)) => {
                    *count += 1;
                    domains.push((*domain).clone());
                }
                None => still_pending.push(pod),
            }
        }
        let mut free = Resources::default();
        let mut whole = Resources::default();
        for index in self.scheduler.nodes.iter().skip(first) {
            free.add(&index.free);
            whole.add(&index.node.allocatable);
        }
        Expansion { pool, domains, still_pending, waste: free.share_of(&whole).iter().sum() }
    }

    /// The lowest rank is best. Among equals the smaller pool grows, which keeps similar pools
    /// even.
    fn rank(&self, expansion: &Expansion) -> impl Ord + use<> {
        let score = |expander: &Expander| match expander {
            Expander::Priority => -i64::from(expansion.pool.priority),
            Expander::LeastWaste => expansion.waste,
            Expander::Random => {
                let mut hasher = DefaultHasher::new();
                (&expansion.pool.name, self.now).hash(&mut hasher);
                hasher.finish().cast_signed()
            }
        };
        let scores: Vec<_> = self.settings.expanders.iter().map(score).collect();
        (scores, expansion.still_pending.len(), expansion.pool.size, Reverse(expansion.pool.max))
    }
}
