//! Serves the Metal3 API, in two roles that run as separate Deployments.
//!
//! [`provisioning`] reconciles the cluster's one Provisioning, and deploys the other role while
//! there is one. [`host`] reconciles BareMetalHosts, and serves their boot media and their agents.

pub mod host;
pub mod provisioning;
mod server_settings;
