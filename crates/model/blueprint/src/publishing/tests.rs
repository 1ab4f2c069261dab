mod workloads;

use hangar_crds::{hosted_cluster::Endpoint, names::ClusterId};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, json};

use super::*;
use crate::{
    record::Record,
    samples::{NOW, endpoint, settled, validated},
    strategy::{
        HostnamePattern, Names, Published, Publishing, RouteState, ServiceState, ServiceType,
        Settings, Strategy,
    },
    validated::ValidatedCluster,
};

/// A management cluster, and a spec to publish on it.
struct Case {
    validated: ValidatedCluster,
    observed: Published,
}

fn load_balancer(hosts: &[&str], port: i32, node_port: i32) -> ServiceState {
    ServiceState {
        kind: ServiceType::LoadBalancer,
        cluster_ip: "10.96.0.9".parse().ok(),
        load_balancer: hosts.iter().map(|&host| host.into()).collect(),
        port,
        node_port: Some(node_port),
        created: NOW,
        ..ServiceState::default()
    }
}

fn route(hostname: &str) -> Value {
    json!({ "type": "Route", "route": { "hostname": hostname } })
}

fn plain(kind: &str) -> Value {
    json!({ "type": kind })
}

impl Case {
    /// Null leaves an entry out.
    fn new(api: Value, tunnel: Value) -> Self {
        let entries = [("APIServer", api), ("Konnectivity", tunnel)].into_iter();
        let services: Value = (entries.filter(|(_, how)| !how.is_null()))
            .map(|(service, how)| json!({ "service": service, "servicePublishingStrategy": how }))
            .collect();
        let mut validated = validated(json!({}));
        validated.cluster.spec.services = serde_json::from_value(services).unwrap();
        let observed = Published {
            services: [
                (API.into(), load_balancer(&["lb.test", "192.0.2.1"], 6443, 30001)),
                (TUNNEL.into(), load_balancer(&["192.0.2.2"], 8091, 30002)),
            ]
            .into(),
            router: Some(load_balancer(&["192.0.2.3"], 443, 30003)),
            node_address: Some("2001:db8::4".into()),
            seen_at: NOW,
            ..Published::default()
        };
        Self { validated, observed }
    }

    fn omitted() -> Self {
        Self::new(Value::Null, Value::Null)
    }

    fn with(mut self, change: impl FnOnce(&mut Settings, &mut Published)) -> Self {
        change(&mut self.validated.operator_config.publishing, &mut self.observed);
        self
    }

    fn router_pending_for(self, minutes: i64) -> Self {
        self.with(|_, observed| {
            observed.router = Some(load_balancer(&[], 443, 30003));
            observed.seen_at = NOW + SignedDuration::from_mins(minutes);
        })
    }

    fn on_openshift(self) -> Self {
        let admitted = |host: &str| RouteState::Admitted {
            host: host.into(),
            router: Some("router.apps.test".into()),
        };
        self.with(|settings, observed| {
            settings.has_openshift_routes = true;
            observed.router = Some(ServiceState::default());
            observed.routes =
                [(API.into(), admitted("api.apps.test")), (TUNNEL.into(), admitted("t.internal"))]
                    .into();
        })
    }

    fn with_domain(self) -> Self {
        self.with(|settings, _| settings.domain = Some("hosted.test".into()))
    }

    fn filtered(mut self) -> Self {
        self.validated.network.allowed_clients = vec!["10.0.0.0/8".parse().unwrap()];
        self
    }

    fn choose(mut self, chosen: Option<&Strategy>) -> Result<Self, String> {
        let ValidatedCluster { cluster, network, operator_config, .. } = &self.validated;
        let choice = Publishing::choose(
            cluster,
            network,
            &operator_config.publishing,
            &self.observed,
            chosen,
        );
        self.validated.publishing = choice.map_err(|problems| problems.to_string())?;
        Ok(self)
    }

    /// The two endpoints, or what is awaited or refused.
    fn outcome(self) -> String {
        let found = |case: Self| Endpoints::find(&case.validated, &case.observed, None);
        let show = |at: Result<Endpoint, Wait>| {
            at.map_or_else(|wait| format!("{wait:?}"), |at| at.authority())
        };
        self.choose(None)
            .map(found)
            .map_or_else(|refusal| refusal, |at| format!("{} {}", show(at.api), show(at.tunnel)))
    }
}

