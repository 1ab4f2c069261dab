//! The flags of `create cluster` that every platform has.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use hangar_blueprint::inputs::{InputError, Inputs};
use hangar_crds::hosted_cluster::Toleration;
use serde_json::{Value, json};

use super::draft::Draft;
use crate::{cli::pair, files, json::object};

const POLICIES: [&str; 2] = ["HighlyAvailable", "SingleReplica"];
const DUAL_STACK_PODS: [&str; 2] = ["10.132.0.0/14", "fd01::/48"];
const DUAL_STACK_SERVICES: [&str; 2] = ["172.31.0.0/16", "fd02::/112"];

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub(super) struct ClusterFlags {
    /// Registry credentials, as in Docker's config.json.
    #[arg(long, value_name = "FILE")]
    pub(super) pull_secret: Option<PathBuf>,
    /// Public keys that may log in to the workers.
    #[arg(long, value_name = "FILE")]
    pub(super) ssh_key: Option<PathBuf>,
    /// Three of etcd and the API server, or one.
    #[arg(long, value_parser = POLICIES, default_value = "HighlyAvailable", value_name = "POLICY")]
    control_plane_availability_policy: String,
    /// Two of CoreDNS on the workers, or by default one.
    #[arg(long, value_parser = POLICIES, value_name = "POLICY")]
    infra_availability_policy: Option<String>,
    /// The domain under which the cluster's names are made.
    #[arg(long, value_name = "DOMAIN")]
    pub(super) base_domain: Option<String>,
    /// What goes before it, in place of the cluster's name: `none` for nothing.
    #[arg(long, value_name = "LABEL")]
    base_domain_prefix: Option<String>,
    /// Publishes the API on the router, as api-NAME.DOMAIN.
    #[arg(long, value_name = "DOMAIN")]
    external_dns_domain: Option<String>,
    /// A further name for the API.
    #[arg(long, value_name = "NAME")]
    kas_dns_name: Option<String>,
    /// `Other` leaves the pod network to you.
    #[arg(long, value_name = "TYPE")]
    network_type: Option<String>,
    /// The pods' range [default: 10.132.0.0/14]
    #[arg(long, value_delimiter = ',', value_name = "CIDR")]
    cluster_cidr: Vec<String>,
    /// The Services' range [default: 172.31.0.0/16]
    #[arg(long, value_delimiter = ',', value_name = "CIDR")]
    service_cidr: Vec<String>,
    /// The workers' range.
    #[arg(long, value_delimiter = ',', value_name = "CIDR")]
    pub(super) machine_cidr: Vec<String>,
    /// Gives pods and Services an IPv6 range too, unless their ranges are given.
    #[arg(long)]
    default_dual: bool,
    /// With --network-type Other, gives each Node a podCIDR.
    #[arg(long)]
    allocate_node_cidrs: bool,
    /// The StorageClass of etcd's volumes.
    #[arg(long, value_name = "CLASS")]
    etcd_storage_class: Option<String>,
    /// The size of each [default: 8Gi]
    #[arg(long, value_name = "SIZE")]
    etcd_storage_size: Option<String>,
    /// On AWS, names the VPC [default: NAMESPACE-NAME]
    #[arg(long, value_name = "ID")]
    pub(super) infra_id: Option<String>,
    /// Asks for FIPS-validated cryptography, which is refused.
    #[arg(long)]
    fips: bool,
    /// An annotation for the HostedCluster.
    #[arg(long, value_parser = pair, value_name = "KEY=VALUE")]
    annotations: Vec<(String, String)>,
    /// Labels for the HostedCluster.
    #[arg(long, value_parser = pair, value_delimiter = ',', value_name = "KEY=VALUE")]
    labels: Vec<(String, String)>,
    /// Labels for the control plane's pods.
    #[arg(long, value_parser = pair, value_delimiter = ',', value_name = "KEY=VALUE")]
    pods_labels: Vec<(String, String)>,
    /// Labels that management nodes must have to run the control plane.
    #[arg(long, value_parser = pair, value_delimiter = ',', value_name = "KEY=VALUE")]
    node_selector: Vec<(String, String)>,
    /// A taint that it tolerates, such as key=infra,operator=Exists,effect=NoSchedule.
    #[arg(long, value_parser = toleration)]
    toleration: Vec<Toleration>,
    /// CA certificates that the workers trust.
    #[arg(long, value_name = "FILE")]
    additional_trust_bundle: Option<PathBuf>,
    /// A list of sources and their mirrors.
    #[arg(long, value_name = "FILE")]
    image_content_sources: Option<PathBuf>,
    /// Creates the cluster paused: `true`, or until an RFC 3339 time.
    #[arg(long = "pausedUntil", value_name = "TIME")]
    paused_until: Option<String>,
}

