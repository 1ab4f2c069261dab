use hangar_blueprint::{
    component::Component::{ApiServer, ControllerManager, Etcd, Scheduler},
    inputs::Request,
    validated::OperatorConfig,
};
use hangar_crds::{
    HostedCluster,
    names::annotation::{ETCD_QUOTA, HIBERNATE},
};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde_json::json;

use super::*;
use crate::{
    maintenance,
    observe::StoredRecord,
    plan::plan,
    samples::{NOW, cluster, operator_config, pod, running},
    validate::validate,
    workloads::PodState,
};

const ALL: [Component; 4] = [Etcd, ApiServer, ControllerManager, Scheduler];

/// A management cluster on which every rollout finishes at once.
struct Rig {
    cluster: HostedCluster,
    observed: Observed,
    operator_config: OperatorConfig,
    now: Timestamp,
    pending: Vec<Component>,
    message: String,
}

impl Rig {
    fn new() -> Self {
        let cluster = cluster(json!({}));
        let observed = running(&cluster);
        let mut rig = Self {
            cluster,
            observed,
            operator_config: operator_config(),
            now: NOW,
            pending: Vec::new(),
            message: String::new(),
        };
        rig.settle();
        rig
    }

    /// One whose record says nothing of its spec or its pods, and whose etcd has another flag.
    fn unrecorded() -> Self {
        let mut rig = Self::new();
        (rig.record().accepted, rig.record().rendered) = (None, None);
        let certificate = rig.record().leaves.etcd_member.certificate.clone();
        let etcd = rig.observed.live.get_mut(&Etcd).unwrap();
        let template = &mut etcd.workload.as_mut().unwrap().template;
        template["spec"]["containers"][0]["args"].as_array_mut().unwrap().push("--old".into());
        etcd.files.extend([("old.crt".into(), certificate), ("old.json".into(), "{}".into())]);
        rig
    }

    fn record(&mut self) -> &mut Record {
        &mut self.observed.record.as_mut().unwrap().record
    }

    fn change_hangar(&mut self) -> &mut Self {
        self.operator_config.assigns_user_ids = true;
        self
    }

    fn edit(&mut self, spec: Value) -> &mut Self {
        self.cluster.spec = cluster(spec).spec;
        self.cluster.metadata.generation = Some(self.cluster.metadata.generation.unwrap_or(1) + 1);
        self
    }

    fn annotate(&mut self, key: &str, value: &str) -> &mut Self {
        self.cluster.annotations_mut().insert(key.into(), value.into());
        self
    }

    /// Reconciles once, and gives the components that restart.
    fn step(&mut self) -> Vec<Component> {
        let stored = self.record().to_secret(&Default::default());
        *self.record() = Record::from_secret(&stored).unwrap();
        let validated = validate(&self.cluster, &self.observed, &self.operator_config).unwrap();
        let validated = ValidatedCluster {
            maintenance: maintenance::advance(&validated, &self.observed, NOW),
            ..validated
        };
        let plan = plan(&validated, &self.observed, self.now).unwrap();
        self.pending = plan.updates.pending.iter().map(|(component, _)| *component).collect();
        self.message = plan.updates.condition().message;
        self.observed.record = Some(StoredRecord { record: plan.record, resource_version: None });

        let workloads = plan.workloads.into_iter().map(|w| (Component::named(&w.name).unwrap(), w));
        let plane = ControlPlane { supporting: plan.supporting, workloads: workloads.collect() };
        let mut restarted = Vec::new();
        for (component, workload) in &plane.workloads {
            let applied = live::AppliedWorkload {
                digest: workload.digest.clone(),
                template: workload.template().clone(),
            };
            self.observed.workloads.rollouts.get_mut(component).unwrap().digest =
                applied.digest.clone();
            let live = Live { workload: Some(applied), files: plane.files(*component) };
            let old = self.observed.live.insert(*component, live).and_then(|old| old.workload);
            if component.is_upstream()
                && old.is_some_and(|old| old.template != *workload.template())
            {
                restarted.push(*component);
            }
        }
        restarted
    }

    fn settle(&mut self) -> Vec<Component> {
        [(); 3].into_iter().flat_map(|()| self.step()).collect()
    }

    fn image(&self, component: Component) -> String {
        image(&self.observed.live[&component].workload.as_ref().unwrap().template).unwrap().into()
    }

    fn file(&self, name: &str) -> Option<String> {
        self.observed.live[&Etcd].files.get(name).cloned()
    }
}

