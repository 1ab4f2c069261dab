//! Hangar's node agent.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::{
    Container, EmptyDirVolumeSource, PodSpec, SELinuxOptions, SecurityContext, Volume, VolumeMount,
};

use super::{daemon_set, host_volume, image, rbac, registry};
use crate::{
    Manifest,
    access::Access,
    component::API_PORT,
    validated::ValidatedCluster,
    workload::{env_from_field, flag, mount, resource_requests, restricted_security_context},
};

/// The name of the node agent's DaemonSet, container and ServiceAccount.
pub const NAME: &str = "hangar-node-agent";
/// The same in the pod as on the host, because the kubelet's links there are absolute.
const KUBELET_PKI: &str = "/var/lib/kubelet/pki";

pub(super) fn manifests(validated: &ValidatedCluster, access: &Access) -> Vec<Manifest> {
    let mut args = vec![
        "node-agent".into(),
        flag("api-server", access.endpoint.authority()),
        flag("api-listen", SocketAddr::new(validated.network.node_local_api, API_PORT)),
    ];
    if let Some(tunnel) = &access.tunnel_endpoint {
        args.push(flag("tunnel", tunnel.authority()));
        args.push(flag("tunnel-name", &access.tunnel_server_name));
    }
    args.extend(validated.network.default_pod_network.map(|range| flag("cluster-cidr", range)));
    args.extend(access.envelope_name.as_ref().map(|name| flag("api-envelope", name)));
    let spec = &validated.cluster.spec;
    let platform = &validated.cluster.spec.platform;
    args.extend(
        spec.image_registry.as_ref().map(|_| flag("registry", registry::address(validated))),
    );
    let vip = platform.vips().ingress.filter(|_| !platform.is_user_managed());
    args.extend(vip.map(|vip| flag("ingress-vip", vip)));
    // VRRP needs a raw socket.
    let capabilities: &[_] = if vip.is_some() { &["NET_ADMIN", "NET_RAW"] } else { &["NET_ADMIN"] };
    let mut container = Container {
        name: NAME.into(),
        image: image(validated, &validated.operator_config.agent_image),
        args: Some(args),
        env: Some(vec![env_from_field("NODE_NAME", "spec.nodeName")]),
        resources: Some(resource_requests("10m", "16Mi")),
        security_context: Some(SecurityContext {
            run_as_user: Some(0),
            // Where SELinux enforces, no lesser type may write to the host's CNI directories.
            se_linux_options: Some(SELinuxOptions {
                type_: Some("spc_t".into()),
                ..Default::default()
            }),
            ..restricted_security_context(capabilities)
        }),
        volume_mounts: Some(vec![
            mount("cni-plugins", "/host/opt/cni/bin"),
            mount("cni-config", "/host/etc/cni/net.d"),
            VolumeMount { read_only: Some(true), ..mount("kubelet-pki", KUBELET_PKI) },
        ]),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        ..Container::default()
    };
    let mut volumes = vec![
        host_volume("cni-plugins", "/opt/cni/bin", "DirectoryOrCreate"),
        host_volume("cni-config", "/etc/cni/net.d", "DirectoryOrCreate"),
        host_volume("kubelet-pki", KUBELET_PKI, "Directory"),
    ];
    if vip.is_some() {
        let empty_dir = Some(EmptyDirVolumeSource::default());
        volumes.push(Volume { name: "keepalived".into(), empty_dir, ..Volume::default() });
        volumes.push(host_volume("hosts", "/etc/hosts", "FileOrCreate"));
        let mounts = [mount("keepalived", "/run/keepalived"), mount("hosts", "/host/etc/hosts")];
        container.volume_mounts.get_or_insert_default().extend(mounts);
    }
    let pod = PodSpec {
        containers: vec![container],
        volumes: Some(volumes),
        // The API's name must resolve before the cluster's DNS can run.
        dns_policy: Some("Default".into()),
        ..PodSpec::default()
    };

    let mut manifests = rbac::read_only_account(&validated.id, NAME, &[("", &["nodes"])]);
    manifests.push(Manifest::new(&validated.id, daemon_set(NAME, pod)));
    manifests
}
