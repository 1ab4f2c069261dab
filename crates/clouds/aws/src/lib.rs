//! Machines as EC2 instances.
//!
//! ```text
//! Aws ── opens ──▶ Ec2 (one cluster) ── calls through ──▶ Session (one login) ──▶ EC2 and STS
//! ```
//!
//! The SDK for EC2 is over a million lines, so the dozen calls that Hangar makes are written here.

mod cloud;
mod delegation;
mod endpoints;
mod error;
pub mod infra;
mod launch;
mod model;
mod plan;
mod query;
mod role;
mod security_group;
mod session;
mod storage;
mod tags;
mod user_data;

use std::sync::Arc;

use hangar_cloud::{Account, Cloud, DriverLogin, DriverSetup, Egress, Error, Provider, Sessions};
use hangar_crds::platform::aws;
pub use hangar_validation::aws::Keys;

pub use crate::delegation::{AllowedRole, Delegation, Identity};
use crate::{
    cloud::Ec2,
    endpoints::Endpoints,
    session::{Login, Principal, Session},
};

/// The [`Provider`] for the AWS platform.
pub struct Aws {
    egress: Egress,
    delegation: Delegation,
    sessions: Sessions<Login, Session>,
}

impl Aws {
    /// Makes the provider. `delegation` applies to clusters that name no credentials Secret.
    pub fn new(egress: &Egress, delegation: Delegation) -> Self {
        Self { egress: egress.clone(), delegation, sessions: Sessions::default() }
    }
}

impl Provider for Aws {
    fn open(&self, account: &Account) -> Result<Arc<dyn Cloud>, Error> {
        let settings = settings(account)?;
        let login = match account.platform.credentials_secret() {
            Some(name) => Login {
                principal: Principal::Keys(
                    Keys::from_secret(name, &account.secret).map_err(Error::invalid)?,
                ),
                endpoints: Endpoints::of_tenant(settings)?,
                ca_bundle: account.trust_bundle.clone(),
            },
            None => self.delegation.login(&account.cluster.namespace, settings)?,
        };
        let session = self.sessions.share(login, |login| Session::connect(login, &self.egress))?;
        Ok(Arc::new(Ec2::new(session, account, settings)))
    }

    fn storage_driver(&self, account: &Account, login: &DriverLogin) -> Result<DriverSetup, Error> {
        storage::setup(settings(account)?, login)
    }
}

fn settings(account: &Account) -> Result<&aws::Cluster, Error> {
    let missing = || Error::invalid("spec.platform.aws is missing: add it, with a region");
    account.platform.aws.as_deref().ok_or_else(missing)
}