#[test]
fn each_strategy_gives_its_endpoints() {
    let named = json!({ "type": "LoadBalancer", "loadBalancer": { "hostname": "API.test" } });
    let nodes = json!({ "type": "NodePort", "nodePort": { "address": "fd00::7" } });
    let balancer = plain("LoadBalancer");
    let routed = plain("Route");
    let none = Value::Null;
    let case = |api: &Value, tunnel: &Value| Case::new(api.clone(), tunnel.clone());
    for (case, expected) in [
        (case(&balancer, &none), "lb.test:6443 lb.test:8091"),
        (case(&named, &none), "api.test:6443 api.test:8091"),
        (case(&named, &named), "api.test:6443 api.test:8091"),
        (case(&balancer, &balancer), "lb.test:6443 192.0.2.2:8091"),
        (case(&balancer, &nodes), "lb.test:6443 [fd00::7]:30002"),
        (case(&nodes, &none), "[fd00::7]:30001 [fd00::7]:30002"),
        (case(&balancer, &routed), "lb.test:6443 192.0.2.3:443"),
        (case(&balancer, &route("t.test")), "lb.test:6443 t.test:443"),
        (case(&route("api.test"), &none), "api.test:443 192.0.2.3:443"),
        (case(&routed, &none).with_domain(), "clusters-one.hosted.test:443 192.0.2.3:443"),
        (case(&routed, &routed).on_openshift(), "api.apps.test:443 router.apps.test:443"),
        (case(&nodes, &routed).router_pending_for(0), "[fd00::7]:30001 [fd00::7]:30003"),
        (case(&balancer, &routed).router_pending_for(0), "lb.test:6443 Router"),
        (case(&balancer, &routed).router_pending_for(5), "lb.test:6443 [2001:db8::4]:30003"),
        (case(&route("api.test"), &none).router_pending_for(0), "Router Router"),
    ] {
        assert_eq!(case.outcome(), expected);
    }
}

#[test]
fn without_services_the_choice_fits_the_management_cluster() {
    let on_nodes = |_: &mut Settings, observed: &mut Published| {
        observed.router =
            Some(ServiceState { kind: ServiceType::NodePort, ..load_balancer(&[], 443, 30003) });
    };
    let balanced = "lb.test:6443 lb.test:8091";
    let node_ports = "[2001:db8::4]:30001 [2001:db8::4]:30002";
    for (case, expected) in [
        (Case::omitted(), balanced),
        (Case::omitted().with(|_, observed| observed.router = None).with_domain(), balanced),
        (Case::omitted().router_pending_for(4), balanced),
        (Case::omitted().router_pending_for(5), node_ports),
        (Case::omitted().router_pending_for(5).with_domain(), node_ports),
        (Case::omitted().with(on_nodes), node_ports),
        (Case::omitted().with(on_nodes).filtered(), balanced),
        (Case::omitted().with_domain(), "clusters-one.hosted.test:443 192.0.2.3:443"),
        (
            Case::omitted().with_domain().with(on_nodes),
            "clusters-one.hosted.test:30003 [2001:db8::4]:30003",
        ),
        (Case::omitted().on_openshift(), "api.apps.test:443 router.apps.test:443"),
    ] {
        assert_eq!(case.outcome(), expected);
    }
    let waiting = Case::omitted().router_pending_for(4).choose(None).unwrap();
    assert_eq!(
        waiting.validated.publishing.reconsider_at,
        Some(NOW + SignedDuration::from_mins(5))
    );
}

#[test]
fn what_was_chosen_outlives_a_change_of_the_installation() {
    let first = Strategy::Route { hostname: Some("clusters-one.old.test".into()) };
    for case in [Case::omitted(), Case::new(plain("Route"), Value::Null).with_domain()] {
        assert_eq!(case.choose(Some(&first)).unwrap().validated.publishing.api, first);
    }
}

#[test]
fn a_filter_that_is_added_later_is_refused_on_the_node_port_that_hangar_chose() {
    let chosen = Strategy::NodePort { address: "192.0.2.7".into(), port: None };
    let refusal = Case::omitted().filtered().choose(Some(&chosen)).err().unwrap();
    assert!(
        refusal.contains("allowedCIDRBlocks: cannot be enforced on the node port"),
        "{refusal}"
    );
}

#[test]
fn the_endpoint_moves_only_when_the_load_balancer_has_lost_it() {
    let Case { validated, observed } = Case::omitted();
    let after = |last| {
        let mut record: Record = settled(&validated);
        record.endpoint = Some(endpoint(last));
        Endpoints::find(&validated, &observed, Some(&record)).api.unwrap().host
    };
    assert_eq!([after("192.0.2.1"), after("192.0.2.9")], ["192.0.2.1", "lb.test"]);
}

