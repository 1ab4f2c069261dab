//! The CRDs' own rules, which hold with no webhook and no controller.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use hangar_backup::{Head, Summary};
use hangar_crds::names::ClusterId;
use hangar_lab::process::{Run, wait_until};
use hangar_tests::{
    manifests::{hosted_cluster, machine, merged, node_pool, services},
    s3::S3,
};
use jiff::Timestamp;
use libtest_mimic::Trial;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::harness::{Management, WAIT_TIMEOUT, idle, mentions};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        the_api_server_and_hcp_validate_refuse_the_same_values,
        a_pool_from_before_a_rule_can_be_edited_and_given_machines,
        a_backup_from_before_a_rule_is_restored_once_its_pool_is_mended,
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
        (json!({ "clusterName": "My_Cluster" }), "clusterName: .*match"),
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

/// On a server of its own, since it takes a rule out of a CRD.
fn a_pool_from_before_a_rule_can_be_edited_and_given_machines() -> Result<()> {
    const DEFINITION: &str = "crd/nodepools.hypershift.openshift.io";
    let management = Management::with_crds()?;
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
    wait_until("the rule to go", WAIT_TIMEOUT, || Ok(is_admitted("old")))?;
    admin.apply([node_pool("old", "one", small())])?;
    set_rules(rules)?;
    wait_until("the rule to return", WAIT_TIMEOUT, || Ok(!is_admitted("new")))?;

    admin.patch(
        "nodepool/old",
        json!({ "spec": on("KubeVirt", json!({ "compute": { "cores": 4 } })) }),
    )?;
    admin.patch("nodepool/old --subresource=status", json!({ "status": { "replicas": 1 } }))?;
    admin.apply([merged(machine("default"), json!({ "spec": { "template": small() } }))])
}

fn a_backup_from_before_a_rule_is_restored_once_its_pool_is_mended() -> Result<()> {
    const URL: &str = "s3://backups/old";
    let (s3, home) = (S3::start(Ipv4Addr::LOCALHOST)?, idle()?.admin.namespace("old-backup")?);
    let objects =
        [node_pool("old", "one", memory(json!("256Mi"))), hosted_cluster("one", json!({}))];
    let head = Head {
        summary: Summary {
            cluster: ClusterId::new("old-backup", "one"),
            mark: "old".into(),
            taken_at: Timestamp::now(),
            version: Default::default(),
            revision: 1,
        },
        record: b"{}".into(),
        objects: objects.map(|object| object.to_string().into()).into(),
    };
    let snapshot = [&[0; 512][..], &Sha256::digest([0; 512])[..]].concat();
    let pieces = stream::iter([Ok(snapshot.into())]).boxed();
    s3.runtime.block_on(s3.repository("secret")?.save(&URL.parse()?, head, pieces))?;
    home.apply(s3.secrets())?;

    let restore = format!("restore one --from={URL} --credentials-secret=s3 --key-secret=key");
    let first = home.hcp(&restore)?.output()?;
    mentions(&String::from_utf8(first.stderr)?, &["too small to boot", "fix the manifest"])?;
    let mended = String::from_utf8(first.stdout)?.replace("256Mi", "4Gi");
    home.command("apply --filename=-").feed(&mended)?;
    home.hcp(&restore)?.read()?;
    assert_eq!(home.get("nodepool/old")?.text("/spec/platform/kubevirt/compute/memory"), "4Gi");
    home.get("hostedcluster/one").map(drop)
}
