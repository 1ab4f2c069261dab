//! The lists of clusters and of hosts.

use hangar_crds::{BareMetalHost, HostedCluster, NodePool};
use kube::{ResourceExt, runtime::watcher::Config};
use serde_json::{Value, json};

use super::{
    cache::{Cache, CacheFactory, Unavailable},
    feed::{Page, Rows},
};
use crate::view::Summary;

pub(super) struct Clusters {
    clusters: Cache<HostedCluster>,
    pools: Cache<NodePool>,
}

impl Clusters {
    pub(super) fn new(caches: &CacheFactory, namespace: Option<&str>) -> Self {
        Self {
            clusters: caches.cache(namespace, Config::default()),
            pools: caches.cache(namespace, Config::default()),
        }
    }
}

impl Page for Clusters {
    fn rows(&self) -> Result<Rows, Unavailable> {
        let clusters = self.clusters.snapshot()?;
        let pools = self.pools.snapshot()?;
        let all = Summary::of_each(clusters.iter(), pools.iter());
        Ok(all.iter().map(|one| (format!("{}/{}", one.namespace, one.name), json!(one))).collect())
    }
}

pub(super) struct Hosts(Cache<BareMetalHost>);

impl Hosts {
    pub(super) fn new(caches: &CacheFactory, namespace: Option<&str>) -> Self {
        Self(caches.cache(namespace, Config::default()))
    }
}

impl Page for Hosts {
    fn rows(&self) -> Result<Rows, Unavailable> {
        Ok(self.0.snapshot()?.iter().map(row).collect())
    }
}

fn row(host: &BareMetalHost) -> (String, Value) {
    let namespace = host.namespace().unwrap_or_default();
    let name = host.name_any();
    let status = host.status.as_ref();
    let mut hardware = status.and_then(|status| status.hardware.clone());
    // There are hundreds, and the page shows none.
    hardware.iter_mut().flat_map(|all| &mut all.cpu).for_each(|cpu| cpu.flags.clear());
    // Until the BMC has taken a login, `poweredOn` is only a default.
    let has_answered = status.filter(|status| status.good_credentials.is_some());
    let row = json!({
        "namespace": namespace,
        "name": name,
        "state": host.state().to_string(),
        "error": status.and_then(|status| status.error_message.as_ref()),
        "poweredOn": has_answered.map(|status| status.powered_on),
        "consumer": host.spec.consumer_ref.as_ref().and_then(|consumer| consumer.name.as_ref()),
        "hardware": hardware,
    });
    (format!("{namespace}/{name}"), row)
}
