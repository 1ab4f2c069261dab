//! A real API server behind a front, with the documented Role. The test plays KubeVirt's part.

use anyhow::{Context, Result};
use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_cloud::{Account, Egress, Provider};
use hangar_cloud_kubevirt::KubeVirt;
use hangar_crds::{
    machine::MachineTemplate,
    names::{ClusterId, label},
};
use hangar_pki::{CertificateAuthority, random};
use hangar_stand_ins::front::{Call, Front};
use hangar_tests::{Cluster, Object, infrastructure, manifests::merged};
use jiff::Timestamp;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{
    clouds::{
        api_server::{Relay, client},
        peer::{Held, Inventory, Login, Peer, Trouble},
    },
    harness::{idle, with_platform_apis},
};

const VM: [&str; 3] = ["kubevirt.io", "v1", "VirtualMachine"];
const VMI: [&str; 3] = ["kubevirt.io", "v1", "VirtualMachineInstance"];
const DATA_VOLUME: [&str; 3] = ["cdi.kubevirt.io", "v1beta1", "DataVolume"];
const SECRET: [&str; 3] = ["", "v1", "Secret"];

pub(super) struct Infrastructure {
    /// An admin's view of the VMs' namespace.
    pub(super) vms: Cluster,
    /// Hangar's own client. It leads to another API server, which has no KubeVirt.
    pub(super) management: Client,
    admin: Client,
    relay: Relay,
}

pub(super) fn template(kubevirt: Value) -> Result<MachineTemplate> {
    Ok(serde_json::from_value(json!({
        "revision": "r", "version": "1.34.3", "arch": "amd64", "image": "node.test/disk",
        "userData": "CloudInit", "platform": { "type": "KubeVirt", "kubevirt": kubevirt },
    }))?)
}

impl Infrastructure {
    pub(super) async fn start() -> Result<Self> {
        let name = format!("clusters-{}", random::text::<8>()?);
        let vms = with_platform_apis()?.admin.namespace_for_vms(&name)?;
        let relay = Relay::to(&vms).await?;
        let (admin, management) =
            (client(&vms.kubeconfig).await?, client(&idle()?.admin.kubeconfig).await?);
        Ok(Self { vms, management, admin, relay })
    }

    /// A kubeconfig's `cluster` for the front.
    pub(super) fn endpoint(&self, authority: &str) -> Value {
        let authority = BASE64_STANDARD.encode(authority);
        json!({ "server": self.relay.front.url(), "certificate-authority-data": authority })
    }

    /// For a cluster whose control plane namespace has the same name as the VMs'.
    pub(super) fn account_with(&self, kubeconfig: String) -> Result<Account> {
        let (namespace, name) = self.vms.namespace.split_once('-').context("no cluster's name")?;
        Ok(Account {
            cluster: ClusterId::new(namespace, name),
            mark: "mark".into(),
            platform: serde_json::from_value(infrastructure::platform(&self.vms.namespace))?,
            secret: [("kubeconfig".into(), kubeconfig)].into(),
            trust_bundle: None,
        })
    }

