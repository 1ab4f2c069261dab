//! kube-apiserver.

use hangar_crds::hosted_cluster::Endpoint;
use k8s_openapi::api::core::v1::ContainerPort;
use kube::ResourceExt;

use super::{
    ControlPlane, audit, oidc,
    pod::{Probes, Program, deployment},
    tunnel,
};
use crate::{
    Manifest,
    component::{API_PORT, Component::ApiServer, FRONT_PROXY_USER},
    keyring::EncryptionKey,
    manifest::{comma_separated, non_empty},
    record::Record,
    validated::ValidatedCluster,
    workload::http_probe,
};

/// An annotation on the Deployment: the comma-separated names of the encryption keys that its pods
/// load.
pub const LOADED_KEYS: &str = "hangar.dev/encryption-keys";

/// An annotation on each pod: its Kubernetes version.
pub const VERSION: &str = "hangar.dev/version";

pub(super) fn add(
    plane: &mut ControlPlane,
    validated: &ValidatedCluster,
    record: &Record,
    endpoint: &Endpoint,
) {
    let mut server = Program::new(validated, ApiServer);
    serving(&mut server, validated, record, endpoint);
    storage(&mut server, validated, record);
    authentication(&mut server, validated, record);
    service_accounts(&mut server, validated, record);
    backends(&mut server, record);
    tunnel::add_egress_selector(&mut server, record);
    server.follow_rotation(record);
    audit::add(&mut server, validated);
    oidc::add(&mut server, validated);

    let probes = Probes {
        // Restarting the API server does not bring etcd back.
        live: http_probe("HTTPS", API_PORT.into(), "/livez?exclude=etcd"),
        ready: http_probe("HTTPS", API_PORT.into(), "/readyz"),
    };
    let mut pod = server.into_pod(plane, probes, |container| {
        let port = ContainerPort {
            name: Some("https".into()),
            container_port: API_PORT.into(),
            ..ContainerPort::default()
        };
        container.ports = Some(vec![port]);
        let env = container.env.take().into_iter().flatten();
        container.env = non_empty(env.chain(oidc::environment(validated)));
    });
    let annotations = pod.metadata.get_or_insert_default().annotations.get_or_insert_default();
    annotations.insert(VERSION.into(), validated.control_plane_release.spec.version.to_string());
    let mut servers = deployment(validated, ApiServer, pod);
    let keys = comma_separated(record.keyring.keys().map(EncryptionKey::name));
    servers.annotations_mut().insert(LOADED_KEYS.into(), keys);
    plane.workloads.push((ApiServer, Manifest::new(&validated.id, servers)));
}

fn serving(
    server: &mut Program,
    validated: &ValidatedCluster,
    record: &Record,
    endpoint: &Endpoint,
) {
    server
        .flag("secure-port", API_PORT)
        .flag("advertise-address", validated.network.node_local_api)
        // All replicas advertise one address, which the first to stop would withdraw. The
        // `kubernetes` Service's endpoint is an add-on instead.
        .flag("endpoint-reconciler-type", "none")
        .flag("service-cluster-ip-range", comma_separated(&validated.network.services))
        .flag("allow-privileged", true)
        .flag("profiling", false)
        // Keeps serving until the Service has stopped sending, then ends watches instead of waiting.
        .flag("shutdown-delay-duration", "3s")
        .flag("shutdown-send-retry-after", true)
        .credential(["tls-cert-file", "tls-private-key-file"], "serving", &record.leaves.api_server)
        // A changed Secret can take a minute to reach a pod, which a new name should not wait for.
        .restart_on(&comma_separated(validated.api_server_names(Some(endpoint))));
    let tls = &validated.inputs.tls;
    server.flag("tls-min-version", format!("{:?}", tls.min_version));
    if !tls.ciphers.is_empty() {
        server.flag("tls-cipher-suites", comma_separated(&tls.ciphers));
    }

    for (index, named) in validated.inputs.named_certificates.iter().enumerate() {
        let files = server.credential_files(&format!("named-{index}"), &named.credential);
        server.flag(
            "tls-sni-cert-key",
            format!("{}:{}", comma_separated(files), comma_separated(&named.names)),
        );
    }
    let configuration = validated.cluster.spec.configuration.iter().flat_map(|c| &c.api_server);
    for origin in configuration.flat_map(|api| &api.additional_cors_allowed_origins) {
        // The flag is read as CSV, and an expression may hold commas.
        server.flag("cors-allowed-origins", format!("\"{}\"", origin.replace('"', "\"\"")));
    }
}

fn storage(server: &mut Program, validated: &ValidatedCluster, record: &Record) {
    let (urls, ca, client) = match &validated.inputs.unmanaged_etcd {
        Some(etcd) => {
            // Several clusters may share one etcd.
            server.flag("etcd-prefix", format!("/hangar/{}", record.mark));
            (etcd.endpoint.clone(), etcd.ca.clone(), &etcd.client)
        }
        None => {
            let ca = record.trusted(|all| &all.etcd);
            (validated.etcd_client_urls(), ca, &record.leaves.etcd_client)
        }
    };
    server
        .flag("etcd-servers", urls)
        .config("etcd-cafile", "etcd-ca.crt", &ca)
        .credential(["etcd-certfile", "etcd-keyfile"], "etcd-client", client)
        .config("encryption-provider-config", "encryption.json", &record.keyring.configuration());
    if validated.maintenance.recoveries > 0 {
        // After a recovery, the API server's caches may hold writes that the surviving member never
        // got.
        server.restart_on(&validated.maintenance.recoveries.to_string());
    }
}

fn authentication(server: &mut Program, validated: &ValidatedCluster, record: &Record) {
    let own_ca = record.trusted(|all| &all.client);
    let client_cas = [&*own_ca, validated.inputs.client_ca.as_deref().unwrap_or_default()].concat();
    server
        .config("client-ca-file", "client-ca.crt", &client_cas)
        .flag("enable-bootstrap-token-auth", true)
        .flag("authorization-mode", "Node,RBAC")
        .flag("enable-admission-plugins", "NodeRestriction");
}

fn service_accounts(server: &mut Program, validated: &ValidatedCluster, record: &Record) {
    let signing_key = record.token_keys.signing_key(validated);
    server
        .flag("service-account-issuer", &validated.cluster.spec.issuer_url)
        .config("service-account-signing-key-file", "service-account.key", signing_key.pem())
        .config("service-account-key-file", "service-account.pub", &record.verifying_keys());
}

/// How the API server calls kubelets and aggregated APIs.
fn backends(server: &mut Program, record: &Record) {
    let leaves = &record.leaves;
    let kubelet_flags = ["kubelet-client-certificate", "kubelet-client-key"];
    let proxy_flags = ["proxy-client-cert-file", "proxy-client-key-file"];
    let proxy_ca = record.trusted(|all| &all.front_proxy);
    server
        .flag("kubelet-preferred-address-types", "InternalIP")
        .config(
            "kubelet-certificate-authority",
            "kubelet-ca.crt",
            &record.trusted(|all| &all.serving),
        )
        .credential(kubelet_flags, "kubelet-client", &leaves.kubelet_client)
        .config("requestheader-client-ca-file", "front-proxy-ca.crt", &proxy_ca)
        .flag("requestheader-allowed-names", FRONT_PROXY_USER)
        .flag("requestheader-username-headers", "X-Remote-User")
        .flag("requestheader-group-headers", "X-Remote-Group")
        .flag("requestheader-extra-headers-prefix", "X-Remote-Extra-")
        .credential(proxy_flags, "front-proxy-client", &leaves.front_proxy);
}
