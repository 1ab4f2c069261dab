//! Tasks: asking for one exactly once, following it, and trying again when it fails.

use std::{collections::HashMap, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use hangar_cloud::Error;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    Cluster, LAG,
    prism::{
        Call, Prism,
        error::{self, Message},
        operation::{GET_TASK, LIST_TASKS},
        quoted,
    },
};

const FIRST_BACKOFF: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(300);
/// A goal that has not been worked on for this long is met, or no longer wanted.
const ENTRY_TTL: Duration = Duration::from_secs(3600);

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Task {
    status: String,
    operation_description: Option<String>,
    pub(crate) completed_time: Option<Timestamp>,
    #[serde(default)]
    entities_affected: Vec<Entity>,
    #[serde(default)]
    error_messages: Vec<Message>,
    legacy_error_message: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entity {
    ext_id: Option<String>,
    rel: Option<String>,
}

impl Task {
    /// A status that Hangar does not know is taken for work in progress.
    pub(crate) fn has_ended(&self) -> bool {
        matches!(&*self.status, "SUCCEEDED" | "FAILED" | "CANCELED")
    }

    pub(crate) fn vm(&self) -> Option<&str> {
        let is_vm = |entity: &&Entity| entity.rel.as_deref() == Some("vmm:ahv:config:vm");
        self.entities_affected.iter().find(is_vm)?.ext_id.as_deref()
    }

    pub(crate) fn title(&self) -> String {
        let description = self.operation_description.as_deref().unwrap_or("unnamed");
        format!("Prism Central's task \"{description:.80}\"")
    }

    fn failure(mut self) -> Error {
        self.error_messages.extend(self.legacy_error_message.as_deref().map(Message::from));
        let end = if self.status == "CANCELED" { "was cancelled" } else { "failed" };
        error::failure(&format!("{} {end}", self.title()), &self.error_messages)
    }
}

/// One attempt at a goal. A goal is a text such as `create <key>`, which is the same in every
/// process, so that the request ID can be derived from it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attempt {
    #[serde(rename = "attempt")]
    pub(crate) number: u32,
    /// Known once Prism Central has answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) task: Option<String>,
}

impl Attempt {
    pub(crate) fn next(&self) -> Self {
        Self { number: self.number.wrapping_add(1), task: None }
    }

    /// How long to wait after this attempt fails. The first is retried at once, and each
    /// later wait is longer than the last by 2 s, 4 s, 8 s and so on.
    fn backoff(&self) -> Duration {
        // Eight increments already add up to more than the limit.
        let increments = ExponentialBuilder::new()
            .with_min_delay(FIRST_BACKOFF)
            .without_max_delay()
            .with_max_times(8)
            .build();
        increments.take(self.number as usize).sum::<Duration>().min(MAX_BACKOFF)
    }
}

pub(crate) enum Progress {
    /// The attempt to go on with.
    Pending(Attempt),
    Succeeded(Task),
}

/// The current attempt at each goal, in memory. Losing it only repeats a request ID or an error.
#[derive(Default)]
pub(crate) struct AttemptLog {
    by_goal: Mutex<HashMap<String, Entry>>,
}

#[derive(Default)]
struct Entry {
    attempt: Attempt,
    /// When the attempt was first seen to have gone wrong.
    failed_at: Option<Timestamp>,
    updated_at: Timestamp,
}

impl AttemptLog {
    fn attempt(&self, goal: &str) -> Attempt {
        self.by_goal.lock().get(goal).map(|entry| entry.attempt.clone()).unwrap_or_default()
    }

    fn update<T>(
        &self,
        goal: &str,
        attempt: &Attempt,
        now: Timestamp,
        edit: impl FnOnce(&mut Entry) -> T,
    ) -> T {
        let mut entries = self.by_goal.lock();
        entries.retain(|_, entry| since(entry.updated_at, now) < ENTRY_TTL);
        let entry = entries.entry(goal.into()).or_default();
        if entry.attempt != *attempt {
            *entry = Entry { attempt: attempt.clone(), ..Entry::default() };
        }
        entry.updated_at = now;
        edit(entry)
    }

    /// Records that an attempt failed, at `when` if Prism Central says. Returns how long ago that
    /// was, or None the first time.
    fn record_failure(
        &self,
        goal: &str,
        attempt: &Attempt,
        when: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Duration> {
        self.update(goal, attempt, now, |entry| {
            let known = entry.failed_at;
            entry.failed_at.get_or_insert(when.map_or(now, |when| when.min(now)));
            known.map(|then| since(then, now))
        })
    }

    /// Records that an attempt's task or result cannot be found, and returns whether that has
    /// lasted too long to be explained by [`LAG`].
    pub(crate) fn is_lost(&self, goal: &str, attempt: &Attempt, when: Option<Timestamp>) -> bool {
        self.record_failure(goal, attempt, when, Timestamp::now()).is_some_and(|age| age >= LAG)
    }
}

impl Prism {
    pub(crate) async fn task(&self, id: &str) -> Result<Option<Task>, Error> {
        Ok(self.get(GET_TASK.on(id)).await?.map(|task| task.entity))
    }

