//! A real API server behind a front, with the chart's rights. The test plays the host controller.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use hangar_cloud::{Account, Egress, Provider};
use hangar_cloud_baremetal::{BareMetal, Minimums};
use hangar_crds::{
    BareMetalHost,
    machine::MachineTemplate,
    names::{ClusterId, label},
};
use hangar_pki::random;
use hangar_stand_ins::front::{Call, Front};
use hangar_tests::{Cluster, Management};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    clouds::{
        api_server::{Relay, client},
        peer::{Held, Inventory, Login, Peer, Trouble},
    },
    harness::with_platform_apis,
};

const IMAGE: &str = "https://images.test/node.raw";
const HOSTS: usize = 4;

pub(super) struct Rack {
    /// An admin's view of the hosts' namespace.
    pub(super) admin: Cluster,
    pub(super) hosts: Api<BareMetalHost>,
    secrets: Api<Secret>,
    /// Hangar's own, through the front.
    client: Client,
    relay: Relay,
    /// The user data on each host's disk.
    disks: Mutex<HashMap<String, String>>,
    /// Clusters share a rack, and a pass over an older list would wipe a disk just written.
    playing: tokio::sync::Mutex<()>,
}

impl Rack {
    pub(super) async fn start() -> Result<Arc<Self>> {
        Self::start_on(&*with_platform_apis()?, &format!("rack-{}", random::text::<8>()?)).await
    }

    /// Puts the hosts in `namespace` of a management cluster that serves BareMetalHosts.
    pub(super) async fn start_on(server: &Management, namespace: &str) -> Result<Arc<Self>> {
        let admin = server.admin.namespace(namespace)?;
        let (relay, direct) = (Relay::to(&admin).await?, client(&admin.kubeconfig).await?);
        let rack = Self {
            client: relay
                .client(server.kubeconfig_of("hangar-nodepool-controller")?.path())
                .await?,
            hosts: Api::namespaced(direct.clone(), &admin.namespace),
            secrets: Api::namespaced(direct, &admin.namespace),
            disks: Mutex::default(),
            playing: tokio::sync::Mutex::default(),
            admin,
            relay,
        };
        for index in 0..HOSTS {
            rack.add(&format!("host-{index}")).await?;
        }
        Ok(rack.into())
    }

    pub(super) async fn add(&self, name: &str) -> Result<()> {
        let metadata = json!({ "name": name, "labels": { "role": "worker" } });
        let host = json!({ "metadata": metadata, "spec": { "online": false } });
        self.hosts.create(&Default::default(), &serde_json::from_value(host)?).await?;
        self.report(name, "available").await
    }

