//! The names that `spec.dns` gives a cluster: `api.<domain>` and `*.apps.<domain>`.

use serde::{Deserialize, Serialize};

pub(crate) fn api(domain: &str) -> String {
    format!("api.{domain}")
}

pub(crate) fn wildcard(domain: &str) -> String {
    format!("*.apps.{domain}")
}

/// Where a cluster's names lead: each to an address or to another name, once that is known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Names {
    /// The cluster's domain, from `spec.dns`.
    pub domain: String,
    /// The target of `api.<domain>`.
    pub api: Option<String>,
    /// The target of `*.apps.<domain>`.
    pub apps: Option<String>,
}

impl Names {
    pub(crate) fn api_name(&self) -> String {
        api(&self.domain)
    }

    pub(crate) fn apps_domain(&self) -> String {
        format!("apps.{}", self.domain)
    }
}
