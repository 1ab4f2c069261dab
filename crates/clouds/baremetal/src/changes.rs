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
pub(crate) struct Hints {
    /// Starts the watch. Most management clusters have no hosts, and some do not serve their API.
    wanted: Notify,
    /// The marks of the clusters that are short of hosts, by the hosts' namespace.
    short: Mutex<HashMap<String, HashSet<String>>>,
}

#[derive(Clone, PartialEq)]
enum Sighting {
    Claimed { mark: String, instance: Instance },
    Available { labels: BTreeMap<String, String> },
}

impl Hints {
    pub(crate) fn start(&self) {
        self.wanted.notify_one();
    }

    /// Has the cluster with this `mark` told of the next available host in `namespace`.
    pub(crate) fn await_host(&self, namespace: &str, mark: &str) {
        self.short.lock().entry(namespace.into()).or_default().insert(mark.into());
    }

    /// The marks of the affected clusters, from one watch that begins with [`Hints::start`].
    pub(crate) fn follow(self: Arc<Self>, client: Client) -> BoxStream<'static, String> {
        let watch = async move {
            self.wanted.notified().await;
            let (sender, marks) = mpsc::unbounded();
            let hosts = Cache::watch(Api::all(client), sight, move |key, sighting| {
                for mark in self.concerned(key, sighting) {
                    sender.unbounded_send(mark).ok();
                }
            });
            // The watch lasts as long as the stream.
            marks.inspect(move |_| _ = &hosts)
        };
        stream::once(watch).flatten().boxed()
    }

    fn concerned(&self, host: &Key, sighting: &Sighting) -> HashSet<String> {
        match sighting {
            Sighting::Claimed { mark, .. } => HashSet::from([mark.clone()]),
            Sighting::Available { .. } => {
                self.short.lock().remove(&host.namespace).unwrap_or_default()
            }
        }
    }
}

fn sight(host: BareMetalHost) -> Option<Sighting> {
    match (host.labels().get(label::MARK), claim::instance(&host)) {
        (Some(mark), Some(instance)) => Some(Sighting::Claimed { mark: mark.clone(), instance }),
        _ if host.state() == State::Available => {
            Some(Sighting::Available { labels: host.labels().clone() })
        }
        _ => None,
    }
}
