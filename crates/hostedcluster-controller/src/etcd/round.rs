//! One look at an etcd, and the step that follows from it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::TryStreamExt;
use hangar_blueprint::record::Joined;
use hangar_controller_kit::explain;
use serde_json::json;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use super::{
    Charge, Leader, Report, Space,
    decide::{Memory, Step, decide, is_overdue},
    gateway::{self, Gateway, Member, Sight},
    target::Seat,
    voters::{Search, Unreadable},
};

/// Between looks, when no pod changes: for a sound etcd, and at most for any other.
const SELDOM: Duration = Duration::from_mins(5);
const OFTEN: Duration = Duration::from_secs(30);
/// Until a missing quorum has been called an outage.
const CLOSELY: Duration = Duration::from_secs(3);
pub(super) const SOON: Duration = Duration::from_millis(500);
/// After a defragmentation, for the member to catch up. One that failed may still be running.
const REST: Duration = Duration::from_secs(20);
const REST_AFTER_FAILURE: Duration = Duration::from_mins(5);
/// An election, or a busy moment, is not worth a report.
const MISSES_TO_REPORT: u32 = 3;
const API_DEADLINE: Duration = Duration::from_secs(30);
const SEARCH_DEADLINE: Duration = Duration::from_mins(5);
/// Each search holds a megabyte or two, and a whole fleet may be unchecked at once.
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
    Late(#[from] tokio::time::error::Elapsed),
}

/// What a round needs of the cluster that the members run on.
pub(super) trait Management {
    /// Deletes the pod.
    async fn restart(&self, seat: &Seat) -> kube::Result<()>;
    /// Deletes the volume and the pod.
    async fn discard(&self, seat: &Seat) -> kube::Result<()>;
    async fn event(&self, reason: &'static str, note: &str);
}

/// What one round leaves for the next.
#[derive(Default)]
pub(super) struct Notes {
    misses: u32,
    silent_since: Option<Instant>,
    is_overdue: bool,
    is_sound: bool,
    /// Rounds since a step was taken, or a pod changed.
    pub(super) idle_rounds: u32,
    reclaimed_at: Option<u64>,
    rests_until: Option<Instant>,
    /// Whether raft counts each listed voter, by its id. That never changes.
    votes: BTreeMap<String, bool>,
    /// When and why a snapshot last failed to tell.
    failed_search: Option<(Instant, String)>,
}

impl Notes {
    /// None while it is too early to say that there is no quorum.
    pub(super) async fn round(
        &mut self,
        charge: &Charge,
        management: &impl Management,
    ) -> Option<Report> {
        let began = Instant::now();
        let seen = async {
            let gateway = Gateway::new(charge).ok()?;
            Some((gateway.look().await?, gateway))
        };
        let Some((mut sight, gateway)) = seen.await else { return self.miss(charge, began) };
        (self.misses, self.silent_since, self.is_overdue) = (0, None, false);
        self.count_votes(charge, &mut sight).await;

        let is_resting = self.rests_until.is_some_and(|end| Instant::now() < end);
        let memory = Memory { reclaimed_at: self.reclaimed_at, is_resting };
        let (step, mut report) = decide(&charge.etcd, &sight, memory);
        self.is_sound = step.is_none()
            && !is_resting
            && !report.is_corrupt
            && report.space == Some(Space::Enough)
            && report.figures.is_some_and(|f| f.unwell_members == 0 && f.size < f.quota / 2);
        if let Some(step) = step {
            let taken = take(&step, management, &gateway, &sight).await;
            self.note(&step, taken.is_ok());
            report.failure = taken.err().map(|error| error.to_string());
        }
        report.unverified = self.failed_search.as_ref().map(|(_, cause)| cause.clone());
        Some(report)
    }

    /// How long to wait for the next round, unless a pod changes.
    pub(super) fn pause(&mut self) -> Duration {
        let pause = SOON.saturating_mul(2u32.saturating_pow(self.idle_rounds));
        self.idle_rounds = self.idle_rounds.saturating_add(1);
        match self.silent_since {
            Some(_) if !self.is_overdue => pause.min(CLOSELY),
            None if self.is_sound => SELDOM,
            _ => pause.min(OFTEN),
        }
    }

    fn miss(&mut self, charge: &Charge, began: Instant) -> Option<Report> {
        self.misses = self.misses.saturating_add(1);
        let silence = self.silent_since.get_or_insert(began).elapsed();
        self.is_overdue |= is_overdue(&charge.etcd, silence);
        (self.misses >= MISSES_TO_REPORT || self.is_overdue).then(|| Report {
            is_overdue: self.is_overdue,
            membership: charge.etcd.membership.clone(),
            ..Report::default()
        })
    }

