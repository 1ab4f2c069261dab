//! Tables of flows between two tenants, `one` and `two`, and what surrounds them.
//!
//! A row is `SOURCE > DESTINATION PORT` for a flow that must pass, or `x` for one that must not.

use hangar_crds::{hosted_cluster::Endpoint, names::ClusterId};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use serde_json::json;

use super::{
    evaluator::{Host, Plugin, Pod},
    *,
};
use crate::{
    control_plane::ControlPlane,
    inputs::{AuditWebhook, UnmanagedEtcd},
    samples::{settled, validated},
    strategy::Strategy,
};

const MANAGEMENT_API: [&str; 2] = ["10.0.0.5:6443", "[2001:db8::5]:6443"];

/// However the cluster is published.
const ALWAYS: &str = "
    one/kube-apiserver          > one/etcd 2379
    one/etcd                    > one/etcd 2380
    hangar/hostedcluster-controller > one/etcd 2379
    one/kube-apiserver          > one/tunnel 8090
    one/kube-controller-manager > one/kube-apiserver 6443
    one/kube-scheduler          > one/kube-apiserver 6443
    hangar/nodepool-controller      > one/kube-apiserver 6443
    hangar/hostedcluster-controller > one/kube-apiserver 6443
    hangar/router               > one/kube-apiserver 6443
    hangar/router               > one/tunnel 8091
    one/etcd                    > dns 53/UDP
    one/kube-apiserver          > dns 53
    one/kube-scheduler          > node-dns 53/UDP
    one/tunnel                  > openshift-dns 5353/UDP

    one/kube-apiserver          x one/etcd 2380
    one/kube-scheduler          x one/etcd 2379
    one/kube-controller-manager x one/tunnel 8090
    one/tunnel                  x one/etcd 2379
    one/kube-apiserver          x one/vm 10250
    one/tunnel                  x one/vm 10250
    one/stray                   x one/kube-apiserver 6443
    one/stray                   x internet 443
    one/etcd                    x internet 443
    one/kube-apiserver          x internet 22
    one/tunnel                  x internet 22
    one/kube-apiserver          x hangar/admission 9443
    hangar/hostedcluster-controller x one/etcd 2380
    hangar/nodepool-controller      x one/etcd 2379
    hangar/router               x one/etcd 2379
    hangar/router               x one/tunnel 8090
    internet                    x one/etcd 2379
    internet                    x one/tunnel 8090
    internet                    x one/kube-controller-manager 10257

    two/kube-apiserver          x one/etcd 2379
    two/etcd                    x one/etcd 2380
    two/kube-apiserver          x one/tunnel 8090
    two/kube-scheduler          x one/kube-apiserver 6443
    two/tunnel                  x one/kube-apiserver 6443
    two/vm                      x one/etcd 2379
    two/vm                      x one/tunnel 8090
    two/vm                      x one/vm 10250
    two/vm                      x one/vm 8472/UDP
    two/importer                x one/vm 22
    two/vm                      x one/importer 8443
    other/kube-apiserver        x one/etcd 2379
    other/vm                    x one/vm 22

    one/vm                      > one/vm 8472/UDP
    one/vm                      > one/vm 10250
    one/vm                      > hangar/router 8443
    one/vm                      > dns 53/UDP
    one/vm                      > internet 443
    one/vm                      > internet 123/UDP
    one/vm                      > internet6 443
    one/vm                      x one/etcd 2379
    one/vm                      x one/tunnel 8090
    one/vm                      x one/kube-scheduler 10259
    one/vm                      x management-api 2379
    one/vm                      x metadata 80
    one/vm                      x metadata6 80
    internet                    x one/vm 22

    one/importer                > internet 443
    one/importer                > dns 53/UDP
    cdi/controller              > one/importer 8443
    one/importer                x one/etcd 2379
    one/importer                x one/vm 22
    one/importer                x metadata 80
";