fn mirrors(mirror: &str) -> Value {
    json!([{ "source": "registry.k8s.io", "mirrors": [mirror] }])
}

fn audited() -> Value {
    json!({ "configuration": { "apiServer": { "audit": { "profile": "AllRequestBodies" } } } })
}

#[test]
fn hangars_change_waits_for_each_components_next_restart() {
    let mut rig = Rig::new();
    assert_eq!(rig.change_hangar().settle(), []);
    assert_eq!(rig.pending, ALL);
    assert_eq!(rig.edit(json!({ "autoscaling": {} })).settle(), []);
    assert_eq!(rig.edit(audited()).settle(), [ApiServer]);
    assert_eq!(rig.pending, [Etcd, ControllerManager, Scheduler]);
    assert_eq!(rig.annotate(RESTART_DATE, "now").settle(), ALL);
    assert_eq!(rig.pending, []);
}

#[test]
fn an_edit_made_together_with_hangars_change_restarts_only_what_it_concerns() {
    assert_eq!(Rig::new().change_hangar().edit(audited()).settle(), [ApiServer]);
}

#[test]
fn undoing_hangars_change_restarts_nothing_and_leaves_nothing_pending() {
    let mut rig = Rig::new();
    rig.change_hangar().settle();
    rig.operator_config = operator_config();
    assert_eq!((rig.settle(), rig.pending), (vec![], vec![]));
}

#[test]
fn a_stage_of_a_rotation_is_never_held() {
    let mut rig = Rig::new();
    rig.change_hangar().settle();
    let validated = validate(&rig.cluster, &rig.observed, &rig.operator_config).unwrap();
    let request = Request::parse("authorities/a").unwrap();
    *rig.record() = rig.record().rotating(&request, &validated, NOW).unwrap();
    assert_eq!((rig.settle(), rig.pending), (ALL.into(), vec![]));
}

#[test]
fn a_component_that_awaits_its_turn_in_an_upgrade_is_not_held() {
    let mut rig = Rig::new();
    assert_eq!(rig.annotate(RESTART_DATE, "now").step(), [Etcd, ApiServer]);
    assert_eq!(rig.change_hangar().settle(), [ControllerManager, Scheduler]);
}

#[test]
fn nothing_is_held_that_stops() {
    let mut rig = Rig::new();
    rig.change_hangar().settle();
    rig.annotate(HIBERNATE, "true").settle();
    assert_eq!(rig.pending, []);
}

#[test]
fn a_new_mirror_is_taken_at_once_only_where_no_pod_could_pull_the_image() {
    let own = Rig::new().image(Etcd);
    let member = |image: &str, phase| {
        let (name, state) = pod(Etcd, phase);
        (name, PodState { image: Some(image.into()), ..state })
    };
    for (running, restarted) in
        [(None, vec![Etcd]), (Some("earlier.test/etcd"), vec![Etcd]), (Some(&*own), vec![])]
    {
        let mut rig = Rig::new();
        rig.observed.workloads.pods = vec![member(&own, Phase::CannotPull(own.clone()))];
        rig.observed.workloads.pods.extend(running.map(|image| member(image, Phase::Running)));
        rig.operator_config.control_plane_mirrors =
            serde_json::from_value(mirrors("admin.test")).unwrap();
        assert_eq!(rig.settle(), restarted, "{running:?}");
    }
}

#[test]
fn images_from_a_tenants_mirror_run_on_until_a_restart_and_are_named() {
    let mut rig = Rig::unrecorded();
    let tenants = rig.image(Etcd).replace("registry.k8s.io", "tenant.test");
    let etcd = rig.observed.live.get_mut(&Etcd).unwrap().workload.as_mut().unwrap();
    etcd.template["spec"]["containers"][0]["image"] = tenants.clone().into();
    rig.edit(json!({ "imageContentSources": mirrors("tenant.test") }));
    assert_eq!(rig.settle(), []);
    assert!(rig.message.contains(&format!("etcd (now {tenants})")), "{}", rig.message);
    assert_eq!(rig.annotate(RESTART_DATE, "now").settle(), ALL);
    assert!(rig.image(Etcd).starts_with("registry.k8s.io/"));
}

#[test]
fn a_restored_record_holds_nothing() {
    let mut rig = Rig::new();
    rig.change_hangar().settle();
    *rig.record() = rig.record().clone().restored(Default::default(), 1);
    assert_eq!(rig.settle(), ALL);
}

