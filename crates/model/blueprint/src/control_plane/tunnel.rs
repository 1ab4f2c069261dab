//! The tunnel's server, and the API server's way into it.

use k8s_openapi::api::core::v1::{ContainerPort, Service, ServiceSpec};
use serde_json::json;

use super::{
    ControlPlane, controllers,
    pod::{Probes, Program, deployment, selector},
};
use crate::{
    Error, Manifest,
    component::{AGENT_PORT, Component::Tunnel, EGRESS_PORT, TUNNEL_EGRESS},
    record::Record,
    validated::ValidatedCluster,
    workload::{http_probe, service_port},
};

const HEALTH_PORT: i32 = 8080;

pub(super) fn add(
    plane: &mut ControlPlane,
    validated: &ValidatedCluster,
    record: &Record,
) -> Result<(), Error> {
    let leaves = &record.leaves;
    let mut server = Program::new(validated, Tunnel);
    controllers::log_in(&mut server, validated, record, &leaves.tunnel_client)?;
    server
        .flag("replicas", Tunnel.replicas(&validated.cluster))
        .flag("egress-port", EGRESS_PORT)
        .credential(["egress-cert", "egress-key"], "egress", &leaves.tunnel_egress)
        .config("egress-ca", "tunnel-ca.crt", &record.trusted(|all| &all.tunnel))
        .flag("agents-port", AGENT_PORT)
        .credential(["agents-cert", "agents-key"], "agents", &leaves.tunnel_agents)
        // This leaves out the spec's `clientCA`, which must not be able to certify a node.
        .config("client-ca", "client-ca.crt", &record.trusted(|all| &all.client))
        .config("serving-ca", "serving-ca.crt", &record.trusted(|all| &all.serving))
        .flag("health-port", HEALTH_PORT);
    for leaf in [&leaves.tunnel_client, &leaves.tunnel_egress, &leaves.tunnel_agents] {
        server.restart_on(&leaf.certificate);
    }
    for range in &validated.network.pods {
        server.flag("pod-range", range.cidr);
    }
    if !validated.network.allocate_node_cidrs {
        server.flag("distrust-node-pod-ranges", true);
    }
    if let Some(webhook) = &validated.inputs.audit_webhook {
        server.flag("audit-webhook", &webhook.authority);
    }

    let health = http_probe("HTTP", HEALTH_PORT, "/healthz");
    let pod = server.into_pod(plane, Probes { live: health.clone(), ready: health }, |container| {
        let port = |(name, port): (&str, u16)| ContainerPort {
            name: Some(name.into()),
            container_port: port.into(),
            ..ContainerPort::default()
        };
        // The tunnel is a subcommand of the image's entry point.
        container.command = None;
        container.args.get_or_insert_default().insert(0, Tunnel.name().into());
        // It listens before a Service could learn of it, so waiting for a probe would only make
        // every outage longer.
        container.startup_probe = None;
        container.readiness_probe = None;
        container.ports = Some([("egress", EGRESS_PORT), ("agents", AGENT_PORT)].map(port).into());
    });
    plane.supporting.push(egress_service(validated));
    let mut servers = deployment(validated, Tunnel, pod);
    // With no readiness probe, this keeps a pod that exits at once from replacing one that works.
    servers.spec.get_or_insert_default().min_ready_seconds = Some(2);
    plane.workloads.push((Tunnel, Manifest::new(&validated.id, servers)));
    Ok(())
}

fn egress_service(validated: &ValidatedCluster) -> Manifest {
    let spec = ServiceSpec {
        selector: Some(selector(Tunnel)),
        ports: Some(vec![service_port("egress", "TCP", EGRESS_PORT.into())]),
        ..ServiceSpec::default()
    };
    let service =
        Service { metadata: validated.named(TUNNEL_EGRESS), spec: Some(spec), status: None };
    Manifest::new(&validated.id, service)
}

/// Sends through the tunnel every connection whose target the hosted cluster chooses: `cluster`
/// carries kubelets, pods and Services, and `controlplane` the URLs of webhooks. etcd is dialed
/// directly.
pub(super) fn add_egress_selector(server: &mut Program, record: &Record) {
    let bundle = &record.trusted(|all| &all.tunnel);
    let leaves = &record.leaves;
    let ca = server.restart_on(bundle).file("tunnel-ca.crt", bundle);
    let selections =
        [("cluster", &leaves.cluster_egress), ("controlplane", &leaves.control_plane_egress)];
    let selections = selections.map(|(name, leaf)| {
        // Unlike the API server's other certificates, these are read only once.
        let [certificate, key] =
            server.restart_on(&leaf.certificate).credential_files(&format!("egress-{name}"), leaf);
        let tcp = json!({
            "url": format!("https://{TUNNEL_EGRESS}:{EGRESS_PORT}"),
            "tlsConfig": { "caBundle": ca, "clientCert": certificate, "clientKey": key },
        });
        json!({
            "name": name,
            "connection": { "proxyProtocol": "HTTPConnect", "transport": { "tcp": tcp } },
        })
    });
    let configuration = json!({
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": selections,
    });
    server
        .config("egress-selector-config-file", "egress.json", &configuration.to_string())
        // Dial aggregated APIs by pod address, which the tunnel routes to the pod's own node. Any
        // node could answer for a Service's address.
        .flag("enable-aggregator-routing", true);
}
