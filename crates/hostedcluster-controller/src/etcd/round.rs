//! One round: reads an etcd's status, and takes the step that follows from it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::TryStreamExt;
use hangar_blueprint::maintenance::Joined;
use hangar_controller_kit::explain;
use serde_json::json;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use super::{
    EtcdTarget, Leader, Report, Space,
    decide::{DefragHistory, Step, decide, is_overdue},
    gateway::{self, EtcdStatus, Gateway, Member},
    target::MemberSlot,
    voters::{Search, Unreadable},
};

/// The time between rounds while no pod changes: for a healthy etcd, and at most for any other.
const HEALTHY_INTERVAL: Duration = Duration::from_mins(5);
const UNHEALTHY_INTERVAL: Duration = Duration::from_secs(30);
/// The most between rounds until a missing quorum has been reported as an outage.
const NO_QUORUM_INTERVAL: Duration = Duration::from_secs(3);
/// The least time between rounds, whatever changes.
pub(super) const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// After a defragmentation, for the member to catch up. One that failed may still be running.
const DEFRAG_COOLDOWN: Duration = Duration::from_secs(20);
const FAILED_DEFRAG_COOLDOWN: Duration = Duration::from_mins(5);
/// How many rounds in a row must find no quorum. Fewer may be only an election or a busy moment.
const MISSES_TO_REPORT: u32 = 3;
const API_TIMEOUT: Duration = Duration::from_secs(30);
const SEARCH_TIMEOUT: Duration = Duration::from_mins(5);
const SEARCH_RETRY_INTERVAL: Duration = Duration::from_mins(5);
/// Limits the searches for voters in snapshots. Each holds a megabyte or two, and every cluster may
/// need one at once.
static SEARCHES: Semaphore = Semaphore::const_new(8);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Etcd(#[from] gateway::Error),
    #[error(transparent)]
    Snapshot(#[from] hangar_backup::Error),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error("{}", explain(.0))]
    Api(#[from] kube::Error),
    #[error("no answer came in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
}

/// What a round does on the management cluster. Tests implement it over local processes.
pub(super) trait MemberResources {
    /// Deletes the pod.
    async fn restart(&self, slot: &MemberSlot) -> kube::Result<()>;
    /// Deletes the PVC and the pod.
    async fn discard(&self, slot: &MemberSlot) -> kube::Result<()>;
    async fn event(&self, reason: &'static str, note: &str);
}

/// What one round leaves for the next.
#[derive(Default)]
pub(super) struct MonitorState {
    misses: u32,
    no_quorum_since: Option<Instant>,
    is_overdue: bool,
    is_healthy: bool,
    /// Rounds since a step was taken, or a pod changed.
    pub(super) idle_rounds: u32,
    reclaimed_at: Option<u64>,
    cooldown_until: Option<Instant>,
    /// Whether raft counts each listed voter, by its id. That never changes.
    votes: BTreeMap<String, bool>,
    /// When and why the last search for voters in a snapshot failed.
    failed_search: Option<(Instant, String)>,
}

impl MonitorState {
    /// None while it is too early to say that there is no quorum.
    pub(super) async fn round(
        &mut self,
        target: &EtcdTarget,
        resources: &impl MemberResources,
    ) -> Option<Report> {
        let began = Instant::now();
        let observation = async {
            let gateway = Gateway::new(target).ok()?;
            Some((gateway.status().await?, gateway))
        };
        let Some((mut etcd, gateway)) = observation.await else { return self.miss(target, began) };
        self.misses = 0;
        self.no_quorum_since = None;
        self.is_overdue = false;
        self.count_votes(target, &mut etcd).await;

        let is_cooling_down = self.cooldown_until.is_some_and(|end| Instant::now() < end);
        let history = DefragHistory { reclaimed_at: self.reclaimed_at, is_cooling_down };
        let (step, mut report) = decide(&target.expected, &etcd, history);
        self.is_healthy = step.is_none()
            && !is_cooling_down
            && !report.is_corrupt
            && report.space == Some(Space::Enough)
            && report.stats.is_some_and(|f| f.unhealthy_members == 0 && f.size < f.quota / 2);
        if let Some(step) = step {
            let taken = take(&step, resources, &gateway, &etcd).await;
            self.remember(&step, taken.is_ok());
            report.failure = taken.err().map(|error| error.to_string());
        }
        report.unverified = self.failed_search.as_ref().map(|(_, cause)| cause.clone());
        Some(report)
    }

    /// How long to wait for the next round, unless a pod changes.
    pub(super) fn pause(&mut self) -> Duration {
        let pause = MIN_INTERVAL.saturating_mul(2u32.saturating_pow(self.idle_rounds));
        self.idle_rounds = self.idle_rounds.saturating_add(1);
        match self.no_quorum_since {
            Some(_) if !self.is_overdue => pause.min(NO_QUORUM_INTERVAL),
            None if self.is_healthy => HEALTHY_INTERVAL,
            _ => pause.min(UNHEALTHY_INTERVAL),
        }
    }

    fn miss(&mut self, target: &EtcdTarget, began: Instant) -> Option<Report> {
        self.misses = self.misses.saturating_add(1);
        let silence = self.no_quorum_since.get_or_insert(began).elapsed();
        self.is_overdue |= is_overdue(&target.expected, silence);
        (self.misses >= MISSES_TO_REPORT || self.is_overdue).then(|| Report {
            is_overdue: self.is_overdue,
            membership: target.expected.membership.clone(),
            ..Report::default()
        })
    }

    /// Reads a snapshot only for a member that was never checked, and that Hangar did not promote.
    async fn count_votes(&mut self, target: &EtcdTarget, etcd: &mut EtcdStatus) {
        let recorded = target.expected.membership.values();
        self.votes.extend(recorded.map(|Joined { id, votes }| (id.clone(), *votes)));
        self.votes.retain(|id, _| etcd.members.iter().any(|member| member.id == *id));
        self.votes.extend(etcd.leader_id().map(|id| (id.to_owned(), true)));
        let is_unchecked = |m: &&Member| !m.is_learner && !self.votes.contains_key(&m.id);
        let unchecked: Vec<_> = etcd.members.iter().filter(is_unchecked).collect();
        self.failed_search
            .take_if(|(at, _)| unchecked.is_empty() || at.elapsed() > SEARCH_RETRY_INTERVAL);
        if !unchecked.is_empty() && self.failed_search.is_none() {
            let search = async { timeout(SEARCH_TIMEOUT, search(target, etcd)).await? };
            match search.await {
                Ok(voters) => {
                    self.votes
                        .extend(unchecked.iter().map(|m| (m.id.clone(), voters.contains(&m.id))));
                }
                Err(error) => self.failed_search = Some((Instant::now(), error.to_string())),
            }
        }
        etcd.votes.clone_from(&self.votes);
    }

    fn remember(&mut self, step: &Step, succeeded: bool) {
        // A deletion succeeds again and again while a finalizer holds it up.
        if succeeded && !matches!(step, Step::Restart(_) | Step::Discard(_)) {
            self.idle_rounds = 0;
        }
        if let Step::Defragment(_) | Step::Reclaim { .. } = step {
            let cooldown = if succeeded { DEFRAG_COOLDOWN } else { FAILED_DEFRAG_COOLDOWN };
            self.cooldown_until = Some(Instant::now() + cooldown);
        }
        match step {
            Step::Reclaim { revision, .. } if succeeded => self.reclaimed_at = Some(*revision),
            Step::Promote(_, member) if succeeded => {
                self.votes.insert(member.id.clone(), true);
            }
            _ => {}
        }
    }
}

/// The ids of raft's voters. The leader is one, in any configuration that can be believed.
async fn search(target: &EtcdTarget, etcd: &EtcdStatus) -> Result<BTreeSet<String>, Error> {
    let _turn = SEARCHES.acquire().await;
    let mut snapshot = Leader::of(target.clone(), etcd).ok_or(Unreadable)?.snapshot().await?;
    let mut search = Search::default();
    let voters = loop {
        let Some(piece) = snapshot.try_next().await? else { break search.finish()? };
        if let Some(voters) = search.push(&piece)? {
            break voters;
        }
    };
    let has_leader = etcd.leader_id().is_some_and(|id| voters.contains(id));
    Ok(has_leader.then_some(voters).ok_or(Unreadable)?)
}

async fn take(
    step: &Step<'_>,
    resources: &impl MemberResources,
    gateway: &Gateway,
    etcd: &EtcdStatus,
) -> Result<(), Error> {
    let listing = |member: &Member, times| {
        let urls = vec![member.peer_urls.first(); times];
        json!({ "ID": member.id, "peerURLs": urls })
    };
    match step {
        Step::Lock(member) => gateway.change(etcd, "update", listing(member, 2)).await?,
        Step::Unlock(member) => gateway.change(etcd, "update", listing(member, 1)).await?,
        Step::Remove(_, m) => gateway.change(etcd, "remove", json!({ "ID": m.id })).await?,
        Step::AddLearner(slot) => {
            let learner = json!({ "peerURLs": [slot.member.peer_url()], "isLearner": true });
            gateway.change(etcd, "add", learner).await?;
        }
        Step::Promote(_, m) => gateway.change(etcd, "promote", json!({ "ID": m.id })).await?,
        Step::Restart(slot) => timeout(API_TIMEOUT, resources.restart(slot)).await??,
        Step::Discard(slot) => timeout(API_TIMEOUT, resources.discard(slot)).await??,
        Step::Defragment(member) => gateway.defragment(member).await?,
        Step::Reclaim { revision, members } => {
            gateway.compact(etcd, *revision).await?;
            for member in members {
                gateway.defragment(member).await?;
            }
        }
        Step::Disarm => gateway.disarm(etcd).await?,
    }
    if let Some((reason, note)) = event_for(step, etcd) {
        resources.event(reason, &note).await;
    }
    Ok(())
}

fn event_for(step: &Step, etcd: &EtcdStatus) -> Option<(&'static str, String)> {
    Some(match step {
        Step::Remove(MemberSlot { member, .. }, listed) => {
            let fault = if etcd.lacks_vote(listed) { "does not vote" } else { "has lost its data" };
            ("EtcdMemberRemoved", format!("{} {fault}, and is replaced", member.name))
        }
        Step::Promote(MemberSlot { member, .. }, _) => {
            ("EtcdMemberPromoted", format!("{} has caught up, and votes", member.name))
        }
        Step::Discard(MemberSlot { member, .. }) => {
            ("EtcdVolumeDiscarded", format!("deleting {}, which is no member's", member.pvc_name()))
        }
        Step::Defragment(member) => ("EtcdDefragmented", format!("defragmented {}", member.name)),
        Step::Disarm => ("EtcdWritable", "etcd has room, and takes writes again".into()),
        _ => return None,
    })
}
