//! AWS, played by moto with its checks of signatures and policies on.
//!
//! ```text
//! Hangar ──▶ Front (TLS, faults) ──▶ proxy (what moto lacks) ──▶ moto
//! ```

mod lab;
mod moto;
mod proxy;
pub mod xml;

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use axum::{Router, routing::post};
use parking_lot::MutexGuard;
use serde_json::{Value, json};

use self::proxy::Proxy;
pub use self::{
    lab::{LabRole, serve_lab},
    moto::{Account, Instance, User, documented_policy, install, policy_allowing, trusting},
    proxy::{Form, ProxyState, Trouble, form},
};
use crate::front::Front;

/// The region that every simulated account uses.
pub const REGION: &str = "eu-west-1";
/// The lab's machines can take these addresses.
const VPC_RANGE: &str = "10.201.0.0/24";
const SUBNETS: [(&str, &str); 2] =
    [("eu-west-1a", "10.201.0.192/27"), ("eu-west-1b", "10.201.0.224/27")];

/// A new account with a VPC, behind an endpoint of its own.
pub struct Aws {
    /// The HTTPS endpoint that Hangar calls.
    pub front: Front,
    /// The account, for calls that bypass the front.
    pub account: Account,
    /// The id of the VPC that the account starts with.
    pub vpc: String,
    /// One in each of two zones, tagged `tier=workers`.
    pub subnets: Vec<String>,
    proxy: Arc<Proxy>,
}

impl Aws {
    /// Makes a new account with a VPC and subnets, and serves it at `address`.
    pub async fn start(address: SocketAddr) -> Result<Self> {
        let account = Account::new().await?;
        let vpc = account.ec2("CreateVpc", &[("CidrBlock", VPC_RANGE)]).await?;
        let (vpc, mut subnets) = (xml::text(&vpc, "vpcId").to_owned(), Vec::new());
        for (zone, range) in SUBNETS {
            subnets.push(account.add_subnet(&vpc, zone, range).await?);
        }
        let proxy = Arc::new(Proxy { account: account.clone(), proxy_state: Default::default() });
        let routes = Router::new().route("/", post(proxy::handle)).with_state(Arc::clone(&proxy));
        Ok(Self { front: Front::serve(address, routes).await?, account, vpc, subnets, proxy })
    }

    /// Locks the proxy's state, for a test to read or change.
    pub fn proxy_state(&self) -> MutexGuard<'_, ProxyState> {
        self.proxy.proxy_state.lock()
    }

    /// A cluster's `serviceEndpoints`.
    pub fn endpoints(&self) -> Value {
        ["ec2", "sts"].map(|name| json!({ "name": name, "url": self.front.url() })).into()
    }
}

impl Account {
    /// It is tagged `tier=workers`.
    pub async fn add_subnet(&self, vpc: &str, zone: &str, range: &str) -> Result<String> {
        let parameters = [
            ("VpcId", vpc),
            ("AvailabilityZone", zone),
            ("CidrBlock", range),
            ("TagSpecification.1.ResourceType", "subnet"),
            ("TagSpecification.1.Tag.1.Key", "tier"),
            ("TagSpecification.1.Tag.1.Value", "workers"),
        ];
        Ok(xml::text(&self.ec2("CreateSubnet", &parameters).await?, "subnetId").into())
    }
}
