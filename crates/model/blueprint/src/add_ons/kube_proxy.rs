//! kube-proxy.

use hangar_pki::{Login, Source, kubeconfig};
use k8s_openapi::api::core::v1::{ConfigMap, Container, PodSpec, SecurityContext, VolumeMount};

use super::{NAMESPACE, config_volume, daemon_set, host_volume, image, rbac, trust};
use crate::{
    Error, Manifest,
    access::Access,
    manifest::{comma_separated, map, named, strings},
    validated::ValidatedCluster,
    workload::{env_from_field, flag, mount, resource_requests},
};

pub(super) const NAME: &str = "kube-proxy";
const CONFIG_DIR: &str = "/var/lib/kube-proxy";
const ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub(super) fn manifests(
    validated: &ValidatedCluster,
    access: &Access,
) -> Result<Vec<Manifest>, Error> {
    let endpoint = &access.endpoint;
    // kube-proxy cannot use the `kubernetes` Service, which works only once kube-proxy runs.
    let ca = format!("{ACCOUNT_DIR}/ca.crt");
    let token = format!("{ACCOUNT_DIR}/token");
    let kubeconfig =
        kubeconfig(NAME, &endpoint.url(), Source::File(&ca), Login::TokenFile(&token))?;
    let config = ConfigMap {
        metadata: named(NAMESPACE, NAME),
        data: Some(map([("kubeconfig", &kubeconfig)])),
        ..ConfigMap::default()
    };
    let container = Container {
        name: NAME.into(),
        image: image(validated, &validated.release.spec.images.kube_proxy),
        command: Some(strings(["/usr/local/bin/kube-proxy"])),
        args: Some(vec![
            flag("kubeconfig", format!("{CONFIG_DIR}/kubeconfig")),
            // The kubeconfig has this too, but only a changed flag restarts the pods.
            flag("master", endpoint.url()),
            flag(
                "cluster-cidr",
                comma_separated(validated.network.pods.iter().map(|range| range.cidr)),
            ),
            "--hostname-override=$(NODE_NAME)".into(),
        ]),
        env: Some(vec![env_from_field("NODE_NAME", "spec.nodeName")]),
        resources: Some(resource_requests("10m", "32Mi")),
        security_context: Some(SecurityContext { privileged: Some(true), ..Default::default() }),
        volume_mounts: Some(vec![
            mount(NAME, CONFIG_DIR),
            mount("xtables-lock", "/run/xtables.lock"),
            VolumeMount { read_only: Some(true), ..mount("modules", "/lib/modules") },
        ]),
        ..Container::default()
    };
    let volumes = vec![
        config_volume(NAME),
        host_volume("xtables-lock", "/run/xtables.lock", "FileOrCreate"),
        host_volume("modules", "/lib/modules", ""),
    ];
    let pod = PodSpec { containers: vec![container], volumes: Some(volumes), ..PodSpec::default() };

    let id = &validated.id;
    let mut proxies = daemon_set(NAME, pod);
    if let Some(spec) = &mut proxies.spec {
        trust::annotate_for_restart(&mut spec.template, access);
    }
    let workload = vec![Manifest::new(id, config), Manifest::new(id, proxies)];
    Ok([rbac::account(id, NAME, "system:node-proxier"), workload].concat())
}
