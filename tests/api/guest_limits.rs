//! What a hosted cluster's admin can cost the controllers that all clusters share.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use hangar_crds::names::ClusterId;
use hangar_lab::{ApiServer, network::SERVICE_RANGE};
use hangar_tests::{
    Cluster, Object, Role,
    fleet::{AdminClient, CONTROLLERS, Site, is_full, kind},
    manifests::{hosted_cluster, merged, node_pool, object},
};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::{
    harness::node_port,
    retries::{refuse_deployments, writes_within},
};

const SPAN: Duration = Duration::from_secs(10);
const EXCEEDED: &str = "MemoryBudgetExceeded";
/// What docs/limits.md states for a cluster with no machines.
const BUDGET_MIB: f64 = 128.0;

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        large_pods_take_no_more_than_the_budget_and_no_other_cluster_waits,
        no_node_is_removed_while_its_pods_cannot_be_seen,
        a_cluster_with_21000_ordinary_pods_is_autoscaled,
        an_admin_who_refuses_or_undoes_an_add_on_makes_no_loop,
    ]
}

struct Hosting {
    controllers: [Role; 2],
    /// Of all of the site's clusters.
    home: Cluster,
    site: Site,
}

/// The cluster `c0`, which is a real API server.
struct RealGuest {
    admin: Cluster,
    api: AdminClient,
    _server: ApiServer,
}

impl Hosting {
    fn start() -> Result<Self> {
        let site = Site::start(2)?;
        let [clusters, pools] = CONTROLLERS.map(|role| site.start_controller(role, None));
        let controllers = [clusters?, pools?];
        site.management.until_led_by(&controllers)?;
        Ok(Self { controllers, home: site.management.admin.within("tenant-0"), site })
    }

    fn id(&self, name: &str) -> ClusterId {
        ClusterId::new(&self.home.namespace, name)
    }

    fn real_guest(&self) -> Result<RealGuest> {
        let server = ApiServer::start()?;
        let admin = Cluster::new(server.kubeconfig())?;
        let connect = async { anyhow::Ok(admin.client_config().await?.try_into()?) };
        let api = AdminClient(self.site.runtime.block_on(connect)?);
        self.site.fleet.guest(&self.id("c0").control_plane_namespace())?.relay_to(api.0.clone());
        let networking = json!({ "networking": { "serviceNetwork": [{ "cidr": SERVICE_RANGE }] } });
        self.home.apply([hosted_cluster("c0", merged(node_port(), networking))])?;
        self.home.until_is("hostedcluster/c0", "AddOnsApplied")?;
        Ok(RealGuest { admin, api, _server: server })
    }

    /// Makes the cluster `c1`, which is simulated, and waits for its one machine.
    fn simulated_guest(&self) -> Result<()> {
        self.site.runtime.block_on(self.site.create(&self.id("c1"), "kubernetes:v1.34", 1))?;
        self.home.until("nodepool/c1", "its machine", is_full).map(drop)
    }

    fn until_recovered(&self, cluster: &str) -> Result<Object> {
        self.home.until(cluster, "the condition to go", |cluster| {
            cluster.items("/status/conditions").iter().all(|it| it.text("/type") != EXCEEDED)
        })
    }
}

fn autoscaled() -> Value {
    json!({ "replicas": null, "autoScaling": { "min": 0, "max": 1 } })
}

fn unschedulable() -> Value {
    let condition = json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" });
    json!({ "status": { "conditions": [condition] } })
}

/// A pod of 169 KB, which no node suits.
fn large_pod(name: &str) -> Value {
    let values = Value::from_iter((0..20_000).map(|n| format!("v{n}")));
    let term =
        json!({ "matchExpressions": [{ "key": "rack", "operator": "In", "values": values }] });
    let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [term] } });
    let containers = json!([{ "name": "app", "image": "app" }]);
    let spec = json!({ "containers": containers, "affinity": { "nodeAffinity": required } });
    object("v1", "Pod", name, json!({ "spec": spec }))
}

/// The most anonymous memory that `role` has while `work` is done.
fn peak_mib(role: &Role, work: impl FnOnce() -> Result<()>) -> Result<(f64, Result<()>)> {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let sampler = scope.spawn(|| {
            let mut peak = 0.0f64;
            while !is_done.load(Ordering::Relaxed) {
                peak = peak.max(role.usage()?.anonymous_mib);
                thread::sleep(Duration::from_millis(20));
            }
            anyhow::Ok(peak)
        });
        let outcome = work();
        is_done.store(true, Ordering::Relaxed);
        Ok((sampler.join().map_err(|_| anyhow!("the sampler panicked"))??, outcome))
    })
}

