//! The longest time between two signs of life.

use std::{
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use hangar_lab::process::wait_until;
use hangar_tests::Cluster;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Config};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

const TIMEOUT: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_millis(100);
pub(crate) const WAIT_TIMEOUT: Duration = Duration::from_secs(600);

type Signs = Mutex<Vec<Instant>>;

/// Its thread stops once it has been dropped.
pub(crate) struct Gaps(Arc<Signs>);

/// Says whether anyone still listens.
fn note(signs: &Weak<Signs>) -> bool {
    signs.upgrade().map(|signs| signs.lock().push(Instant::now())).is_some()
}

impl Gaps {
    /// Between reads from etcd, each on a fresh connection.
    pub(crate) fn in_service(cluster: &Cluster) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let config = runtime.block_on(cluster.client_config())?;
        Self::start(move |signs| {
            runtime.block_on(async {
                while signs.strong_count() > 0 {
                    if let Ok(Ok(())) = timeout(TIMEOUT, read(config.clone())).await {
                        note(&signs);
                    }
                    sleep(INTERVAL).await;
                }
            });
        })
    }

    /// Between the events of `kubectl get --watch`, which is started again whenever it ends.
    pub(crate) fn in_watch(cluster: &Cluster, kind: &'static str) -> Result<Self> {
        let cluster = cluster.clone().waiting(WAIT_TIMEOUT);
        Self::start(move |signs| drop(cluster.until(kind, "the end", |_| !note(&signs))))
    }

    fn start(observe: impl FnOnce(Weak<Signs>) + Send + 'static) -> Result<Self> {
        let gaps = Self(Arc::default());
        let signs = Arc::downgrade(&gaps.0);
        thread::spawn(move || observe(signs));
        gaps.until_next_sign()?;
        Ok(gaps)
    }

    fn until_next_sign(&self) -> Result<()> {
        let before = self.0.lock().len();
        wait_until("a sign of life", WAIT_TIMEOUT, || Ok(self.0.lock().len() > before))
    }

    /// Waits for the gap that may be open to end.
    pub(crate) fn longest(self) -> Result<Duration> {
        self.until_next_sign()?;
        let signs = self.0.lock();
        let gaps = signs.iter().zip(signs.iter().skip(1)).map(|(earlier, later)| *later - *earlier);
        Ok(gaps.max().unwrap_or_default())
    }
}

async fn read(config: Config) -> kube::Result<()> {
    Api::<Namespace>::all(Client::try_from(config)?).get("default").await.map(drop)
}
