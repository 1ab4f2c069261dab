//! OpenShift's ClusterOperator `baremetal`.

use hangar_controller_kit::{find_if_served, openshift_config, write_status};
use hangar_crds::{conditions::Condition, names::label};
use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, PostParams},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::provisioning::status::{State, VERSION};

const NAME: &str = "baremetal";

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
    versions: Value,
}

/// Does nothing on a hub that has no such API, or where the object is another operator's.
pub(super) async fn report(client: &Client, state: &State, now: Timestamp) -> kube::Result<()> {
    let resource = openshift_config("ClusterOperator");
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let Some(found) = find_if_served(&api, NAME).await? else { return Ok(()) };
    let operator = match found {
        Some(operator) => operator,
        None => {
            let mut new = DynamicObject::new(NAME, &resource).data(json!({ "spec": {} }));
            new.labels_mut().insert(label::MANAGED_BY.into(), label::HANGAR.into());
            api.create(&PostParams::default(), &new).await?
        }
    };
    if operator.labels().get(label::MANAGED_BY).is_none_or(|manager| manager != label::HANGAR) {
        return Ok(());
    }
    let old = operator.data.get("status").and_then(|status| Status::deserialize(status).ok());
    let old = old.unwrap_or_default();
    let new = Status {
        conditions: state.operator_conditions(&old.conditions, now),
        versions: json!([{ "name": "operator", "version": VERSION }]),
    };
    write_status(&api, &operator, Some(&old), &new).await.map(drop)
}
