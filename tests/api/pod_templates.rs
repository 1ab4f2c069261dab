//! What reaches the control plane's pod templates.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use hangar_lab::process::Run;
use hangar_tests::{
    Object,
    manifests::{hosted_cluster, merged, object, secret},
};
use libtest_mimic::Trial;
use serde_json::json;

use crate::harness::{
    CLUSTER, ETCD, Hosted, Management, hangar, node_port, refused, render_chart, versions,
};

const RESTART_DATE: &str = "hypershift.openshift.io/restart-date";
const IMAGE: &str = "/spec/containers/0/image";
const REQUESTS: &str = "/spec/containers/0/resources/requests";

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        settings_reach_every_component,
        removing_settings_undoes_them,
        the_charts_mirrors_reach_control_planes,
        mending_a_release_reaches_a_cluster_that_has_not_yet_run_it,
        deleting_a_release_changes_no_cluster,
    ]
}

/// Applies a cluster with every setting that shapes its pods.
fn customize(hosted: &Hosted) -> Result<()> {
    let requests =
        "resource-request-override.hypershift.openshift.io/kube-apiserver.kube-apiserver";
    let settings = json!({
        "metadata": { "annotations": { RESTART_DATE: "today", requests: "memory=3Gi,cpu=2" } },
        "spec": {
            "labels": { "team": "blue" },
            "nodeSelector": { "disk": "fast" },
            "tolerations": [{ "key": "dedicated", "operator": "Exists" }],
            "pullSecret": { "name": "pull" },
            "imageContentSources": [{ "source": "registry.k8s.io", "mirrors": ["mirror.example"] }],
            "release": { "image": "kubernetes:v1.33" },
            "controlPlaneRelease": { "image": "kubernetes:v1.34" },
        },
    });
    hosted.home.apply([secret("pull", json!({ ".dockerconfigjson": r#"{"auths":{}}"# }))])?;
    hosted.apply_manifest(&merged(hosted_cluster("one", node_port()), settings))?;
    hosted.until_published().map(drop)
}

/// Each component's pod template.
fn templates(hosted: &Hosted) -> Result<BTreeMap<String, Object>> {
    let entry = |owner: &Object| (owner.name().into(), Object(owner.at("/spec/template").clone()));
    Ok(hosted.plane.list("statefulsets,deployments")?.iter().map(entry).collect())
}

fn settings_reach_every_component() -> Result<()> {
    let hosted = Hosted::new("settings")?;
    customize(&hosted)?;
    hosted.run_etcd()?;

    let (pods, release) = (templates(&hosted)?, hosted.home.get("release/kubernetes-1.34")?);
    let components =
        ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "tunnel"];
    assert_eq!(Vec::from_iter(pods.keys()), components);
    let images = ["etcd", "kubeApiserver", "kubeControllerManager", "kubeScheduler"];
    let controller =
        hangar()?.management.admin.get("deployment/hangar-hostedcluster-controller")?;
    let own_image = controller.text("/spec/template/spec/containers/0/image");
    let images = images.map(|image| release.text(&format!("/spec/images/{image}")));
    for ((name, pod), image) in pods.iter().zip(images.into_iter().chain([own_image])) {
        for (pointer, expected) in [
            ("/metadata/labels/team", json!("blue")),
            ("/metadata/annotations/hypershift.openshift.io~1restart-date", json!("today")),
            ("/spec/nodeSelector", json!({ "disk": "fast" })),
            ("/spec/tolerations", json!([{ "key": "dedicated", "operator": "Exists" }])),
            ("/spec/imagePullSecrets", json!([{ "name": "pull-secret" }])),
            // A tenant's mirrors are for its workers.
            (IMAGE, json!(image)),
        ] {
            assert_eq!(pod.at(pointer), &expected, "{pointer} of {name}");
        }
        let is_overridden = *pod.at(REQUESTS) == json!({ "memory": "3Gi", "cpu": "2" });
        assert_eq!(is_overridden, name == "kube-apiserver", "the requests of {name}");
    }
    Ok(())
}

/// The controller manager and scheduler follow only an API server that has rolled out, and so stay as they are.
fn removing_settings_undoes_them() -> Result<()> {
    let hosted = Hosted::new("undone")?;
    let plain = json!({ "release": { "image": "kubernetes:v1.33" } });
    hosted.publish(plain.clone())?;
    hosted.run_etcd()?;
    let before = templates(&hosted)?;

    customize(&hosted)?;
    let mut changed = templates(&hosted)?;
    changed.retain(|name, pod| before.get(name) != Some(pod));
    assert_eq!(Vec::from_iter(changed.keys()), ["etcd", "kube-apiserver", "tunnel"]);

    hosted.publish(plain)?;
    assert_eq!(templates(&hosted)?, before);
    hosted.plane.until_gone("secret/pull-secret")
}

fn the_charts_mirrors_reach_control_planes() -> Result<()> {
    let value = "--set=controlPlaneMirrors[0].source=registry.k8s.io,controlPlaneMirrors[0].mirror";
    refused(render_chart(&format!("{value}=https://admin.example")), &["controlPlaneMirrors"])?;

    let management = Management::with_chart()?;
    let only = "--show-only=templates/hostedcluster-controller.yaml";
    let controller = render_chart(&format!("{only} {value}=admin.example/k8s"))?;
    management.admin.command("replace --filename=-").feed(&controller)?;
    let _controllers = management.run_controllers()?;
    let hosted = Hosted::named(&management.admin, "mirrored", "one")?;
    customize(&hosted)?;
    let image = hosted.plane.get(ETCD)?.text(&format!("/spec/template{IMAGE}")).to_owned();
    ensure!(image.starts_with("admin.example/k8s/etcd:"), "{image}");
    Ok(())
}

/// Applies the Release `name`, which answers to that name and has this etcd image.
fn apply_release(hosted: &Hosted, name: &str, etcd: &str) -> Result<()> {
    let stock = hosted.home.get("release/kubernetes-1.34")?;
    let changes = json!({ "answersTo": [name], "images": { "etcd": etcd } });
    let spec = merged(stock.at("/spec").clone(), changes);
    hosted.apply_manifest(&object("hangar.dev/v1alpha1", "Release", name, json!({ "spec": spec })))
}

fn mending_a_release_reaches_a_cluster_that_has_not_yet_run_it() -> Result<()> {
    let (hosted, image) = (Hosted::new("mended")?, format!("/spec/template{IMAGE}"));
    apply_release(&hosted, "mended", "mirror.example/ectd")?;
    hosted.publish(json!({ "release": { "image": "mended" } }))?;
    assert_eq!(hosted.plane.get(ETCD)?.text(&image), "mirror.example/ectd");

    apply_release(&hosted, "mended", "mirror.example/etcd")?;
    let is_mended = |etcd: &Object| etcd.text(&image) == "mirror.example/etcd";
    hosted.plane.until(ETCD, "the mended image", is_mended).map(drop)
}

fn deleting_a_release_changes_no_cluster() -> Result<()> {
    let hosted = Hosted::new("withdrawn")?;
    apply_release(&hosted, "withdrawn", "mirror.example/etcd")?;
    hosted.publish(json!({ "release": { "image": "withdrawn" } }))?;
    let before = versions(&hosted.plane)?;

    // A waiting cluster lists the Releases, and so shows when the controller has seen one go.
    let witness = hosted.sibling("two");
    witness.apply(json!({ "release": { "image": "never" } }))?;
    witness.until_says("ValidReleaseImage", "False", "withdrawn")?;
    hosted.home.delete("release/withdrawn")?;
    witness.home.until(&witness.object(), "a shorter list", |cluster| {
        !cluster.says("ValidReleaseImage", "False", "withdrawn")
    })?;
    hosted.reconcile()?;
    ensure!(hosted.home.get(CLUSTER)?.is("ValidReleaseImage"));
    assert_eq!(versions(&hosted.plane)?, before);
    Ok(())
}
