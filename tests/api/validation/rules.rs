//! The definitions' own rules, which hold with no webhook and no controller.

use anyhow::{Context, Result};
use hangar_lab::process::{Run, wait_until};
use hangar_tests::manifests::{hosted_cluster, machine, merged, node_pool, services};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::harness::{Management, PATIENCE, idle, mentions};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        temp_rename,
        the_api_server_and_hcp_validate_refuse_the_same_values,
        a_pool_from_before_a_rule_can_be_edited_and_given_machines,
    ]
}

fn on(kind: &str, settings: Value) -> Value {
    json!({ "platform": { "type": kind, kind.to_lowercase(): settings } })
}

fn memory(amount: Value) -> Value {
    on("KubeVirt", json!({ "compute": { "memory": amount } }))
}

fn oidc(changes: Value) -> Value {
    let provider = json!({
        "name": "sso",
        "issuer": { "issuerURL": "https://sso.example.com", "audiences": ["kubectl"] },
        "claimMappings": { "username": { "claim": "email" } },
    });
    let authentication = json!({ "type": "OIDC", "oidcProviders": [merged(provider, changes)] });
    json!({ "configuration": { "authentication": authentication } })
}

fn flawed_pools() -> Vec<(Value, &'static str)> {
    let disk = json!({ "rootVolume": { "persistent": { "size": "32Mi" } } });
    let nutanix = |memory, disk| {
        let disk = json!({ "diskSizeGiB": disk });
        on("Nutanix", json!({ "sockets": 1, "memoryMiB": memory, "osDisk": disk }))
    };
    let aws = |changes| {
        let sound = json!({ "instanceType": "m6a.large", "subnet": { "id": "subnet-1" } });
        on("AWS", merged(sound, changes))
    };
    vec![
        (memory(json!("16")), "memory: .*a number with no unit is bytes"),
        (memory(json!(16)), "memory: .*write at least 512Mi"),
        (on("KubeVirt", disk), "size: .*too small to boot"),
        (nutanix(16, 40), "memoryMiB: .*16384 for 16 GiB"),
        (nutanix(4096, 1), "osDisk: .*too small to boot"),
        (aws(json!({ "subnet": { "id": "sg-1" } })), "subnet: .*names no subnet"),
        (aws(json!({ "resourceTags": [{ "key": "a", "value": "b;c" }] })), "value: .*match"),
    ]
}

fn flawed_clusters() -> Vec<(Value, &'static str)> {
    let storage = json!({ "type": "PersistentVolume", "persistentVolume": { "size": 8 } });
    let etcd = json!({ "managementType": "Managed", "managed": { "storage": storage } });
    let published = |how| services(how, Value::Null);
    let mapped = |mappings| oidc(json!({ "claimMappings": mappings }));
    let extra = |key| mapped(json!({ "extra": [{ "key": key, "valueExpression": "'a'" }] }));
    let prefixed = json!({
        "claim": null,
        "expression": "claims.sub",
        "prefixPolicy": "Prefix",
        "prefix": { "prefixString": "sso:" },
    });
    let both = json!({
        "requiredClaim": { "claim": "a", "requiredValue": "b" },
        "cel": { "expression": "true", "message": "no" },
    });
    vec![
        (json!({ "etcd": etcd }), "size: .*too small for etcd"),
        (json!({ "imageRegistry": { "size": "20" } }), "size: .*too small for images"),
        (json!({ "kubeAPIServerDNSName": "192.0.2.1" }), "kubeAPIServerDNSName: .*a DNS name"),
        (json!({ "dns": { "baseDomain": "example.c0m" } }), "baseDomain: .*a DNS name"),
        (json!({ "networking": { "machineNetwork": [{ "cidr": "10.0/8" }] } }), "cidr: .*match"),
        (
            published(json!({ "type": "LoadBalancer", "loadBalancer": { "hostname": "api" } })),
            "services: .*loadBalancer.hostname must be a full DNS name",
        ),
        (
            published(json!({ "type": "NodePort", "nodePort": { "address": "192.0.2" } })),
            "services: .*or an IP address",
        ),
        (
            oidc(json!({ "issuer": { "discoveryURL": "https://sso.example.com/" } })),
            "oidcProviders: .*discoveryURL is the issuerURL",
        ),
        (mapped(json!({ "username": prefixed })), "oidcProviders: .*expression takes no prefix"),
        (
            mapped(json!({ "groups": { "claim": "groups", "expression": "claims.groups" } })),
            "oidcProviders: .*expression takes no claim",
        ),
        (extra("team"), "oidcProviders: .*a lower-case domain and a path"),
        (extra("auth.k8s.io/team"), "oidcProviders: .*are reserved"),
        (oidc(json!({ "claimValidationRules": [both] })), "oidcProviders: .*make it two rules"),
    ]
}