    /// Any task, anyone's, that is working on an entity or is about to.
    pub(crate) async fn task_on(&self, id: &str) -> Result<Option<Task>, Error> {
        let filter = format!(
            "entitiesAffected/any(a:a/extId eq {}) and (status eq Prism.Config.TaskStatus'RUNNING' \
             or status eq Prism.Config.TaskStatus'QUEUED')",
            quoted(id)
        );
        Ok(self.list::<Task>(LIST_TASKS.filtered(filter)).await?.into_iter().next())
    }

    /// Repeating this for the same goal and attempt gives the same task.
    pub(crate) async fn submit(
        &self,
        goal: &str,
        number: u32,
        call: Call<'_>,
    ) -> Result<Attempt, Error> {
        let request_id = Some(uuid_of(&format!("{goal}, attempt {number}")));
        Ok(Attempt { number, task: Some(self.create(Call { request_id, ..call }).await?) })
    }
}

impl Cluster {
    /// Reads an attempt's `task`. A failure is returned as an error at least once and until its
    /// back-off is over, and then leads to the next attempt.
    pub(crate) async fn poll_task(
        &self,
        goal: &str,
        attempt: &Attempt,
        task: &str,
    ) -> Result<Progress, Error> {
        let current = match self.prism.task(task).await? {
            None if self.attempts.is_lost(goal, attempt, None) => attempt.next(),
            Some(task) if task.status == "SUCCEEDED" => return Ok(Progress::Succeeded(task)),
            Some(task) if task.has_ended() => {
                let ended = task.completed_time;
                match self.attempts.record_failure(goal, attempt, ended, Timestamp::now()) {
                    Some(age) if age >= attempt.backoff() => attempt.next(),
                    _ => return Err(task.failure()),
                }
            }
            _ => attempt.clone(),
        };
        Ok(Progress::Pending(current))
    }

    /// Starts or polls the task for a goal whose attempts are not stored in a Machine. The caller
    /// has just seen that the goal is not met.
    pub(crate) async fn ensure_task(&self, goal: &str, call: Call<'_>) -> Result<(), Error> {
        let attempt = self.attempts.attempt(goal);
        let current = match &attempt.task {
            None => self.prism.submit(goal, attempt.number, call).await?,
            Some(task) => match self.poll_task(goal, &attempt, task).await? {
                Progress::Pending(current) => current,
                // Someone has undone it since.
                Progress::Succeeded(task)
                    if self.attempts.is_lost(goal, &attempt, task.completed_time) =>
                {
                    attempt.next()
                }
                Progress::Succeeded(_) => attempt.clone(),
            },
        };
        self.attempts.update(goal, &current, Timestamp::now(), |_| ());
        Ok(())
    }
}

/// A UUID in the form of a random one, which is always the same for `text`.
pub(crate) fn uuid_of(text: &str) -> String {
    let mut digits = hex::encode(Sha256::digest(text)).into_bytes().into_iter().map(char::from);
    let form = "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".chars();
    form.filter_map(|place| if place == 'x' { digits.next() } else { Some(place) }).collect()
}

pub(crate) fn since(then: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(then).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn request_ids_stay_the_same_from_one_release_to_the_next() {
        assert_eq!(uuid_of("abc"), "ba7816bf-8f01-4cfe-8a41-4140de5dae22");
    }

    #[test]
    fn backoff_grows_to_a_limit() {
        let backoff = |number| Attempt { number, task: None }.backoff().as_secs();
        assert_eq!([0, 1, 2, 3, 8, u32::MAX].map(backoff), [0, 2, 6, 14, 300, 300]);
    }

    #[test]
    fn a_failure_is_new_once_for_each_attempt_whatever_prism_centrals_clock_says() {
        let attempts = AttemptLog::default();
        let first = Attempt::default();
        let at = |second| Timestamp::from_second(second).unwrap();
        let age = |attempt: &Attempt, when, now| {
            attempts
                .record_failure("goal", attempt, Some(at(when)), at(now))
                .map(|age| age.as_secs())
        };
        assert_eq!([age(&first, 40, 100), age(&first, 40, 101)], [None, Some(61)]);
        assert_eq!([age(&first.next(), 999, 110), age(&first.next(), 999, 115)], [None, Some(5)]);

        attempts.update("another", &first, at(115) + ENTRY_TTL, |_| ());
        assert_eq!(attempts.by_goal.lock().len(), 1);
    }

    #[test]
    fn a_corrupt_task_does_no_harm() {
        let sample = serde_json::json!({
            "status": "FAILED", "operationDescription": "d", "completedTime": "2026-01-01T10:00:00Z",
            "entitiesAffected": [{ "extId": "a", "rel": "vmm:ahv:config:vm" }], "legacyErrorMessage": "m",
            "errorMessages": [{ "message": "m", "code": "c", "errorGroup": "QUOTA", "attributePath": "p" }],
        });
        hangar_generators::json(&sample, 1 << 20, |task| {
            serde_json::from_value(task).is_ok_and(|task: Task| {
                let has_age = task.completed_time.map(|end| since(end, Timestamp::MAX)).is_some();
                has_age && task.vm().is_some() && !task.failure().to_string().is_empty()
            })
        });
    }
}
