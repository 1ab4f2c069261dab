//! The annotations that tune repair and autoscaling.

use std::{collections::BTreeMap, fmt::Display, time::Duration};

use hangar_crds::{HostedCluster, NodePool, names::annotation, platform::PlatformType};
use kube::ResourceExt;

use crate::{Amount, Problems, fields::annotation_path, parse_duration};

/// A pool's repair and autoscaling settings, from annotations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PoolTuning {
    /// How long a Node may be NotReady before its machine is replaced. `Duration::MAX` means never.
    pub not_ready_timeout: Duration,
    /// How long a new machine may take to join before it is replaced. `Duration::MAX` means never.
    pub startup_timeout: Duration,
    /// Repair stops while more machines than this are unhealthy. None if no annotation sets it.
    pub max_unhealthy: Option<Amount>,
    /// The pool's rank for the autoscaler's Priority expander. The default is 0.
    pub autoscaling_priority: i32,
}

impl PoolTuning {
    /// Reads each setting from the pool's annotation, or else its cluster's, or else uses
    /// HyperShift's default.
    pub fn of(pool: &NodePool, cluster: Option<&HostedCluster>) -> Result<Self, Problems> {
        Self::read(pool.annotations(), cluster, pool.spec.platform.kind)
    }

    /// What is wrong with the annotations that a cluster's pools would inherit.
    pub(crate) fn check_defaults(cluster: &HostedCluster) -> Problems {
        Self::read(cluster.annotations(), None, cluster.spec.platform.kind)
            .err()
            .unwrap_or_default()
    }

    fn read(
        own: &BTreeMap<String, String>,
        cluster: Option<&HostedCluster>,
        platform: PlatformType,
    ) -> Result<Self, Problems> {
        let mut reader = Reader { own, cluster, problems: Problems::default() };
        let is_bare_metal = matches!(platform, PlatformType::Agent | PlatformType::None);
        let priority =
            |text: &str| text.parse().map_err(|_| format!("{text:?} is not a whole number"));
        let tuning = Self {
            not_ready_timeout: (reader.read(annotation::NOT_READY_TIMEOUT, timeout))
                .unwrap_or(Duration::from_mins(if is_bare_metal { 16 } else { 8 })),
            startup_timeout: (reader.read(annotation::STARTUP_TIMEOUT, timeout))
                .unwrap_or(Duration::from_mins(20)),
            max_unhealthy: reader.read(annotation::MAX_UNHEALTHY, str::parse::<Amount>),
            autoscaling_priority: reader
                .read(annotation::AUTOSCALING_PRIORITY, priority)
                .unwrap_or(0),
        };
        reader.problems.or(tuning)
    }
}

struct Reader<'a> {
    own: &'a BTreeMap<String, String>,
    cluster: Option<&'a HostedCluster>,
    problems: Problems,
}

impl Reader<'_> {
    fn read<T, E: Display>(
        &mut self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Option<T> {
        let (owner, text) = match self.own.get(key) {
            Some(text) => ("", text),
            None => ("the HostedCluster's ", self.cluster?.annotations().get(key)?),
        };
        self.problems.note(format!("{owner}{}", annotation_path(key)), parse(text))
    }
}

/// As in Cluster API, zero turns the check off. Taken literally, it would replace every machine.
fn timeout(text: &str) -> Result<Duration, String> {
    parse_duration(text).map(|timeout| if timeout.is_zero() { Duration::MAX } else { timeout })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{cluster, pool};

    #[test]
    fn a_pools_annotation_overrides_its_clusters_and_a_wrong_one_is_named() {
        let mut pool = pool(json!({}));
        let mut cluster = cluster(json!({}));
        for key in [annotation::NOT_READY_TIMEOUT, annotation::STARTUP_TIMEOUT] {
            cluster.annotations_mut().insert(key.into(), "1m".into());
        }
        pool.annotations_mut().insert(annotation::STARTUP_TIMEOUT.into(), "0s".into());
        let tuning = PoolTuning::of(&pool, Some(&cluster)).unwrap();
        assert_eq!(
            (tuning.not_ready_timeout.as_secs(), tuning.startup_timeout),
            (60, Duration::MAX)
        );

        cluster.annotations_mut().insert(annotation::MAX_UNHEALTHY.into(), "half".into());
        PoolTuning::of(&pool, Some(&cluster))
            .unwrap_err()
            .assert_only("the HostedCluster's metadata");
    }
}
