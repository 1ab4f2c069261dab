//! A page's rows as server-sent events: first all of them, and then those that change.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::response::{
    IntoResponse, Response, Sse,
    sse::{Event, KeepAlive},
};
use serde::Serialize;
use serde_json::Value;
use tokio::{sync::watch, time::Instant};

use super::cache::Gap;

/// However busy the clusters are, a page is worked out no more often than this.
const PACE: Duration = Duration::from_millis(200);

pub(super) type Rows = BTreeMap<String, Value>;

pub(super) trait Page: Send + Sync + 'static {
    fn rows(&self) -> Result<Rows, Gap>;
}

#[derive(Debug, Default, PartialEq, Serialize)]
struct Update {
    /// While there is one, the rows that were sent are out of date.
    gap: Option<Gap>,
    /// The rows in `changed` are all that there are.
    whole: bool,
    changed: Rows,
    removed: Vec<String>,
}

/// What one browser has been told.
#[derive(Default)]
struct Told {
    rows: Option<Rows>,
    gap: Option<Gap>,
}

impl Told {
    /// None if there is no news.
    fn update(&mut self, now: Result<Rows, Gap>) -> Option<Update> {
        let gap = now.as_ref().err().cloned();
        let is_news = std::mem::replace(&mut self.gap, gap.clone()) != gap;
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
        (is_news || has_rows).then_some(update)
    }
}

/// Holds `page` until the browser goes.
pub(super) fn respond(page: Arc<dyn Page>, mut bell: watch::Receiver<()>) -> Response {
    bell.mark_changed();
    let start = (page, bell, Told::default(), Instant::now());
    let events = futures::stream::unfold(start, |(page, mut bell, mut told, mut due)| async move {
        loop {
            tokio::time::sleep_until(due).await;
            bell.changed().await.ok()?;
            let update = told.update(page.rows());
            due = Instant::now() + PACE;
            if let Some(update) = update {
                return Some((Event::default().json_data(update), (page, bell, told, due)));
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
        let mut told = Told::default();
        let mut tell =
            |now: Result<Value, Gap>| json!(told.update(now.map(|rows| from_value(rows).unwrap())));
        assert_eq!(tell(Ok(json!({})))["whole"], true);
        assert_eq!(tell(Ok(json!({ "a": 1, "b": 1 })))["changed"], json!({ "a": 1, "b": 1 }));
        assert_eq!(tell(Ok(json!({ "a": 1, "b": 1 }))), Value::Null);

        let down = Gap::Unreachable("reset".into());
        let outage = tell(Err(down.clone()));
        assert_eq!(outage["gap"], json!({ "kind": "unreachable", "message": "reset" }));
        assert_eq!(outage["removed"], json!([]));
        assert_eq!(tell(Err(down)), Value::Null);

        let back = json!({ "gap": null, "whole": false, "changed": { "c": 2 }, "removed": ["b"] });
        assert_eq!(tell(Ok(json!({ "a": 1, "c": 2 }))), back);
    }
}
