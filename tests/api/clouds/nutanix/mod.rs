//! The Nutanix backend against the simulated Prism Central, and the simulator against Nutanix's SDK.

/// A trial for each function, which gets a Prism Central of its own.
macro_rules! cases {
    ($($case:ident),+ $(,)?) => {
        vec![$(crate::clouds::contract::trial("nutanix", stringify!($case), || async {
            $case(super::Site::start().await?).await
        })),+]
    };
}

mod sdk;
mod settings;
mod tasks;

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::FutureExt;
use hangar_cloud::{Account, Egress, Error, Provider};
use hangar_cloud_nutanix::Nutanix;
use hangar_crds::{machine::MachineTemplate, names::ClusterId};
use hangar_lab::clouds::merged;
use hangar_stand_ins::{
    front::Front,
    nutanix::{PrismCentral, Quirks, Vm, site, text},
};
use libtest_mimic::Trial;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    contract,
    operator::Operator,
    peer::{Held, Inventory, Login, Peer, SharedPeer, Trouble},
};

pub(super) fn trials() -> Vec<Trial> {
    let start = || async { Ok(Site::start().await? as SharedPeer) }.boxed_local();
    let groups =
        [sdk::trials(), contract::trials("nutanix", start), tasks::trials(), settings::trials()];
    groups.into_iter().flatten().collect()
}

struct Site {
    central: PrismCentral,
    front: Front,
    /// Another Prism Central, with the same users.
    elsewhere: Front,
    /// Merge patches for the cluster's and the pool's `nutanix` blocks.
    patches: Mutex<(Value, Value)>,
}

impl Site {
    async fn start() -> Result<Arc<Self>> {
        let (central, loopback) = (PrismCentral::new(1), "127.0.0.1:0".parse()?);
        Ok(Arc::new(Self {
            front: Front::serve(loopback, central.router()).await?,
            elsewhere: Front::serve(loopback, PrismCentral::new(2).router()).await?,
            patches: Mutex::new((json!({}), json!({}))),
            central,
        }))
    }

    /// For a new cluster, with these changes to the usual settings.
    async fn operator(self: &Arc<Self>, cluster: Value, pool: Value) -> Result<Operator> {
        *self.patches.lock() = (cluster, pool);
        Operator::new(&(Arc::clone(self) as SharedPeer)).await
    }

    async fn usual_operator(self: &Arc<Self>) -> Result<Operator> {
        self.operator(json!({}), json!({})).await
    }

    /// Reads or changes the oldest VM.
    fn vm<T>(&self, act: impl FnOnce(&mut Vm) -> T) -> Result<T> {
        self.central.state().vms.first_mut().map(act).context("there is no VM")
    }

    fn count_tasks(&self, title: &str) -> usize {
        self.central.state().history().iter().filter(|task| *task == title).count()
    }
}

/// Steps until the backend reports an error of any class.
async fn next_error(operator: &mut Operator) -> Result<Error> {
    let fail = async |operator: &mut Operator| match operator.step().await {
        Ok(waits) => Ok(Err(waits.join("; "))),
        Err(error) => error.downcast().map(Ok),
    };
    operator.until(fail).await
}

#[async_trait]
impl Peer for Site {
    fn front(&self) -> &Front {
        &self.front
    }

    fn provider(&self, egress: &Egress) -> Result<Box<dyn Provider>> {
        Ok(Box::new(Nutanix::new(egress)))
    }

    async fn account(&self, login: Login) -> Result<Account> {
        let (front, signer) = match login {
            Login::First | Login::Rotated => (&self.front, &self.front),
            Login::Elsewhere => (&self.elsewhere, &self.elsewhere),
            Login::Distrustful => (&self.front, &self.elsewhere),
        };
        let (kind, fields) = match login {
            Login::Rotated => ("api_key", json!({ "apiKey": site::API_KEY })),
            _ => ("basic_auth", json!({ "username": site::USER, "password": site::PASSWORD })),
        };
        let credentials = json!([{ "type": kind, "data": { "prismCentral": fields } }]);
        let domain = |name, element| {
            let subnets = [json!({ "name": "workers" })];
            json!({ "name": name, "prismElement": { "name": element }, "subnets": subnets })
        };
        let usual = json!({
            "prismCentral": {
                "address": front.address.ip(),
                "port": front.address.port(),
                "credentialsSecret": { "name": "prism" },
                "trustBundle": { "name": "prism-ca" },
            },
            "failureDomains": [domain("rack-a", "pe-a"), domain("rack-b", "pe-b")],
        });
        let nutanix = merged(usual, self.patches.lock().0.clone());
        Ok(Account {
            cluster: ClusterId::new("clusters", "hcp01"),
            mark: String::new(),
            platform: serde_json::from_value(json!({ "type": "Nutanix", "nutanix": nutanix }))?,
            secret: [("credentials".into(), credentials.to_string())].into(),
            trust_bundle: Some(signer.authority.clone()),
        })
    }

    /// The image is the release's.
    fn template(&self) -> Result<MachineTemplate> {
        let usual = json!({ "sockets": 2, "memoryMiB": 4096, "osDisk": { "diskSizeGiB": 40 } });
        Ok(serde_json::from_value(json!({
            "revision": "1",
            "version": "1.34.3",
            "arch": "amd64",
            "image": "ubuntu",
            "userData": "CloudInit",
            "platform": { "type": "Nutanix", "nutanix": merged(usual, self.patches.lock().1.clone()) },
        }))?)
    }

    async fn inventory(&self, mark: &str) -> Result<Inventory> {
        let mut state = self.central.state();
        state.tick();
        let held = |vm: &Vm| {
            let key = vm.text("/name").split_once(mark)?.1.split('-').nth(1)?;
            Some(Held { key: key.into(), user_data: vm.user_data() })
        };
        let own = state.marks().filter(|category| text(category, "/value") == mark);
        Ok(Inventory {
            instances: state.vms.iter().filter_map(held).collect(),
            attachments: Vec::new(),
            shared: own.map(Value::to_string).collect(),
        })
    }

    async fn inject(&self, trouble: Option<Trouble>) -> Result<()> {
        self.central.state().quirks = Quirks {
            lags: trouble == Some(Trouble::Lag),
            throttles: trouble == Some(Trouble::Throttling),
            has_tiny_pages: trouble == Some(Trouble::TinyPages),
            hides_power_states: trouble == Some(Trouble::UnknownState),
            is_full: trouble == Some(Trouble::NoCapacity),
            echoes: trouble == Some(Trouble::Echo),
            ..Quirks::default()
        };
        Ok(())
    }

    async fn expire_sessions(&self) -> Result<()> {
        self.central.state().sessions.clear();
        Ok(())
    }

    async fn revoke_first_login(&self) -> Result<()> {
        self.central.state().passwords.clear();
        self.expire_sessions().await
    }
}
