//! What the pods of all components have in common.

use std::collections::BTreeMap;

use hangar_crds::names::{annotation::RESTART_DATE, label};
use hangar_pki::Credential;
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::{
            Affinity, Container, LocalObjectReference, PodAntiAffinity, PodSecurityContext,
            PodSpec, PodTemplateSpec, Probe, SecretVolumeSource, Toleration, Volume,
            WeightedPodAffinityTerm,
        },
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{ResourceExt, api::ObjectMeta};

use super::{ControlPlane, PULL_SECRET, sizes};
use crate::{
    Manifest,
    component::Component,
    digest,
    manifest::{Files, map, non_empty, secret},
    mirrors::mirrored,
    record::Record,
    validated::ValidatedCluster,
    workload::{
        CONFIG_DIGEST, NON_ROOT, affinity_term, flag, label_selector, mount,
        restricted_security_context,
    },
};

const FILES_VOLUME: &str = "files";
const FILES_DIR: &str = "/etc/kubernetes";

/// One component's program: its arguments, and the files that they name.
pub(super) struct Program<'a> {
    validated: &'a ValidatedCluster,
    component: Component,
    args: Vec<String>,
    files: Files,
    /// Values that the pods must restart to notice. Certificates are not among them, since they are
    /// reloaded.
    restart_triggers: Vec<String>,
}

/// Health endpoints. `ready` also decides when the program has started.
pub(super) struct Probes {
    pub(super) live: Probe,
    pub(super) ready: Probe,
}

impl<'a> Program<'a> {
    pub(super) fn new(validated: &'a ValidatedCluster, component: Component) -> Self {
        Self {
            validated,
            component,
            args: Vec::new(),
            files: Files::new(),
            restart_triggers: Vec::new(),
        }
    }

    pub(super) fn flag(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.args.push(flag(name, value));
        self
    }

    /// A flag in which the kubelet expands `$(VARIABLE)`.
    pub(super) fn expanded_flag(&mut self, name: &str, value: &str) -> &mut Self {
        self.args.push(format!("--{name}={value}"));
        self
    }

    /// Adds a file that the program reads again when it changes, and gives its path.
    pub(super) fn file(&mut self, name: &str, text: &str) -> String {
        self.files.insert(name.into(), text.into());
        format!("{FILES_DIR}/{name}")
    }

    /// A flag that names a file which is read only at start.
    pub(super) fn config(&mut self, flag: &str, name: &str, text: &str) -> &mut Self {
        let path = self.file(name, text);
        self.restart_on(text).flag(flag, path)
    }

    /// Adds `<stem>.crt` and `<stem>.key`, and gives their paths.
    pub(super) fn credential_files(&mut self, stem: &str, credential: &Credential) -> [String; 2] {
        [
            self.file(&format!("{stem}.crt"), &credential.certificate),
            self.file(&format!("{stem}.key"), credential.key.pem()),
        ]
    }

    /// The two flags that name a certificate and its key.
    pub(super) fn credential(
        &mut self,
        flags: [&str; 2],
        stem: &str,
        pair: &Credential,
    ) -> &mut Self {
        for (name, path) in flags.into_iter().zip(self.credential_files(stem, pair)) {
            self.flag(name, path);
        }
        self
    }

    /// Makes the pods restart whenever `value` changes.
    pub(super) fn restart_on(&mut self, value: &str) -> &mut Self {
        self.restart_triggers.push(value.into());
        self
    }

    /// Restarts the pods at each stage of a CA rotation, since only a finished rollout shows that
    /// every pod has the stage's files.
    pub(super) fn follow_rotation(&mut self, record: &Record) -> &mut Self {
        if record.rotations.has_new_authorities {
            self.restart_on(&record.trusted(|all| &all.serving))
                .restart_on(record.authorities.serving.certificate());
            if self.component == Component::ApiServer {
                self.restart_on(record.issuers().serving.certificate());
            }
        }
        self
    }

    /// Adds the component's Secret and disruption budget to `plane`, and gives its pod.
    pub(super) fn into_pod(
        self,
        plane: &mut ControlPlane,
        probes: Probes,
        adapt: impl FnOnce(&mut Container),
    ) -> PodTemplateSpec {
        let Self { validated, component, args, files, restart_triggers } = self;
        let files = secret(validated.named(component.name()), files);
        plane.supporting.push(Manifest::new(&validated.id, files));
        plane.supporting.extend(disruption_budget(validated, component));

        let mut container = container(validated, component, args, probes);
        adapt(&mut container);
        let mut labels = validated.cluster.spec.labels.clone();
        labels.extend(validated.id.labels().into_iter().chain(selector(component)));
        let mut annotations = map([(CONFIG_DIGEST, &digest(&restart_triggers))]);
        let restart = validated.cluster.annotations().get_key_value(RESTART_DATE);
        annotations.extend(restart.map(|(key, value)| (key.clone(), value.clone())));
        PodTemplateSpec {
            metadata: Some(ObjectMeta {
                labels: Some(labels),
                annotations: Some(annotations),
                ..ObjectMeta::default()
            }),
            spec: Some(pod(validated, component, container)),
        }
    }
}

pub(super) fn selector(component: Component) -> BTreeMap<String, String> {
    map([(label::COMPONENT, component.name())])
}

