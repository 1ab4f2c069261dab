//! What `kubectl apply` refuses and warns of, and the feature API.

use anyhow::Result;
use hangar_lab::process::{Run, wait_until};
use hangar_tests::{
    Object,
    manifests::{hosted_cluster, merged, node_pool},
};
use libtest_mimic::Trial;
use serde_json::json;

use crate::harness::{
    Admission, CLUSTER, Hosted, WAIT_TIMEOUT, get, hangar, idle, mentions, refused, warnings,
};

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        minimal_manifests_are_quiet,
        an_openshift_release_is_warned_of,
        a_name_that_is_too_long_is_refused,
        what_may_arrive_later_is_admitted,
        a_flawed_object_that_is_stored_can_be_edited_planned_and_deleted,
        writes_succeed_while_the_webhook_is_down,
        the_feature_api_answers_by_version_platform_and_architecture,
        the_feature_api_names_a_bad_parameter,
    ]
}

fn minimal_manifests_are_quiet() -> Result<()> {
    let admin = &hangar()?.management.admin;
    for manifest in [hosted_cluster("one", json!({})), node_pool("one", "one", json!({}))] {
        assert_eq!(warnings(admin, &manifest)?, [""; 0]);
    }
    Ok(())
}

fn an_openshift_release_is_warned_of() -> Result<()> {
    let admin = &hangar()?.management.admin;
    let image = "quay.io/openshift-release-dev/ocp-release:4.21.0-multi";
    let spec = || json!({ "release": { "image": image } });
    for manifest in [hosted_cluster("one", spec()), node_pool("one", "one", spec())] {
        let said = warnings(admin, &manifest)?;
        assert_eq!(said.len(), 1, "{said:?}");
        mentions(&said.concat(), &["spec.release.image: names OpenShift", "upstream Kubernetes"])?;
    }
    Ok(())
}

fn a_name_that_is_too_long_is_refused() -> Result<()> {
    let home = Hosted::new("long-names")?.home;
    refused(home.apply([hosted_cluster(&"a".repeat(54), json!({}))]), &["shorten the name by 2"])?;
    refused(home.apply([node_pool(&"a".repeat(64), "one", json!({}))]), &["at most 63 characters"])
}

fn what_may_arrive_later_is_admitted() -> Result<()> {
    let admin = &hangar()?.management.admin;
    let late = json!({ "release": { "image": "kubernetes:1.33" } });
    let cluster = merged(late.clone(), json!({ "pullSecret": { "name": "late" } }));
    let pool = merged(late, json!({ "config": [{ "name": "late" }] }));
    for manifest in [hosted_cluster("one", cluster), node_pool("one", "absent", pool)] {
        let said = warnings(admin, &manifest)?;
        assert_eq!(said.len(), 1, "{said:?}");
        mentions(&said.concat(), &["will wait: spec.release.image: no Release answers"])?;
    }
    Ok(())
}

fn a_flawed_object_that_is_stored_can_be_edited_planned_and_deleted() -> Result<()> {
    let home = Hosted::unchecked("stored-flaws")?.home;
    let stray = json!({ "metadata": { "annotations": { "hangar.dev/team": "a" } } });
    let cluster =
        |spec| merged(hosted_cluster("one", merged(json!({ "fips": true }), spec)), stray.clone());
    let pool = |spec| merged(node_pool("one", "absent", spec), stray.clone());
    home.apply([cluster(json!({})), pool(json!({}))])?;
    home.run(&format!("label namespace/stored-flaws {}-", Admission::UNCHECKED))?;
    let worse = cluster(json!({ "nodeSelector": { "disk": "-" } }));
    wait_until("the webhook to be asked", WAIT_TIMEOUT, || Ok(warnings(&home, &worse).is_err()))?;

    let edited = cluster(json!({ "nodeSelector": { "disk": "fast" } }));
    mentions(&home.hcp("plan -f -")?.feed(&edited.to_string())?, &["stays blocked"])?;
    home.apply([edited, pool(json!({ "replicas": 2 }))])?;
    home.run(&format!("annotate {CLUSTER} hangar.dev/team-"))?;
    home.delete("hostedcluster/one nodepool/one")
}

fn writes_succeed_while_the_webhook_is_down() -> Result<()> {
    let management = idle()?;
    let (admin, mut admission) = (&management.admin, Admission::start(&management)?);
    let flawed = hosted_cluster("one", json!({ "fips": true }));
    refused(admin.apply([flawed.clone()]), &["spec.fips", "not built for FIPS: remove this"])?;

    assert_eq!(admission.role.terminate()?.code(), Some(0));
    assert_eq!(warnings(admin, &flawed)?, [""; 0]);
    admin.delete("validatingwebhookconfiguration/hangar-admission")
}

fn ask(question: &str) -> Result<(u16, Object)> {
    let path = format!("/v2/support-levels/{question}");
    let (status, body) = get(hangar()?.admission.feature_port, &path)?;
    Ok((status, Object(serde_json::from_str(&body)?)))
}

fn the_feature_api_answers_by_version_platform_and_architecture() -> Result<()> {
    let (oidc, machines) = ("/features/OIDC_AUTHENTICATION", "/features/MACHINES");
    for (question, pointer, level) in [
        ("features?openshift_version=4.16", oidc, "unavailable"),
        ("features?openshift_version=4.21", oidc, "supported"),
        ("features?version=1.34&platform_type=kubevirt", machines, "tech-preview"),
        ("features?version=1.34&platform_type=none", "/features/AUTOSCALING", "unavailable"),
        ("features?version=1.34&cpu_architecture=s390x", machines, "unavailable"),
        ("architectures?version=1.34", "/architectures/X86_64_ARCHITECTURE", "tech-preview"),
        ("features/detailed?version=1.34", "/features/0/feature-support-level-id", "MACHINES"),
    ] {
        let (status, answer) = ask(question)?;
        assert_eq!((status, answer.text(pointer)), (200, level), "{question}");
    }
    Ok(())
}

fn the_feature_api_names_a_bad_parameter() -> Result<()> {
    let (status, answer) = ask("features?openshift_version=4.21&cpu_architecture=mips")?;
    assert_eq!((status, answer.text("/code")), (400, "400"));
    mentions(answer.text("/reason"), &["cpu_architecture must be one of"])
}
