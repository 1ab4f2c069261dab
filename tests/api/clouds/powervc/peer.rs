//! One OpenStack for all tests, and a project and a front for each.

use std::{
    collections::{BTreeMap, HashMap},
    env,
    path::Path,
    sync::{Arc, LazyLock},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use axum::{http::Method, middleware::from_fn_with_state};
use hangar_cloud::{Account, Egress, Provider};
use hangar_cloud_powervc::PowerVc;
use hangar_crds::{machine::MachineTemplate, release::UserDataFormat};
use hangar_lab::clouds::merged;
use hangar_pki::CertificateAuthority;
use hangar_stand_ins::{
    front::Front,
    powervc::{HOST_GROUPS, Project, Server, Site, User, check_calls},
};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::faults::{Troubles, inject_faults};
use crate::clouds::peer::{Held, Inventory, Login, Peer, Trouble};

/// Names the directory of an `openstack_site.py` that is running already, to save its start.
const RUNNING: &str = "HANGAR_OPENSTACK_DIR";

/// Nova is one process, which eager polling would keep from building servers.
const BREATH: Duration = Duration::from_millis(400);

static SITE: LazyLock<Result<Site>> = LazyLock::new(|| match env::var_os(RUNNING) {
    Some(directory) => Site::running_in(directory.as_ref()),
    None => Site::start(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("openstack")),
});

pub(super) struct OpenStack {
    pub project: Project,
    pub user: User,
    pub troubles: Arc<Mutex<Troubles>>,
    site: &'static Site,
    front: Front,
    format: UserDataFormat,
    /// A merge patch for the pool's settings.
    pool: Mutex<Value>,
    /// What each server fetched when it was first seen, as it would at its one first boot.
    fetched: Mutex<HashMap<String, String>>,
}

impl OpenStack {
    pub(super) async fn start(format: UserDataFormat) -> Result<Arc<Self>> {
        let site = SITE.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let (project, troubles) = (Project::create(site).await?, Arc::default());
        let router = site.router()?.layer(from_fn_with_state(Arc::clone(&troubles), inject_faults));
        Ok(Arc::new(Self {
            front: Front::serve("127.0.0.1:0".parse()?, router).await?,
            user: project.add_user().await?,
            pool: Mutex::new(json!({})),
            fetched: Mutex::default(),
            project,
            troubles,
            site,
            format,
        }))
    }

    pub(super) fn set_pool(&self, changes: Value) {
        *self.pool.lock() = changes;
    }

    async fn boot(&self, server: &Server) -> Result<String> {
        let user_data = server.user_data()?;
        if self.format == UserDataFormat::CloudInit {
            return Ok(user_data);
        }
        if let Some(config) = self.fetched.lock().get(&server.id) {
            return Ok(config.clone());
        }
        let pointer = serde_json::from_str(&user_data)?;
        let path = source(&pointer)?.strip_prefix(&self.front.url()).context("another host")?;
        let config = String::from_utf8(self.project.download(path).await?)?;
        self.fetched.lock().insert(server.id.clone(), config.clone());
        Ok(config)
    }
}

/// Where an Ignition config sends its machine.
pub(super) fn source(pointer: &Value) -> Result<&str> {
    pointer.pointer("/ignition/config/replace/source").and_then(Value::as_str).context("no source")
}

/// So that no test can leave the check out.
impl Drop for OpenStack {
    fn drop(&mut self) {
        let verdict = check_calls(&self.front.calls());
        assert!(verdict.is_ok() || thread::panicking(), "{verdict:?}");
    }
}

#[async_trait]
impl Peer for OpenStack {
    fn front(&self) -> &Front {
        &self.front
    }

    fn provider(&self, egress: &Egress) -> Result<Box<dyn Provider>> {
        Ok(Box::new(PowerVc::new(egress)))
    }

    async fn account(&self, login: Login) -> Result<Account> {
        let user = match login {
            Login::First | Login::Distrustful => self.user.clone(),
            Login::Rotated => self.project.add_user().await?,
            Login::Elsewhere => Project::create(self.site).await?.add_user().await?,
        };
        let authority = match login {
            Login::Distrustful => {
                CertificateAuthority::generate("other", Timestamp::now())?.certificate().into()
            }
            _ => self.front.authority.clone(),
        };
        let powervc = json!({ "credentialsSecret": { "name": "login" }, "machinesSubnet": self.site.subnet() });
        Ok(Account {
            cluster: serde_json::from_value(json!({ "namespace": "clusters", "name": "hcp01" }))?,
            mark: String::new(),
            platform: serde_json::from_value(json!({ "type": "PowerVC", "powervc": powervc }))?,
            secret: BTreeMap::from([
                ("clouds.yaml".into(), user.clouds_yaml(&self.front.url())),
                ("cacert".into(), authority),
            ]),
            trust_bundle: None,
        })
    }

    fn template(&self) -> Result<MachineTemplate> {
        let image = if self.format == UserDataFormat::Ignition { "ignition" } else { "cloud-init" };
        let pool = json!({ "computeTemplate": "medium", "zones": HOST_GROUPS });
        let pool = merged(pool, self.pool.lock().clone());
        Ok(serde_json::from_value(json!({
            "revision": "1",
            "version": "1.34.3",
            "arch": "ppc64le",
            "image": pool.pointer("/image/name").unwrap_or(&json!(image)),
            "userData": self.format,
            "platform": { "type": "PowerVC", "powervc": pool },
        }))?)
    }

    async fn inventory(&self, mark: &str) -> Result<Inventory> {
        sleep(BREATH).await;
        let (servers, mut attachments) =
            futures::try_join!(self.project.servers(), self.project.attachments())?;
        let mut instances = Vec::new();
        for server in servers {
            let says = |key: &str| server.metadata.get(key).context("a server has no mark");
            if says("hangar-mark")? == mark {
                let key = says("hangar-machine-key")?.clone();
                instances.push(Held { key, user_data: self.boot(&server).await? });
            }
        }
        ensure!(attachments.iter().all(|name| name.contains(" hangar-")), "{attachments:?}");
        attachments.retain(|name| name.contains(mark));
        Ok(Inventory { instances, attachments, shared: Vec::new() })
    }

    async fn inject(&self, trouble: Option<Trouble>) -> Result<()> {
        let instances = if trouble == Some(Trouble::NoCapacity) { 0 } else { 10 };
        let path = format!("/nova/v2.1/os-quota-sets/{}", self.project.id);
        let quota = json!({ "quota_set": { "instances": instances, "force": true } });
        self.project.as_admin(Method::PUT, &path, quota).await?;
        let settled = self.project.servers().await?.into_iter().map(|server| server.id).collect();
        let mut troubles = self.troubles.lock();
        (troubles.current, troubles.settled) = (trouble, settled);
        Ok(())
    }

    async fn expire_sessions(&self) -> Result<()> {
        self.troubles.lock().expire_tokens();
        Ok(())
    }

    async fn revoke_first_login(&self) -> Result<()> {
        let path = format!("/keystone/v3/users/{}", self.user.id);
        self.project.as_admin(Method::DELETE, &path, Value::Null).await?;
        self.expire_sessions().await
    }
}
