//! Watches hosts for `Provider::changes`: tells a cluster when one of its hosts has changed, or
//! when a host that it waits for may be free.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use futures::{
    StreamExt,
    channel::mpsc,
    stream::{self, BoxStream},
};
use hangar_cloud::Instance;
use hangar_controller_kit::{Cache, Key};
use hangar_crds::{BareMetalHost, bare_metal_host::State, names::label};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::claim;

#[derive(Default)]
pub(crate) struct ChangeFeed {
    /// Starts the watch. Most management clusters have no hosts, and some do not serve their API.
    wanted: Notify,
    /// The marks of the clusters that are short of hosts, by the hosts' namespace.
    waiting: Mutex<HashMap<String, HashSet<String>>>,
}

#[derive(Clone, PartialEq)]
enum HostSummary {
    Claimed { mark: String, instance: Instance },
    Available { labels: BTreeMap<String, String> },
}

impl ChangeFeed {
    pub(crate) fn start(&self) {
        self.wanted.notify_one();
    }

    /// Has the cluster with this `mark` told of the next available host in `namespace`.
    pub(crate) fn await_host(&self, namespace: &str, mark: &str) {
        self.waiting.lock().entry(namespace.into()).or_default().insert(mark.into());
    }

    /// The marks of the affected clusters, from one watch that begins with [`ChangeFeed::start`].
    pub(crate) fn follow(self: Arc<Self>, client: Client) -> BoxStream<'static, String> {
        let watch = async move {
            self.wanted.notified().await;
            let (sender, marks) = mpsc::unbounded();
            let hosts = Cache::watch(Api::all(client), summarize, move |key, summary| {
                for mark in self.affected_clusters(key, summary) {
                    sender.unbounded_send(mark).ok();
                }
            });
            // The watch lasts as long as the stream.
            marks.inspect(move |_| _ = &hosts)
        };
        stream::once(watch).flatten().boxed()
    }

    fn affected_clusters(&self, host: &Key, summary: &HostSummary) -> HashSet<String> {
        match summary {
            HostSummary::Claimed { mark, .. } => HashSet::from([mark.clone()]),
            HostSummary::Available { .. } => {
                self.waiting.lock().remove(&host.namespace).unwrap_or_default()
            }
        }
    }
}

fn summarize(host: BareMetalHost) -> Option<HostSummary> {
    match (host.labels().get(label::MARK), claim::instance(&host)) {
        (Some(mark), Some(instance)) => Some(HostSummary::Claimed { mark: mark.clone(), instance }),
        _ if host.state() == State::Available => {
            Some(HostSummary::Available { labels: host.labels().clone() })
        }
        _ => None,
    }
}
