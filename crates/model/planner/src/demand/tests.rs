use std::sync::Arc;

use hangar_crds::hosted_cluster::Autoscaling;
use serde_json::{Value, json};

use super::*;

fn at(minute: i64) -> Timestamp {
    Timestamp::constant(minute * 60, 0)
}

fn parse<T: k8s_openapi::serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// With four cores.
fn template_node(pool: &str, zone: &str) -> Node {
    let allocatable = parse(json!({ "cpu": "4", "memory": "8Gi", "pods": "110" }));
    Node {
        labels: parse(json!({ label::NODE_POOL: pool, label::ZONE: zone })),
        allocatable: Resources::of(Some(&allocatable)),
        is_ready: true,
        ..Node::default()
    }
}

#[derive(Default)]
struct Cluster {
    snapshot: Snapshot,
    pools: Vec<Pool>,
    settings: Autoscaling,
}

impl Cluster {
    /// With the pool `main`, of Ready nodes named `main-0` and so on, in the zones a and b.
    fn new(size: usize) -> Self {
        let mut cluster = Self::default();
        cluster.pool("main", size);
        cluster
    }

    fn pool(&mut self, name: &str, size: usize) -> &mut Pool {
        let template_nodes =
            ["a", "b"].map(|zone| (Some(zone.to_owned()), template_node(name, zone)));
        let mut pool = Pool { name: name.into(), max: 10, size, ..Pool::default() };
        for ((failure_domain, node), n) in template_nodes.iter().cycle().zip(0..size) {
            let name = format!("{name}-{n}");
            let failure_domain = failure_domain.clone();
            self.snapshot.nodes.push(named(node, &name).into());
            let phase = MachinePhase::Ready;
            pool.members.push(Member {
                name,
                failure_domain,
                phase,
                has_joined: true,
                ..Member::default()
            });
        }
        pool.template_nodes = template_nodes.into();
        self.pools.push(pool);
        self.pools.last_mut().unwrap()
    }

    /// A ReplicaSet's pods, pending unless `spec` names a node.
    fn pods(&mut self, count: usize, cpu: &str, spec: Value) -> &mut Self {
        self.pods_with(count, cpu, spec, |_| {})
    }

    fn pods_with(
        &mut self,
        count: usize,
        cpu: &str,
        spec: Value,
        edit: impl Fn(&mut Value),
    ) -> &mut Self {
        let owner = json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "u", "controller": true });
        let unschedulable =
            json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" });
        let mut pod = json!({
            "metadata": { "name": "p", "namespace": "app", "labels": { "app": "web" }, "ownerReferences": [owner] },
            "spec": spec,
            "status": { "conditions": [unschedulable] },
        });
        pod["spec"]["containers"] =
            json!([{ "name": "c", "resources": { "requests": { "cpu": cpu } } }]);
        edit(&mut pod);
        self.snapshot.pods.extend(std::iter::repeat_n(Pod::of(parse(pod)), count).flatten());
        self
    }

    fn plan(&self, memory: &mut Memory, minute: i64) -> Decision {
        plan(&self.snapshot, &self.pools, &(&self.settings).into(), memory, at(minute))
    }

    /// The zones of the new machines, as `pool:zones`.
    fn growth(&self) -> String {
        let changes = self.plan(&mut Memory::new(at(0)), 1).changes.into_iter();
        let grown = changes.filter_map(|(pool, change)| match change {
            Change::Grow(zones) => {
                Some(format!("{pool}:{}", String::from_iter(zones.into_iter().flatten())))
            }
            _ => None,
        });
        grown.collect::<Vec<_>>().join(" ")
    }

    /// What goes once every timer has run out.
    fn removed(&self) -> Vec<String> {
        let mut memory = Memory::new(at(0));
        self.plan(&mut memory, 20);
        match self.plan(&mut memory, 40).changes.remove("main") {
            Some(Change::Shrink(names)) => names,
            _ => Vec::new(),
        }
    }
}

