//! Load balancers, the router, storage and clean-up, on KubeVirt.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use hangar_lab::{
    Machine,
    process::{Run, wait_until},
    product::NAMESPACE,
    registry::HAPROXY_IMAGE,
};
use hangar_tests::{
    Cluster, Object,
    lab::fresh_namespace,
    manifests::{hosted_cluster, merged, node_pool, object, secret},
    program,
};
use serde_json::{Value, json};

use super::{
    Background, CLEAN_UP, CLUSTER, WAIT_TIMEOUT, curl, curl_by_name, name_in, nodes, registry,
    resolve_inside, retained, run_ingress, until_answers, with_domain,
};

const ADDRESS: &str = "/status/loadBalancer/ingress/0/ip";
const READY: &str = "hangar.dev/LoadBalancerReady";

pub(crate) fn ingress_reaches_pods() -> Result<()> {
    let clusters = fresh_namespace("exposed")?;
    let kubevirt = json!({ "baseDomainPassthrough": true, "maxLoadBalancers": 1 });
    let guest = start(&clusters, json!({ "platform": { "kubevirt": kubevirt } }))?;
    let (system, plane) = (guest.within("kube-system"), clusters.control_plane("one"));
    run_ingress(&guest, HAPROXY_IMAGE)?;
    clusters.until_says(CLUSTER, "NamesPublished", "False", "give the label hangar.dev/ingress")?;

    let asking_more = json!({
        "metadata": { "labels": { "hangar.dev/ingress": "" }, "annotations": { "lab.test/pool": "own" } },
        "spec": { "externalIPs": ["192.0.2.9"] },
    });
    system.apply([merged(balanced("first"), asking_more)])?;
    let first = system.until_is("service/first", READY)?;
    let made = plane
        .list("services --selector=hangar.dev/mark --field-selector=spec.type=LoadBalancer")?;
    let is_plain = |service: &Object| {
        ["192.0.2.9", "lab.test/pool"].iter().all(|text| !service.0.to_string().contains(text))
    };
    ensure!(made.len() == 1 && made.iter().all(is_plain), "{made:?}");
    let exposed = "/metadata/annotations/hangar.dev~1exposed";
    assert_eq!(plane.get("secret/cloud-account")?.text(exposed), "true");
    system.apply([balanced("second")])?;
    clusters.until_says(
        CLUSTER,
        "LoadBalancersReady",
        "False",
        "second: the cluster's limit of 1",
    )?;

    clusters.until_pool_has("one", 1)?;
    let node = nodes(&guest)?.concat();
    until_answers(&mut curl(&format!("http://{}", first.text(ADDRESS))), |answer| answer == node)?;

    clusters.until_is(CLUSTER, "NamesPublished")?;
    let router = clusters.within(NAMESPACE).get("service/hangar-router")?;
    let (router, api) = (router.text(ADDRESS), plane.get("service/kube-apiserver")?);
    let (api_name, shop) = (name_in(&clusters, "api"), name_in(&clusters, "shop.apps"));
    let by_name =
        |name, address: String, path| curl_by_name(&clusters, &guest, name, &address, path);
    until_answers(&mut by_name(&shop, format!("{router}:443"), "/")?, |answer| answer == node)?;
    assert_eq!(by_name(&api_name, format!("{}:6443", api.text(ADDRESS)), "/readyz")?.read()?, "ok");
    resolve_inside(
        &guest,
        &Machine::find(&node)?,
        [(&api_name, api.text(ADDRESS)), (&shop, router)],
    )?;

    system.delete("service/first")?;
    let second = system.until_is("service/second", READY)?;
    until_answers(&mut curl(&format!("http://{}", second.text(ADDRESS))), |answer| answer == node)?;

    clusters.run(&format!("annotate {CLUSTER} {CLEAN_UP}"))?;
    clusters.delete(&format!("{CLUSTER} nodepool/one"))?;
    let claims = "configmaps --selector=hangar.dev/cluster-namespace=exposed";
    ensure!(clusters.within(NAMESPACE).names(claims)?.is_empty());
    clusters.ensure_nothing_left("one")
}

