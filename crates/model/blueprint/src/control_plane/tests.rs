use jiff::SignedDuration;
use serde_json::{Value, json};

use super::*;
use crate::{
    inputs::NamedCertificate,
    record::Progress,
    samples::{NOW, endpoint as at, settled, validated},
};

/// The components whose pods would be replaced on going from one plane to the other.
fn restarted(
    before: (&ValidatedCluster, &Record),
    after: (&ValidatedCluster, &Record),
) -> Vec<Component> {
    let [before, after] = [before, after].map(|(d, r)| ControlPlane::new(d, r).unwrap().workloads);
    let template = |manifest: &Manifest| manifest.body["spec"]["template"].clone();
    let changed = before.iter().zip(&after).filter(|(a, b)| template(&a.1) != template(&b.1));
    changed.map(|((component, _), _)| *component).collect()
}

fn kinds(validated: &ValidatedCluster, kind: &str) -> Vec<Value> {
    let plane = ControlPlane::new(validated, &settled(validated)).unwrap();
    let all = plane.supporting.into_iter().chain(plane.workloads.into_iter().map(|(_, m)| m));
    all.filter(|manifest| manifest.resource.kind == kind).map(|manifest| manifest.body).collect()
}

#[test]
fn renewing_certificates_closing_the_bootstrap_and_upgrading_hangar_restart_only_the_tunnel() {
    let before = validated(json!({}));
    let mut after = validated(json!({}));
    after.operator_config.agent_image = "hangar.test/hangar:2".into();
    let mut young = settled(&before);
    young.etcd_bootstrapped = false;
    let observed = Progress { etcd_has_quorum: true, ..Progress::default() };
    let old =
        young.advanced(&after, &observed, NOW + SignedDuration::from_hours(300 * 24)).unwrap();
    assert!(old.etcd_bootstrapped && old.leaves.etcd_member != young.leaves.etcd_member);
    assert_eq!(restarted((&before, &young), (&after, &old)), [Component::Tunnel]);
    assert_eq!(restarted((&before, &young), (&before, &old)), []);
}

#[test]
fn an_api_server_setting_restarts_only_the_api_server() {
    let before = validated(json!({}));
    let record = settled(&before);
    for change in [
        json!({ "kubeAPIServerDNSName": "api.example.com" }),
        json!({ "configuration": { "apiServer": { "audit": { "profile": "AllRequestBodies" } } } }),
        json!({ "configuration": { "apiServer": { "tlsSecurityProfile": { "type": "Modern" } } } }),
    ] {
        let changed = restarted((&before, &record), (&validated(change.clone()), &record));
        assert_eq!(changed, [Component::ApiServer], "{change}");
    }
}

#[test]
fn a_recovery_runs_the_survivor_alone_and_then_lists_only_those_that_can_join() {
    let mut validated = validated(json!({ "controllerAvailabilityPolicy": "HighlyAvailable" }));
    let mut stage = |members| {
        validated.maintenance.recovery =
            Some(crate::maintenance::Recovery { survivor: 2, members });
        let set = kinds(&validated, "StatefulSet").remove(0)["spec"].take();
        let args = set["template"]["spec"]["containers"][0]["args"].to_string();
        let listed = json!(kinds(&validated, "ConfigMap")).to_string();
        let peers = ["etcd-0=", "etcd-1=", "etcd-2="].map(|peer| listed.contains(peer));
        json!([set["ordinals"]["start"], set["replicas"], peers, args.contains("0.0.0.0:2379")])
    };
    assert_eq!(stage(0), json!([2, 1, [false, false, true], false]));
    assert_eq!(stage(1), json!([2, 1, [false, false, true], true]));
    assert_eq!(stage(2), json!([1, 2, [false, true, true], true]));
    assert_eq!(stage(3), json!([null, 3, [true, true, true], true]));
}

#[test]
fn api_servers_restart_together_only_as_a_restore_switches_the_data() {
    use crate::maintenance::{Recovery, Rejoin, Restored};

    let mut validated = validated(json!({ "controllerAvailabilityPolicy": "HighlyAvailable" }));
    let rejoin = Some(Rejoin::of_snapshot(&validated, crate::samples::NOW));
    validated.maintenance.restored = Some(Restored { rejoin, ..Restored::default() });
    for (members, together) in [(1, 3), (2, 1)] {
        validated.maintenance.recovery = Some(Recovery { survivor: 0, members });
        for deployment in kinds(&validated, "Deployment") {
            let is_api = deployment["metadata"]["name"] == "kube-apiserver";
            let pace = &deployment["spec"]["strategy"]["rollingUpdate"];
            assert_eq!(pace["maxUnavailable"], if is_api { together } else { 1 });
        }
    }
}

