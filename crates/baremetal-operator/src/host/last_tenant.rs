//! Remembers each server's last tenant in a ConfigMap in Hangar's namespace, which outlasts its host.

use hangar_blueprint::digest;
use hangar_controller_kit::Context;
use hangar_crds::names::label;
use hangar_redfish::Peer;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{ListParams, ObjectMeta, Patch, PatchParams},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::host::registry::System;

/// Its value is the same for every address of one server.
const LABEL: &str = "hangar.dev/server";
const KEY: &str = "last-tenant.json";

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    tenant: String,
    since: Timestamp,
    host_uid: String,
    system: String,
    peer: Option<Peer>,
}

/// The tenant that was last recorded for the server, under any of its addresses.
pub(super) async fn read(context: &Context, system: &System) -> kube::Result<Option<String>> {
    let alike = ListParams::default().labels(&format!("{LABEL}={}", server_label(system)));
    let stored = api(context).list(&alike).await?;
    let is_of_system = |record: &Record| {
        let recorded = System { peer: record.peer.clone(), ..System::parse(&record.system) };
        recorded.is_proven_same(system, true)
    };
    let records = stored.iter().filter_map(Record::of).filter(is_of_system);
    Ok(records.max_by_key(|record| record.since).map(|record| record.tenant))
}

pub(super) async fn write(
    context: &Context,
    system: &System,
    host_uid: &str,
    tenant: &str,
) -> kube::Result<()> {
    let api = api(context);
    let name = format!("server-{}", digest(&system.url));
    let record = Record {
        tenant: tenant.into(),
        since: Timestamp::now(),
        host_uid: host_uid.into(),
        system: system.to_string(),
        peer: system.peer.clone(),
    };
    let stored = api.get_opt(&name).await?.as_ref().and_then(Record::of);
    if stored.is_some_and(|stored| Record { since: record.since, ..stored } == record) {
        return Ok(());
    }
    let labels = Some([(LABEL.into(), server_label(system))].into());
    let manifest = ConfigMap {
        metadata: ObjectMeta { name: Some(name.clone()), labels, ..ObjectMeta::default() },
        data: Some([(KEY.into(), json!(record).to_string())].into()),
        ..ConfigMap::default()
    };
    let params = PatchParams::apply(label::HANGAR).force();
    api.patch(&name, &params, &Patch::Apply(manifest)).await.map(drop)
}

impl Record {
    fn of(stored: &ConfigMap) -> Option<Self> {
        serde_json::from_str(stored.data.as_ref()?.get(KEY)?).ok()
    }
}

fn server_label(system: &System) -> String {
    digest(&(&system.uuid, system.path()))
}

fn api(context: &Context) -> Api<ConfigMap> {
    Api::default_namespaced(context.client.clone())
}
