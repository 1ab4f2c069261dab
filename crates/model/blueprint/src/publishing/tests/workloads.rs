//! VIPs, and the names that `spec.dns` gives.

use super::*;
use crate::record::Progress;

const WILDCARD: &str = "*.apps.one.example.com";

impl Case {
    fn on(mut self, platform: Value) -> Self {
        self.validated.cluster.spec.platform = serde_json::from_value(platform).unwrap();
        self.validated.cluster.spec.dns =
            serde_json::from_value(json!({ "baseDomain": "Example.com" })).unwrap();
        self
    }

    fn with_vips(self, kind: &str) -> Self {
        let agent = json!({
            "agentNamespace": "hosts",
            "apiVIP": "192.0.2.50",
            "ingressVIP": "192.0.2.51",
            "loadBalancer": { "type": kind },
        });
        self.on(json!({ "type": "Agent", "agent": agent }))
    }

    fn passing_through(self) -> Self {
        self.on(json!({ "type": "KubeVirt", "kubevirt": { "baseDomainPassthrough": true } }))
    }

    fn beside(self, held: &str) -> Self {
        self.with(|_, observed| {
            drop(observed.holders.insert(held.into(), ClusterId::new("other", "two")))
        })
    }

    fn record(&self) -> Record {
        let names = Names::find(&self.validated, &self.observed, None);
        settled(&self.validated)
            .advanced(&self.validated, &Progress { names, ..Progress::default() }, NOW)
            .unwrap()
    }

    fn listed(self) -> Vec<String> {
        let case = self.choose(None).unwrap();
        let text = |listing: Listing| {
            format!("{} {}", listing.hostname, listing.target.unwrap_or_default())
        };
        let listed = dns_records(&case.validated, &case.record(), &case.observed).into_iter();
        listed.map(|listing| listing.map_or_else(|refusal| refusal, text)).collect()
    }

    fn api_service(self) -> Value {
        services(&self.choose(None).unwrap().validated).remove(0).body["spec"].clone()
    }
}

#[test]
fn an_api_vip_is_asked_for_and_no_other_address_will_do() {
    let case = || Case::omitted().with_domain().with_vips("ClusterManaged");
    assert_eq!(case().api_service()["loadBalancerIP"], "192.0.2.50");
    assert_eq!(case().outcome(), "Vip(192.0.2.50) Vip(192.0.2.50)");
    let given = load_balancer(&["lb.test", "192.0.2.50"], 6443, 30001);
    let case = case().with(|_, observed| drop(observed.services.insert(API.into(), given)));
    assert_eq!(case.outcome(), "192.0.2.50:6443 192.0.2.50:8091");

    let routed = Case::new(route("api.test"), Value::Null).with_vips("ClusterManaged");
    assert!(
        routed.outcome().contains("agent.apiVIP: needs an API that is published by LoadBalancer")
    );
}

#[test]
fn an_admin_limits_the_addresses_that_are_asked_of_the_load_balancer() {
    let outcome = |kind, range: &str| {
        let case = Case::omitted().with_vips(kind);
        case.with(|settings, _| settings.allowed_vips = vec![range.parse().unwrap()]).outcome()
    };
    assert_eq!(outcome("ClusterManaged", "192.0.2.48/28"), "Vip(192.0.2.50) Vip(192.0.2.50)");
    assert!(outcome("ClusterManaged", "192.0.2.0/28").contains("with an address in 192.0.2.0/28"));
    assert_eq!(outcome("UserManaged", "192.0.2.0/28"), "192.0.2.50:6443 192.0.2.50:8091");
}