impl ClusterFlags {
    pub(super) fn describe(&self, draft: &mut Draft) -> Result<()> {
        if let Some(path) = &self.pull_secret {
            draft.pull_secret(pull_secret(path)?);
        }
        if let Some(path) = &self.ssh_key {
            draft.ssh_keys(ssh_keys(path)?);
        }
        let trust =
            draft.trust_bundle_in("user-ca-bundle", self.additional_trust_bundle.as_deref())?;
        let mirrors = self.image_content_sources.as_deref().map(files::document).transpose()?;
        let prefix = self.base_domain_prefix.as_deref().map(|p| if p == "none" { "" } else { p });
        let route = self.external_dns_domain.as_ref().map(|domain| {
            let route = json!({ "hostname": format!("api-{}.{domain}", draft.id.name) });
            api_service(json!({ "type": "Route", "route": route }))
        });
        let metadata =
            json!({ "annotations": object(&self.annotations), "labels": object(&self.labels) });
        draft.set(json!({ "metadata": metadata }));
        draft.set_spec(json!({
            "controllerAvailabilityPolicy": self.control_plane_availability_policy,
            "infrastructureAvailabilityPolicy": self.infra_availability_policy,
            "dns": { "baseDomain": self.base_domain, "baseDomainPrefix": prefix },
            "services": route,
            "kubeAPIServerDNSName": self.kas_dns_name,
            "networking": self.networking(),
            "etcd": self.etcd(),
            "infraID": self.infra_id.as_ref().filter(|_| draft.infra_id.is_none()),
            "fips": self.fips.then_some(true),
            "labels": object(&self.pods_labels),
            "nodeSelector": object(&self.node_selector),
            "tolerations": self.toleration,
            "additionalTrustBundle": trust,
            "imageContentSources": mirrors.map(|document| document.value),
            "pausedUntil": self.paused_until,
        }));
        Ok(())
    }

    fn networking(&self) -> Value {
        let ranges = |given: &[String], dual: &[&str]| {
            let dual = dual.iter().copied().filter(|_| self.default_dual && given.is_empty());
            given
                .iter()
                .map(String::as_str)
                .chain(dual)
                .map(|c| json!({ "cidr": c }))
                .collect::<Value>()
        };
        json!({
            "networkType": self.network_type,
            "clusterNetwork": ranges(&self.cluster_cidr, &DUAL_STACK_PODS),
            "serviceNetwork": ranges(&self.service_cidr, &DUAL_STACK_SERVICES),
            "machineNetwork": ranges(&self.machine_cidr, &[]),
            "allocateNodeCIDRs": self.allocate_node_cidrs.then_some("Enabled"),
        })
    }

    fn etcd(&self) -> Option<Value> {
        let class = &self.etcd_storage_class;
        let size = &self.etcd_storage_size;
        let volume = json!({ "storageClassName": class, "size": size });
        let storage = json!({ "type": "PersistentVolume", "persistentVolume": volume });
        (class.is_some() || size.is_some())
            .then(|| json!({ "managementType": "Managed", "managed": { "storage": storage } }))
    }
}

/// `spec.services` for an API that is published by `strategy`. The tunnel is published the same
/// way.
pub(super) fn api_service(strategy: Value) -> Value {
    json!([{ "service": "APIServer", "servicePublishingStrategy": strategy }])
}

pub(super) fn pull_secret(path: &Path) -> Result<String> {
    let text = files::text(path)?;
    let remedy = "it must be JSON like Docker's config.json";
    ensure!(
        is_usable("pullSecret", ".dockerconfigjson", &text),
        "{} is no pull secret: {remedy}",
        path.display()
    );
    Ok(text)
}

pub(super) fn ssh_keys(path: &Path) -> Result<String> {
    let text = files::text(path)?;
    let remedy = "give OpenSSH public keys, one a line, as in a .pub file";
    ensure!(is_usable("sshKey", "id_rsa.pub", &text), "{} is no SSH key: {remedy}", path.display());
    Ok(text)
}

/// Whether the controller would take `text` under `key` in the Secret that the spec's `field` names.
pub(super) fn is_usable(field: &str, key: &str, text: &str) -> bool {
    let spec = json!({ "release": { "image": "" }, "platform": { "type": "None" }, field: { "name": "a" } });
    serde_json::from_value(json!({ "metadata": {}, "spec": spec })).is_ok_and(|cluster| {
        let references = hangar_blueprint::inputs::references(&cluster).into_iter();
        let contents = references.map(|named| (named, [(key.into(), text.into())].into()));
        !matches!(Inputs::read(&cluster, &contents.collect()), Err(InputError::Invalid(_)))
    })
}

fn toleration(text: &str) -> Result<Toleration, &'static str> {
    let mut toleration = Toleration::default();
    for part in text.split(',') {
        let (key, value) = pair(part)?;
        match &*key.to_lowercase() {
            "key" => toleration.key = Some(value),
            "operator" => toleration.operator = Some(value),
            "value" => toleration.value = Some(value),
            "effect" => toleration.effect = Some(value),
            "tolerationseconds" => {
                toleration.toleration_seconds =
                    Some(value.parse().map_err(|_| "give whole seconds")?)
            }
            _ => return Err("use key, operator, value, effect and tolerationSeconds"),
        }
    }
    Ok(toleration)
}
