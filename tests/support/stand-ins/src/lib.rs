//! The stand-ins that tests run in their own process as well as in the lab.

pub mod aws;
pub mod bmc;
pub mod fault_proxy;
pub mod fleet;
pub mod front;
pub mod host_agent;
pub mod hypervisor;
pub mod lab_socket;
pub mod nutanix;
pub mod powervc;
pub mod server;
pub mod sushy;
