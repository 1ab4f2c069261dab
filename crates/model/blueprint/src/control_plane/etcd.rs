//! etcd.

use hangar_crds::hosted_cluster::EtcdVolume;
use k8s_openapi::api::{
    apps::v1::{StatefulSet, StatefulSetOrdinals, StatefulSetSpec},
    core::v1::{
        ConfigMap, ConfigMapEnvSource, EnvFromSource, PersistentVolumeClaim,
        PersistentVolumeClaimSpec, Service, ServiceSpec, VolumeResourceRequirements,
    },
};
use kube::api::ObjectMeta;

use super::{
    ControlPlane,
    pod::{Probes, Program, selector},
    recovery,
};
use crate::{
    Manifest,
    component::{Component::Etcd, ETCD_CLIENT_PORT, ETCD_DATA_VOLUME, ETCD_PEER_PORT, EtcdMember},
    maintenance::Recovery,
    manifest::{cluster_wide, comma_separated, map, strings},
    record::Record,
    validated::ValidatedCluster,
    workload::{env_from_field, http_probe, label_selector, mount, service_port},
};

const HEALTH_PORT: i32 = 2381;
const BOOTSTRAP: &str = "etcd-bootstrap";
/// A key of that ConfigMap. etcd would refuse `ETCD_INITIAL_CLUSTER` in a held pod that has the flag.
const PEERS: &str = "PEERS";
pub(super) const DATA_DIR: &str = "/var/lib/etcd";

pub(super) fn add(plane: &mut ControlPlane, validated: &ValidatedCluster, record: &Record) {
    let Some(managed) = &validated.cluster.spec.etcd.managed else { return };
    plane.supporting.push(Manifest::new(&validated.id, discovery(validated)));
    plane.supporting.push(Manifest::new(&validated.id, bootstrap(validated, record)));

    let probes = Probes {
        live: http_probe("HTTP", HEALTH_PORT, "/livez"),
        ready: http_probe("HTTP", HEALTH_PORT, "/readyz"),
    };
    let mut template = program(validated, record).into_pod(plane, probes, |container| {
        let bootstrap = ConfigMapEnvSource { name: BOOTSTRAP.into(), optional: None };
        container.env.get_or_insert_default().push(env_from_field("POD_NAME", "metadata.name"));
        container.env_from =
            Some(vec![EnvFromSource { config_map_ref: Some(bootstrap), ..Default::default() }]);
        container.volume_mounts.get_or_insert_default().push(mount(ETCD_DATA_VOLUME, DATA_DIR));
    });
    recovery::add_copy(&mut template, validated);
    let maintenance = &validated.maintenance;
    let ordinals = maintenance.etcd_members(Etcd.replicas(&validated.cluster));
    let members = StatefulSet {
        metadata: validated.named(Etcd.name()),
        spec: Some(StatefulSetSpec {
            replicas: Some(if maintenance.is_asleep { 0 } else { ordinals.end - ordinals.start }),
            ordinals: (ordinals.start > 0)
                .then_some(StatefulSetOrdinals { start: Some(ordinals.start) }),
            service_name: Some(Etcd.name().into()),
            // No member is ready without a quorum, so they must start together.
            pod_management_policy: Some("Parallel".into()),
            selector: label_selector(selector(Etcd)),
            template,
            volume_claim_templates: Some(vec![pvc(validated, &managed.storage.persistent_volume)]),
            ..StatefulSetSpec::default()
        }),
        status: None,
    };
    plane.workloads.push((Etcd, Manifest::new(&validated.id, members)));
}