    /// Reads a snapshot only for a member that was never checked, and that Hangar did not promote.
    async fn count_votes(&mut self, charge: &Charge, sight: &mut Sight) {
        let recorded = charge.etcd.membership.values();
        self.votes.extend(recorded.map(|Joined { id, votes }| (id.clone(), *votes)));
        self.votes.retain(|id, _| sight.members.iter().any(|member| member.id == *id));
        self.votes.extend(sight.leader_id().map(|id| (id.to_owned(), true)));
        let is_unchecked = |m: &&Member| !m.is_learner && !self.votes.contains_key(&m.id);
        let unchecked = Vec::from_iter(sight.members.iter().filter(is_unchecked));
        self.failed_search.take_if(|(at, _)| unchecked.is_empty() || at.elapsed() > SELDOM);
        if !unchecked.is_empty() && self.failed_search.is_none() {
            let search = async { timeout(SEARCH_DEADLINE, search(charge, sight)).await? };
            match search.await {
                Ok(voters) => {
                    self.votes
                        .extend(unchecked.iter().map(|m| (m.id.clone(), voters.contains(&m.id))));
                }
                Err(error) => self.failed_search = Some((Instant::now(), error.to_string())),
            }
        }
        sight.votes.clone_from(&self.votes);
    }

    fn note(&mut self, step: &Step, succeeded: bool) {
        // A deletion succeeds again and again while a finalizer holds it up.
        if succeeded && !matches!(step, Step::Restart(_) | Step::Discard(_)) {
            self.idle_rounds = 0;
        }
        if let Step::Defragment(_) | Step::Reclaim { .. } = step {
            let rest = if succeeded { REST } else { REST_AFTER_FAILURE };
            self.rests_until = Some(Instant::now() + rest);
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
async fn search(charge: &Charge, sight: &Sight) -> Result<BTreeSet<String>, Error> {
    let _turn = SEARCHES.acquire().await;
    let mut snapshot = Leader::of(charge.clone(), sight).ok_or(Unreadable)?.snapshot().await?;
    let mut search = Search::default();
    let voters = loop {
        let Some(piece) = snapshot.try_next().await? else { break search.finish()? };
        if let Some(voters) = search.push(&piece)? {
            break voters;
        }
    };
    let has_leader = sight.leader_id().is_some_and(|id| voters.contains(id));
    Ok(has_leader.then_some(voters).ok_or(Unreadable)?)
}

async fn take(
    step: &Step<'_>,
    management: &impl Management,
    gateway: &Gateway,
    sight: &Sight,
) -> Result<(), Error> {
    let listing = |member: &Member, times| json!({ "ID": member.id, "peerURLs": vec![member.peer_urls.first(); times] });
    match step {
        Step::Lock(member) => gateway.change(sight, "update", listing(member, 2)).await?,
        Step::Unlock(member) => gateway.change(sight, "update", listing(member, 1)).await?,
        Step::Remove(_, m) => gateway.change(sight, "remove", json!({ "ID": m.id })).await?,
        Step::AddLearner(seat) => {
            let learner = json!({ "peerURLs": [seat.member.peer_url()], "isLearner": true });
            gateway.change(sight, "add", learner).await?;
        }
        Step::Promote(_, m) => gateway.change(sight, "promote", json!({ "ID": m.id })).await?,
        Step::Restart(seat) => timeout(API_DEADLINE, management.restart(seat)).await??,
        Step::Discard(seat) => timeout(API_DEADLINE, management.discard(seat)).await??,
        Step::Defragment(member) => gateway.defragment(member).await?,
        Step::Reclaim { revision, members } => {
            gateway.compact(sight, *revision).await?;
            for member in members {
                gateway.defragment(member).await?;
            }
        }
        Step::Disarm => gateway.disarm(sight).await?,
    }
    if let Some((reason, note)) = news(step, sight) {
        management.event(reason, &note).await;
    }
    Ok(())
}

fn news(step: &Step, sight: &Sight) -> Option<(&'static str, String)> {
    Some(match step {
        Step::Remove(Seat { member, .. }, listed) => {
            let fault =
                if sight.lacks_vote(listed) { "does not vote" } else { "has lost its data" };
            ("EtcdMemberRemoved", format!("{} {fault}, and is replaced", member.name))
        }
        Step::Promote(Seat { member, .. }, _) => {
            ("EtcdMemberPromoted", format!("{} has caught up, and votes", member.name))
        }
        Step::Discard(Seat { member, .. }) => {
            ("EtcdVolumeDiscarded", format!("deleting {}, which is no member's", member.claim()))
        }
        Step::Defragment(member) => ("EtcdDefragmented", format!("defragmented {}", member.name)),
        Step::Disarm => ("EtcdWritable", "etcd has room, and takes writes again".into()),
        _ => return None,
    })
}