pub(crate) fn image_registry_and_its_volumes() -> Result<()> {
    let clusters = fresh_namespace("stored")?;
    let driver = json!({ "credentialsSecret": { "name": "csi" } });
    let guest =
        start(&clusters, json!({ "imageRegistry": { "size": "1Gi" }, "storageDriver": driver }))?;
    let system = guest.within("kube-system");
    let mut provisioner = Command::new(program("hangar-stand-ins")?);
    let _provisioner =
        Background::start(provisioner.arg("volumes").env("KUBECONFIG", &guest.kubeconfig))?;
    guest.apply([default_class()])?;
    clusters.until_pool_has("one", 1)?;
    keeps_the_drivers_settings(&clusters, &guest)?;

    let image = registry::push(&system, HAPROXY_IMAGE)?;
    system.delete("pods --selector=k8s-app=hangar-registry")?;
    system.until("pods", "a new registry", |pod| {
        pod.name().starts_with("hangar-registry") && pod.is("Ready")
    })?;
    run_ingress(&guest, &image)?;
    system.apply([balanced("shop")])?;
    follows_the_vms(&clusters, &guest, system.until_is("service/shop", READY)?.text(ADDRESS))?;

    // It stands for a driver that is slow to delete a disk.
    let volume = guest.names("persistentvolumes")?.concat();
    let hold =
        |finalizers| guest.patch(&volume, json!({ "metadata": { "finalizers": finalizers } }));
    hold(json!(["lab.test/slow"]))?;
    let plane = clusters.control_plane("one");
    retained::create(&guest, &plane)?;
    guest.apply([keeper_of_services()])?;
    wait_until("the webhook to refuse", WAIT_TIMEOUT, || {
        Ok(system.run("delete service/shop --dry-run=server").is_err())
    })?;
    clusters.run(&format!("annotate {CLUSTER} {CLEAN_UP}"))?;
    clusters.run(&format!("delete {CLUSTER} nodepool/one --wait=false"))?;
    clusters.until_says(CLUSTER, "Progressing", "True", "Service kube-system/shop (refused: ")?;
    system.until_gone("persistentvolumeclaim/hangar-registry")?;
    guest.delete("validatingwebhookconfiguration/keeper")?;
    clusters.until_says(CLUSTER, "Progressing", "True", "waiting for PersistentVolume pvc-")?;
    ensure!(system.names("service/shop")?.is_empty());
    let size =
        json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": 1 } } });
    let claim = object("v1", "PersistentVolumeClaim", "again", json!({ "spec": size }));
    for again in [balanced("again"), claim] {
        let refusal = system.apply([again]).err().context("what is deleted can be made again")?;
        ensure!(format!("{refusal:#}").contains("cluster-is-being-deleted"), "{refusal:#}");
    }
    let held =
        |machine: &Object| machine.text("/status/message").contains("its cluster's clean-up");
    plane.until("machines.hangar.dev", "a held machine", held)?;
    ensure!(Machine::find(&nodes(&guest)?.concat())?.is_running());
    assert_eq!(guest.get("persistentvolume/retained")?.text("/metadata/deletionTimestamp"), "");
    hold(json!([]))?;
    clusters.until_gone(&format!("{CLUSTER} nodepool/one"))?;
    retained::ensure_kept(&plane)?;
    clusters.ensure_nothing_left("one")
}

fn start(clusters: &Cluster, spec: Value) -> Result<Cluster> {
    clusters.apply([
        hosted_cluster("one", with_domain(clusters, spec)),
        node_pool("one", "one", json!({})),
    ])?;
    clusters.guest("one")
}

fn balanced(name: &str) -> Value {
    let ports = json!([
        { "name": "http", "port": 80, "targetPort": 8080 },
        { "name": "https", "port": 443, "targetPort": 8443 },
    ]);
    let spec = json!({ "type": "LoadBalancer", "selector": { "app": "ingress" }, "ports": ports });
    object("v1", "Service", name, json!({ "spec": spec }))
}

fn default_class() -> Value {
    let class = json!({
        "metadata": { "annotations": { "storageclass.kubernetes.io/is-default-class": "true" } },
        "provisioner": hangar_lab::STORAGE_PROVISIONER,
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    object("storage.k8s.io/v1", "StorageClass", "local", class)
}

/// A webhook with nothing behind it, which lets no Service be deleted.
fn keeper_of_services() -> Value {
    let webhook = json!({
        "name": "keeper.lab.test",
        "clientConfig": { "service": { "namespace": "default", "name": "absent" } },
        "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["services"] }],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let kind = "ValidatingWebhookConfiguration";
    object("admissionregistration.k8s.io/v1", kind, "keeper", json!({ "webhooks": [webhook] }))
}

fn keeps_the_drivers_settings(clusters: &Cluster, guest: &Cluster) -> Result<()> {
    const CONDITION: &str = "StorageDriverConfigured";
    const SECRET: &str = "secret/infra-cluster-credentials";
    let driver = guest.within("kubevirt-csi-driver");
    clusters.until_says(CLUSTER, CONDITION, "False", "waiting for the Secret csi")?;
    for (kubeconfig, encoded) in [("old", "b2xk"), ("new", "bmV3")] {
        clusters.apply([secret("csi", json!({ "kubeconfig": kubeconfig }))])?;
        driver.until(SECRET, kubeconfig, |secret| secret.text("/data/kubeconfig") == encoded)?;
    }
    driver.run(&format!("delete {SECRET} --wait=false"))?;
    driver.until(SECRET, "the Secret to be put back", |_| true)?;
    clusters.until_is(CLUSTER, CONDITION)?;
    assert_eq!(
        driver.get("configmap/driver-config")?.text("/data/infraClusterNamespace"),
        "stored-one"
    );
    let annotation = "/metadata/annotations/cluster.x-k8s.io~1cluster-namespace";
    guest.until("nodes", "its VM's namespace", |node| node.text(annotation) == "stored-one")?;

    clusters.patch(CLUSTER, json!({ "spec": { "storageDriver": null } }))?;
    driver.until_gone(&format!("{SECRET} configmap/driver-config"))
}

fn follows_the_vms(clusters: &Cluster, guest: &Cluster, address: &str) -> Result<()> {
    let (plane, mut request) = (clusters.control_plane("one"), curl(&format!("http://{address}")));
    let until_leads_to = |count| {
        let is_ready = |endpoint: &Object| *endpoint.at("/conditions/ready") == true;
        plane.until("endpointslices", &format!("{count} VMs"), |slice| {
            let vms = slice.items("/endpoints");
            slice.name().starts_with("lb-") && vms.len() == count && vms.iter().all(is_ready)
        })
    };
    let first = nodes(guest)?.concat();
    until_answers(&mut request, |answer| answer == first)?;

    clusters.run("scale nodepool/one --replicas=2")?;
    until_leads_to(2)?;
    let second = until_answers(&mut request, |answer| answer != first)?;
    // The first has the registry's volume.
    plane.run(&format!(
        "annotate machines.hangar.dev/{second} cluster.x-k8s.io/delete-machine=yes"
    ))?;
    clusters.run("scale nodepool/one --replicas=1")?;
    guest.until_gone(&format!("node/{second}"))?;
    until_leads_to(1)?;
    until_answers(&mut request, |answer| answer == first).map(drop)
}
