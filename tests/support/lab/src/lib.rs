//! A real Kubernetes management cluster on one Linux machine, with no Docker and no route out.
//!
//! ```text
//! host loopback :16443 ──► gateway ──► the lab's network namespace
//!                                       ├─ etcd, API server, controller manager, scheduler
//!                                       ├─ registry, file server, resolver, stand-ins
//!                                       ├─ bridge "management" ── three nodes
//!                                       └─ bridge "guests" ────── machines booted from user data
//! ```
//!
//! Everything here is synchronous and drives other programs, so that `xtask` compiles quickly.
//! [`ApiServer`] and [`tools`] need no root; [`up`], [`down`] and [`Machine`] do.

mod api_server;
mod boot;
mod cgroup;
pub mod clouds;
mod control_plane;
mod daemon;
mod gateway;
mod http;
mod images;
mod install;
mod kubectl;
pub mod kubevirt;
mod lifecycle;
mod machine;
mod management;
pub mod network;
mod network_check;
mod oci;
mod outage;
pub mod paths;
mod pki;
pub mod process;
pub mod product;
pub mod registry;
pub mod released;
pub mod releases;
pub mod server;
mod supervisor;

pub use api_server::{ApiServer, Tethered, free_ports};
pub use install::{host, tools};
pub use kubectl::Kubectl;
pub use lifecycle::{Programs, command, down, is_up, up};
pub use machine::{Machine, NodeImage};
pub use management::{NODES, STORAGE_PROVISIONER};
pub use network_check::{check_network, ready_nodes};
pub use outage::Outage;
pub use supervisor::supervise;