fn among_web(kind: &str, topology: &str) -> Value {
    let term =
        json!({ "labelSelector": { "matchLabels": { "app": "web" } }, "topologyKey": topology });
    json!({ "affinity": { kind: { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } })
}

#[test]
fn pending_pods_get_as_many_nodes_as_they_need_and_their_rules_allow() {
    let in_b = json!({ "matchExpressions": [{ "key": label::ZONE, "operator": "NotIn", "values": ["a"] }] });
    let in_b = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [in_b] } });
    let spread = json!({
        "labelSelector": { "matchLabels": { "app": "web" } },
        "topologyKey": label::ZONE,
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
    });
    let sidecar = json!({ "name": "s", "restartPolicy": "Always", "resources": { "requests": { "cpu": "2" } } });
    for (count, cpu, spec, expected) in [
        (5, "1500m", json!({}), "main:aba"),
        (2, "1", json!({ "initContainers": [sidecar] }), "main:ab"),
        (99, "4", json!({}), "main:ababababab"),
        (1, "5", json!({}), ""),
        (1, "1", json!({ "nodeSelector": { "gpu": "yes" } }), ""),
        (1, "1", json!({ "priority": -11 }), ""),
        (2, "3", json!({ "affinity": { "nodeAffinity": in_b } }), "main:bb"),
        (3, "1", among_web("podAntiAffinity", label::HOSTNAME), "main:aba"),
        (3, "1", among_web("podAntiAffinity", label::ZONE), "main:ab"),
        (2, "3", among_web("podAffinity", label::ZONE), "main:aa"),
        (4, "3", json!({ "topologySpreadConstraints": [spread] }), "main:abab"),
    ] {
        assert_eq!(Cluster::new(0).pods(count, cpu, spec.clone()).growth(), expected, "{spec}");
    }
}

#[test]
fn room_that_exists_or_is_on_its_way_is_used_first() {
    let mut cluster = Cluster::new(1);
    assert_eq!(cluster.pods(1, "4", json!({})).growth(), "");
    cluster.pools[0].size = 3;
    cluster.pools[0].members.push(Member {
        name: "new".into(),
        failure_domain: Some("b".into()),
        ..Member::default()
    });
    assert_eq!(cluster.pods(2, "4", json!({})).growth(), "");
    assert_eq!(cluster.pods(1, "4", json!({})).growth(), "main:a");
}

#[test]
fn daemon_sets_volumes_and_unbound_claims_count() {
    let mut cluster = Cluster::new(0);
    let daemon =
        json!({ "containers": [{ "name": "c", "resources": { "requests": { "cpu": "1" } } }] });
    let set = json!({ "metadata": { "namespace": "app" }, "spec": { "selector": {}, "template": { "spec": daemon } } });
    cluster.snapshot.daemons.extend(Pod::of_daemon_set(parse(set)));
    assert_eq!(cluster.pods(1, "4", json!({})).growth(), "");

    let claim =
        json!({ "volumes": [{ "name": "v", "persistentVolumeClaim": { "claimName": "data" } }] });
    let unbound = |pod: &mut Value| {
        pod["status"]["conditions"][0]["message"] =
            json!("pod has unbound immediate PersistentVolumeClaims");
    };
    assert_eq!(cluster.pods_with(1, "1", claim.clone(), unbound).growth(), "");
    let in_b =
        json!({ "matchExpressions": [{ "key": label::ZONE, "operator": "In", "values": ["b"] }] });
    let reach = Arc::new(parse(json!({ "nodeSelectorTerms": [in_b] })));
    cluster.snapshot.volumes.insert(("app".into(), "data".into()), reach);
    assert_eq!(cluster.pods(1, "1", claim).growth(), "main:b");
}

#[test]
fn the_pool_that_suits_best_grows_within_the_clusters_limit() {
    let mut cluster = Cluster::new(0);
    for node in cluster.pool("large", 0).template_nodes.values_mut() {
        node.allocatable.cpu *= 4;
    }
    assert_eq!(cluster.pods(1, "3", json!({})).growth(), "main:a");
    cluster.pools[1].priority = 1;
    assert_eq!(cluster.growth(), "large:a");
    for node in cluster.pools[1].template_nodes.values_mut() {
        node.taints.push(parse(json!({ "key": "big", "effect": "NoSchedule" })));
    }
    let tolerant = json!({ "tolerations": [{ "key": "big", "operator": "Exists" }] });
    assert_eq!(cluster.pods(1, "9", tolerant).growth(), "large:a main:a");
    cluster.settings.max_nodes_total = Some(1);
    assert_eq!(cluster.growth(), "large:a");
}

#[test]
fn a_pool_without_capacity_yields_and_is_tried_again_later() {
    let mut cluster = Cluster::new(0);
    let mut memory = Memory::new(at(0));
    cluster.pool("spare", 0).priority = -1;
    cluster.pods(1, "3", json!({})).pools[0].size = 1;
    let failed =
        Member { name: "refused".into(), phase: MachinePhase::Failed, ..Member::default() };
    cluster.pools[0].members.push(failed);
    let grow = || Change::Grow(vec![Some("a".into())]);
    let expected =
        [("main".into(), Change::RemoveFailed(vec!["refused".into()])), ("spare".into(), grow())];
    assert_eq!(cluster.plan(&mut memory, 1).changes, expected.into());

    (cluster.pools[0].size, cluster.pools[0].members, cluster.pools[1].max) = (0, Vec::new(), 0);
    assert_eq!(
        cluster.plan(&mut memory, 2),
        Decision { changes: [].into(), requeue_at: Some(at(6)) }
    );
    assert_eq!(cluster.plan(&mut memory, 6).changes, [("main".into(), grow())].into());
}

