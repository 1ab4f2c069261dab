//! The lists of clusters and of hosts.

use std::sync::Arc;

use crate::view::Summary;
use hangar_crds::{BareMetalHost, HostedCluster, NodePool};
use kube::{ResourceExt, runtime::watcher::Config};
use serde_json::{Value, json};

use super::{
    cache::{Gap, Mirror, Watches},
    feed::{Page, Rows},
};

pub(super) struct Clusters {
    clusters: Mirror<HostedCluster>,
    pools: Mirror<NodePool>,
}

impl Clusters {
    pub(super) fn new(watches: &Watches, namespace: Option<&str>) -> Self {
        Self {
            clusters: watches.mirror(namespace, Config::default()),
            pools: watches.mirror(namespace, Config::default()),
        }
    }
}

impl Page for Clusters {
    fn rows(&self) -> Result<Rows, Gap> {
        let (clusters, pools) = (self.clusters.read()?, self.pools.read()?);
        let all = Summary::of_each(clusters.iter().map(Arc::as_ref), pools.iter().map(Arc::as_ref));
        Ok(all.iter().map(|one| (format!("{}/{}", one.namespace, one.name), json!(one))).collect())
    }
}

pub(super) struct Hosts(Mirror<BareMetalHost>);

impl Hosts {
    pub(super) fn new(watches: &Watches, namespace: Option<&str>) -> Self {
        Self(watches.mirror(namespace, Config::default()))
    }
}

impl Page for Hosts {
    fn rows(&self) -> Result<Rows, Gap> {
        Ok(self.0.read()?.iter().map(|host| row(host)).collect())
    }
}

fn row(host: &BareMetalHost) -> (String, Value) {
    let (namespace, name) = (host.namespace().unwrap_or_default(), host.name_any());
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
