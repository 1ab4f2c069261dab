//! A page's rows as server-sent events: first all of them, and then those that change.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::response::{
    IntoResponse, Response, Sse,
    sse::{Event, KeepAlive},
};
use serde::Serialize;
use serde_json::Value;
use tokio::{sync::watch, time::Instant};

use super::cache::Unavailable;

/// However busy the clusters are, a page is computed no more often than this.
const MIN_UPDATE_INTERVAL: Duration = Duration::from_millis(200);

pub(super) type Rows = BTreeMap<String, Value>;

pub(super) trait Page: Send + Sync + 'static {
    fn rows(&self) -> Result<Rows, Unavailable>;
}

#[derive(Debug, Default, PartialEq, Serialize)]
struct Update {
    /// Why the rows that were sent are out of date, if they are.
    gap: Option<Unavailable>,
    /// Whether the rows in `changed` are all that there are.
    whole: bool,
    changed: Rows,
    removed: Vec<String>,
}

/// What has been sent to one browser.
#[derive(Default)]
struct SentState {
    rows: Option<Rows>,
    gap: Option<Unavailable>,
}

impl SentState {
    /// Records `now` as sent, and returns how it differs from before, if it does.
    fn update(&mut self, now: Result<Rows, Unavailable>) -> Option<Update> {
        let gap = now.as_ref().err().cloned();
        let has_gap_changed = std::mem::replace(&mut self.gap, gap.clone()) != gap;
        let mut update = Update { gap, ..Update::default() };
        if let Ok(rows) = now {
            update.whole = self.rows.is_none();
            let mut old = self.rows.take().unwrap_or_default();
            let changed = rows.iter().filter(|&(key, row)| old.remove(key).as_ref() != Some(row));
            update.changed = changed.map(|(key, row)| (key.clone(), row.clone())).collect();
            update.removed = old.into_keys().collect();
            self.rows = Some(rows);
        }
        let has_rows = update.whole || !update.changed.is_empty() || !update.removed.is_empty();
        (has_gap_changed || has_rows).then_some(update)
    }
}

/// Holds `page` until the browser goes.
pub(super) fn respond(page: Arc<dyn Page>, mut changes: watch::Receiver<()>) -> Response {
    changes.mark_changed();
    let start = (page, changes, SentState::default(), Instant::now());
    let events =
        futures::stream::unfold(start, |(page, mut changes, mut sent, mut due)| async move {
            loop {
                tokio::time::sleep_until(due).await;
                changes.changed().await.ok()?;
                let update = sent.update(page.rows());
                due = Instant::now() + MIN_UPDATE_INTERVAL;
                if let Some(update) = update {
                    return Some((Event::default().json_data(update), (page, changes, sent, due)));
                }
            }
        });
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_browser_is_told_only_what_has_changed_also_across_an_outage() {
        let mut sent = SentState::default();
        let mut tell = |now: Result<Value, Unavailable>| {
            json!(sent.update(now.map(|rows| from_value(rows).unwrap())))
        };
        assert_eq!(tell(Ok(json!({})))["whole"], true);
        assert_eq!(tell(Ok(json!({ "a": 1, "b": 1 })))["changed"], json!({ "a": 1, "b": 1 }));
        assert_eq!(tell(Ok(json!({ "a": 1, "b": 1 }))), Value::Null);

        let down = Unavailable::Unreachable("reset".into());
        let outage = tell(Err(down.clone()));
        assert_eq!(outage["gap"], json!({ "kind": "unreachable", "message": "reset" }));
        assert_eq!(outage["removed"], json!([]));
        assert_eq!(tell(Err(down)), Value::Null);

        let back = json!({ "gap": null, "whole": false, "changed": { "c": 2 }, "removed": ["b"] });
        assert_eq!(tell(Ok(json!({ "a": 1, "c": 2 }))), back);
    }
}
