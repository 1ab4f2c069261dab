//! The cluster's domain, and a certificate for it, for the ingress controller that the user runs.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ApiResource;

use super::{NAMESPACE, Optional};
use crate::{
    Manifest,
    manifest::{map, named, secret},
    record::Record,
    validated::ValidatedCluster,
};

const NAME: &str = "hangar-ingress";

pub(super) fn add_on(validated: &ValidatedCluster, record: &Record) -> Optional {
    let asked = record.names.as_ref().zip(record.leaves.ingress.as_ref());
    let manifests = asked.map(|(names, leaf)| {
        let ca = &record.trusted(|all| &all.serving);
        let config = ConfigMap {
            metadata: named(NAMESPACE, NAME),
            data: Some(map([("domain", &names.apps_domain()), ("ca.crt", ca)])),
            ..ConfigMap::default()
        };
        let files = map([("tls.crt", &leaf.certificate), ("tls.key", leaf.key.pem())]);
        let type_ = Some("kubernetes.io/tls".into());
        let certificate = Secret { type_, ..secret(named(NAMESPACE, NAME), files) };
        vec![Manifest::new(&validated.id, config), Manifest::new(&validated.id, certificate)]
    });
    let kinds = vec![ApiResource::erase::<Secret>(&())];
    Optional { name: NAME, kinds, manifests: manifests.unwrap_or_default() }
}
