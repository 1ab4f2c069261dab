//! Projects, which v4.0 lacks: v4.1 puts a VM in one, and only v3 finds one by its name.

use hangar_cloud::Error;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::json;

use crate::{
    lookup::FieldRef,
    prism::{
        Call, Prism,
        operation::{LIST_PROJECTS, LIST_VMS_V4_1},
    },
};

const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 100;

#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    entities: Vec<Project>,
    metadata: Count,
}

#[derive(Deserialize)]
struct Count {
    total_matches: usize,
}

#[derive(Deserialize)]
struct Project {
    metadata: Identity,
    #[serde(default)]
    spec: Spec,
}

#[derive(Deserialize)]
struct Identity {
    uuid: String,
}

#[derive(Default, Deserialize)]
struct Spec {
    name: Option<String>,
}

impl Prism {
    /// A UUID is taken on trust, so that it works without v3.
    pub(crate) async fn project(&self, field_ref: FieldRef<'_>) -> Result<String, Error> {
        if let Some(uuid) = &field_ref.identifier.uuid {
            return Ok(uuid.to_lowercase());
        }
        let mut found = Vec::new();
        let mut offset = 0;
        for _ in 0..MAX_PAGES {
            let body = json!({ "kind": "project", "offset": offset, "length": PAGE_SIZE });
            let page: Page = self.call(&LIST_PROJECTS.with(body)).await?.json()?;
            offset += page.entities.len();
            let is_last = page.entities.is_empty() || offset >= page.metadata.total_matches;
            found.extend(
                page.entities.into_iter().filter(|p| p.spec.name == field_ref.identifier.name),
            );
            if is_last {
                break;
            }
        }
        Ok(field_ref.only("project", "Prism Central", found)?.metadata.uuid)
    }

    pub(crate) async fn check_for_projects(&self) -> Result<(), Error> {
        let probe = Call { query: vec![("$limit", "1".into())], ..LIST_VMS_V4_1.call() };
        if self.send(&probe).await?.status != StatusCode::NOT_FOUND {
            return Ok(());
        }
        Err(Error::invalid(
            "spec.platform.nutanix.project: this Prism Central lacks v4.1 of the VM API, which \
             projects need: upgrade it to 7.3 or later, or remove this",
        ))
    }
}