fn host(name: &str) -> Host {
    let outside = |address: &str| Host { address: address.parse().unwrap(), pod: None };
    let (place, role) = match name {
        "internet" => return outside("198.51.100.7"),
        "internet6" => return outside("2001:db8:1::7"),
        "storage" => return outside("10.9.0.7"),
        "management-api" => return outside("10.0.0.5"),
        "management-api6" => return outside("2001:db8::5"),
        "metadata" => return outside("169.254.169.254"),
        "metadata6" => return outside("fd00:ec2::254"),
        "node-dns" => return outside("169.254.20.10"),
        name => name.split_once('/').unwrap_or((name, "server")),
    };
    let namespace = match place {
        "one" | "two" => format!("clusters-{place}"),
        "hangar" => "hangar-system".into(),
        "red" | "blue" => "vms".into(),
        other => other.into(),
    };
    let mut namespace_labels = map([("kubernetes.io/metadata.name", &namespace)]);
    if place == "openshift-ingress" {
        namespace_labels.insert("policy-group.network.openshift.io/ingress".into(), String::new());
    }
    let labels = match (place, role) {
        ("hangar", _) | (_, "router") => {
            map([("app.kubernetes.io/name", place), ("app.kubernetes.io/component", role)])
        }
        ("cdi", _) => map([("cdi.kubevirt.io", "cdi-deployment")]),
        ("red" | "blue", _) => map([("kubevirt.io", "virt-launcher"), (label::MARK, place)]),
        (_, "vm") => map([("kubevirt.io", "virt-launcher")]),
        (_, "importer") => map([("cdi.kubevirt.io", "importer")]),
        _ => component(role),
    };
    Host { pod: Some(Pod { namespace, namespace_labels, labels }), ..outside("10.244.0.9") }
}

fn logging_services() -> Vec<Arc<Backend>> {
    let ports = json!([
        { "port": 443, "protocol": "UDP", "targetPort": 9001 },
        { "port": 443, "targetPort": 9000 },
        { "port": 444, "targetPort": "https" },
    ]);
    let services = [("audit", "10.96.0.9"), ("headless", "None")].map(|(name, address)| {
        let spec = json!({ "clusterIP": address, "selector": component("server"), "ports": ports });
        let service = json!({ "metadata": { "namespace": "logging", "name": name }, "spec": spec });
        Arc::new(Backend::of(serde_json::from_value(service).unwrap()).unwrap())
    });
    services.into()
}

fn policies(validated: &ValidatedCluster, record: &Record) -> Vec<NetworkPolicy> {
    let management = Management {
        api: MANAGEMENT_API.map(|at| at.parse().unwrap()).into(),
        pods: vec!["10.244.0.0/24".parse().unwrap()],
        services: logging_services(),
    };
    let manifests = network_policies(validated, record, &management);
    manifests.into_iter().map(|manifest| serde_json::from_value(manifest.body).unwrap()).collect()
}

/// Holds both kinds of plugin to `table` and to [`ALWAYS`], with `change` made to the tenant `one`.
fn check(change: impl Fn(&mut ValidatedCluster, &mut Record), table: &str) {
    let mut one = validated(json!({}));
    let mut two = validated(json!({}));
    two.id = ClusterId::new("clusters", "two");
    let mut record = settled(&one);
    let others = policies(&two, &record);
    change(&mut one, &mut record);
    let policies = [policies(&one, &record), others].concat();

    let sources = "etcd kube-apiserver kube-controller-manager kube-scheduler tunnel vm importer";
    let never = sources.split(' ').map(|source| {
        format!("one/{source} x management-api 6443\none/{source} x management-api6 6443\n")
    });
    hold(&policies, &[ALWAYS, &never.collect::<String>(), table].concat());
}

fn hold(policies: &[NetworkPolicy], rows: &str) {
    for row in rows.lines().filter(|row| !row.trim().is_empty()) {
        let [from, verdict, to, port] = *row.split_whitespace().collect::<Vec<_>>() else {
            panic!("malformed: {row}");
        };
        let (number, protocol) = port.split_once('/').unwrap_or((port, "TCP"));
        for blocks_match_pods in [false, true] {
            let plugin = Plugin { policies, blocks_match_pods };
            let passes = plugin.passes(&host(from), &host(to), (protocol, number.parse().unwrap()));
            assert_eq!(passes, verdict == ">", "{row} (blocks match pods: {blocks_match_pods})");
        }
    }
}

fn by_route(validated: &mut ValidatedCluster) {
    validated.publishing.api = Strategy::Route { hostname: None };
    validated.publishing.tunnel = Some(Strategy::Route { hostname: None });
}