fn the_api_server_and_hcp_validate_refuse_the_same_values() -> Result<()> {
    let home = idle()?.admin.namespace("rules")?;
    // Everything that each says of the objects, if it refuses any.
    let complaints = |objects: &[Value]| -> Result<[Option<String>; 2]> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(
            &file,
            json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string(),
        )?;
        let run = |mut command: std::process::Command| -> Result<_> {
            let output = command.arg(file.path()).output()?;
            let said = String::from_utf8([output.stdout, output.stderr].concat())?;
            Ok((!output.status.success()).then_some(said))
        };
        let create = home.command("create --dry-run=server --validate=false --filename");
        Ok([run(create)?, run(home.hcp("validate -f")?)?])
    };

    let extra = json!([{ "key": "example.com/team", "valueExpression": "claims.team" }]);
    let sound = [
        node_pool("least", "one", memory(json!("0.5Gi"))),
        node_pool("bytes", "one", memory(json!(512 << 20))),
        hosted_cluster("one", oidc(json!({ "claimMappings": { "extra": extra } }))),
    ];
    assert_eq!(complaints(&sound)?, [None, None]);

    let pools = flawed_pools().into_iter().map(|(spec, words)| (node_pool("", "one", spec), words));
    let clusters =
        flawed_clusters().into_iter().map(|(spec, words)| (hosted_cluster("", spec), words));
    let name = |index| format!("case-{index:02}");
    let (flawed, expected): (Vec<_>, Vec<_>) = (pools.chain(clusters).enumerate())
        .map(|(i, (object, words))| {
            (merged(object, json!({ "metadata": { "name": name(i) } })), words)
        })
        .unzip();
    for said in complaints(&flawed)? {
        let said = said.context("nothing was refused")?;
        for (index, words) in expected.iter().enumerate() {
            let own = String::from_iter(said.lines().filter(|line| line.contains(&name(index))));
            mentions(&own, &Vec::from_iter(words.split(".*"))).with_context(|| said.clone())?;
        }
    }
    Ok(())
}

/// On a server of its own, since it takes a rule out of a definition.
fn a_pool_from_before_a_rule_can_be_edited_and_given_machines() -> Result<()> {
    const DEFINITION: &str = "crd/nodepools.hypershift.openshift.io";
    let management = Management::with_definitions()?;
    let admin = &management.admin;
    let path = "spec.platform.kubevirt.compute.memory".replace('.', "/properties/");
    let path = format!(
        "/spec/versions/0/schema/openAPIV3Schema/properties/{path}/x-kubernetes-validations"
    );
    let rules = admin.get(DEFINITION)?.at(&path).clone();
    let set_rules = |rules: Value| {
        let patch = json!([{ "op": "add", "path": path, "value": rules }]).to_string();
        admin.command(&format!("patch {DEFINITION} --type=json --patch")).arg(patch).read()
    };
    let small = || memory(json!("256Mi"));
    let is_admitted = |name: &str| {
        let mut create = admin.command("create --dry-run=server --validate=false --filename=-");
        create.feed(&node_pool(name, "one", small()).to_string()).is_ok()
    };
    set_rules(json!([]))?;
    wait_until("the rule to go", PATIENCE, || Ok(is_admitted("old")))?;
    admin.apply([node_pool("old", "one", small())])?;
    set_rules(rules)?;
    wait_until("the rule to return", PATIENCE, || Ok(!is_admitted("new")))?;

    admin.patch(
        "nodepool/old",
        json!({ "spec": on("KubeVirt", json!({ "compute": { "cores": 4 } })) }),
    )?;
    admin.patch("nodepool/old --subresource=status", json!({ "status": { "replicas": 1 } }))?;
    admin.apply([merged(machine("default"), json!({ "spec": { "template": small() } }))])
}

fn temp_rename() -> Result<()> {
    let admin = &idle()?.admin;
    let config = |name: &str| {
        hangar_tests::manifests::object(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            "temp",
            json!({"webhooks": [{"name": name, "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": {"service": {"name": "a", "namespace": "a"}}}]}),
        )
    };
    let apply = |name| {
        admin
            .command("apply --server-side --field-manager=helm --filename=-")
            .feed(&config(name).to_string())
    };
    apply("warnings.hangar.dev")?;
    admin.command("patch validatingwebhookconfiguration/temp --field-manager=hangar-admission --patch").arg(json!({"webhooks": [{"name": "warnings.hangar.dev", "clientConfig": {"caBundle": "YQ=="}}]}).to_string()).read()?;
    apply("clusters.hangar.dev")?;
    assert_eq!(admin.get("validatingwebhookconfiguration/temp")?.items("/webhooks").len(), 1);
    Ok(())
}