    fn api(&self, [group, version, kind]: [&str; 3]) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Api::namespaced_with(self.admin.clone(), &self.vms.namespace, &resource)
    }

    async fn list(&self, kind: [&str; 3], labels: &str) -> Result<Vec<Object>> {
        let found = self.api(kind).list(&ListParams::default().labels(labels)).await?;
        Ok(found.iter().map(|object| Object(json!(object))).collect())
    }

    async fn create(&self, kind: [&str; 3], body: Value) -> Result<()> {
        let [group, version, name] = kind;
        let object =
            merged(json!({ "apiVersion": format!("{group}/{version}"), "kind": name }), body);
        self.api(kind).create(&Default::default(), &serde_json::from_value(object)?).await?;
        Ok(())
    }

    /// Starts each VM that has no instance. Nothing collects garbage, so Hangar has to delete it all.
    async fn play_kubevirt(&self) -> Result<()> {
        let trouble = self.relay.trouble();
        let (running, disks) = (self.list(VMI, "").await?, self.list(DATA_VOLUME, "").await?);
        for vm in self.list(VM, "").await? {
            let disk = Object(vm.at("/spec/dataVolumeTemplates/0").clone());
            if disks.iter().all(|other| other.name() != disk.name()) {
                self.create(DATA_VOLUME, disk.0).await?;
            }
            let mut status = json!({ "printableStatus": "Running", "conditions": null });
            if trouble == Some(Trouble::UnknownState) {
                status = json!({ "printableStatus": "Levitating" });
            } else if trouble == Some(Trouble::NoCapacity) {
                let message = "0/3 nodes are available: 3 Insufficient memory.";
                let why = json!({ "type": "PodScheduled", "status": "False", "message": message });
                status = json!({ "printableStatus": "ErrorUnschedulable", "conditions": [why] });
            } else if running.iter().all(|vmi| vmi.name() != vm.name()) {
                let started = json!({
                    "metadata": { "name": vm.name() },
                    "status": { "phase": "Running", "nodeName": "host-a" },
                });
                self.create(VMI, merged(vm.at("/spec/template").clone(), started)).await?;
            }
            if vm.at("/status").get("printableStatus") != status.get("printableStatus") {
                let patch = Patch::Merge(json!({ "status": status }));
                self.api(VM).patch_status(vm.name(), &PatchParams::default(), &patch).await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Peer for Infrastructure {
    fn front(&self) -> &Front {
        &self.relay.front
    }

    fn provider(&self, egress: &Egress) -> Result<Box<dyn Provider>> {
        Ok(Box::new(KubeVirt::new(self.management.clone(), egress)))
    }

    async fn account(&self, login: Login) -> Result<Account> {
        let front = self.endpoint(&self.relay.front.authority);
        let (cluster, user) = match login {
            Login::First => (front, self.vms.user("hangar")?),
            Login::Rotated => {
                self.vms.admit("rotated")?;
                (front, self.vms.user("rotated")?)
            }
            Login::Elsewhere => {
                let namesake = idle()?.admin.namespace_for_vms(&self.vms.namespace)?;
                (namesake.endpoint("127.0.0.1")?, namesake.user("hangar")?)
            }
            Login::Distrustful => {
                let stranger = CertificateAuthority::generate("stranger", Timestamp::now())?;
                (self.endpoint(stranger.certificate()), self.vms.user("hangar")?)
            }
        };
        self.account_with(infrastructure::kubeconfig(&cluster, &user))
    }

    fn template(&self) -> Result<MachineTemplate> {
        template(json!({ "nodeSelector": { label::REGION: "north", label::ZONE: "north-b" } }))
    }

    async fn inventory(&self, mark: &str) -> Result<Inventory> {
        self.play_kubevirt().await?;
        let (marked, mut inventory) = (format!("{}={mark}", label::MARK), Inventory::default());
        let secrets = self.list(SECRET, &marked).await?;
        for vm in self.list(VM, &marked).await? {
            let name = vm.text("/spec/template/spec/volumes/1/cloudInitConfigDrive/secretRef/name");
            let secret = secrets.iter().find(|secret| secret.name() == name);
            let encoded = secret.context("a VM has no user data")?.text("/data/userdata");
            let key = vm.at("/metadata/labels").get(label::MACHINE_KEY).and_then(Value::as_str);
            inventory.instances.push(Held {
                key: key.context("a VM has no key")?.into(),
                user_data: String::from_utf8(BASE64_STANDARD.decode(encoded)?)?,
            });
        }
        let others =
            [secrets, self.list(VMI, &marked).await?, self.list(DATA_VOLUME, &marked).await?];
        inventory.attachments =
            others.iter().flatten().map(|object| object.name().into()).collect();
        Ok(inventory)
    }

    async fn inject(&self, trouble: Option<Trouble>) -> Result<()> {
        self.relay.inject(trouble);
        self.play_kubevirt().await
    }

    /// A token is sent as it is, so there are no sessions.
    async fn expire_sessions(&self) -> Result<()> {
        Ok(())
    }

    async fn revoke_first_login(&self) -> Result<()> {
        self.vms.revoke("hangar")
    }

    fn call_namer(&self) -> fn(&Call) -> String {
        |call| {
            let is_dry = call.uri.query().is_some_and(|query| query.contains("dryRun"));
            format!("{} {} {is_dry}", call.method, call.uri.path())
        }
    }
}
