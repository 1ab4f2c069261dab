//! The admin's kubeconfigs.

use hangar_crds::{hosted_cluster::Endpoint, names::KUBECONFIG_KEY};
use hangar_pki::{Login, Source, kubeconfig};
use kube::{Resource, api::ObjectMeta};

use crate::{
    Error, Manifest,
    manifest::{named, non_empty, secret},
    record::Record,
    validated::ValidatedCluster,
};

/// The Secrets beside the HostedCluster.
pub(super) fn manifests(
    validated: &ValidatedCluster,
    record: &Record,
    endpoint: &Endpoint,
) -> Result<Vec<Manifest>, Error> {
    let id = &validated.id;
    let admin = &record.leaves.admin;
    let login = Login::Certificate {
        certificate: Source::Inline(&admin.certificate),
        key: Source::Inline(admin.key.pem()),
    };
    let manifest = |name: String, endpoint: &Endpoint, trusted: &str| {
        let text = kubeconfig(&id.name, &endpoint.url(), Source::Inline(trusted), login)?;
        let metadata = ObjectMeta {
            owner_references: non_empty(validated.cluster.owner_ref(&())),
            ..named(&id.namespace, &name)
        };
        Ok(Manifest::new(id, secret(metadata, [(KUBECONFIG_KEY.into(), text)].into())))
    };

    let ca = &*record.trusted(|all| &all.serving);
    let custom = validated.custom_dns_name().map(|host| {
        // A certificate of the user's for that name is served in place of the cluster's.
        let named = validated.inputs.named_certificates.iter().filter(|named| named.covers(host));
        let trusted: String =
            named.map(|named| &*named.credential.certificate).chain([ca]).collect();
        let endpoint = Endpoint { host: host.into(), port: endpoint.port };
        manifest(id.custom_kubeconfig_secret(), &endpoint, &trusted)
    });
    [manifest(id.admin_kubeconfig_secret(), endpoint, ca)].into_iter().chain(custom).collect()
}