#[test]
fn what_cannot_work_here_is_refused_at_its_field() {
    let api = |hostname| Case::new(route(hostname), Value::Null);
    let no_router = |_: &mut Settings, observed: &mut Published| observed.router = None;
    let limited = |settings: &mut Settings, _: &mut Published| {
        settings.allowed_hostnames = vec!["*.{namespace}.example.com".parse().unwrap()];
    };
    let held_by = |name| {
        move |_: &mut Settings, observed: &mut Published| {
            observed.holders.insert("api.test".into(), ClusterId::new("clusters", name));
        }
    };
    for (case, expected) in [
        (
            api("api.test").with(no_router),
            "services[0].servicePublishingStrategy.type: Route needs",
        ),
        (Case::new(plain("LoadBalancer"), plain("Route")).with(no_router), "services[1]"),
        (Case::new(plain("Route"), Value::Null), "route.hostname: is missing"),
        (api("api.test").filtered(), "allowedCIDRBlocks: cannot be enforced by a router"),
        (api("api.test").filtered().on_openshift(), "cannot be enforced on an OpenShift Route"),
        (api("tunnel.x.Hangar.Internal"), "is under hangar.internal"),
        (api("API.test").with(held_by("two")), "api.test belongs to a cluster that claimed it"),
        (api("api.test").with(held_by("one")), "api.test:443"),
        (api("api.others.example.com").with(limited), "use *.clusters.example.com"),
        (api("evilclusters.example.com").with(limited), "is not allowed"),
        (api("a.b.clusters.example.com").with(limited), "a.b.clusters.example.com:443"),
        (Case::omitted().with_domain().with(limited), "clusters-one.hosted.test:443"),
    ] {
        let outcome = case.outcome();
        assert!(outcome.contains(expected) && !outcome.contains("; "), "{expected}: {outcome}");
    }
    for pattern in ["", "*", "a.*.test", "{cluster}.test", "a..test"] {
        assert!(pattern.parse::<HostnamePattern>().is_err(), "{pattern}");
    }
}

#[test]
fn every_way_to_a_filtered_api_through_the_router_is_filtered() {
    let mut case = Case::new(route("api.test"), Value::Null).filtered();
    case.observed.router.as_mut().unwrap().keeps_client_addresses = true;
    case.validated.cluster.spec.kube_api_server_dns_name = Some("public.test".into());
    let Case { validated, observed } = case.choose(None).unwrap();
    let record = settled(&validated);
    let ways = claims(&validated, &record, &observed).into_iter().map(|claim| {
        let to = claim.destination.unwrap();
        let name = claim.hostname.replace(&record.mark, "MARK");
        format!("{name} {} {:?} {}", to.backend, to.allowed_clients, to.is_enveloped)
    });
    let expected = [
        "api.test 10.96.0.9:6443 [10.0.0.0/8] false",
        "public.test 10.96.0.9:6443 [10.0.0.0/8] false",
        "api.MARK.hangar.internal 10.96.0.9:6443 [10.0.0.0/8] true",
        "tunnel.MARK.hangar.internal 10.96.0.9:8091 [] false",
    ];
    assert_eq!(ways.collect::<Vec<_>>(), expected);
}

#[test]
fn the_router_is_no_way_around_a_load_balancers_filter() {
    let named = json!({ "type": "LoadBalancer", "loadBalancer": { "hostname": "api.test" } });
    let Case { validated, observed } =
        Case::new(named, Value::Null).filtered().choose(None).unwrap();
    let claims = claims(&validated, &settled(&validated), &observed);
    assert!(matches!(&*claims, [Claim { destination: None, .. }]), "{claims:?}");
    assert_eq!(
        services(&validated)[0].body["spec"]["loadBalancerSourceRanges"],
        json!(["10.0.0.0/8"])
    );
}

#[test]
fn only_a_local_policy_behind_no_proxy_keeps_client_addresses() {
    for (policy, ingress, expected) in [
        ("Local", json!({ "ip": "192.0.2.1", "ipMode": "VIP" }), true),
        ("Local", json!({ "ip": "192.0.2.1", "ipMode": "Proxy" }), false),
        ("Local", json!({ "hostname": "lb.test" }), false),
        ("Cluster", json!({ "ip": "192.0.2.1" }), false),
    ] {
        let service: Service = serde_json::from_value(json!({
            "spec": { "externalTrafficPolicy": policy },
            "status": { "loadBalancer": { "ingress": [ingress] } },
        }))
        .unwrap();
        assert_eq!(ServiceState::from(service).keeps_client_addresses, expected, "{ingress}");
    }
}