#[test]
fn behind_a_load_balancer() {
    let table = "
        internet   > one/kube-apiserver 6443
        internet   > one/tunnel 8091
        one/vm     > one/kube-apiserver 6443
        one/vm     > one/tunnel 8091
        two/vm     x one/kube-apiserver 6443
        two/vm     x one/tunnel 8091
        one/vm     x other 80
        one/tunnel x internet 443
        one/kube-apiserver x internet 443";
    check(|_, _| (), table);
}

#[test]
fn behind_hangars_router() {
    let table = "
        internet          x one/kube-apiserver 6443
        internet          x one/tunnel 8091
        two/vm            x one/kube-apiserver 6443
        two/vm            x one/tunnel 8091
        other/router      x one/kube-apiserver 6443
        hangar/admission  x one/kube-apiserver 6443
        openshift-ingress x one/kube-apiserver 6443";
    check(|validated, _| by_route(validated), table);
}

#[test]
fn behind_openshifts_router_on_the_management_apis_hosts() {
    let table = "
        openshift-ingress > one/kube-apiserver 6443
        openshift-ingress > one/tunnel 8091
        one/vm            > openshift-ingress 443
        one/vm            > management-api 443
        one/vm            x management-api 10250
        openshift-ingress x one/etcd 2379
        two/vm            x one/kube-apiserver 6443";
    let change = |validated: &mut ValidatedCluster, record: &mut Record| {
        by_route(validated);
        validated.operator_config.publishing.has_openshift_routes = true;
        record.endpoint = Some(Endpoint { host: "api.apps.test".into(), port: 443 });
    };
    check(change, table);
}

#[test]
fn what_the_spec_names_is_reached_by_the_pod_that_dials_it() {
    let table = "
        one/kube-apiserver > internet 2379
        one/kube-apiserver > internet 443
        one/kube-apiserver > internet 6443
        one/tunnel         > logging 9000
        one/tunnel         x internet 443
        one/kube-apiserver x metadata 443
        one/tunnel         x other 9000
        one/kube-apiserver x logging 9000
        one/kube-apiserver x two/etcd 2379";
    let change = |validated: &mut ValidatedCluster, record: &mut Record| {
        let endpoint = "https://etcd.test:2379".into();
        let client = record.leaves.admin.clone();
        validated.inputs.unmanaged_etcd =
            Some(UnmanagedEtcd { endpoint, ca: String::new(), client });
        let authority = "audit.logging.svc:443".into();
        validated.inputs.audit_webhook =
            Some(AuditWebhook { kubeconfig: String::new(), authority });
        let issuer = json!({
            "issuerURL": "https://login.test",
            "discoveryURL": "https://10.0.0.5:6443/.well-known/openid-configuration",
            "audiences": ["kubernetes"],
        });
        let provider = json!({ "name": "login", "issuer": issuer, "claimMappings": { "username": { "claim": "sub" } } });
        validated.inputs.oidc = vec![(serde_json::from_value(provider).unwrap(), None)];
    };
    check(change, table);
}

#[test]
fn a_service_with_no_selector_opens_nothing() {
    let metadata = json!({ "namespace": "default", "name": "kubernetes" });
    let service = json!({ "metadata": metadata, "spec": { "ports": [{ "port": 443 }] } });
    assert_eq!(Backend::of(serde_json::from_value(service).unwrap()), None);
}

#[test]
fn a_services_name_opens_one_port_of_its_pods() {
    for (authority, open) in [
        ("audit.logging.svc:443", Some(9000)),
        ("audit.logging.svc.cluster.local.:444", Some(8443)),
        ("pod-0.headless.logging.svc:443", Some(443)),
        ("audit.logging.svc:9000", None),
        ("missing.logging.svc:443", None),
    ] {
        let rows = [443, 444, 8443, 9000, 9001].map(|port| {
            let verdict = if open == Some(port) { ">" } else { "x" };
            format!(
                "one/tunnel {verdict} logging {port}
                 one/tunnel x logging/database {port}
                 one/tunnel x internet {port}\n"
            )
        });
        let change = |validated: &mut ValidatedCluster, _: &mut Record| {
            let kubeconfig = String::new();
            let authority = authority.into();
            validated.inputs.audit_webhook = Some(AuditWebhook { kubeconfig, authority });
        };
        check(change, &rows.concat());
    }
}

