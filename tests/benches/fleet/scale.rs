//! What the two cluster controllers take for a fleet, and how soon they act in it.

use std::{
    collections::HashSet,
    pin::pin,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use hangar_crds::{NodePool, names::ClusterId};
use hangar_tests::{
    Object, Role,
    fleet::{CONTROLLERS, Site, for_each, is_full, kind},
    manifests::{RELEASE, namespace, object, secret},
};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;
use tokio::time::{interval, timeout};

use crate::{baseline::Copy, calls::Calls};

const MACHINES: usize = 10;
/// From this many clusters on, a run stays settled for longer.
const LARGE: usize = 1000;
const UNRELATED: usize = 20_000;
const SCALES: usize = 100;
const POOL_SIZES: [usize; 2] = [250, 1000];
const WAIT_TIMEOUT: Duration = Duration::from_mins(45);
/// The controllers have caught up once they finish fewer reconciles than this in a second, for
/// each cluster: polling clouds takes a third of it.
const IDLE_RATE: f64 = 0.05;

struct Bench {
    controllers: Vec<Role>,
    site: Site,
}

pub(crate) fn run(clusters: usize) -> Result<()> {
    println!("\n| {clusters} clusters of {MACHINES} machines | Measured |\n|---|---|");
    let site = Site::start(clusters)?;
    let controllers = CONTROLLERS.iter().map(|role| site.start_controller(role, None));
    let mut bench = Bench { controllers: controllers.collect::<Result<_>>()?, site };
    bench.controllers.iter().try_for_each(Role::until_leads)?;

    let (took, calls) = bench.converge()?;
    let copy = bench.site.runtime.block_on(Copy::of(&bench.site))?;
    bench.settle(Duration::from_mins(if clusters < LARGE { 2 } else { 5 }))?;
    bench.add_unrelated()?;
    bench.restart()?;
    if clusters < 2 * SCALES {
        bench.grow_pools()?;
    } else {
        bench.scale_beside_dead_guests()?;
    }
    drop(bench);
    let direct = copy.replay(&calls)?;
    let ratio = took.div_duration_f64(direct);
    println!(
        "| The same writes, made directly | {direct:.0?}: Hangar takes {ratio:.2} times that |"
    );
    Ok(())
}

impl Bench {
    fn converge(&self) -> Result<(Duration, Calls)> {
        let (site, before, start) = (&self.site, self.calls()?, Instant::now());
        let creating =
            for_each(&site.clusters, async |id| site.create(id, RELEASE, MACHINES).await);
        let ((), peak) = site
            .runtime
            .block_on(async { tokio::try_join!(creating, self.until_full(&site.clusters)) })?;
        let (took, calls) = (start.elapsed(), self.calls()?.since(&before));
        let (writes, own) = (calls.writes(), self.processor()?);
        println!(
            "| Converging | {took:.0?}, {writes} writes, {} reads, {own:.0?} of the controllers' CPU |",
            calls.all() - writes
        );
        println!("| Anonymous memory at its peak | {peak:.1} MiB |");
        Ok((took, calls))
    }

    fn settle(&self, period: Duration) -> Result<()> {
        self.until_idle()?;
        let (writes, before) = (self.count_writes()?, self.processor()?);
        sleep(period);
        let share = (self.processor()? - before).div_duration_f64(period) * 100.0;
        println!("| Settled for {period:?} | {}; {share:.2}% of a core |", writes()?);
        self.report_memory("settled")
    }

    fn add_unrelated(&self) -> Result<()> {
        let api = &self.site.api;
        self.site.runtime.block_on(async {
            api.create("", namespace("unrelated")).await?;
            api.create("unrelated", object("v1", "ServiceAccount", "default", json!({}))).await?;
            for_each(0..UNRELATED, async |n| {
                let (name, spec) = (
                    format!("other-{n}"),
                    json!({ "containers": [{ "name": "a", "image": "a" }] }),
                );
                api.create("unrelated", secret(&name, json!({ "data": "x".repeat(1024) }))).await?;
                api.create("unrelated", object("v1", "Pod", &name, json!({ "spec": spec }))).await
            })
            .await
        })?;
        self.report_memory(&format!("with {UNRELATED} unrelated Secrets, and as many pods"))
    }

    fn restart(&mut self) -> Result<()> {
        let last = self.site.clusters.last().context("no cluster")?.clone();
        self.controllers.iter_mut().try_for_each(Role::kill)?;
        let start = Instant::now();
        self.controllers.iter_mut().try_for_each(Role::keep_running)?;
        self.scale(&last, MACHINES + 1)?;
        println!("| From a restart until a scale reaches the cloud | {:.1?} |", start.elapsed());
        self.site.runtime.block_on(self.until_full(&[last]))?;
        sleep(Duration::from_secs(3));

        self.controllers.iter_mut().try_for_each(Role::kill)?;
        let (before, start) = ((self.calls()?, self.site.fleet.writes()), Instant::now());
        self.controllers.iter_mut().try_for_each(Role::restart)?;
        self.until_idle()?;
        let writes = self.writes_since(&before)?;
        println!("| A restart alone | {writes}; all is checked after {:.0?} |", start.elapsed());
        self.report_memory("after that restart")
    }

    /// The unreachable clusters are scaled too, so that the controllers are waiting on them.
    fn scale_beside_dead_guests(&self) -> Result<()> {
        let Site { clusters, fleet, api, runtime, .. } = &self.site;
        let (dead, live) = clusters.split_at(SCALES);
        runtime.block_on(for_each(dead, async |id| {
            fleet.guest(&id.control_plane_namespace())?.cut_off();
            api.edit(&kind::<NodePool>(), id, json!({ "replicas": MACHINES + 1 })).await
        }))?;
        for (when, size) in [("go down", MACHINES + 2), ("stay down", MACHINES + 3)] {
            let sampled = live.iter().step_by(live.len() / SCALES).take(SCALES);
            let times = sampled.map(|id| self.scale(id, size)).collect::<Result<Vec<_>>>()?;
            let (kubectl, whole) = times.into_iter().unzip();
            println!(
                "| From kubectl scale to the cloud, as {SCALES} guests {when} | {} |\n\
                 | kubectl's own part of that | {} |",
                spread(whole),
                spread(kubectl)
            );
        }
        Ok(())
    }

    fn grow_pools(&self) -> Result<()> {
        let Site { clusters, api, runtime, .. } = &self.site;
        for (id, size) in clusters.iter().zip(POOL_SIZES) {
            let resize = |size| {
                runtime.block_on(api.edit(&kind::<NodePool>(), id, json!({ "replicas": size })))?;
                runtime.block_on(self.until_full(std::slice::from_ref(id)))
            };
            resize(0)?;
            self.until_idle()?;
            let (before, start) = (self.calls()?, Instant::now());
            resize(size)?;
            let (took, calls) = (start.elapsed(), self.calls()?.since(&before).all());
            println!(
                "| One pool from 0 to {size} | {took:.1?} and {calls} calls: {:.0?} and {:.1} a machine |",
                took.div_f64(size as f64),
                calls as f64 / size as f64
            );
        }
        Ok(())
    }

    /// The times from the start of kubectl until it ends, and until the VM exists.
    fn scale(&self, id: &ClusterId, size: usize) -> Result<(Duration, Duration)> {
        let Site { fleet, management, runtime, .. } = &self.site;
        let (vm, start) =
            (fleet.infrastructure.next_vm(&id.control_plane_namespace()), Instant::now());
        let tenant = management.admin.within(&id.namespace);
        tenant.run(&format!("scale nodepool/{} --replicas={size}", id.name))?;
        let kubectl = start.elapsed();
        runtime.block_on(async { timeout(WAIT_TIMEOUT, vm).await })?;
        Ok((kubectl, start.elapsed()))
    }

    /// Gives the most anonymous memory that the controllers had meanwhile.
    async fn until_full(&self, clusters: &[ClusterId]) -> Result<f64> {
        let api = self.site.api.of(&kind::<NodePool>(), "");
        let mut pools =
            pin!(watcher(api, watcher::Config::default()).default_backoff().applied_objects());
        let mut waiting: HashSet<_> = clusters.iter().map(|id| id.name.clone()).collect();
        let (start, mut samples, mut peak) =
            (Instant::now(), interval(Duration::from_millis(250)), 0f64);
        while !waiting.is_empty() {
            tokio::select! {
                Some(Ok(pool)) = pools.next() => {
                    let pool = Object(json!(pool));
                    let is_empty = pool.at("/spec/replicas") == 0 && pool.at("/status/replicas") == 0;
                    if is_empty || is_full(&pool) {
                        waiting.remove(pool.name());
                    }
                }
                _ = samples.tick() => peak = peak.max(self.memory()?.0.iter().sum()),
            }
            ensure!(start.elapsed() < WAIT_TIMEOUT, "these pools are not full: {waiting:?}");
        }
        Ok(peak)
    }

    fn until_idle(&self) -> Result<()> {
        let reconciles = || self.controllers.iter().map(Role::reconciles).sum::<Result<u64>>();
        let (start, clusters, period) = (Instant::now(), self.site.clusters.len(), 5);
        // One that is slow to get through its objects would otherwise pass for idle.
        let has_seen_all = |(role, each): (&Role, usize)| {
            role.reconciles().is_ok_and(|done| done >= (clusters * each) as u64)
        };
        loop {
            let before = reconciles()?;
            sleep(Duration::from_secs(period));
            let rate = (reconciles()? - before) as f64 / period as f64 / clusters as f64;
            if rate < IDLE_RATE && self.controllers.iter().zip([1, MACHINES]).all(has_seen_all) {
                return Ok(());
            }
            ensure!(start.elapsed() < WAIT_TIMEOUT, "the controllers never come to rest");
        }
    }

    /// Each controller's anonymous memory, and the resident memory of both.
    fn memory(&self) -> Result<(Vec<f64>, f64)> {
        let usages = self.controllers.iter().map(Role::usage).collect::<Result<Vec<_>>>()?;
        let resident = usages.iter().map(|usage| usage.resident_mib).sum();
        Ok((usages.iter().map(|usage| usage.anonymous_mib).collect(), resident))
    }

    fn report_memory(&self, when: &str) -> Result<()> {
        let (each, resident) = self.memory()?;
        let both: f64 = each.iter().sum();
        println!("| Memory, {when} | {both:.1} MiB anonymous {each:.1?}, {resident:.1} resident |");
        Ok(())
    }

    fn processor(&self) -> Result<Duration> {
        self.controllers.iter().map(|role| Ok(role.usage()?.processor)).sum()
    }

    fn calls(&self) -> Result<Calls> {
        Calls::so_far(&self.site.management)
    }

    /// Gives a way to say how many writes there have been since.
    fn count_writes(&self) -> Result<impl Fn() -> Result<String>> {
        let before = (self.calls()?, self.site.fleet.writes());
        Ok(move || self.writes_since(&before))
    }

    /// To the management cluster, the guests and the cloud.
    fn writes_since(&self, (calls, elsewhere): &(Calls, u64)) -> Result<String> {
        let (calls, elsewhere) = (self.calls()?.since(calls), self.site.fleet.writes() - elsewhere);
        Ok(match calls.writes() as u64 + elsewhere {
            0 => "no write".into(),
            writes => format!("{writes} writes, among {calls:?}"),
        })
    }
}

/// Of [`SCALES`] times.
fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let [median, p99, most] = [49, 98, 99].map(|rank| times.get(rank).copied().unwrap_or_default());
    let late = times.iter().filter(|time| time.as_secs() > 0).count();
    format!("median {median:.2?}, p99 {p99:.2?}, most {most:.2?}; {late} took a second or more")
}