fn container(
    validated: &ValidatedCluster,
    component: Component,
    args: Vec<String>,
    probes: Probes,
) -> Container {
    let images = &validated.control_plane_release.spec.images;
    let image = match component {
        Component::Etcd => &images.etcd,
        Component::ApiServer => &images.kube_apiserver,
        Component::ControllerManager => &images.kube_controller_manager,
        Component::Scheduler => &images.kube_scheduler,
        Component::Tunnel => &validated.operator_config.agent_image,
    };
    let size = validated.maintenance.size;
    let mut resources = sizes::requests(component, size);
    let overrides = validated.inputs.requests.for_component(component);
    resources.requests.get_or_insert_default().extend(overrides);
    // The API server's binary carries this capability, and cannot be run without it.
    let capabilities: &[_] =
        if component == Component::ApiServer { &["NET_BIND_SERVICE"] } else { &[] };
    // Probing each second makes a start prompt. The slower readiness probe takes over from there.
    let startup =
        Probe { period_seconds: Some(1), failure_threshold: Some(900), ..probes.ready.clone() };
    Container {
        name: component.name().into(),
        image: Some(mirrored(image, &validated.operator_config.control_plane_mirrors)),
        command: Some(vec![component.name().into()]),
        args: Some(args),
        env: non_empty(sizes::tuning(component, size)),
        resources: Some(resources),
        security_context: Some(restricted_security_context(capabilities)),
        volume_mounts: Some(vec![mount(FILES_VOLUME, FILES_DIR)]),
        startup_probe: Some(startup),
        readiness_probe: Some(probes.ready),
        liveness_probe: Some(Probe { failure_threshold: Some(8), ..probes.live }),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        ..Container::default()
    }
}

pub(super) fn pod(
    validated: &ValidatedCluster,
    component: Component,
    container: Container,
) -> PodSpec {
    let spec = &validated.cluster.spec;
    let user = (!validated.operator_config.assigns_user_ids).then_some(NON_ROOT);
    let files = SecretVolumeSource {
        secret_name: Some(component.name().into()),
        default_mode: Some(0o440),
        ..SecretVolumeSource::default()
    };
    let tolerations = spec.tolerations.iter().cloned().map(|toleration| Toleration {
        key: toleration.key,
        operator: toleration.operator,
        value: toleration.value,
        effect: toleration.effect,
        toleration_seconds: toleration.toleration_seconds,
    });
    let pull_secret = validated.inputs.node.pull_secret.as_ref();
    PodSpec {
        containers: vec![container],
        volumes: Some(vec![Volume {
            name: FILES_VOLUME.into(),
            secret: Some(files),
            ..Volume::default()
        }]),
        automount_service_account_token: Some(false),
        // Service links would set ETCD_* variables, which etcd reads as flags.
        enable_service_links: Some(false),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: user,
            run_as_group: user,
            fs_group: user,
            fs_group_change_policy: Some("OnRootMismatch".into()),
            ..PodSecurityContext::default()
        }),
        image_pull_secrets: pull_secret
            .map(|_| vec![LocalObjectReference { name: PULL_SECRET.into() }]),
        node_selector: Some(spec.node_selector.clone()).filter(|selector| !selector.is_empty()),
        tolerations: non_empty(tolerations),
        affinity: (component.replicas(&validated.cluster) > 1).then(|| spread(component)),
        ..PodSpec::default()
    }
}

/// Puts replicas on separate hosts, and in separate zones where there are enough.
fn spread(component: Component) -> Affinity {
    let zones = WeightedPodAffinityTerm {
        weight: 100,
        pod_affinity_term: affinity_term(label::ZONE, selector(component)),
    };
    let hosts = affinity_term(label::HOSTNAME, selector(component));
    Affinity {
        pod_anti_affinity: Some(PodAntiAffinity {
            required_during_scheduling_ignored_during_execution: Some(vec![hosts]),
            preferred_during_scheduling_ignored_during_execution: Some(vec![zones]),
        }),
        ..Affinity::default()
    }
}

/// A single replica has no budget: one would protect nothing, and could block a drain for ever.
fn disruption_budget(validated: &ValidatedCluster, component: Component) -> Option<Manifest> {
    let replicas = component.replicas(&validated.cluster);
    // An etcd member that does not vote still counts as ready.
    let can_lose_member =
        component != Component::Etcd || !validated.maintenance.lacks_voter(replicas);
    let budget = PodDisruptionBudget {
        metadata: validated.named(component.name()),
        spec: Some(PodDisruptionBudgetSpec {
            selector: Some(label_selector(selector(component))),
            max_unavailable: Some(IntOrString::Int(can_lose_member.into())),
            unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
            ..PodDisruptionBudgetSpec::default()
        }),
        status: None,
    };
    (replicas > 1).then(|| Manifest::new(&validated.id, budget))
}

pub(super) fn deployment(
    validated: &ValidatedCluster,
    component: Component,
    pod: PodTemplateSpec,
) -> Deployment {
    let replicas = component.replicas(&validated.cluster);
    // With a replica on every host there is no room for one more. A single replica stays until its
    // successor is ready.
    let (surge, unavailable) = match (replicas, component) {
        (..=1, _) => (1, 0),
        // None of them can serve until etcd has started on the restored data.
        (_, Component::ApiServer) if validated.maintenance.restored_alone_since().is_some() => {
            (0, replicas)
        }
        _ => (0, 1),
    };
    Deployment {
        metadata: validated.named(component.name()),
        spec: Some(DeploymentSpec {
            replicas: Some(if validated.is_stopped() { 0 } else { replicas }),
            selector: label_selector(selector(component)),
            template: pod,
            revision_history_limit: Some(2),
            strategy: Some(DeploymentStrategy {
                type_: Some("RollingUpdate".into()),
                rolling_update: Some(RollingUpdateDeployment {
                    max_surge: Some(IntOrString::Int(surge)),
                    max_unavailable: Some(IntOrString::Int(unavailable)),
                }),
            }),
            ..DeploymentSpec::default()
        }),
        status: None,
    }
}
