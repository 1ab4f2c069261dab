use hangar_blueprint::accepted_pool::AcceptedPool;
use hangar_crds::names::ClusterId;
use serde_json::{Value, from_value};

use super::{
    input::{PlanInput, entry},
    *,
};
use crate::json::merged;

fn objects() -> Value {
    let object = |kind: &str, name: &str, body| {
        let metadata = json!({ "namespace": "clusters", "name": name });
        (
            kind.to_owned(),
            merged(json!({ "apiVersion": "v1", "kind": kind, "metadata": metadata }), body),
        )
    };
    let shared =
        json!({ "release": { "image": "kubernetes:v1.33" }, "platform": { "type": "KubeVirt" } });
    let spec = |own| json!({ "spec": merged(shared.clone(), own) });
    let pool =
        json!({ "clusterName": "one", "replicas": 3, "management": { "upgradeType": "Replace" } });
    Value::from_iter([
        object("HostedCluster", "one", spec(json!({ "sshKey": { "name": "ssh" } }))),
        object("NodePool", "a", spec(pool)),
        object("Secret", "ssh", json!({ "stringData": { "id_rsa.pub": "ssh-ed25519 AAAA1" } })),
    ])
}

/// Each is a merge patch for the objects by their kinds.
fn described(start: Value, change: Value) -> String {
    described_after(start, json!({}), change)
}

/// `waiting` is an edit of the pool that is stored, and has not been accepted.
fn described_after(start: Value, waiting: Value, change: Value) -> String {
    let start = merged(objects(), start);
    let accepted = AcceptedPool::of(&from_value(start["NodePool"].clone()).unwrap()).to_text();
    let before = merged(start, waiting);
    let pool = merged(before["NodePool"].clone(), json!({ "status": { "accepted": accepted } }));
    let after = merged(before.clone(), change);
    let state =
        |objects: &Value| objects.as_object().unwrap().values().map(entry).collect::<Value>();
    let status = json!({ "running": { "kubernetesVersion": "1.33.4" } });
    let input = PlanInput {
        id: ClusterId::new("clusters", "one"),
        before: state(&before),
        after: state(&after),
        cluster: from_value(merged(before["HostedCluster"].clone(), json!({ "status": status })))
            .ok(),
        pools: vec![from_value(pool).unwrap()],
        releases: &releases::shipped().unwrap(),
        record: None,
        machines: None,
    };
    let forecast = input.forecast(jiff::Timestamp::now());
    let text = describe(&forecast);
    assert_eq!(forecast.is_blocked(), text.contains("would be blocked"), "{text}");
    text.lines()
        .skip(1)
        .map(|line| line.split_once(": ").unwrap().1)
        .collect::<Vec<_>>()
        .join(" | ")
}

fn of(kind: &str, spec: Value) -> Value {
    json!({ kind: { "spec": spec } })
}

#[test]
fn each_effect_is_put_down_to_the_fields_that_cause_it() {
    let release = |minor: u8| json!({ "release": { "image": format!("kubernetes:v1.{minor}") } });
    let memory = json!({ "platform": { "kubevirt": { "compute": { "memory": "16Gi" } } } });
    let large = of("NodePool", json!({ "platform": { "kubevirt": {} } }));
    let in_place = of("NodePool", json!({ "management": { "upgradeType": "InPlace" } }));
    let on_delete =
        of("NodePool", json!({ "management": { "replace": { "strategy": "OnDelete" } } }));
    let new_key = json!({ "Secret": { "stringData": { "id_rsa.pub": "ssh-ed25519 AAAA2" } } });
    let none = || json!({});
    for (start, change, expected) in [
        (none(), none(), "no restart | no machine changes"),
        (
            none(),
            json!({ "HostedCluster": { "metadata": { "annotations": { "hangar.dev/hibernate": "true" } } } }),
            "no restart | goes from 3 to 0 machines",
        ),
        (
            none(),
            of("NodePool", json!({ "replicas": 5, "nodeLabels": { "a": "b" } })),
            "no restart | goes from 3 to 5 machines",
        ),
        (
            large,
            of("NodePool", merged(memory, json!({ "nodeLabels": { "a": "b" } }))),
            "no restart | replaces 3 machines, because of NodePool/a spec.platform.kubevirt.compute.memory",
        ),
        (
            none(),
            new_key.clone(),
            "no restart | replaces 3 machines, because of Secret/ssh stringData.id_rsa.pub",
        ),
        (
            in_place,
            new_key.clone(),
            "no restart | drains and upgrades 3 machines in place, because of Secret/ssh stringData.id_rsa.pub",
        ),
        (
            on_delete,
            new_key,
            "no restart | replaces 3 machines as you delete them, because of Secret/ssh stringData.id_rsa.pub",
        ),
        (
            none(),
            of(
                "HostedCluster",
                json!({ "kubeAPIServerDNSName": "api.example.com", "channel": "fast" }),
            ),
            "restarts kube-apiserver, because of HostedCluster/one spec.kubeAPIServerDNSName | no machine changes",
        ),
    ] {
        assert_eq!(described(start, change), expected);
    }

    let both =
        described(none(), merged(of("HostedCluster", release(34)), of("NodePool", release(34))));
    let (control_plane, pool) = both.split_once(" | ").unwrap();
    assert!(
        control_plane.ends_with("kube-scheduler, because of HostedCluster/one spec.release.image"),
        "{control_plane}"
    );
    assert_eq!(pool, "replaces 3 machines, because of NodePool/a spec.release.image");
    assert!(
        described(none(), of("HostedCluster", release(32)))
            .starts_with("would be blocked: the control plane runs 1.33")
    );
    assert!(
        described(none(), of("NodePool", release(34)))
            .starts_with("no restart | would be blocked: workers of 1.34")
    );
}

#[test]
fn a_blocked_edit_takes_effect_only_when_it_is_fixed() {
    let waiting = of("NodePool", json!({ "replicas": 0, "config": [{ "name": "late" }] }));
    let blocked = "blocked: spec.config: waiting for the ConfigMap late: create it";
    assert_eq!(described(json!({}), waiting.clone()), format!("no restart | would be {blocked}"));
    for (edit, expected) in [
        (json!({ "replicas": 1 }), &*format!("stays {blocked}")),
        (json!({ "config": null }), "goes from 3 to 0 machines"),
        (json!({ "config": null, "replicas": 3 }), "no machine changes"),
    ] {
        let described = described_after(json!({}), waiting.clone(), of("NodePool", edit));
        assert_eq!(described, format!("no restart | {expected}"));
    }
}
