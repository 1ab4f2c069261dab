//! The Provisioning, what is deployed for it, and the webhook for Metal3's kinds.
//!
//! A hub has one platform and one Provisioning, so the steps take turns on a server of their own.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hangar_host_protocol::SERVER_NAME;
use hangar_lab::process::{Run, wait_until};
use hangar_pki::{Credential, Name};
use hangar_tests::{
    Cluster, Object, checkout,
    manifests::{merged, object},
};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{
    Admission, Management, Role, WAIT_TIMEOUT, mentions, refused, render_chart, warnings,
};

const PROVISIONING: &str = "provisioning/provisioning-configuration";
const DEPLOYMENT: &str = "deployment/host-controller";
const SERVICE: &str = "service/host-controller";
const CLUSTER_OPERATOR: &str = "clusteroperator/baremetal";
const POD: &str = "/spec/template/spec";
const BALANCER: &str = "hub.elb.example.com";
const BALANCER_IPV6: &str = "2001:db8::7";

pub(crate) fn trials() -> Vec<Trial> {
    trials![a_hub_follows_its_provisioning, the_chart_sets_the_image_and_the_platform]
}

fn a_hub_follows_its_provisioning() -> Result<()> {
    let management = Management::with_chart()?;
    let admin = &management.admin;
    let clusters = checkout("deploy/crds/hypershift.openshift.io_hostedclusters.yaml");
    admin.command("create --filename").arg(clusters).read()?;
    let node = json!({ "spec": { "providerID": "aws:///us-east-1a/i-1" } });
    admin.apply([
        object("v1", "Node", "one", node),
        definition("metal3.io/v1alpha1", "Provisioning"),
    ])?;
    management.until_served(&["hostedclusters", "provisionings"])?;

    let annotations = r#"--service-annotations={"example.com/internal":"true"}"#;
    let operator = Role::start(&management, "baremetal-operator", &[annotations.into()])?;
    let _admission = Admission::start(&management)?;
    let steps = || {
        another_operators_api_is_left_alone(&management, &operator)?;
        the_webhook_refuses_and_warns(admin)?;
        the_load_balancers_name_is_awaited(admin)?;
        settled_objects_are_not_written(admin, &operator)?;
        operator.until_reconciled("Provisioning")?;
        edits_reach_the_pod_and_its_certificate(admin)?;
        drift_is_undone_unless_paused(admin)?;
        a_failure_is_retried_ever_more_slowly(admin, &operator)?;
        openshift_names_the_platform_and_gets_a_report(&management)?;
        deletion_takes_away_all_but_hosts_and_keys(admin)
    };
    steps().with_context(|| format!("it logged:\n{}", operator.log()))
}

fn another_operators_api_is_left_alone(management: &Management, operator: &Role) -> Result<()> {
    let admin = &management.admin;
    let is_own = |event: &Object| event.text("/involvedObject/name") == operator.pod;
    let event = admin.until("events", "an explanation", is_own)?;
    mentions(event.text("/message"), &["provisionings.metal3.io", "another operator"])?;
    assert_eq!(admin.names("crd/baremetalhosts.metal3.io")?, [""; 0]);
    assert_eq!(
        warnings(admin, &provisioning(json!({ "provisioningNetwork": "Managed" })))?,
        [""; 0]
    );

    admin.run("delete crd/provisionings.metal3.io --wait=false")?;
    operator.until_leads()?;
    management.until_served(&["baremetalhosts", "provisionings.spec.externalIPs"])
}

fn the_webhook_refuses_and_warns(admin: &Cluster) -> Result<()> {
    let unset = provisioning(json!({ "provisioningNetwork": null }));
    refused(admin.apply([unset]), &["is empty, which means Managed", "AWS", "set it to Disabled"])?;
    let misnamed = merged(provisioning(json!({})), json!({ "metadata": { "name": "second" } }));
    refused(admin.apply([misnamed]), &["name it provisioning-configuration"])?;
    let clocks = provisioning(json!({ "additionalNTPServers": ["ntp.example.com"] }));
    assert_eq!(
        warnings(admin, &clocks)?,
        ["spec.additionalNTPServers: is ignored: no clock is set"]
    );

    let bmc = |address: &str| json!({ "bmc": { "address": address, "credentialsName": "login" } });
    let host = |spec| {
        let spec = merged(json!({ "online": true }), spec);
        object("metal3.io/v1alpha1", "BareMetalHost", "one", json!({ "spec": spec }))
    };
    let flawed = host(merged(bmc("https://bmc.example.com"), json!({ "firmware": {} })));
    refused(admin.apply([flawed]), &["not a kind of BMC", "spec.firmware"])?;
    admin.apply([host(bmc("redfish-virtualmedia://a.example.com"))])?;
    set_status(admin, "bmh/one", json!({ "provisioning": { "ID": "", "state": "provisioned" } }))?;
    let moved = json!({ "spec": bmc("redfish-virtualmedia://b.example.com") });
    refused(admin.patch("bmh/one", moved), &["once the host is registered"])
}

