//! Publishing Events. kube's recorder would keep a copy of each for minutes, however many there are.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::{
        core::v1::ObjectReference,
        events::v1::{Event, EventSeries},
    },
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::timeout;

use crate::{Context, fingerprint};

/// The API's limit on an Event's note.
const MAX_NOTE: usize = 1024;
const DEADLINE: Duration = Duration::from_secs(5);
const MAX_RECENT: usize = 256;

/// The latest Events, so that one which repeats becomes a series.
#[derive(Default)]
pub(crate) struct Recent(Mutex<VecDeque<Published>>);

#[derive(Clone)]
struct Published {
    content: u64,
    name: String,
    count: i32,
}

impl Context {
    /// Logs something that happened, and publishes it as an Event.
    pub async fn event(&self, object: &ObjectReference, reason: &str, note: &str) {
        tracing::info!(reason, "{note}");
        self.publish("Normal", object, reason, note).await;
    }

    /// Logs something that went wrong, and publishes it as a Warning Event.
    pub async fn warning(&self, object: &ObjectReference, reason: &str, note: &str) {
        tracing::warn!(reason, "{note}");
        self.publish("Warning", object, reason, note).await;
    }

    /// Events are a courtesy: failing to write one fails nothing.
    async fn publish(&self, kind: &str, object: &ObjectReference, reason: &str, note: &str) {
        let now = Timestamp::now();
        let content = fingerprint(&(&object.uid, &object.name, reason, note));
        let subject = object.name.as_deref().unwrap_or(self.role);
        let name = format!("{subject:.200}.{:x}", now.as_nanosecond());
        let Published { name, count, .. } = self.events.note(content, name);
        let series = EventSeries { count, last_observed_time: MicroTime(now) };
        let event = Event {
            metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
            type_: Some(kind.into()),
            reason: Some(reason.into()),
            note: note.get(..note.floor_char_boundary(MAX_NOTE)).map(String::from),
            action: Some("Reconcile".into()),
            regarding: Some(object.clone()),
            event_time: Some(MicroTime(now)),
            reporting_controller: Some(format!("hangar.dev/{}", self.role)),
            reporting_instance: Some(self.instance.clone()),
            ..Event::default()
        };
        let events = self.api::<Event>(object.namespace.as_deref().unwrap_or("default"));
        let write = async {
            let patch = Patch::Merge(json!({ "series": series }));
            // The first of a series may have expired.
            if count > 1 && events.patch(&name, &PatchParams::default(), &patch).await.is_ok() {
                return Ok(());
            }
            events.create(&PostParams::default(), &event).await.map(drop)
        };
        if let Ok(Err(error)) = timeout(DEADLINE, Box::pin(write)).await {
            tracing::debug!(%error, "cannot publish an event");
        }
    }
}

impl Recent {
    fn note(&self, content: u64, name: String) -> Published {
        let mut recent = self.0.lock();
        let place = recent.iter().position(|earlier| earlier.content == content);
        let earlier = place.and_then(|place| recent.remove(place));
        let mut published = earlier.unwrap_or(Published { content, name, count: 0 });
        published.count = published.count.saturating_add(1);
        recent.truncate(MAX_RECENT - 1);
        recent.push_front(published.clone());
        published
    }
}