fn large_pods_take_no_more_than_the_budget_and_no_other_cluster_waits() -> Result<()> {
    let hosting = Hosting::start()?;
    let (Hosting { controllers: [_, pools], home, site }, guest) =
        (&hosting, hosting.real_guest()?);
    guest.admin.run("create serviceaccount default")?;
    home.apply([node_pool("c0", "c0", autoscaled())])?;
    home.until_is("nodepool/c0", "AutoscalingEnabled")?;

    let (before, pods) = (pools.usage()?.anonymous_mib, guest.api.of(&kind::<Pod>(), "default"));
    let (peak, outcome) = peak_mib(pools, || {
        for name in (0..180).map(|n| format!("large-{n}")) {
            site.runtime.block_on(guest.api.create("default", large_pod(&name)))?;
            let (params, status) = (PatchParams::default(), Patch::Merge(unschedulable()));
            site.runtime.block_on(pods.patch_status(&name, &params, &status))?;
        }
        hosting.simulated_guest()
    })?;
    eprintln!("large pods took nodepool-controller from {before:.0} to at most {peak:.0} MiB");
    outcome?;
    ensure!(peak - before <= BUDGET_MIB, "it went from {before:.0} to {peak:.0} MiB");
    let words = "its pods take the most: delete the largest or make them smaller";
    ensure!(home.until_says("hostedcluster/c0", EXCEEDED, "True", words)?.is("Available"));
    ensure!(!home.get("hostedcluster/c1")?.is(EXCEEDED));

    site.runtime
        .block_on(pods.delete_collection(&DeleteParams::default(), &ListParams::default()))?;
    hosting.until_recovered("hostedcluster/c0").map(drop)
}

/// Its Nodes have no Machines, so it has only the least budget.
fn a_cluster_with_21000_ordinary_pods_is_autoscaled() -> Result<()> {
    let hosting = Hosting::start()?;
    let (Hosting { controllers: [_, pools], home, site }, id) = (&hosting, hosting.id("c1"));
    site.runtime.block_on(site.create(&id, "kubernetes:v1.34", 0))?;
    home.until_is("hostedcluster/c1", "Available")?;

    let guest = &site.fleet.guest(&id.control_plane_namespace())?.objects;
    let ready = json!({ "type": "Ready", "status": "True" });
    let full = json!({ "status": { "allocatable": { "pods": "70" }, "conditions": [ready] } });
    let labels = json!({ "app": "web", "team": "shop", "tier": "front", "hash": "5d8f7c9b6" });
    let requests = json!({ "requests": { "cpu": "10m", "memory": "64Mi" } });
    let containers = json!([{ "name": "app", "image": "app", "resources": requests }]);
    let tolerations = ["not-ready", "unreachable"].map(|fault| {
        json!({ "key": format!("node.kubernetes.io/{fault}"), "operator": "Exists", "effect": "NoExecute" })
    });
    for node in (0..300).map(|n| format!("node-{n}")) {
        guest.put("nodes", "", &node, Some(full.clone()));
        let spec =
            json!({ "nodeName": node, "containers": containers, "tolerations": tolerations });
        let pod = json!({ "metadata": { "labels": labels }, "spec": spec, "status": { "phase": "Running" } });
        (0..70).for_each(|n| guest.put("pods", "shop", &format!("{node}-{n}"), Some(pod.clone())));
    }
    let pending = merged(unschedulable(), json!({ "spec": { "containers": containers } }));
    guest.put("pods", "shop", "pending", Some(pending));

    let before = pools.usage()?.anonymous_mib;
    let (peak, grown) = peak_mib(pools, || {
        home.patch("nodepool/c1", json!({ "spec": autoscaled() }))?;
        home.until("nodepool/c1", "a machine", |pool| pool.at("/status/replicas") == 1).map(drop)
    })?;
    eprintln!("ordinary pods took nodepool-controller from {before:.0} to at most {peak:.0} MiB");
    grown?;
    ensure!(peak - before <= BUDGET_MIB, "it went from {before:.0} to {peak:.0} MiB");
    ensure!(!home.get("hostedcluster/c1")?.is(EXCEEDED));
    Ok(())
}