fn the_load_balancers_name_is_awaited(admin: &Cluster) -> Result<()> {
    admin.apply([provisioning(json!({}))])?;
    let waiting =
        admin.until_says(PROVISIONING, "Progressing", "True", "load balancer's address")?;
    ensure!(!waiting.is("Available") && !waiting.is("Degraded"), "{:#}", waiting.0);
    assert_eq!(admin.names(DEPLOYMENT)?, [""; 0]);
    let service = admin.get(SERVICE)?;
    assert_eq!(service.text("/spec/type"), "LoadBalancer");
    assert_eq!(service.text("/spec/ipFamilyPolicy"), "PreferDualStack");
    assert_eq!(service.text("/metadata/annotations/example.com~1internal"), "true");

    let ingress = json!([{ "ip": BALANCER_IPV6 }, { "hostname": BALANCER }]);
    set_status(admin, SERVICE, json!({ "loadBalancer": { "ingress": ingress } }))?;
    admin.until_says(PROVISIONING, "Progressing", "True", "pod is not ready")?;
    let deployment = admin.get(DEPLOYMENT)?;
    let expected = format!(
        "host-controller --log=info --credentials=/etc/hangar/host-controller \
         --media-host={BALANCER} --media-host={BALANCER_IPV6} --tls-port=6183 \
         --namespace=hangar-system --namespace=openshift-machine-api"
    );
    assert_eq!(arguments(&deployment), expected);
    let container = Object(deployment.at(&format!("{POD}/containers/0")).clone());
    mentions(container.text("/image"), &["localhost/hangar-baremetal:"])?;
    assert_eq!(deployment.text(&format!("{POD}/nodeSelector/kubernetes.io~1arch")), "amd64");
    assert_eq!(container.at("/securityContext/readOnlyRootFilesystem"), true);
    let mounted = deployment.items(&format!("{POD}/volumes/0/secret/items"));
    let mounted: Vec<_> = mounted.iter().map(|item| item.text("/key")).collect();
    assert_eq!(mounted, ["ca.crt", "tls.crt", "tls.key", "token.key"]);
    assert_eq!(certified_names(admin)?, [SERVER_NAME, BALANCER, BALANCER_IPV6].map(Name::from));

    let generation = deployment.at("/metadata/generation");
    let ready = json!({ "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1 });
    set_status(admin, DEPLOYMENT, merged(ready, json!({ "observedGeneration": generation })))?;
    let done = admin.until_says(PROVISIONING, "Available", "True", BALANCER)?;
    ensure!(!done.is("Progressing") && done.is("AllFieldsHonored"), "{:#}", done.0);
    Ok(())
}

fn settled_objects_are_not_written(admin: &Cluster, operator: &Role) -> Result<()> {
    admin.patch(PROVISIONING, json!({ "spec": { "bootIsoSource": "http" } }))?;
    admin.until_says(PROVISIONING, "AllFieldsHonored", "False", "spec.bootIsoSource")?;
    let log = operator.log();
    assert_eq!(["applying", "issued"].map(|word| log.matches(word).count()), [2, 1], "{log}");
    Ok(())
}

fn edits_reach_the_pod_and_its_certificate(admin: &Cluster) -> Result<()> {
    let lasting = || {
        let secret = admin.get("secret/host-controller")?;
        anyhow::Ok(["/data/ca.crt", "/data/token.key"].map(|file| secret.text(file).to_owned()))
    };
    let stamp = |deployment: &Object| {
        deployment.text("/spec/template/metadata/annotations/hangar.dev~1credentials").to_owned()
    };
    let (keys, before) = (lasting()?, stamp(&admin.get(DEPLOYMENT)?));
    let spec = json!({
        "externalIPs": ["192.0.2.7", "192.0.2.8"],
        "disableVirtualMediaTLS": true,
        "watchAllNamespaces": true,
    });
    admin.patch(PROVISIONING, json!({ "spec": spec }))?;
    let end = "--media-host=192.0.2.7 --media-host=192.0.2.8 --tls-port=6183 --plain-port=6180";
    let deployment = admin.until(DEPLOYMENT, end, |it| arguments(it).ends_with(end))?;
    assert_ne!(stamp(&deployment), before);
    assert_eq!(certified_names(admin)?, [SERVER_NAME, "192.0.2.7", "192.0.2.8"].map(Name::from));
    assert_eq!(lasting()?, keys);

    let service = admin.get(SERVICE)?;
    assert_eq!(
        (service.text("/spec/type"), service.items("/spec/externalIPs").len()),
        ("ClusterIP", 2)
    );
    assert_eq!([service.at("/spec/ports/0/port"), service.at("/spec/ports/1/port")], [6183, 6180]);
    Ok(())
}

fn drift_is_undone_unless_paused(admin: &Cluster) -> Result<()> {
    admin.run(&format!("annotate {PROVISIONING} provisioning.metal3.io/paused="))?;
    admin.until_says(PROVISIONING, "ReconciliationActive", "False", "paused until")?;
    admin.patch(DEPLOYMENT, json!({ "spec": { "replicas": 0 } }))?;
    admin.patch(PROVISIONING, json!({ "spec": { "disableVirtualMediaTLS": false } }))?;
    // The condition is for the new generation, so both changes have been seen.
    admin.until_says(PROVISIONING, "ReconciliationActive", "False", "paused until")?;
    assert_eq!(admin.get(DEPLOYMENT)?.at("/spec/replicas"), 0);

    admin.run(&format!("annotate {PROVISIONING} provisioning.metal3.io/paused-"))?;
    let mended = admin.until(DEPLOYMENT, "one replica", |it| it.at("/spec/replicas") == 1)?;
    ensure!(!arguments(&mended).contains("--plain-port"));
    assert_eq!(admin.get(SERVICE)?.items("/spec/ports").len(), 1);
    Ok(())
}

fn a_failure_is_retried_ever_more_slowly(admin: &Cluster, operator: &Role) -> Result<()> {
    const TEMPLATE: &str = "podtemplate/hangar-host-controller";
    let fresh =
        json!({ "metadata": { "uid": null, "resourceVersion": null, "managedFields": null } });
    let template = merged(admin.get(TEMPLATE)?.0, fresh);
    admin.delete(TEMPLATE)?;
    admin.until_says(PROVISIONING, "Degraded", "True", "install the chart again")?;
    sleep(Duration::from_secs(2));
    // By now each pause is over a second, however often the object changes.
    let (before, start) = (operator.reconciles()?, Instant::now());
    for change in 0..8 {
        admin.run(&format!("label {PROVISIONING} --overwrite change={change}"))?;
        sleep(Duration::from_millis(100));
    }
    let (retries, span) = (operator.reconciles()? - before, start.elapsed());
    ensure!(retries <= 5, "{retries} retries in {span:?}");
    admin.apply([template])?;
    admin.until(PROVISIONING, "the failure to end", |it| !it.is("Degraded")).map(drop)
}

fn openshift_names_the_platform_and_gets_a_report(management: &Management) -> Result<()> {
    let (admin, openshift) = (&management.admin, "config.openshift.io/v1");
    admin.apply(["Infrastructure", "ClusterOperator"].map(|kind| definition(openshift, kind)))?;
    management.until_served(&["infrastructures", "clusteroperators"])?;
    admin.apply([object(openshift, "Infrastructure", "cluster", json!({}))])?;
    let move_to = |platform: &str| {
        set_status(
            admin,
            "infrastructure/cluster",
            json!({ "platformStatus": { "type": platform } }),
        )?;
        // A real hub's platform does not change, so it is not watched.
        admin.run(&format!("label {PROVISIONING} --overwrite platform={platform}"))
    };

    move_to("BareMetal")?;
    let network = json!({
        "provisioningNetwork": "Unmanaged",
        "provisioningIP": "172.22.0.3",
        "provisioningNetworkCIDR": "172.22.0.0/24",
    });
    admin.patch(PROVISIONING, json!({ "spec": network }))?;
    admin.until_says(PROVISIONING, "AllFieldsHonored", "False", "no DHCP or network boot")?;
    admin.until_says(CLUSTER_OPERATOR, "Progressing", "True", "pod is not ready")?;

    move_to("VSphere")?;
    admin.until_says(PROVISIONING, "Degraded", "True", "a hub on platform VSphere")?;
    admin.until_says(CLUSTER_OPERATOR, "Degraded", "True", "set it to Disabled")?;
    assert_eq!(admin.names(DEPLOYMENT)?.len(), 1);
    // A flaw that is already there stops no other edit.
    admin.patch(PROVISIONING, json!({ "spec": { "watchAllNamespaces": false } }))?;

    move_to("GCP")?;
    admin.until_says(PROVISIONING, "Disabled", "True", "platform GCP")?;
    ensure!(admin.until_is(CLUSTER_OPERATOR, "Disabled")?.is("Available"));
    assert_eq!(admin.names(&format!("{DEPLOYMENT} {SERVICE}"))?, [""; 0]);

    move_to("BareMetal")?;
    admin.until_says(CLUSTER_OPERATOR, "Progressing", "True", "pod is not ready").map(drop)
}

fn deletion_takes_away_all_but_hosts_and_keys(admin: &Cluster) -> Result<()> {
    let kept =
        || Ok::<_, anyhow::Error>((admin.get("bmh/one")?, admin.get("secret/host-controller")?));
    let before = kept()?;
    admin.delete(PROVISIONING)?;
    admin.until_says(CLUSTER_OPERATOR, "Available", "True", "there is no Provisioning")?;
    assert_eq!(admin.names(&format!("{DEPLOYMENT} {SERVICE}"))?, [""; 0]);
    assert_eq!(kept()?, before);

    admin.run(&format!("label {CLUSTER_OPERATOR} app.kubernetes.io/managed-by-"))?;
    let foreign = admin.get(CLUSTER_OPERATOR)?;
    admin.apply([provisioning(json!({}))])?;
    admin.until_is(PROVISIONING, "Progressing")?;
    // A later pass shows that the one which could have written has ended.
    admin.delete(PROVISIONING)?;
    wait_until("the Service to go", WAIT_TIMEOUT, || Ok(admin.names(SERVICE)?.is_empty()))?;
    assert_eq!(admin.get(CLUSTER_OPERATOR)?, foreign);
    Ok(())
}

fn the_chart_sets_the_image_and_the_platform() -> Result<()> {
    let chart = render_chart(
        "--set=image.repository=example.com/hangar,image.tag=v7,bareMetal.hubPlatform=AWS \
         --set=bareMetal.bmcTrustBundle=bmc-roots,nodeSelector.role=infra",
    )?;
    mentions(&chart, &["image: example.com/hangar-baremetal:v7", "--bmc-ca-bundle=", "bmc-roots"])?;
    assert_eq!(chart.matches("--hub-platform=AWS").count(), 2);
    mentions(&chart, &["kubernetes.io/arch: amd64\n      role: infra"])?;
    assert_eq!(chart.matches("kubernetes.io/arch").count(), 1);
    let chart =
        render_chart("--set=bareMetal.image.repository=example.com/metal,bareMetal.image.tag=v8")?;
    mentions(&chart, &["image: example.com/metal:v8"])
}

fn provisioning(spec: Value) -> Value {
    let spec = merged(json!({ "provisioningNetwork": "Disabled" }), spec);
    object(
        "metal3.io/v1alpha1",
        "Provisioning",
        "provisioning-configuration",
        json!({ "spec": spec }),
    )
}

/// Another operator's CRD of a cluster-wide kind, which stores anything.
fn definition(api_version: &str, kind: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let plural = format!("{}s", kind.to_lowercase());
    let version = json!({
        "name": version,
        "served": true,
        "storage": true,
        "subresources": { "status": {} },
        "schema": { "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } },
    });
    let names = json!({ "kind": kind, "plural": plural });
    let spec = json!({ "group": group, "scope": "Cluster", "names": names, "versions": [version] });
    let name = format!("{plural}.{group}");
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, json!({ "spec": spec }))
}

fn set_status(admin: &Cluster, object: &str, status: Value) -> Result<()> {
    admin.patch(&format!("{object} --subresource=status"), json!({ "status": status }))
}

fn arguments(deployment: &Object) -> String {
    let arguments = deployment.items(&format!("{POD}/containers/0/args"));
    arguments.iter().map(|argument| argument.text("")).collect::<Vec<_>>().join(" ")
}

fn certified_names(admin: &Cluster) -> Result<Vec<Name>> {
    let file = |name| admin.secret("host-controller", name);
    Ok(Credential::parse(&file("tls.crt")?, &file("tls.key")?)?.names()?)
}
