//! The processes themselves. A test that stops one, or needs other CRDs, has its own server.

use anyhow::{Result, ensure};
use hangar_tests::{
    Object,
    manifests::{node_pool, object},
};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{Hosted, Management, Role, get, hangar, mentions, versions};

const DEFINITION: &str = "crd/hostedclusters.hypershift.openshift.io";

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        a_standby_takes_over_from_a_leader_that_is_terminated,
        controllers_stay_off_while_another_operator_owns_the_api,
        restarted_controllers_write_nothing_to_settled_objects,
        every_role_serves_health_and_metrics,
        logs_are_json_and_name_the_object,
    ]
}

fn a_standby_takes_over_from_a_leader_that_is_terminated() -> Result<()> {
    let management = Management::with_chart()?;
    let [mut leader, _pools] = management.run_controllers()?;
    let standby = Role::start(&management, "hostedcluster-controller", &[])?;
    standby.until_ready()?;
    let hosted = Hosted::named(&management.admin, "handover", "one")?;
    hosted.publish(json!({}))?;
    assert_eq!(standby.metric("hangar_leader"), Some(0));
    assert_eq!(
        standby.metric(r#"hangar_objects{controller="hostedcluster",kind="HostedCluster"}"#),
        None
    );

    assert_eq!(leader.terminate()?.code(), Some(0));
    let (lease, holder) = ("lease/hangar-hostedcluster-controller", "/spec/holderIdentity");
    ensure!(management.admin.get(lease)?.text(holder) != leader.pod, "the lease was not given up");
    management.admin.until(lease, "the standby", |lease| lease.text(holder) == standby.pod)?;
    hosted.reconcile()?;
    assert_eq!(standby.metric("hangar_leader"), Some(1));
    Ok(())
}

fn foreign_definition() -> Value {
    let schema = json!({ "openAPIV3Schema": { "type": "object" } });
    let spec = json!({
        "group": "hypershift.openshift.io",
        "names": { "kind": "HostedCluster", "plural": "hostedclusters" },
        "scope": "Namespaced",
        "versions": [{ "name": "v1beta1", "served": true, "storage": true, "schema": schema }],
    });
    let name = DEFINITION.trim_start_matches("crd/");
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, json!({ "spec": spec }))
}

fn controllers_stay_off_while_another_operator_owns_the_api() -> Result<()> {
    let management = Management::with_chart()?;
    let admin = &management.admin;
    admin.apply([foreign_definition()])?;
    admin.until_is(DEFINITION, "Established")?;
    let before = admin.list("crds")?;

    let controllers = management.start_controllers()?;
    let why = ["stays off", "hostedclusters.hypershift.openshift.io", "another operator"];
    for controller in &controllers {
        let is_own = |event: &Object| event.text("/involvedObject/name") == controller.pod;
        let event = admin.until("events", "an explanation", is_own)?;
        assert_eq!([event.text("/type"), event.text("/reason")], ["Warning", "ForeignDefinition"]);
        mentions(event.text("/message"), &why)?;
        mentions(&controller.log(), &why)?;
        controller.until_ready()?;
        assert_eq!(controller.metric("hangar_leader"), Some(0));
    }
    assert_eq!(admin.list("crds")?, before);

    admin.run(&format!("delete {DEFINITION} --wait=false"))?;
    management.until_led_by(&controllers)?;
    let definition = admin.get(DEFINITION)?;
    assert_eq!(definition.text("/metadata/labels/app.kubernetes.io~1managed-by"), "hangar");
    Hosted::named(admin, "inherited", "one")?.publish(json!({})).map(drop)
}

fn restarted_controllers_write_nothing_to_settled_objects() -> Result<()> {
    let management = Management::with_chart()?;
    let controllers = management.run_controllers()?;
    let hosted = Hosted::named(&management.admin, "restart", "one")?;
    hosted.publish(json!({}))?;
    hosted.run_etcd()?;
    hosted.reconcile()?;
    hosted.home.apply([node_pool("one", "one", json!({}))])?;
    hosted.home.until_says("nodepool/one", "Ready", "False", "to be available")?;
    let state = || {
        let whole = hosted.home.list("hostedclusters,nodepools,events,crds")?;
        anyhow::Ok((whole, versions(&hosted.home)?, versions(&hosted.plane)?))
    };
    let stop = |controllers: [Role; 2]| {
        controllers.into_iter().try_for_each(|mut controller| {
            ensure!(controller.terminate()?.success(), "{}", controller.log());
            ensure!(!controller.log().contains("is forbidden"), "{}", controller.log());
            Ok(())
        })
    };
    stop(controllers)?;
    let before = state()?;

    let [clusters, pools] = management.start_controllers()?;
    clusters.until_reconciled("HostedCluster")?;
    pools.until_reconciled("NodePool")?;
    stop([clusters, pools])?;
    assert_eq!(state()?, before);
    Ok(())
}

fn every_role_serves_health_and_metrics() -> Result<()> {
    let hangar = hangar()?;
    for role in hangar.roles() {
        for path in ["/healthz", "/readyz"] {
            assert_eq!(
                get(role.health_port, path)?,
                (200, "ok\n".into()),
                "{path} of {}",
                role.pod
            );
        }
        mentions(&get(role.health_port, "/metrics")?.1, &["# TYPE hangar_leader gauge", "# EOF"])?;
    }
    Hosted::new("metrics")?.publish(json!({}))?;
    hangar.clusters.until_reconciled("HostedCluster")?;
    for name in ["hangar_objects", "hangar_reconcile_duration_seconds_count"] {
        let value = hangar
            .clusters
            .metric(&format!(r#"{name}{{controller="hostedcluster",kind="HostedCluster"}}"#));
        ensure!(value >= Some(1), "{name} is {value:?}");
    }
    // These reconcile HostedClusters too, and must not pass for the controller of that name.
    for controller in ["autoscaler", "cloud-account", "workloads"] {
        let series = format!(r#"hangar_objects{{controller="{controller}",kind="HostedCluster"}}"#);
        ensure!(hangar.pools.metric(&series).is_some(), "{series} is not served");
    }
    Ok(())
}

fn logs_are_json_and_name_the_object() -> Result<()> {
    let hosted = Hosted::unchecked("logged")?;
    hosted.apply(json!({ "fips": true }))?;
    // The line is logged before its Event is published.
    hosted.home.until("events", "a warning", |event| event.text("/type") == "Warning")?;

    let log = hangar()?.roles().map(Role::log).map(whole_lines).concat();
    let lines = log.lines().map(|line| serde_json::from_str(line).map(Object));
    let lines = lines.collect::<Result<Vec<_>, _>>()?;
    for line in &lines {
        let fields = ["/timestamp", "/level", "/message"];
        ensure!(fields.iter().all(|field| line.at(field).is_string()), "{line:?}");
    }
    let is_refusal = |line: &Object| {
        ["/level", "/span/namespace", "/span/object"].map(|field| line.text(field))
            == ["WARN", "logged", "one"]
            && line.text("/message").contains("spec.fips")
    };
    ensure!(lines.iter().any(is_refusal), "{log}");
    Ok(())
}

/// The last line of a running process may be half written.
fn whole_lines(mut log: String) -> String {
    log.truncate(log.rfind('\n').map_or(0, |end| end + 1));
    log
}