    pub(super) async fn patch(&self, host: &str, patch: Value) -> Result<()> {
        self.hosts.patch(host, &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    async fn report(&self, host: &str, state: &str) -> Result<()> {
        let image = (state != "available").then(|| json!({ "url": IMAGE }));
        let status = json!({
            "provisioning": { "state": state, "ID": "", "image": image },
            "poweredOn": state == "provisioned",
            "hardware": { "cpu": { "arch": "x86_64", "count": 8 }, "ramMebibytes": 16384 },
        });
        let patch = Patch::Merge(json!({ "status": status }));
        self.hosts.patch_status(host, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    /// Writes and wipes the disks as the specs ask.
    async fn play_host_controller(&self) -> Result<()> {
        let _turn = self.playing.lock().await;
        for host in self.hosts.list(&ListParams::default()).await? {
            let name = host.name_any();
            let is_written = self.disks.lock().contains_key(&name);
            let state = match (&host.spec.image, is_written) {
                (None, _) => {
                    self.disks.lock().remove(&name);
                    "available"
                }
                (Some(_), false) => {
                    let user_data = self.user_data(&host).await?;
                    self.disks.lock().insert(name.clone(), user_data);
                    "provisioned"
                }
                _ if self.relay.trouble() == Some(Trouble::UnknownState) => "levitating",
                _ => "provisioned",
            };
            if host.state().as_str() != state {
                self.report(&name, state).await?;
            }
        }
        Ok(())
    }

    async fn user_data(&self, host: &BareMetalHost) -> Result<String> {
        let name = host.spec.user_data.as_ref().and_then(|secret| secret.name.as_ref());
        let secret = self.secrets.get(name.context("a host has no user data")?).await?;
        let data = secret.data.unwrap_or_default().remove("userData").context("no such key")?;
        Ok(String::from_utf8(data.0)?)
    }
}

#[async_trait]
impl Peer for Rack {
    fn front(&self) -> &Front {
        &self.relay.front
    }

    /// A whole controller also sends its watches, leases and Events through the front.
    fn call_filter(&self) -> fn(&Call) -> bool {
        |call| {
            let path = call.uri.path();
            let is_hosts_own = path.contains("/baremetalhosts") || path.contains("/secrets");
            let is_watch = call.uri.query().is_some_and(|query| query.contains("watch=true"));
            is_hosts_own && path.contains("/namespaces/") && !is_watch
        }
    }

    fn provider(&self, _: &Egress) -> Result<Box<dyn Provider>> {
        Ok(Box::new(BareMetal::new(self.client.clone(), Minimums::default())))
    }

    async fn account(&self, _: Login) -> Result<Account> {
        let agent = json!({ "agentNamespace": self.admin.namespace });
        Ok(Account {
            cluster: ClusterId::new(&self.admin.namespace, "one"),
            mark: "mark".into(),
            platform: serde_json::from_value(json!({ "type": "Agent", "agent": agent }))?,
            secret: [].into(),
            trust_bundle: None,
        })
    }

    fn template(&self) -> Result<MachineTemplate> {
        let agent = json!({ "agentLabelSelector": { "matchLabels": { "role": "worker" } } });
        Ok(serde_json::from_value(json!({
            "revision": "r", "version": "1.34.3", "arch": "amd64", "userData": "CloudInit",
            "image": IMAGE, "platform": { "type": "Agent", "agent": agent },
        }))?)
    }

    async fn inventory(&self, mark: &str) -> Result<Inventory> {
        self.play_host_controller().await?;
        let (marked, mut inventory) = (
            ListParams::default().labels(&format!("{}={mark}", label::MARK)),
            Inventory::default(),
        );
        for host in self.hosts.list(&ListParams::default()).await? {
            let (labels, disk) = (host.labels(), self.disks.lock().get(&host.name_any()).cloned());
            let is_tied = host.spec.consumer_ref.is_some() || !host.finalizers().is_empty();
            match (labels.get(label::MARK), labels.get(label::MACHINE_KEY), disk) {
                (Some(other), ..) if other != mark => {}
                (_, Some(key), Some(user_data)) => {
                    inventory.instances.push(Held { key: key.clone(), user_data });
                }
                (None, None, None) if !is_tied && !host.spec.online => {}
                _ => inventory.attachments.push(host.name_any()),
            }
        }
        inventory
            .attachments
            .extend(self.secrets.list(&marked).await?.iter().map(Secret::name_any));
        Ok(inventory)
    }

    async fn inject(&self, trouble: Option<Trouble>) -> Result<()> {
        self.relay.inject(trouble);
        let role = if trouble == Some(Trouble::NoCapacity) { "spare" } else { "worker" };
        for index in 0..HOSTS {
            let labels = json!({ "metadata": { "labels": { "role": role } } });
            self.patch(&format!("host-{index}"), labels).await?;
        }
        self.play_host_controller().await
    }

    /// A token is sent as it is, so there are no sessions.
    async fn expire_sessions(&self) -> Result<()> {
        Ok(())
    }

    async fn revoke_first_login(&self) -> Result<()> {
        bail!("a tenant gives no credentials for bare metal")
    }
}
