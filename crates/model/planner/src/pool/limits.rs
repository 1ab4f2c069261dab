//! A rollout's limits, as numbers of machines.

use hangar_crds::node_pool::{Management, ReplaceStrategy, UpgradeType};
use hangar_validation::Amount;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

/// How far a rolling update may take a pool from its size. At least one limit is above zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RollingUpdateLimits {
    /// How many machines may exist beyond the size.
    pub surge: usize,
    /// How many fewer than the size may be Ready.
    pub unavailable: usize,
}

impl RollingUpdateLimits {
    /// None for the strategy `OnDelete`. As for a Deployment, `maxSurge` rounds up and
    /// `maxUnavailable` down.
    pub(super) fn of(management: &Management, size: usize) -> Option<Self> {
        if management.replace.strategy == Some(ReplaceStrategy::OnDelete) {
            return None;
        }
        let limits = management.replace.rolling_update.as_ref();
        let surge = amount(limits.and_then(|l| l.max_surge.as_ref())).map_or(1, |a| a.ceil(size));
        let unavailable = amount(limits.and_then(|l| l.max_unavailable.as_ref()));
        let unavailable = unavailable.map_or(0, |amount| amount.floor(size));
        Some(Self { surge, unavailable: if surge == 0 { unavailable.max(1) } else { unavailable } })
    }
}

/// How many machines may be unavailable. None unless the pool is upgraded in place.
pub(super) fn in_place(management: &Management, size: usize) -> Option<usize> {
    let limit = amount(management.in_place.as_ref().and_then(|l| l.max_unavailable.as_ref()));
    (management.upgrade_type == UpgradeType::InPlace)
        .then(|| limit.map_or(1, |limit| limit.floor(size).max(1)))
}

fn amount(limit: Option<&IntOrString>) -> Option<Amount> {
    Amount::try_from(limit?).ok()
}
