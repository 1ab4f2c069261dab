//! The stand-ins that tests run in their own process as well as in the lab.

pub mod aws;
pub mod bmc;
pub mod desk;
pub mod fleet;
pub mod front;
pub mod host_agent;
pub mod hypervisor;
pub mod nutanix;
pub mod powervc;
pub mod saboteur;
pub mod server;
pub mod sushy;
