//! A client that writes numbered objects for as long as a scenario lasts.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use hangar_lab::process::wait_until;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::{Cluster, cluster::WAIT_TIMEOUT};

const INTERVAL: Duration = Duration::from_millis(200);
const DEADLINE: Duration = Duration::from_secs(30);

/// It stops when dropped.
pub struct Writer {
    cluster: Cluster,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
struct Log {
    acknowledged: Vec<String>,
    failures: Vec<Failure>,
}

#[derive(Debug)]
struct Failure {
    number: u64,
    /// `None` if no answer came in time.
    error: Option<kube::Error>,
}

impl Failure {
    /// etcd drops what it was proposing when its leader changes, and what is in flight when it stops.
    fn is_from_an_etcd_restart(&self) -> bool {
        const SIGNS: [&str; 3] =
            ["etcdserver: ", "missing HTTP content-type", "stream without sending trailers"];
        matches!(&self.error, Some(kube::Error::Api(status))
            if status.code == 500 && SIGNS.iter().any(|sign| status.message.contains(sign)))
    }
}

impl Writer {
    /// Returns once the first write is acknowledged.
    pub fn start(cluster: &Cluster) -> Result<Self> {
        Self::start_in(cluster, "numbers")
    }

    /// Each of a cluster's writers needs a namespace of its own.
    pub fn start_in(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let writer = Self { cluster: cluster.namespace(namespace)?, log: Arc::default() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime
            .block_on(async { anyhow::Ok(Client::try_from(cluster.client_config().await?)?) })?;
        let api = Api::namespaced(client, &writer.cluster.namespace);
        let log = Arc::downgrade(&writer.log);
        thread::spawn(move || runtime.block_on(keep_writing(api, log)));
        writer.until_writing()?;
        Ok(writer)
    }

    /// Waits for a write that starts after this call to be acknowledged.
    pub fn until_writing(&self) -> Result<()> {
        let count = || self.log.lock().acknowledged.len();
        let before = count();
        wait_until("a write to be acknowledged", WAIT_TIMEOUT, || Ok(count() > before + 1))
    }

    /// The writes so far.
    pub fn acknowledged(&self) -> Vec<String> {
        self.log.lock().acknowledged.clone()
    }

    /// After a restore, only the writes from before its backup are owed.
    pub fn forget_all_but(&self, owed: Vec<String>) {
        self.log.lock().acknowledged = owed;
    }

    /// Why each write failed that did.
    pub fn failures(&self) -> Vec<String> {
        self.log.lock().failures.iter().map(|failure| format!("{failure:?}")).collect()
    }

    /// As [`Self::failures`], but for lone writes that a restarting etcd member dropped.
    pub fn failures_beyond_etcd_restarts(&self) -> Vec<String> {
        let failures = &self.log.lock().failures;
        let is_lone = |one: &Failure| failures.iter().all(|next| next.number != one.number + 1);
        let beyond = failures.iter().filter(|one| !(one.is_from_an_etcd_restart() && is_lone(one)));
        beyond.map(|failure| format!("{failure:?}")).collect()
    }

    /// Fails unless the cluster takes writes, and has every one that it ever acknowledged.
    pub fn ensure_nothing_lost(&self) -> Result<()> {
        self.until_writing()?;
        let acknowledged = self.log.lock().acknowledged.clone();
        let stored = BTreeSet::from_iter(self.cluster.names("configmaps")?);
        let is_lost = |name: &&String| !stored.contains(&format!("configmap/{name}"));
        let lost: Vec<_> = acknowledged.iter().filter(is_lost).collect();
        ensure!(lost.is_empty(), "of {} acknowledged writes, lost: {lost:?}", acknowledged.len());
        Ok(())
    }
}

async fn keep_writing(api: Api<ConfigMap>, log: Weak<Mutex<Log>>) {
    for number in 0u64.. {
        let name = format!("n{number}");
        let written = timeout(DEADLINE, write(&api, &name)).await;
        let Some(log) = log.upgrade() else { return };
        match written {
            Ok(Ok(())) => log.lock().acknowledged.push(name),
            Ok(Err(error)) => log.lock().failures.push(Failure { number, error: Some(error) }),
            Err(_) => log.lock().failures.push(Failure { number, error: None }),
        }
        sleep(INTERVAL).await;
    }
}

/// Tries once more if the connection breaks, or if a stopping server closes it with a 429.
async fn write(api: &Api<ConfigMap>, name: &str) -> kube::Result<()> {
    let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
    let (object, params) = (ConfigMap { metadata, ..ConfigMap::default() }, PostParams::default());
    match api.create(&params, &object).await {
        Ok(_) => return Ok(()),
        Err(kube::Error::Api(status)) if status.code != 429 => {
            return Err(kube::Error::Api(status));
        }
        Err(_) => {}
    }
    match api.create(&params, &object).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        again => again.map(drop),
    }
}
