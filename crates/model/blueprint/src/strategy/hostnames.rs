//! Which hostnames a cluster takes, and whether it may.

use std::str::FromStr;

use hangar_crds::{
    HostedCluster,
    hosted_cluster::ServiceKind::{APIServer, Konnectivity},
    names::{ClusterId, INTERNAL_DOMAIN},
};
use hangar_validation::Problems;

use super::{Published, Publishing, Settings, Strategy, choice::path, names};

/// Hostnames that tenants may ask for. A leading `*.` stands for one label or more, and
/// `{namespace}` and `{name}` for the HostedCluster's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostnamePattern(String);

impl FromStr for HostnamePattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let pattern = Self(text.to_ascii_lowercase());
        let sample = pattern.expanded(&ClusterId::new("a", "b"));
        let is_label = |label: &str| {
            !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        if !sample.strip_prefix("*.").unwrap_or(&sample).split('.').all(is_label) {
            return Err(
                "write a hostname, which may start with *. and hold {namespace} and {name}",
            );
        }
        Ok(pattern)
    }
}

impl HostnamePattern {
    fn expanded(&self, cluster: &ClusterId) -> String {
        self.0.replace("{namespace}", &cluster.namespace).replace("{name}", &cluster.name)
    }
}

fn matches(pattern: &str, hostname: &str) -> bool {
    pattern.strip_prefix('*').map_or(pattern == hostname, |suffix| hostname.ends_with(suffix))
}

/// Whether traffic for one could be taken by the other. Either may be a wildcard, which in DNS
/// stands for any number of labels.
pub fn overlap(one: &str, other: &str) -> bool {
    matches(one, other) || matches(other, one)
}

/// The API's name under the installation's domain.
pub(super) fn generated(cluster: &HostedCluster, settings: &Settings) -> Option<String> {
    let domain = settings.domain.as_ref()?;
    Some(format!("{}.{domain}", cluster.id().control_plane_namespace()))
}

/// The names that a cluster's spec could come to take, whichever strategy is chosen.
pub fn requested_hostnames(cluster: &HostedCluster, settings: &Settings) -> Vec<String> {
    let entries = cluster.spec.services.iter();
    let written = entries.filter_map(|entry| entry.service_publishing_strategy.hostname());
    let written = written.chain(cluster.spec.kube_api_server_dns_name.as_deref());
    let in_domain =
        cluster.domain().into_iter().flat_map(|d| [names::api(&d), names::wildcard(&d)]);
    written
        .map(str::to_ascii_lowercase)
        .chain(generated(cluster, settings))
        .chain(in_domain)
        .collect()
}

/// A name that steers traffic, through the router or through external-dns.
pub(crate) struct Taken {
    pub(crate) hostname: String,
    pub(crate) leads_to_api_by_route: bool,
    path: String,
    /// False if Hangar generated the name.
    is_chosen_by_tenant: bool,
}

/// The names that the cluster takes, each once. The tunnel's Route hostname is not among them,
/// since agents only resolve it.
pub(crate) fn taken(cluster: &HostedCluster, publishing: &Publishing) -> Vec<Taken> {
    let mut taken = Vec::new();
    let mut take = |hostname: &str, path, is_chosen_by_tenant, leads_to_api_by_route| {
        let hostname = hostname.to_ascii_lowercase();
        if !hostname.is_empty() && !taken.iter().any(|other: &Taken| other.hostname == hostname) {
            taken.push(Taken { hostname, leads_to_api_by_route, path, is_chosen_by_tenant });
        }
    };
    match &publishing.api {
        Strategy::LoadBalancer { hostname: Some(name) } => {
            take(name, path(cluster, APIServer, "loadBalancer.hostname"), true, false);
        }
        Strategy::Route { hostname } => {
            let written = cluster.spec.publishing(APIServer).and_then(|(_, how)| how.hostname());
            if let Some(name) = hostname {
                take(name, path(cluster, APIServer, "route.hostname"), written.is_some(), true);
            }
            if let Some(name) = &cluster.spec.kube_api_server_dns_name {
                take(name, "spec.kubeAPIServerDNSName".into(), true, true);
            }
        }
        _ => {}
    }
    if let Some(Strategy::LoadBalancer { hostname: Some(name) }) = &publishing.tunnel {
        take(name, path(cluster, Konnectivity, "loadBalancer.hostname"), true, false);
    }
    taken
}

pub(super) fn check(
    cluster: &HostedCluster,
    publishing: &Publishing,
    settings: &Settings,
    observed: &Published,
    problems: &mut Problems,
) {
    for Taken { hostname, path, is_chosen_by_tenant, .. } in taken(cluster, publishing) {
        if let Err(error) =
            may_take(&cluster.id(), &hostname, is_chosen_by_tenant, settings, observed)
        {
            problems.add(path, error.to_string());
        }
    }
}

pub(crate) fn may_take(
    id: &ClusterId,
    hostname: &str,
    is_chosen_by_tenant: bool,
    settings: &Settings,
    observed: &Published,
) -> Result<(), HostnameError> {
    let allowed: Vec<_> = settings.allowed_hostnames.iter().map(|p| p.expanded(id)).collect();
    let is_allowed = !is_chosen_by_tenant
        || allowed.is_empty()
        || allowed.iter().any(|pattern| matches(pattern, hostname));
    let covers = |domain: &str| matches(hostname, &format!("*.{domain}"));
    // Two that overlap can both be held, if they were claimed at the same moment. Both then stay.
    let belongs_to_another = match observed.holders.get(hostname) {
        Some(holder) => holder != id,
        None => {
            observed.holders.iter().any(|(held, holder)| holder != id && overlap(held, hostname))
        }
    };
    let name = hostname.to_owned();
    if matches(&format!("*.{INTERNAL_DOMAIN}"), hostname) {
        Err(HostnameError::Internal(name))
    } else if !is_allowed {
        Err(HostnameError::NotAllowed { name, allowed: allowed.join(", ") })
    } else if settings.domain.as_deref().is_some_and(covers) {
        Err(HostnameError::CoversSharedDomain(name))
    } else if belongs_to_another {
        Err(HostnameError::Claimed(name))
    } else {
        Ok(())
    }
}

/// Why a cluster may not use a hostname.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HostnameError {
    #[error("{0} is under {INTERNAL_DOMAIN}, which is Hangar's own: use another name")]
    Internal(String),
    #[error("{name} is not allowed by the chart's publishing.allowedHostnames: use {allowed}")]
    NotAllowed { name: String, allowed: String },
    #[error("{0} covers the chart's publishing.domain, which all clusters share: use another name")]
    CoversSharedDomain(String),
    /// The other cluster is not named, since it may be another tenant's.
    #[error("{0} belongs to a cluster that claimed it first, wholly or in part: use another name")]
    Claimed(String),
}
