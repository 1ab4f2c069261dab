//! What a spec becomes: a release, a control plane, add-ons, a machine template and user data.
//!
//! Nothing here does I/O or reads the clock. The controllers observe, call this crate, and apply
//! what it returns.
//!
//! Modules import in one direction. A spec and its [`inputs`] become a [`validated`] cluster, which
//! advances the [`record`]. From those two, [`control_plane`], [`add_ons`], [`publishing`],
//! [`isolation`] and [`user_data`] are rendered.

pub mod accepted;
pub mod accepted_pool;
pub mod access;
pub mod add_ons;
pub mod component;
pub mod control_plane;
pub mod custom_manifests;
pub mod inputs;
pub mod isolation;
pub mod keyring;
pub mod kubeconfig;
pub mod machine;
pub mod machine_config;
pub mod maintenance;
mod manifest;
mod mirrors;
pub mod node_files;
pub mod publishing;
pub mod record;
pub mod release;
#[cfg(test)]
mod samples;
pub mod strategy;
#[cfg(test)]
mod tests;
pub mod user_data;
pub mod validated;
pub mod validation;
mod workload;
pub mod yaml;

pub use hangar_crds::manifest::{DIGEST, Manifest, digest};
pub use manifest::{Files, files_in};

/// A failure to render something, or to read what was stored.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A key, certificate or kubeconfig could not be made.
    #[error(transparent)]
    Pki(#[from] hangar_pki::Error),
    /// The named Secret does not parse. The parser's error is left out, since it can quote secrets.
    #[error(
        "the Secret {0} is damaged, or was written by a newer Hangar: restore it from a backup"
    )]
    Unreadable(&'static str),
}
