//! What the management cluster itself runs on.

use hangar_crds::hub_platform::HubPlatform;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};

/// Enough to tell, without reading all of a large cluster.
const SAMPLED_NODES: u32 = 20;

/// The admin's `chosen` platform, else OpenShift's, else that of the nodes.
pub async fn hub_platform(client: &Client, chosen: Option<&str>) -> kube::Result<HubPlatform> {
    if let Some(chosen) = chosen.filter(|chosen| !chosen.is_empty()) {
        return Ok(HubPlatform::named(chosen));
    }
    let api = Api::all_with(client.clone(), &openshift_config("Infrastructure"));
    let infrastructure = find_if_served(&api, "cluster").await?.flatten();
    let stated = infrastructure.as_ref().and_then(|it| {
        let text = |pointer| it.data.pointer(pointer)?.as_str();
        text("/status/platformStatus/type").or(text("/status/platform"))
    });
    let sample = ListParams::default().limit(SAMPLED_NODES);
    let nodes = Api::<Node>::all(client.clone()).list(&sample).await?;
    let provider_ids = nodes.iter().map(|node| node.spec.as_ref()?.provider_id.as_deref());
    Ok(HubPlatform::detect(None, stated, provider_ids.map(Option::unwrap_or_default)))
}

/// One of the cluster-wide kinds that configure OpenShift.
pub fn openshift_config(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("config.openshift.io", "v1", kind))
}

/// Nothing if the cluster has no such kind, and otherwise the object, if there is one.
pub async fn find_if_served(
    api: &Api<DynamicObject>,
    name: &str,
) -> kube::Result<Option<Option<DynamicObject>>> {
    // To a `get`, a missing kind and a missing object look alike.
    match api.list(&ListParams::default().fields(&format!("metadata.name={name}"))).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        listed => Ok(Some(listed?.into_iter().next())),
    }
}
