//! Makes a fleet's objects directly on another API server, with as many writes of each kind.

use std::time::{Duration, Instant};

use anyhow::Result;
use hangar_lab::process::Run;
use hangar_tests::{
    Management, Object, checkout,
    fleet::{AdminClient, Site, for_each, kind, kinds},
    manifests::{merged, secret},
};
use k8s_openapi::api::{
    core::v1::{Pod, ServiceAccount},
    events::v1::Event,
};
use kube::api::{ApiResource, DeleteParams, Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::calls::{Calls, Verb};

/// The size of a machine's user data, which is stored only until it has joined.
const USER_DATA_BYTES: usize = 12 << 10;

/// Each kind's objects, as JSON, in an order in which they can be made.
pub(crate) struct Copy(Vec<(ApiResource, Vec<String>)>);

impl Copy {
    pub(crate) async fn of(site: &Site) -> Result<Self> {
        let others = [kind::<ServiceAccount>(), kind::<Pod>(), kind::<Event>()];
        let mut copy = Vec::new();
        for kind in kinds().into_iter().chain(others) {
            let objects = site.api.list(&kind, |object| as_new(&kind, object)).await?;
            copy.push((kind, objects));
        }
        Ok(Self(copy))
    }

    /// How long that takes. It reads nothing, and nothing watches.
    pub(crate) fn replay(&self, calls: &Calls) -> Result<Duration> {
        let (management, runtime) = (Management::with_chart()?, Runtime::new()?);
        management.admin.command("apply --filename").arg(checkout("deploy/crds")).read()?;
        management.until_served(&["hostedclusters", "nodepools", "machines"])?;
        let (api, start) = (runtime.block_on(AdminClient::to(&management))?, Instant::now());
        for (kind, objects) in &self.0 {
            // An object's even share of the calls.
            let share = |verb, n| (calls.of(&kind.plural, verb) + n) / objects.len();
            runtime.block_on(for_each(objects.iter().enumerate(), async |(n, object)| {
                let shares = [Verb::Change, Verb::Status, Verb::Delete].map(|verb| share(verb, n));
                make(&api, kind, Object(serde_json::from_str(object)?), shares).await
            }))?;
        }
        Ok(start.elapsed())
    }
}

/// A tenant's or a control plane's object, without what its API server gave it.
fn as_new(kind: &ApiResource, object: Object) -> Option<String> {
    let namespace = if kind.kind == "Namespace" { "/metadata/name" } else { "/metadata/namespace" };
    object.text(namespace).strip_prefix("tenant-")?;
    let mut given = json!({
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": { "uid": null, "resourceVersion": null, "managedFields": null },
    });
    if kind.kind == "Service" && object.text("/spec/clusterIP") != "None" {
        given = merged(given, json!({ "spec": { "clusterIP": null, "clusterIPs": null } }));
    }
    let mut new = merged(object.0, given);
    // The other API server may have given that node port to the router.
    let ports = new.pointer_mut("/spec/ports").and_then(Value::as_array_mut);
    for port in ports.into_iter().flatten().filter_map(Value::as_object_mut) {
        port.remove("nodePort");
    }
    Some(new.to_string())
}

async fn make(
    direct: &AdminClient,
    kind: &ApiResource,
    object: Object,
    [changes, statuses, deletions]: [usize; 3],
) -> Result<()> {
    let (name, namespace) = (object.name(), object.text("/metadata/namespace"));
    let (api, params) = (direct.of(kind, namespace), PatchParams::default());
    api.create(&PostParams::default(), &serde_json::from_value(object.0.clone())?).await?;
    for change in 0..changes {
        let label = json!({ "metadata": { "labels": { "change": change.to_string() } } });
        api.patch(name, &params, &Patch::Merge(label)).await?;
    }
    for change in 0..statuses {
        let mut status = object.at("/status").clone();
        match status.pointer_mut("/conditions/0/message") {
            Some(message) => *message = Value::from(change.to_string()),
            None if kind.kind == "Machine" => {
                status = merged(status, json!({ "message": change.to_string() }))
            }
            None => {}
        }
        api.patch_status(name, &params, &Patch::Merge(json!({ "status": status }))).await?;
    }
    for _ in (0..deletions).filter(|_| kind.kind == "Secret") {
        let (name, data) = (format!("{name}-for-a-while"), "x".repeat(USER_DATA_BYTES));
        direct.create(namespace, secret(&name, json!({ "userdata": data }))).await?;
        api.delete(&name, &DeleteParams::default()).await?;
    }
    Ok(())
}
