//! The management cluster's VMs, from two watches for all of its hosted clusters.

use std::sync::Arc;

use futures::{
    future::join,
    stream::{self, BoxStream},
};
use hangar_cloud::{Error, Instance};
use hangar_controller_kit::{Cache, Key, ListWatch};
use hangar_crds::names::label;
use kube::{
    Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use parking_lot::Mutex;
use tokio::sync::broadcast::{self, error::RecvError};

use crate::{
    api::{Api, Kind, VM, VMI},
    model::PartialObject,
    server::REQUEST_TIMEOUT,
    status::{VmSummary, VmiSummary},
};

/// If a burst overflows this, the controller's periodic poll finds the changes that were lost.
const HINT_BACKLOG: usize = 4096;

pub(crate) struct Watches {
    client: Client,
    /// They run only while KubeVirt is installed, which on most management clusters it is not.
    caches: Mutex<Option<Arc<Caches>>>,
    hints: broadcast::Sender<String>,
}

struct Caches {
    vms: Cache<VmSummary>,
    running: Cache<VmiSummary>,
}

impl Watches {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, caches: Mutex::default(), hints: broadcast::Sender::new(HINT_BACKLOG) }
    }

    pub(crate) async fn instances(&self, api: &Api, mark: &str) -> Result<Vec<Instance>, Error> {
        let known = self.caches.lock().clone();
        let is_in_use = known.is_some_and(|caches| !caches.vms.within(&api.namespace).is_empty());
        if !is_in_use && !api.serves(VM).await? {
            self.caches.lock().take();
            return Ok(Vec::new());
        }
        let caches = Arc::clone(self.caches.lock().get_or_insert_with(|| {
            let vms =
                self.watch(VM, |vm| VmSummary::summarize(PartialObject::of(vm)?), |vm| &vm.mark);
            Arc::new(Caches {
                vms,
                running: self.watch(
                    VMI,
                    |vmi| VmiSummary::summarize(PartialObject::of(vmi)?),
                    |vmi| &vmi.mark,
                ),
            })
        }));
        let Caches { vms, running } = &*caches;
        tokio::time::timeout(REQUEST_TIMEOUT, join(vms.synced(), running.synced())).await.map_err(
            |_| {
                Error::transient("cannot watch VirtualMachines: nodepool-controller's log says why")
            },
        )?;
        let marked = vms.within(&api.namespace).into_iter().filter(|(_, vm)| vm.mark == mark);
        let instance = |(name, vm): (String, VmSummary)| {
            vm.into_instance(&name, running.get(&api.namespace, &name))
        };
        Ok(marked.map(instance).collect())
    }

    /// The mark of each VM that changes.
    pub(crate) fn changes(&self) -> BoxStream<'static, String> {
        Box::pin(stream::unfold(self.hints.subscribe(), async |mut hints| {
            loop {
                match hints.recv().await {
                    Ok(hint) => return Some((hint, hints)),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        }))
    }

    fn watch<V: Clone + PartialEq + Send + Sync + 'static>(
        &self,
        kind: Kind,
        summarize: fn(&DynamicObject) -> Option<V>,
        mark: fn(&V) -> &str,
    ) -> Cache<V> {
        let hints = self.hints.clone();
        let hint = move |_: &Key, summary: &V| {
            hints.send(mark(summary).into()).ok();
        };
        let (group, version) = kind.api_version.split_once('/').unwrap_or(("", kind.api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind.name));
        let all = ListWatch::all_with(&self.client.clone().into(), &resource);
        Cache::watch(all.labelled(label::MARK), move |object| summarize(&object), hint)
    }
}