#[test]
fn the_sites_balancer_is_told_of_node_ports_and_workers() {
    let case = || Case::omitted().with_vips("UserManaged");
    let service = case().api_service();
    assert_eq!((&service["type"], &service["loadBalancerIP"]), (&json!("NodePort"), &Value::Null));
    assert_eq!(case().outcome(), "192.0.2.50:6443 192.0.2.50:8091");

    let ports = json!([{ "port": 6443, "nodePort": 30001 }, { "port": 8091, "nodePort": 30002 }]);
    let service: Service = serde_json::from_value(json!({ "spec": { "ports": ports } })).unwrap();
    let Case { validated, mut observed } = case();
    observed.services.insert(API.into(), service.into());
    observed.node_addresses = vec!["10.0.0.1".into(), "fd00::2".into()];
    let listed =
        frontends(&validated, &observed, &["192.0.2.9".parse().unwrap()]).unwrap().frontends;
    let rows = listed
        .into_iter()
        .map(|f| format!("{} {}:{} {}", f.name, f.address.unwrap(), f.port, f.backends.join(" ")));
    let expected = [
        "api 192.0.2.50:6443 10.0.0.1:30001 [fd00::2]:30001",
        "tunnel 192.0.2.50:8091 10.0.0.1:30002 [fd00::2]:30002",
        "http 192.0.2.51:80 192.0.2.9:80",
        "https 192.0.2.51:443 192.0.2.9:443",
    ];
    assert_eq!(Vec::from_iter(rows), expected);
    assert_eq!(
        frontends(&Case::omitted().with_vips("ClusterManaged").validated, &observed, &[]),
        None
    );
}

#[test]
fn each_name_leads_to_an_address_where_there_is_one_and_never_to_itself() {
    let own_name = json!({ "type": "NodePort", "nodePort": { "address": "api.one.example.com" } });
    for (case, api, apps) in [
        (Case::omitted().with_vips("UserManaged"), "192.0.2.50", "192.0.2.51"),
        (Case::omitted().passing_through(), "192.0.2.1", "192.0.2.3"),
        (
            Case::new(route("api.one.example.com"), Value::Null).passing_through(),
            "192.0.2.3",
            "192.0.2.3",
        ),
        (Case::new(own_name, Value::Null).passing_through(), "", "192.0.2.3"),
        (Case::omitted().on_openshift().passing_through(), "router.apps.test", ""),
    ] {
        assert_eq!(
            case.listed(),
            [format!("api.one.example.com {api}"), format!("{WILDCARD} {apps}")]
        );
    }
    assert_eq!(Case::omitted().on(json!({ "type": "None" })).listed().len(), 1);
}

#[test]
fn a_wildcard_takes_nothing_of_anothers_and_stops_no_cluster() {
    let case = || Case::omitted().passing_through();
    let shared = case().with(|settings, _| settings.domain = Some("apps.one.example.com".into()));
    for (case, refusal) in [
        (case().beside(WILDCARD), "belongs to a cluster"),
        (case().beside("a.b.apps.one.example.com"), "belongs to a cluster"),
        (case().beside("*.apps.x.apps.one.example.com"), "belongs to a cluster"),
        (shared, "covers the chart's publishing.domain"),
        (
            case().with(|settings, _| {
                settings.allowed_hostnames = vec!["api.{name}.example.com".parse().unwrap()]
            }),
            "is not allowed",
        ),
    ] {
        let case = case.choose(None).unwrap();
        let claimed = claims(&case.validated, &case.record(), &case.observed);
        assert!(claimed.iter().all(|claim| claim.hostname != WILDCARD));
        assert_eq!(case.record().names.unwrap().apps, None, "pods would reach another's ingress");
        assert!(case.listed()[1].starts_with(&format!("{WILDCARD} {refusal}")), "{refusal}");
    }
    assert_eq!(
        case().beside("myapps.one.example.com").listed()[1],
        format!("{WILDCARD} 192.0.2.3")
    );
}

#[test]
fn a_name_under_anothers_wildcard_is_refused_unless_it_is_held_already() {
    let name = "shop.apps.two.example.com";
    let case = || Case::new(route(name), Value::Null).beside("*.apps.two.example.com");
    assert!(case().outcome().contains("belongs to a cluster that claimed it first"));
    let holding = case().with(|_, observed| {
        drop(observed.holders.insert(name.into(), ClusterId::new("clusters", "one")))
    });
    assert_eq!(holding.outcome(), format!("{name}:443 192.0.2.3:443"));
}

#[test]
fn an_ingress_vip_that_is_a_workers_address_is_reported() {
    let case = Case::omitted().with_vips("ClusterManaged").choose(None).unwrap();
    let apps = dns_records(&case.validated, &case.record(), &case.observed).remove(1).unwrap();
    let wait =
        |worker: &str| apps.wait(&case.validated, &case.observed, &[worker.parse().unwrap()]);
    assert_eq!(wait("192.0.2.9"), None);
    assert!(wait("192.0.2.51").unwrap().ends_with("use a free ingressVIP"));
}