#[test]
fn a_machine_is_not_given_up_while_its_server_is_erased() {
    for is_erasing in [false, true] {
        let mut cluster = Cluster::new(0);
        let mut memory = Memory::new(at(0));
        cluster.pods(1, "3", json!({})).pools[0].size = 1;
        let name = "slow".into();
        let failure_domain = Some("a".into());
        let slow = Member { name, failure_domain, is_erasing, ..Member::default() };
        cluster.pools[0].members.push(slow);
        let changes = cluster.plan(&mut memory, 600).changes;
        assert_eq!(changes.is_empty(), is_erasing, "{changes:?}");
    }
}

#[test]
fn an_underused_node_goes_only_if_its_pods_can_move() {
    let removed = |edit: &dyn Fn(&mut Value)| {
        let mut cluster = Cluster::new(2);
        cluster.pods(1, "2", json!({ "nodeName": "main-0" }));
        cluster.pods_with(1, "1", json!({ "nodeName": "main-1" }), edit).removed()
    };
    let annotate = |pod: &mut Value, key: &str, value: &str| {
        pod["metadata"]["annotations"] =
            json!({ format!("cluster-autoscaler.kubernetes.io/{key}"): value });
    };
    let scratch =
        |pod: &mut Value| pod["spec"]["volumes"] = json!([{ "name": "tmp", "emptyDir": {} }]);
    assert_eq!(removed(&|_| {}), ["main-1"]);
    assert_eq!(removed(&scratch), [""; 0]);
    assert_eq!(removed(&|pod| annotate(pod, "safe-to-evict", "false")), [""; 0]);
    assert_eq!(removed(&|pod| pod["metadata"]["ownerReferences"] = json!([])), [""; 0]);
    assert_eq!(removed(&|pod| pod["spec"]["nodeSelector"] = json!({ label::ZONE: "b" })), [""; 0]);
    for (key, value) in [("safe-to-evict", "true"), ("safe-to-evict-local-volumes", "a,tmp")] {
        let waived = |pod: &mut Value| {
            scratch(pod);
            annotate(pod, key, value);
        };
        assert_eq!(removed(&waived), ["main-1"]);
    }
}

#[test]
fn budgets_pins_the_minimum_and_the_clusters_settings_keep_nodes() {
    let cluster = || {
        let mut cluster = Cluster::new(3);
        cluster.pods(1, "1", json!({ "nodeName": "main-0" })).pods(
            1,
            "2",
            json!({ "nodeName": "main-1" }),
        );
        cluster
    };
    let removed = |edit: fn(&mut Cluster)| {
        let mut cluster = cluster();
        edit(&mut cluster);
        cluster.removed()
    };
    assert_eq!(removed(|_| {}), ["main-2"]);
    assert_eq!(removed(|c| c.pools[0].min = 3), [""; 0]);
    assert_eq!(removed(|c| c.pools[0].is_rolling = true), [""; 0]);
    assert_eq!(removed(|c| c.settings = parse(json!({ "scaling": "ScaleUpOnly" }))), [""; 0]);
    assert_eq!(
        removed(|c| Arc::make_mut(&mut c.snapshot.nodes[2]).is_scale_down_disabled = true),
        ["main-0"]
    );
    let protected = |c: &mut Cluster| {
        Arc::make_mut(&mut c.snapshot.nodes[2]).is_scale_down_disabled = true;
        let budget = json!({ "metadata": { "namespace": "app" }, "spec": { "selector": {} } });
        c.snapshot.budgets.extend(DisruptionBudget::of(parse(budget)));
    };
    assert_eq!(removed(protected), [""; 0]);
}

#[test]
fn a_removal_waits_for_every_delay_and_starts_over_if_the_node_is_needed() {
    let mut cluster = Cluster::new(1);
    let mut memory = Memory::new(at(0));
    cluster.settings = parse(json!({ "scaleDown": { "unneededDurationSeconds": 120 } }));
    let wait = |minute| Decision { changes: [].into(), requeue_at: Some(at(minute)) };
    assert_eq!(cluster.plan(&mut memory, 1), wait(3));
    assert_eq!(cluster.plan(&mut memory, 3), wait(10));
    assert_eq!(cluster.pods(1, "3", json!({})).plan(&mut memory, 9), Decision::default());
    cluster.snapshot.pods.clear();
    assert_eq!(cluster.plan(&mut memory, 10), wait(12));
    assert_eq!(
        cluster.plan(&mut memory, 12).changes["main"],
        Change::Shrink(vec!["main-0".into()])
    );
}