#[test]
fn the_files_of_a_held_template_stay_and_are_renewed_until_its_pods_are_gone() {
    let mut rig = Rig::unrecorded();
    let first = rig.file("old.crt");
    assert_eq!((rig.settle(), rig.pending.clone()), (vec![], vec![Etcd]));

    rig.now += SignedDuration::from_hours(300 * 24);
    assert_eq!(rig.settle(), []);
    assert_ne!(rig.file("member.crt"), first);
    assert_eq!(rig.file("old.crt"), rig.file("member.crt"));

    assert_eq!(rig.annotate(ETCD_QUOTA, "1Gi").step(), [Etcd]);
    assert_eq!(rig.file("old.json").as_deref(), Some("{}"));
    rig.settle();
    assert_eq!(rig.file("old.json"), None);
}

#[test]
fn an_edit_that_an_earlier_hangar_never_saw_is_not_taken_for_hangars_change() {
    let placed = json!({ "nodeSelector": { "disk": "fast" } });
    for (edit, restarted) in
        [(json!({}), vec![]), (audited(), vec![ApiServer]), (placed, ALL.into())]
    {
        assert_eq!(Rig::unrecorded().edit(edit.clone()).settle(), restarted, "{edit}");
    }
}

#[test]
fn once_the_status_shows_the_spec_as_applied_only_annotations_explain_a_difference() {
    for (annotation, restarted) in [
        (("team", "a"), vec![]),
        ((ETCD_QUOTA, "1Gi"), vec![Etcd]),
        ((RESTART_DATE, "now"), ALL.into()),
    ] {
        let mut rig = Rig::unrecorded();
        let desired = json!({ "image": "i", "version": "v" });
        let status = json!({ "controlPlaneVersion": { "desired": desired } });
        rig.cluster.status = serde_json::from_value(status).unwrap();
        let servers = rig.observed.live.get_mut(&ApiServer).unwrap().workload.as_mut().unwrap();
        servers.template["metadata"]["annotations"]["hangar.dev/config-digest"] = "earlier".into();
        assert_eq!(rig.annotate(annotation.0, annotation.1).settle(), restarted, "{annotation:?}");
    }
}

#[test]
fn an_etcd_without_corruption_checks_runs_on_through_a_repair_and_gains_them_with_new_data() {
    use hangar_blueprint::maintenance::{Joined, Restored};
    use hangar_crds::names::annotation::RECOVER_ETCD;

    use crate::etcd::{Report, Space};

    fn flags(rig: &mut Rig) -> &mut Vec<Value> {
        let etcd = rig.observed.live.get_mut(&Etcd).unwrap().workload.as_mut().unwrap();
        etcd.template["spec"]["containers"][0]["args"].as_array_mut().unwrap()
    }
    let is_check = |flag: &Value| flag.as_str().unwrap().contains("-check");
    let report = |votes: &[bool]| {
        let joined = |(n, &votes)| (format!("etcd-{n}"), Joined { id: format!("{n}"), votes });
        let membership = votes.iter().enumerate().map(joined).collect();
        Some(Report { membership, space: Some(Space::Enough), ..Report::default() })
    };
    let repaired = || {
        let mut rig = Rig::new();
        rig.cluster = cluster(json!({ "controllerAvailabilityPolicy": "HighlyAvailable" }));
        rig.observed = running(&rig.cluster);
        rig.settle();
        (rig.record().accepted, rig.record().rendered) = (None, None);
        flags(&mut rig).retain(|flag| !is_check(flag));
        rig.observed.workloads.pods = vec![pod(Etcd, Phase::Running); 3];
        for etcd in [None, report(&[true, true, false]), report(&[true; 2]), report(&[true; 3])] {
            rig.observed.workloads.etcd = etcd;
            assert_eq!((rig.settle(), rig.pending.clone()), (vec![], vec![Etcd]));
        }
        rig
    };

    let mut recovered = repaired();
    recovered.observed.workloads.etcd = Some(Report::default());
    recovered.observed.workloads.rollouts.get_mut(&Etcd).unwrap().ready = 0;
    recovered.annotate(RECOVER_ETCD, "etcd-2/a");

    let mut restored = repaired();
    let data = Restored { directory: "data-1".into(), ..Restored::default() };
    *restored.record() = restored.record().clone().restored(data, 3);

    for (mut rig, restarted) in [(recovered, vec![Etcd, ApiServer]), (restored, ALL.into())] {
        assert_eq!((rig.settle(), rig.pending.clone()), (restarted, vec![]));
        let flags = flags(&mut rig);
        assert!(flags.iter().any(is_check) && json!(flags).to_string().contains("/etcd/data-"));
    }
}