/// The clusters `red` and `blue` share a namespace. The control plane of `red` is `one`.
#[test]
fn vms_on_an_infrastructure_cluster_are_kept_apart() {
    let closed = ["10.244.0.0/24", "10.9.0.0/16"].map(|range| range.parse().unwrap());
    let specs = [
        external_vm_policy(&ClusterId::new("clusters", "one"), "red", &closed),
        external_vm_ingress_policy("red", &[("UDP", 30001)]),
        // The ranges of pods are not always known.
        external_vm_policy(&ClusterId::new("clusters", "two"), "blue", &[]),
    ];
    let policies = specs.map(|spec| NetworkPolicy {
        metadata: crate::manifest::named("vms", "policy"),
        spec: Some(spec),
    });
    let table = "
        red      > red 8472/UDP
        red      > dns 53/UDP
        red      > internet 6443
        red      > one/kube-apiserver 6443
        red      > one/tunnel 8091
        red      > hangar/router 8443
        internet > red 30001/UDP
        internet x red 30001
        internet x blue 30001/UDP
        blue     x red 8472/UDP
        red      x blue 10250
        other    x red 22
        red      x other 80
        red      x two/kube-apiserver 6443
        red      x storage 3260
        blue     x metadata 80";
    hold(&policies, table);
}

#[test]
fn an_admin_can_close_more() {
    check(|_, _| (), "one/vm > storage 3260");
    let deny = |validated: &mut ValidatedCluster, _: &mut Record| {
        validated.operator_config.isolation.denied = vec!["10.9.0.0/16".parse().unwrap()];
    };
    check(deny, "one/vm x storage 3260\none/importer x storage 3260");
}

#[test]
fn workers_are_open_only_on_the_node_ports_that_are_published() {
    let service = |kind, protocol, target| {
        let spec = json!({
            "type": kind,
            "selector": { "hangar.dev/mark": "m" },
            "ports": [{ "protocol": protocol, "port": 443, "targetPort": target }],
        });
        let service: k8s_openapi::api::core::v1::Service =
            serde_json::from_value(json!({ "spec": spec })).unwrap();
        (format!("service-{target}"), service.into())
    };
    let services = [service("LoadBalancer", "UDP", 30001), service("ClusterIP", "TCP", 30002)];
    let observed = crate::strategy::Published { services: services.into(), ..Default::default() };
    let validated = validated(json!({}));
    let mut policies = policies(&validated, &settled(&validated));
    policies.push(
        serde_json::from_value(workload_ingress_policy(&validated, &observed).unwrap().body)
            .unwrap(),
    );
    let plugin = Plugin { policies: &policies, blocks_match_pods: true };
    for (from, port, passes) in [
        ("internet", ("UDP", 30001), true),
        ("internet", ("TCP", 30001), false),
        ("hangar/router", ("TCP", 30002), true),
        ("internet", ("TCP", 30002), false),
        ("hangar/router", ("TCP", 10250), false),
    ] {
        assert_eq!(plugin.passes(&host(from), &host("one/vm"), port), passes, "{from} {port:?}");
    }
}

#[test]
fn what_cannot_be_bounded_stays_closed() {
    let mut validated = validated(json!({}));
    let record = settled(&validated);
    let leads_out = |manifest: &Manifest| manifest.name.ends_with("-out");
    assert!(!network_policies(&validated, &record, &Management::default()).iter().any(leads_out));

    validated.operator_config.isolation.denied =
        ["0.0.0.0/0", "::/0"].map(|all| all.parse().unwrap()).into();
    let plugin = Plugin { policies: &policies(&validated, &record), blocks_match_pods: true };
    assert!(!plugin.passes(&host("one/vm"), &host("internet"), ("TCP", 443)));
}

/// A component that is added without a policy would be cut off wherever policies are enforced.
#[test]
fn every_workload_has_a_policy_that_selects_its_pods() {
    let validated = validated(json!({}));
    let record = settled(&validated);
    let policies = policies(&validated, &record);
    for (component, workload) in ControlPlane::new(&validated, &record).unwrap().workloads {
        let labels = workload.body["spec"]["template"]["metadata"]["labels"].clone();
        let mut pod = host("one/stray");
        pod.pod.as_mut().unwrap().labels = serde_json::from_value(labels).unwrap();
        let plugin = Plugin { policies: &policies, blocks_match_pods: false };
        assert!(plugin.passes(&pod, &host("dns"), ("UDP", 53)), "{component}");
    }
}