fn program<'a>(validated: &'a ValidatedCluster, record: &Record) -> Program<'a> {
    let own = EtcdMember::named(&validated.id, "$(POD_NAME)".into());
    let ca = &record.trusted(|all| &all.etcd);
    let member = &record.leaves.etcd_member;
    // While the survivor's data is being copied, etcd serves no clients: their writes would be lost
    // if the pod were replaced before the copy is recorded.
    let is_copying = validated.maintenance.recovery.is_some_and(Recovery::is_copying);
    let clients = if is_copying { "127.0.0.1" } else { "0.0.0.0" };
    let directory = if is_copying {
        recovery::directory(&validated.maintenance)
    } else {
        validated.maintenance.data_directory().into()
    };
    let mut etcd = Program::new(validated, Etcd);
    etcd.expanded_flag("name", &own.name)
        .expanded_flag("advertise-client-urls", &own.client_url())
        .expanded_flag("initial-advertise-peer-urls", &own.peer_url())
        .expanded_flag("initial-cluster", &format!("$({PEERS})"))
        .flag("initial-cluster-token", &record.mark)
        .expanded_flag("data-dir", &format!("{DATA_DIR}/{directory}"))
        .flag("listen-client-urls", format!("https://{clients}:{ETCD_CLIENT_PORT}"))
        .flag("listen-peer-urls", format!("https://0.0.0.0:{ETCD_PEER_PORT}"))
        .flag("listen-metrics-urls", format!("http://0.0.0.0:{HEALTH_PORT}"))
        .flag("snapshot-count", 10_000)
        .follow_rotation(record)
        .flag("client-cert-auth", true)
        .config("trusted-ca-file", "ca.crt", ca)
        .credential(["cert-file", "key-file"], "member", member)
        .flag("peer-client-cert-auth", true)
        .config("peer-trusted-ca-file", "ca.crt", ca)
        .credential(["peer-cert-file", "peer-key-file"], "member", member);
    if let Some(bytes) = validated.inputs.operations.etcd_quota {
        etcd.flag("quota-backend-bytes", bytes);
    }
    // Members compare their data at each start, and after each compaction by the API server.
    if validated.has_etcd_3_6() {
        etcd.flag("feature-gates", "InitialCorruptCheck=true,CompactHashCheck=true");
    } else {
        etcd.flag("experimental-initial-corrupt-check", true)
            .flag("experimental-compact-hash-check-enabled", true);
    }
    etcd
}

/// The settings that only an empty member reads. They are not in the pod template, so that changing
/// them restarts no member.
///
/// Two empty members started as `new` would form a second cluster, and take writes.
fn bootstrap(validated: &ValidatedCluster, record: &Record) -> ConfigMap {
    let state = if record.etcd_bootstrapped { "existing" } else { "new" };
    let peers = validated.maintenance.etcd_members(Etcd.replicas(&validated.cluster));
    let peers = peers.map(|ordinal| EtcdMember::new(&validated.id, ordinal));
    let peers = comma_separated(peers.map(|peer| format!("{}={}", peer.name, peer.peer_url())));
    ConfigMap {
        metadata: validated.named(BOOTSTRAP),
        data: Some(map([("ETCD_INITIAL_CLUSTER_STATE", state), (PEERS, &peers)])),
        ..ConfigMap::default()
    }
}

/// The headless Service that gives each member a DNS name before it is ready, so that they can find
/// each other.
fn discovery(validated: &ValidatedCluster) -> Service {
    Service {
        metadata: validated.named(Etcd.name()),
        spec: Some(ServiceSpec {
            cluster_ip: Some("None".into()),
            publish_not_ready_addresses: Some(true),
            selector: Some(selector(Etcd)),
            ports: Some(vec![
                service_port("client", "TCP", ETCD_CLIENT_PORT.into()),
                service_port("peer", "TCP", ETCD_PEER_PORT.into()),
            ]),
            ..ServiceSpec::default()
        }),
        status: None,
    }
}

pub(super) fn pvc(validated: &ValidatedCluster, volume: &EtcdVolume) -> PersistentVolumeClaim {
    PersistentVolumeClaim {
        metadata: ObjectMeta {
            labels: Some(validated.id.labels()),
            ..cluster_wide(ETCD_DATA_VOLUME)
        },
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
