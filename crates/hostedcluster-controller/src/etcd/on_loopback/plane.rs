//! Runs the blueprint's etcd pods as processes, in place of a StatefulSet and its kubelets.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs,
    path::PathBuf,
    process::{self, Command},
    sync::atomic::{AtomicU8, Ordering},
    thread::sleep,
    time::{Duration, Instant},
};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use hangar_blueprint::{
    component::{Component::Etcd, EtcdMember},
    control_plane::{
        ControlPlane,
        restore::{Load, RestoreJob, purpose},
    },
    record::Record,
    validated::ValidatedCluster,
};
use hangar_lab::{
    Tethered,
    process::{Run, tail},
    tools,
};
use hangar_pki::{Identity, Usage};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::{
    etcd::{
        EtcdTarget, Report,
        round::{MemberResources, MonitorState},
        target::MemberSlot,
    },
    maintenance::advance,
    observe::Observed,
    samples::{cluster, operator_config, running},
    validate::validate,
    workloads::{PodState, Pvc},
};

const WAIT_TIMEOUT: Duration = Duration::from_secs(70);
const POLL_INTERVAL: Duration = Duration::from_millis(300);

/// For each ordinal, the third of all ids that its member's id is in.
pub(super) type Order = [u64; 3];

pub(super) struct Plane {
    pub(super) validated: ValidatedCluster,
    pub(super) observed: Observed,
    pub(super) events: Vec<String>,
    order: Order,
    network: String,
    root: TempDir,
    pods: BTreeMap<i32, Pod>,
    pods_made: u32,
    /// The variables that a container gets from its ConfigMap as it starts.
    bootstrap: BTreeMap<String, String>,
    monitor: MonitorState,
    runtime: Runtime,
}

#[derive(Default)]
struct Pod {
    uid: String,
    spec: PodSpec,
    process: Option<Tethered>,
    /// It is not started again.
    is_stopped: bool,
    has_failed_to_copy: bool,
    has_started: bool,
    is_ready: bool,
    exits: i32,
    exit_message: String,
}

/// What a round asked for.
#[derive(Default)]
struct Requests {
    /// Each with whether its volume goes too.
    deletions: RefCell<Vec<(String, bool)>>,
    events: RefCell<Vec<String>>,
}

impl MemberResources for Requests {
    async fn restart(&self, slot: &MemberSlot) -> kube::Result<()> {
        self.deletions.borrow_mut().push((slot.member.name.clone(), false));
        Ok(())
    }

    async fn discard(&self, slot: &MemberSlot) -> kube::Result<()> {
        self.deletions.borrow_mut().push((slot.member.name.clone(), true));
        Ok(())
    }

    async fn event(&self, _: &'static str, note: &str) {
        self.events.borrow_mut().push(note.into());
    }
}

fn third(id: u64) -> u64 {
    id / (u64::MAX / 3 + 1)
}

impl Plane {
    /// Three members that Hangar has yet to look at.
    pub(super) fn start(order: Order) -> Self {
        static STARTED: AtomicU8 = AtomicU8::new(0);
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let cluster = cluster(json!({ "controllerAvailabilityPolicy": "HighlyAvailable" }));
        let observed = running(&cluster);
        let number = STARTED.fetch_add(1, Ordering::Relaxed);
        let mut plane = Self {
            validated: validate(&cluster, &observed, &operator_config()).unwrap(),
            observed,
            events: Vec::new(),
            order,
            network: format!("127.{}.{number}", 128 + process::id() % 100),
            root: TempDir::new().unwrap(),
            pods: BTreeMap::new(),
            pods_made: 0,
            bootstrap: BTreeMap::new(),
            monitor: MonitorState::default(),
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
        };
        let mut record = Record::new(&plane.validated, Timestamp::now()).unwrap();
        let mut marks = (0..).map(|number| format!("mark{number}"));
        record.mark = marks.find(|mark| (0..3).all(|n| plane.is_in_order(n, mark))).unwrap();
        let names = (0..3).map(|n| plane.address(n)).chain(["127.0.0.1".into()]).collect();
        let peer = Identity { usage: Usage::Peer, ..Identity::server("etcd", names) };
        let member = record.authorities.etcd.issue(&peer, Timestamp::now()).unwrap();
        for (name, text) in [
            ("ca.crt", record.authorities.etcd.certificate()),
            ("member.crt", &member.certificate),
            ("member.key", member.key.pem()),
        ] {
            fs::write(plane.root.path().join(name), text).unwrap();
        }
        *plane.record() = record;
        plane.until_ready();
        plane.record().etcd_bootstrapped = true;
        plane
    }

    fn record(&mut self) -> &mut Record {
        &mut self.observed.record.as_mut().unwrap().record
    }

