//! The version history that ACM and `kubectl get` read.

use hangar_blueprint::release::Pinned;
use hangar_crds::{
    hosted_cluster::{DesiredVersion, RolloutState, VersionEntry, VersionStatus},
    release::Version,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

const MAX_ENTRIES: usize = 100;

/// `previous` with `release` at its head. `running` is the version that was found once the rollout
/// was complete, which is what gets reported, whatever the Release claims.
pub(crate) fn advance(
    previous: Option<&VersionStatus>,
    release: &Pinned,
    running: Option<Version>,
    generation: Option<i64>,
    now: &Time,
) -> VersionStatus {
    let mut history = previous.map(|status| status.history.clone()).unwrap_or_default();
    let mut head = match history.first_mut() {
        Some(head) if head.image == release.reference => history.remove(0),
        superseded => {
            if let Some(entry) = superseded {
                entry.completion_time.get_or_insert_with(|| now.clone());
            }
            VersionEntry {
                image: release.reference.clone(),
                version: release.spec.version.to_string(),
                state: RolloutState::Partial,
                started_time: now.clone(),
                completion_time: None,
                verified: false,
            }
        }
    };
    if let (Some(version), RolloutState::Partial) = (running, head.state) {
        head.version = version.to_string();
        head.state = RolloutState::Completed;
        head.completion_time = Some(now.clone());
    }
    let desired = DesiredVersion { image: head.image.clone(), version: head.version.clone() };
    history.insert(0, head);
    history.truncate(MAX_ENTRIES);
    VersionStatus { desired, history, observed_generation: generation }
}

#[cfg(test)]
mod tests {
    use hangar_blueprint::release::resolve;

    use super::*;
    use crate::samples::{NOW, releases};

    #[test]
    fn each_release_gets_one_entry_with_the_version_that_really_ran() {
        let mut status = None;
        for (reference, running) in [
            ("kubernetes:v1.32", None),
            ("kubernetes:v1.32", Some("1.32.9")),
            ("kubernetes:v1.32", None),
            ("kubernetes:v1.33", None),
        ] {
            let release = resolve(reference, [], &releases()).unwrap();
            let running = running.map(|version| version.parse().unwrap());
            status = Some(advance(status.as_ref(), &release, running, None, &Time(NOW)));
        }
        let history = status.unwrap().history;
        let entries: Vec<_> = history.iter().map(|entry| (&*entry.version, entry.state)).collect();
        assert_eq!(
            entries,
            [("1.33.4", RolloutState::Partial), ("1.32.9", RolloutState::Completed)]
        );
    }
}
