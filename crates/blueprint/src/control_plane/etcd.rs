//! etcd.

use hangar_crds::hosted_cluster::EtcdVolume;
use k8s_openapi::api::{
    apps::v1::{StatefulSet, StatefulSetSpec},
    core::v1::{
        ConfigMap, ConfigMapEnvSource, EnvFromSource, PersistentVolumeClaim,
        PersistentVolumeClaimSpec, Service, ServiceSpec, VolumeResourceRequirements,
    },
};
use kube::api::ObjectMeta;

use super::{
    Component::Etcd,
    ControlPlane, Design,
    pod::{Probes, Program, selector},
};
use crate::{
    Manifest,
    manifest::{cluster_wide, commas, map, strings},
    record::Record,
    workload::{env_from_field, http_probe, mount, selecting, service_port},
};

const CLIENT_PORT: i32 = 2379;
const PEER_PORT: i32 = 2380;
const HEALTH_PORT: i32 = 2381;
const BOOTSTRAP: &str = "etcd-bootstrap";
const DATA_VOLUME: &str = "data";
const DATA_DIR: &str = "/var/lib/etcd";

impl Design {
    fn etcd_members(&self) -> impl Iterator<Item = String> {
        (0..Etcd.replicas(&self.cluster)).map(|ordinal| format!("{Etcd}-{ordinal}"))
    }

    fn etcd_host(&self, member: &str) -> String {
        format!("{member}.{Etcd}.{}.svc", self.id.control_plane_namespace())
    }

    fn etcd_url(&self, member: &str, port: i32) -> String {
        format!("https://{}:{port}", self.etcd_host(member))
    }

    pub(super) fn etcd_client_urls(&self) -> String {
        commas(self.etcd_members().map(|member| self.etcd_url(&member, CLIENT_PORT)))
    }

    pub(crate) fn etcd_names(&self) -> Vec<String> {
        let members = self.etcd_members().map(|member| self.etcd_host(&member));
        members.chain(strings(["localhost", "127.0.0.1"])).collect()
    }
}

pub(super) fn add(plane: &mut ControlPlane, design: &Design, record: &Record) {
    let Some(managed) = &design.cluster.spec.etcd.managed else { return };
    plane.supporting.push(Manifest::new(&design.id, discovery(design)));
    plane.supporting.push(Manifest::new(&design.id, bootstrap(design, record)));

    let probes = Probes {
        live: http_probe("HTTP", HEALTH_PORT, "/livez"),
        ready: http_probe("HTTP", HEALTH_PORT, "/readyz"),
    };
    let template = program(design, record).into_pod(plane, probes, |container| {
        let bootstrap = ConfigMapEnvSource { name: BOOTSTRAP.into(), optional: None };
        container.env = Some(vec![env_from_field("POD_NAME", "metadata.name")]);
        container.env_from =
            Some(vec![EnvFromSource { config_map_ref: Some(bootstrap), ..Default::default() }]);
        container.volume_mounts.get_or_insert_default().push(mount(DATA_VOLUME, DATA_DIR));
    });
    let members = StatefulSet {
        metadata: design.named(Etcd.name()),
        spec: Some(StatefulSetSpec {
            replicas: Some(Etcd.replicas(&design.cluster)),
            service_name: Some(Etcd.name().into()),
            // No member is ready without a quorum, so they must start together.
            pod_management_policy: Some("Parallel".into()),
            selector: selecting(selector(Etcd)),
            template,
            volume_claim_templates: Some(vec![claim(design, &managed.storage.persistent_volume)]),
            ..StatefulSetSpec::default()
        }),
        status: None,
    };
    plane.workloads.push((Etcd, Manifest::new(&design.id, members)));
}

fn program<'a>(design: &'a Design, record: &Record) -> Program<'a> {
    let peers = design.etcd_members().map(|m| format!("{m}={}", design.etcd_url(&m, PEER_PORT)));
    let (ca, member) = (record.authorities.etcd.certificate(), &record.leaves.etcd_member);
    let mut etcd = Program::new(design, Etcd);
    etcd.expanded_flag("name", "$(POD_NAME)")
        .expanded_flag("advertise-client-urls", &design.etcd_url("$(POD_NAME)", CLIENT_PORT))
        .expanded_flag("initial-advertise-peer-urls", &design.etcd_url("$(POD_NAME)", PEER_PORT))
        .flag("initial-cluster", commas(peers))
        .flag("initial-cluster-token", &record.mark)
        .flag("data-dir", format!("{DATA_DIR}/data"))
        .flag("listen-client-urls", format!("https://0.0.0.0:{CLIENT_PORT}"))
        .flag("listen-peer-urls", format!("https://0.0.0.0:{PEER_PORT}"))
        .flag("listen-metrics-urls", format!("http://0.0.0.0:{HEALTH_PORT}"))
        .flag("snapshot-count", 10_000)
        .flag("client-cert-auth", true)
        .config("trusted-ca-file", "ca.crt", ca)
        .credential(["cert-file", "key-file"], "member", member)
        .flag("peer-client-cert-auth", true)
        .config("peer-trusted-ca-file", "ca.crt", ca)
        .credential(["peer-cert-file", "peer-key-file"], "member", member);
    etcd
}

/// Two empty members started as `new` would form a second cluster, and take writes. The state is
/// read from here rather than from the pod, so that closing that door restarts no member.
fn bootstrap(design: &Design, record: &Record) -> ConfigMap {
    let state = if record.etcd_bootstrapped { "existing" } else { "new" };
    ConfigMap {
        metadata: design.named(BOOTSTRAP),
        data: Some(map([("ETCD_INITIAL_CLUSTER_STATE", state)])),
        ..ConfigMap::default()
    }
}

/// Gives each member a name before it is ready, so that they can find each other.
fn discovery(design: &Design) -> Service {
    Service {
        metadata: design.named(Etcd.name()),
        spec: Some(ServiceSpec {
            cluster_ip: Some("None".into()),
            publish_not_ready_addresses: Some(true),
            selector: Some(selector(Etcd)),
            ports: Some(vec![
                service_port("client", "TCP", CLIENT_PORT),
                service_port("peer", "TCP", PEER_PORT),
            ]),
            ..ServiceSpec::default()
        }),
        status: None,
    }
}

fn claim(design: &Design, volume: &EtcdVolume) -> PersistentVolumeClaim {
    PersistentVolumeClaim {
        metadata: ObjectMeta { labels: Some(design.id.labels()), ..cluster_wide(DATA_VOLUME) },
        spec: Some(PersistentVolumeClaimSpec {
            access_modes: Some(strings(["ReadWriteOnce"])),
            storage_class_name: volume.storage_class_name.clone(),
            resources: Some(VolumeResourceRequirements {
                requests: Some([("storage".into(), volume.size.clone())].into()),
                limits: None,
            }),
            ..PersistentVolumeClaimSpec::default()
        }),
        status: None,
    }
}