    fn address(&self, ordinal: i32) -> String {
        format!("{}.{}", self.network, ordinal + 1)
    }

    pub(super) fn member(&self, ordinal: i32) -> EtcdMember {
        EtcdMember { host: self.address(ordinal), ..EtcdMember::new(&self.validated.id, ordinal) }
    }

    pub(super) fn volume(&self, ordinal: i32) -> PathBuf {
        self.root.path().join(self.member(ordinal).pvc_name())
    }

    /// The id of a cluster's first members is a hash of their URL and its token.
    fn is_in_order(&self, ordinal: i32, token: &str) -> bool {
        let text = self.member(ordinal).peer_url() + token;
        let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, text.as_bytes());
        third(u64::from_be_bytes(*hash.as_ref().first_chunk().unwrap()))
            == self.order[ordinal as usize]
    }

    pub(super) fn etcdctl(&self, ordinal: i32, arguments: &str) -> Result<String, String> {
        let mut etcdctl = Command::new(tools::etcd().unwrap().with_file_name("etcdctl"));
        etcdctl.current_dir(&self.root).args(["--endpoints", &self.member(ordinal).client_url()]);
        etcdctl.args(["--cacert=ca.crt", "--cert=member.crt", "--key=member.key"]);
        etcdctl.args(arguments.split(' ')).read().map_err(|error| error.to_string())
    }

    /// Repeats a call until etcd takes it. Hangar does nothing meanwhile.
    pub(super) fn retry_etcdctl(&mut self, ordinal: i32, arguments: &str) -> String {
        let mut answer = Err(String::new());
        self.repeat(arguments, Self::run_pods, |plane| {
            answer = plane.etcdctl(ordinal, arguments);
            answer.is_ok()
        });
        answer.unwrap()
    }

    /// The id of each listed member, and whether it is listed as a learner, by its ordinal.
    pub(super) fn listed(&self, asked: i32) -> BTreeMap<i32, (u64, bool)> {
        let list = self.etcdctl(asked, "member list --write-out=json").unwrap_or("{}".into());
        let list: Value = serde_json::from_str(&list).unwrap();
        let members = || list["members"].as_array().into_iter().flatten();
        let find = |n| members().find(|m| m["peerURLs"][0] == self.member(n).peer_url());
        let describe = |m: &Value| (m["ID"].as_u64().unwrap(), m["isLearner"] == true);
        (0..3).filter_map(|n| Some((n, describe(find(n)?)))).collect()
    }

    pub(super) fn assert_in_order(&self) {
        assert_eq!(Vec::from_iter(self.listed(0).values().map(|(id, _)| third(*id))), self.order);
    }

    /// Cuts a member's power, until it is resumed.
    pub(super) fn stop(&mut self, ordinal: i32) {
        let pod = self.pods.get_mut(&ordinal).unwrap();
        (pod.process, pod.is_stopped, pod.has_started, pod.is_ready) = (None, true, false, false);
    }

    pub(super) fn resume(&mut self, ordinal: i32) {
        self.pods.get_mut(&ordinal).unwrap().is_stopped = false;
    }

    pub(super) fn lose_volume(&mut self, ordinal: i32) {
        self.pods.remove(&ordinal);
        fs::remove_dir_all(self.volume(ordinal)).unwrap();
    }

    /// Unpacks the file `snapshot.db` as the Job of a restore or a migration does, and switches to it.
    pub(super) fn restore(&mut self) {
        let mut jobs = (0..).map(|seconds| {
            let load = Load {
                request: "backup",
                order: String::new(),
                url: "https://storage.test".parse().unwrap(),
                revision: None,
                knows_live_data: true,
                is_member_running: true,
            };
            let now = Timestamp::now() + SignedDuration::from_secs(seconds);
            let job =
                RestoreJob::new(&self.validated, load, &self.observed.management, now).unwrap().job;
            (purpose(&job.metadata).unwrap(), job.spec.unwrap().template.spec.unwrap())
        });
        let (restored, job) = jobs.find(|(it, _)| self.is_in_order(0, &it.directory)).unwrap();
        self.run_tool(0, &Pod::default(), &job.containers[0]).unwrap();
        *self.record() = self.record().clone().restored(restored, 3);
        self.validated.maintenance = self.record().maintenance.clone();
    }

    pub(super) fn report(&self) -> Report {
        self.observed.workloads.etcd.clone().unwrap_or_default()
    }

    pub(super) fn target(&self) -> EtcdTarget {
        let record = self.observed.record().unwrap();
        let workloads = &self.observed.workloads;
        let mut target = EtcdTarget::new(&self.validated.cluster, record, workloads).unwrap();
        (0..).zip(&mut target.expected.slots).for_each(|(n, slot)| slot.member = self.member(n));
        target
    }

    pub(super) fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// Lets Hangar work.
    pub(super) fn until(&mut self, what: &str, is_done: impl FnMut(&Self) -> bool) {
        self.repeat(what, Self::reconcile, is_done);
    }

    /// Only runs the pods.
    pub(super) fn until_ready(&mut self) {
        self.repeat("ready pods", Self::run_pods, |plane| plane.pods.values().all(|p| p.is_ready));
    }

    fn repeat(&mut self, what: &str, step: fn(&mut Self), mut is_done: impl FnMut(&Self) -> bool) {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        loop {
            step(self);
            if is_done(self) {
                return;
            }
            assert!(Instant::now() < deadline, "waited in vain for {what}: {}", self.describe());
            sleep(POLL_INTERVAL);
        }
    }

    fn describe(&self) -> String {
        let pods = self.pods.iter().map(|(n, pod)| {
            let log = tail(&self.root.path().join(format!("{n}.log")));
            format!("\netcd-{n}, after {} exits: {}\n{log}", pod.exits, pod.exit_message)
        });
        let state = (self.order, &self.events, self.report(), &self.validated.maintenance);
        format!("{state:?}{}", String::from_iter(pods))
    }

    fn reconcile(&mut self) {
        self.run_pods();
        let target = self.target();
        let requests = Requests::default();
        if let Some(report) = self.runtime.block_on(self.monitor.round(&target, &requests)) {
            self.observed.workloads.etcd = Some(report);
        }
        self.events.extend(requests.events.take());
        for (name, with_volume) in requests.deletions.take() {
            let ordinal = (0..3).find(|&n| self.member(n).name == name).unwrap();
            self.pods.remove(&ordinal);
            if with_volume {
                self.lose_volume(ordinal);
            }
        }
        if self.report().replacing.is_some() {
            self.remove_learner_out_of_order();
        }
        self.validated.maintenance = advance(&self.validated, &self.observed, Timestamp::now());
        self.record().maintenance = self.validated.maintenance.clone();
    }

    /// A learner's id is a hash of the time, so one is taken back until it has its place.
    fn remove_learner_out_of_order(&self) {
        let replacing = self.report().replacing;
        let mut ready = self.pods.iter().filter(|(_, pod)| pod.is_ready).map(|(n, _)| *n);
        let asked = self.pods.iter().filter(|(_, pod)| pod.process.is_some()).map(|(n, _)| *n);
        let is_other = |n: &i32| Some(self.member(*n).name) != replacing;
        let Some(asked) = ready.find(is_other).or(asked.filter(is_other).min()) else { return };
        for (ordinal, (id, is_learner)) in self.listed(asked) {
            if is_learner && third(id) != self.order[ordinal as usize] {
                self.etcdctl(asked, &format!("member remove {id:x}")).unwrap();
            }
        }
    }

    /// Only a lone pod may be replaced for being outdated, since a restart beside one peer is an outage.
    fn run_pods(&mut self) {
        let plane = ControlPlane::new(&self.validated, self.observed.record().unwrap()).unwrap();
        let set = &plane.workloads.iter().find(|(kind, _)| *kind == Etcd).unwrap().1.body;
        let spec: PodSpec =
            serde_json::from_value(set["spec"]["template"]["spec"].clone()).unwrap();
        let bootstrap = plane.supporting.iter().find(|it| it.name == "etcd-bootstrap").unwrap();
        self.bootstrap = serde_json::from_value(bootstrap.body["data"].clone()).unwrap();
        let wanted = self.validated.maintenance.etcd_members(3);
        self.pods.retain(|n, pod| wanted.contains(n) && (wanted.len() > 1 || pod.spec == spec));
        assert!(self.pods.values().all(|pod| pod.spec == spec), "a serving member would restart");
        for ordinal in wanted {
            let mut pod = self.pods.remove(&ordinal).unwrap_or_else(|| self.make(ordinal, &spec));
            self.run_pod(ordinal, &mut pod);
            self.pods.insert(ordinal, pod);
        }
        let pods = self.pods.iter().map(|(&n, pod)| (self.member(n).name, self.state(n, pod)));
        let pvcs = (0..3).filter(|&n| self.volume(n).exists());
        let pvcs = pvcs.map(|n| (self.member(n).pvc_name(), Pvc::default()));
        let pods = pods.collect();
        let pvcs = pvcs.collect();
        let workloads = &mut self.observed.workloads;
        (workloads.pods, workloads.pvcs) = (pods, pvcs);
        let ready = self.pods.values().filter(|pod| pod.is_ready).count();
        workloads.rollouts.get_mut(&Etcd).unwrap().ready = ready as i32;
    }

    fn make(&mut self, ordinal: i32, spec: &PodSpec) -> Pod {
        fs::create_dir_all(self.volume(ordinal)).unwrap();
        self.pods_made += 1;
        let mut uids = (0..).map(|attempt| format!("uid-{}-{attempt}", self.pods_made));
        let prefix = self.validated.maintenance.copy_prefix();
        let uid = uids.find(|uid| self.is_in_order(ordinal, &format!("{prefix}{uid}"))).unwrap();
        let mut pod = Pod { uid, spec: spec.clone(), ..Pod::default() };
        for copy in spec.init_containers.iter().flatten() {
            if let Err(error) = self.run_tool(ordinal, &pod, copy) {
                (pod.has_failed_to_copy, pod.exit_message) = (true, error);
            }
        }
        pod
    }

    fn run_tool(&self, ordinal: i32, pod: &Pod, tool: &Container) -> Result<String, String> {
        let program = tools::etcd().unwrap().with_file_name(&tool.command.as_ref().unwrap()[0]);
        let arguments = self.expand(ordinal, pod, &tool.args);
        Command::new(program).args(arguments).read().map_err(|error| error.to_string())
    }

    fn run_pod(&self, ordinal: i32, pod: &mut Pod) {
        let log = self.root.path().join(format!("{ordinal}.log"));
        match pod.process.as_mut().map(Tethered::check) {
            None if pod.is_stopped || pod.has_failed_to_copy => {}
            None => {
                let state = &self.bootstrap["ETCD_INITIAL_CLUSTER_STATE"];
                let mut arguments = self.expand(ordinal, pod, &pod.spec.containers[0].args);
                arguments.push(format!("--initial-cluster-state={state}"));
                arguments.push("--experimental-compact-hash-check-time=1s".into());
                // The check at start knows of no peers until raft has taken a snapshot.
                arguments.push("--snapshot-count=5".into());
                pod.process = Tethered::start(&tools::etcd().unwrap(), &arguments, log).ok();
            }
            Some(Ok(())) => {
                let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build();
                let probe =
                    client.unwrap().get(format!("http://{}:2381/readyz", self.address(ordinal)));
                let answer = self.block_on(async { probe.timeout(3 * POLL_INTERVAL).send().await });
                pod.is_ready = answer.is_ok_and(|answer| answer.status().is_success());
                pod.has_started |= pod.is_ready;
            }
            Some(Err(_)) => {
                // As much as a kubelet keeps.
                let output = fs::read(log).unwrap();
                let end = &output[output.len().saturating_sub(2048)..];
                pod.exit_message = String::from_utf8_lossy(end).into();
                (pod.process, pod.has_started, pod.is_ready) = (None, false, false);
                pod.exits += 1;
            }
        }
    }

    /// Expands variables, and gives the pod's paths and addresses their places on this machine.
    fn expand(&self, ordinal: i32, pod: &Pod, arguments: &Option<Vec<String>>) -> Vec<String> {
        let address = self.address(ordinal);
        let mut words = vec![
            ("$(POD_NAME)".to_owned(), self.member(ordinal).name),
            ("$(POD_UID)".into(), pod.uid.clone()),
            ("//127.0.0.1:2379".into(), format!("//{address}:2378")),
            ("//0.0.0.0".into(), format!("//{address}")),
            ("/var/lib/etcd".into(), self.volume(ordinal).display().to_string()),
            ("/etc/kubernetes".into(), self.root.path().display().to_string()),
            ("/scratch".into(), self.root.path().display().to_string()),
        ];
        words
            .extend(self.bootstrap.iter().map(|(key, value)| (format!("$({key})"), value.clone())));
        words
            .extend((0..3).map(|n| (EtcdMember::new(&self.validated.id, n).host, self.address(n))));
        let expand = |it: &String| words.iter().fold(it.clone(), |it, (a, b)| it.replace(a, b));
        arguments.iter().flatten().map(expand).collect()
    }

    fn state(&self, ordinal: i32, pod: &Pod) -> PodState {
        let container = json!({
            "ready": pod.is_ready,
            "started": pod.has_started,
            "restartCount": pod.exits,
            "state": { "running": pod.process.as_ref().map(|_| json!({})) },
            "lastState": { "terminated": { "exitCode": 1, "message": pod.exit_message } },
        });
        let pod = json!({
            "metadata": { "uid": pod.uid, "labels": { hangar_crds::names::label::COMPONENT: "etcd" } },
            "spec": pod.spec,
            "status": {
                "podIP": self.address(ordinal),
                "containerStatuses": [container],
                "initContainerStatuses": [{ "restartCount": i32::from(pod.has_failed_to_copy) }],
            },
        });
        PodState::of(serde_json::from_value(pod).unwrap()).unwrap()
    }
}