fn no_node_is_removed_while_its_pods_cannot_be_seen() -> Result<()> {
    let hosting = Hosting::start()?;
    hosting.simulated_guest()?;
    let (home, namespace) = (&hosting.home, hosting.id("c1").control_plane_namespace());
    let (plane, guest) = (home.within(&namespace), &hosting.site.fleet.guest(&namespace)?.objects);
    let machine = plane.list("machines.hangar.dev")?.pop().context("there is no Machine")?;

    // It has no controller, so it alone keeps its node, which would otherwise go at once.
    let running =
        json!({ "spec": { "nodeName": machine.name() }, "status": { "phase": "Running" } });
    guest.put("pods", "default", "keeper", Some(running));
    let no_waits = json!({ "unneededDurationSeconds": 0, "delayAfterAddSeconds": 0 });
    home.patch(
        "hostedcluster/c1",
        json!({ "spec": { "autoscaling": { "scaleDown": no_waits } } }),
    )?;
    home.patch("nodepool/c1", json!({ "spec": autoscaled() }))?;

    // It is far smaller than the budget until it is decoded.
    let containers = Value::from_iter((0..20_000).map(|n| json!({ "name": format!("c{n}") })));
    let crowded = merged(unschedulable(), json!({ "spec": { "containers": containers } }));
    guest.put("pods", "default", "crowded", Some(crowded));
    home.until_says("hostedcluster/c1", EXCEEDED, "True", "its pods take the most")?;
    let name = format!("machines.hangar.dev/{}", machine.name());
    // Time for the autoscaler to remove the node, if it took the pods that it cannot see to be gone.
    thread::sleep(Duration::from_secs(3));
    guest.put("pods", "default", "crowded", None);
    hosting.until_recovered("hostedcluster/c1")?;
    let kept = plane.get(&name)?;
    ensure!(kept.at("/metadata/annotations") == machine.at("/metadata/annotations"), "{kept:?}");
    ensure!(kept.at("/metadata/deletionTimestamp").is_null(), "{kept:?}");

    guest.put("pods", "default", "keeper", None);
    plane.until_gone(&name)
}

fn an_admin_who_refuses_or_undoes_an_add_on_makes_no_loop() -> Result<()> {
    let hosting = Hosting::start()?;
    let (Hosting { controllers: [clusters, _], home, site }, guest) =
        (&hosting, hosting.real_guest()?);
    let system = guest.admin.within("kube-system");

    refuse_deployments(&system)?;
    system.delete("deployment/coredns")?;
    home.until_says("hostedcluster/c0", "AddOnsApplied", "False", "refused ")?;
    let before = clusters.usage()?.processor;
    let writes = writes_within(home, "hostedcluster/c0", SPAN);
    let share = (clusters.usage()?.processor - before).div_duration_f64(SPAN) * 100.0;
    eprintln!("a refusal cost {writes} status writes in {SPAN:?}, and {share:.1}% of a core");
    ensure!((1..=25).contains(&writes) && share < 20.0, "{writes} writes, {share:.1}% of a core");
    system.delete("validatingadmissionpolicybinding/kube-system")?;
    home.until_is("hostedcluster/c0", "AddOnsApplied")?;

    let (sets, name) = (guest.api.of(&kind::<DaemonSet>(), "kube-system"), "kube-proxy");
    let host_network = "/spec/template/spec/hostNetwork";
    let undo =
        Patch::Merge(json!({ "spec": { "template": { "spec": { "hostNetwork": false } } } }));
    let (before, start) = (clusters.reconciles()?, Instant::now());
    while start.elapsed() < SPAN {
        site.runtime.block_on(sets.patch(name, &PatchParams::default(), &undo))?;
        thread::sleep(Duration::from_millis(10));
    }
    // Fifty may follow at once, and then one each second.
    let (reconciles, most) = (clusters.reconciles()? - before, 55 + start.elapsed().as_secs());
    eprintln!("undoing an add-on cost {reconciles} reconciles in {SPAN:?}");
    ensure!((1..=most).contains(&reconciles), "{reconciles} reconciles, of at most {most}");
    system.until("daemonset/kube-proxy", "a repair", |set| set.at(host_network) == true).map(drop)
}