#[test]
fn etcd_checks_for_corruption_with_the_flags_of_its_version() {
    let mut validated = validated(json!({}));
    for (tag, is_experimental) in [("3.5.16-0", true), ("3.6.4-0", false), ("v3.7.1", false)] {
        validated.control_plane_release.spec.images.etcd = format!("registry.k8s.io/etcd:{tag}");
        let set = kinds(&validated, "StatefulSet").remove(0).to_string();
        let flags = ["--experimental-initial-corrupt-check", "--feature-gates=InitialCorruptCheck"];
        assert_eq!(flags.map(|flag| set.contains(flag)), [is_experimental, !is_experimental]);
    }
}

#[test]
fn a_domain_goes_into_certificates_and_restarts_nothing() {
    let before = validated(json!({}));
    let after = validated(json!({ "dns": { "baseDomain": "example.com" } }));
    let old = settled(&before);
    let new = old.advanced(&after, &Progress::default(), NOW).unwrap();
    assert!(new.leaves.api_server.names().unwrap().contains(&"api.one.example.com".into()));
    let wildcard = new.leaves.ingress.as_ref().unwrap().names().unwrap();
    assert!(wildcard.contains(&"*.apps.one.example.com".into()));
    assert_eq!(new.advanced(&after, &Progress::default(), NOW).unwrap(), new);
    assert_eq!(restarted((&before, &old), (&after, &new)), []);
}

#[test]
fn only_replicated_components_have_disruption_budgets() {
    assert_eq!(kinds(&validated(json!({})), "PodDisruptionBudget").len(), 0);
    let replicated = validated(json!({ "controllerAvailabilityPolicy": "HighlyAvailable" }));
    assert_eq!(kinds(&replicated, "PodDisruptionBudget").len(), 5);
    assert_eq!(kinds(&replicated, "StatefulSet")[0]["spec"]["replicas"], 3);
}

#[test]
fn openshift_is_left_to_choose_user_ids() {
    let mut validated = validated(json!({}));
    validated.operator_config.assigns_user_ids = true;
    let pod = &kinds(&validated, "StatefulSet")[0]["spec"]["template"]["spec"];
    let expected = json!({ "runAsNonRoot": true, "fsGroupChangePolicy": "OnRootMismatch" });
    assert_eq!(pod["securityContext"], expected);
}

#[test]
fn only_the_admins_mirrors_reach_the_management_cluster_and_only_the_tenants_its_workers() {
    let mirrors = |mirror: &str| {
        json!(
            ["registry.k8s.io", "hangar.test"]
                .map(|it| json!({ "source": it, "mirrors": [mirror] }))
        )
    };
    let mut validated = validated(json!({ "imageContentSources": mirrors("tenant.test") }));
    validated.operator_config.agent_image = "hangar.test/hangar:1".into();
    validated.operator_config.control_plane_mirrors =
        serde_json::from_value(mirrors("admin.test")).unwrap();
    validated.maintenance.recovery = Some(crate::maintenance::Recovery { survivor: 0, members: 0 });
    let registries = |pods: Vec<Value>| {
        let containers = pods.iter().flat_map(|pod| [&pod["initContainers"], &pod["containers"]]);
        let images = containers.filter_map(Value::as_array).flatten().map(|it| &it["image"]);
        Vec::from_iter(images.map(|it| it.as_str().unwrap().split('/').next().unwrap().to_owned()))
    };
    let pod_of = |owner: &Value| owner["spec"]["template"]["spec"].clone();

    let load = restore::Load {
        request: "a",
        order: String::new(),
        url: "https://s3.test".parse().unwrap(),
        revision: None,
        knows_live_data: true,
        is_member_running: true,
    };
    let job =
        json!(restore::RestoreJob::new(&validated, load, &Default::default(), NOW).unwrap().job);
    let workloads = [kinds(&validated, "StatefulSet"), kinds(&validated, "Deployment"), vec![job]];
    assert_eq!(registries(workloads.iter().flatten().map(pod_of).collect()), ["admin.test"; 8]);

    let on_worker = crate::add_ons::restart::pod(&validated, "node", "a").body["spec"].take();
    assert_eq!(registries(vec![on_worker]), ["tenant.test"]);
}

#[test]
fn a_users_certificate_may_not_cover_the_name_that_workers_use() {
    let mut validated = validated(json!({}));
    let credential = settled(&validated).leaves.admin;
    validated.inputs.named_certificates =
        vec![NamedCertificate { names: vec!["*.example.com".into()], credential }];
    assert!(validated.check_named_certificates(Some(&at("lb.example.com"))).is_err());
    assert!(validated.check_named_certificates(Some(&at("a.lb.example.com"))).is_ok());
}
