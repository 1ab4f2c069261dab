//! A pool's settings with every name resolved, and the VM that they describe.

use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_cloud::{Error, FailureDomain, MachineCapacity, Preparation, Shape, Topology};
use hangar_crds::{
    Machine,
    machine::MachineTemplate,
    platform::nutanix::{self, BootType, Disk, Pool},
};
use serde_json::{Value, json};

use crate::{
    Cluster,
    image::Readiness,
    lookup::{FieldRef, Gpu},
    task::uuid_of,
    vm,
};

const PATH: &str = "spec.platform.nutanix";

/// A failure domain, and its place in the cluster's list.
#[derive(Clone, Copy)]
struct Domain<'a> {
    index: usize,
    spec: &'a nutanix::FailureDomain,
}

/// The UUIDs and GPUs that a pool's VMs get in one failure domain.
struct ResolvedDomain {
    element: String,
    subnets: Vec<String>,
    container: Option<String>,
    gpus: Vec<Gpu>,
}

pub(crate) fn pool(template: &MachineTemplate) -> Result<&Pool, Error> {
    let missing = || Error::invalid(format!("the pool has no {PATH}: add it"));
    template.platform.nutanix.as_deref().ok_or_else(missing)
}

impl Cluster {
    /// Resolves everything that a pool names. The image comes last, so that a mistake elsewhere is
    /// not found only after a download.
    pub(crate) async fn capacity(&self, template: &MachineTemplate) -> Result<Preparation, Error> {
        let pool = pool(template)?;
        let mut failure_domains = Vec::new();
        let mut gpus = Vec::new();
        for domain in self.domains_of(pool)? {
            gpus = self.resolve_domain(domain, pool).await?.gpus;
            let name = &domain.spec.name;
            failure_domains.push(FailureDomain { name: name.clone(), zone: name.clone() });
        }
        self.categories(pool).await?;
        if self.project(pool).await?.is_some() {
            self.prism.check_for_projects().await?;
        }
        if let Readiness::WaitingFor(what) = self.image(template, pool).await? {
            return Ok(Preparation::WaitingFor(what));
        }
        let shape = shape(pool, &gpus);
        let topology = Topology {
            region: Some(self.region().await?),
            zone: failure_domains
                .first()
                .filter(|_| failure_domains.len() == 1)
                .map(|d| d.zone.clone()),
            instance_type: Some(vm::instance_type(shape.cores, shape.memory_mib)),
        };
        Ok(Preparation::Ready(MachineCapacity { shape, failure_domains, topology }))
    }

    /// The body that creates a machine's VM. It has no power state, which Prism Central refuses.
    pub(crate) async fn vm_body(
        &self,
        machine: &Machine,
        image: &str,
        encoded_user_data: &str,
    ) -> Result<Value, Error> {
        let spec = &machine.spec;
        let node = machine.metadata.name.as_deref().unwrap_or_default();
        let pool = pool(&spec.template)?;
        let is_chosen =
            |domain: &Domain| spec.failure_domain.iter().all(|n| *n == domain.spec.name);
        let domain = self.domains_of(pool)?.into_iter().find(is_chosen).ok_or_else(|| {
            Error::invalid("its failure domain is no longer the cluster's: delete the Machine")
        })?;
        let resolved = self.resolve_domain(domain, pool).await?;
        let mut categories = self.categories(pool).await?;
        categories.push(self.ensure_category().await?);

        let nic = |subnet: &String| json!({ "networkInfo": { "subnet": reference(subnet) } });
        let gpu = |gpu: &Gpu| json!({ "mode": gpu.mode, "deviceId": gpu.device_id, "vendor": gpu.vendor() });
        let is_secure = pool.boot_type == Some(BootType::SecureBoot);
        Ok(without_blanks(json!({
            "$objectType": "vmm.v4.ahv.config.Vm",
            "name": vm::name(&self.mark, &spec.key, node),
            "description": vm::description(node, &self.id, &domain.spec.name),
            "cluster": reference(&resolved.element),
            "project": self.project(pool).await?.map(reference),
            "categories": categories.iter().map(reference).collect::<Value>(),
            "numSockets": pool.sockets,
            "numCoresPerSocket": pool.cores_per_socket(),
            "memorySizeBytes": i64::from(pool.memory_mib) << 20,
            "hardwareClockTimezone": "UTC",
            "machineType": is_secure.then_some("Q35"),
            "bootConfig": boot_config(pool.boot_type()),
            "disks": disks(pool, image, resolved.container.as_deref()),
            "nics": resolved.subnets.iter().map(nic).collect::<Value>(),
            "gpus": resolved.gpus.iter().map(gpu).collect::<Value>(),
            "guestCustomization": { "config": config_drive(node, &spec.key, encoded_user_data) },
        })))
    }

    fn domains_of(&self, pool: &Pool) -> Result<Vec<Domain<'_>>, Error> {
        let known: Vec<_> = self.domains.iter().map(|domain| &domain.name).collect();
        if let Some(name) = pool.failure_domains.iter().find(|name| !known.contains(name)) {
            return Err(Error::invalid(format!(
                "{PATH}.failureDomains: the cluster has none named {name:?}: choose from {known:?}"
            )));
        }
        let is_used = |domain: &Domain| {
            pool.failure_domains.is_empty() || pool.failure_domains.contains(&domain.spec.name)
        };
        let domains = self.domains.iter().enumerate().map(|(index, spec)| Domain { index, spec });
        Ok(domains.filter(is_used).collect())
    }

    async fn resolve_domain(
        &self,
        Domain { index, spec: domain }: Domain<'_>,
        pool: &Pool,
    ) -> Result<ResolvedDomain, Error> {
        let field_ref = |field: &str, identifier| FieldRef {
            field: format!("the cluster's {PATH}.failureDomains[{index}].{field}"),
            identifier,
        };
        let element = self.prism.element(field_ref("prismElement", &domain.prism_element)).await?;
        let mut subnets = Vec::new();
        for (index, subnet) in domain.subnets.iter().enumerate() {
            let field_ref = field_ref(&format!("subnets[{index}]"), subnet);
            subnets.push(self.prism.subnet(field_ref, &element).await?);
        }
        let container = match &domain.storage_container {
            Some(it) => {
                Some(self.prism.container(field_ref("storageContainer", it), &element).await?)
            }
            None => None,
        };
        let gpus = self.prism.gpus(&pool.gpus, &element).await?;
        Ok(ResolvedDomain { element: element.ext_id, subnets, container, gpus })
    }

    async fn categories(&self, pool: &Pool) -> Result<Vec<String>, Error> {
        let mut ids = Vec::new();
        for (index, nutanix::Category { key, value }) in pool.categories.iter().enumerate() {
            ids.push(self.prism.category(key, value).await?.ok_or_else(|| {
                Error::invalid(format!(
                    "{PATH}.categories[{index}]: Prism Central has no category {key}:{value}: \
                     create it there, or correct it"
                ))
            })?);
        }
        Ok(ids)
    }

    async fn project(&self, pool: &Pool) -> Result<Option<String>, Error> {
        let Some(identifier) = &pool.project else { return Ok(None) };
        self.prism
            .project(FieldRef { field: format!("{PATH}.project"), identifier })
            .await
            .map(Some)
    }
}

fn shape(pool: &Pool, gpus: &[Gpu]) -> Shape {
    let mut shape = Shape {
        cores: pool.sockets.saturating_mul(pool.cores_per_socket()).unsigned_abs(),
        memory_mib: pool.memory_mib.unsigned_abs().into(),
        ..Shape::default()
    };
    for gpu in gpus {
        *shape.devices.entry(gpu.resource().into()).or_default() += 1;
    }
    shape
}

fn boot_config(boot_type: BootType) -> Value {
    match boot_type {
        BootType::Legacy => json!({
            "$objectType": "vmm.v4.ahv.config.LegacyBoot",
            "bootOrder": ["CDROM", "DISK", "NETWORK"],
        }),
        BootType::UEFI | BootType::SecureBoot => json!({
            "$objectType": "vmm.v4.ahv.config.UefiBoot",
            "isSecureBootEnabled": boot_type == BootType::SecureBoot,
        }),
    }
}

/// The system disk is a clone, and so stays in the image's storage container.
fn disks(pool: &Pool, image: &str, container: Option<&str>) -> Vec<Value> {
    let source = json!({ "$objectType": "vmm.v4.ahv.config.ImageReference", "imageExtId": image });
    let disk = |(index, Disk { size_gib }): (usize, &Disk)| {
        let is_system = index == 0;
        json!({
            "diskAddress": { "busType": "SCSI", "index": index },
            "backingInfo": without_blanks(json!({
                "$objectType": "vmm.v4.ahv.config.VmDisk",
                "diskSizeBytes": i64::from(*size_gib) << 30,
                "dataSource": is_system.then(|| json!({ "reference": source })),
                "storageContainer": container.filter(|_| !is_system).map(reference),
            })),
        })
    };
    [&pool.os_disk].into_iter().chain(&pool.data_disks).enumerate().map(disk).collect()
}

/// Ignition reads the same drive as cloud-init, which needs the `uuid` as its instance id.
fn config_drive(node: &str, key: &str, encoded_user_data: &str) -> Value {
    let metadata = json!({ "hostname": node, "uuid": uuid_of(key) });
    json!({
        "$objectType": "vmm.v4.ahv.config.CloudInit",
        "datasourceType": "CONFIG_DRIVE_V2",
        "metadata": BASE64_STANDARD.encode(metadata.to_string()),
        "cloudInitScript": { "$objectType": "vmm.v4.ahv.config.Userdata", "value": encoded_user_data },
    })
}

fn reference(id: impl AsRef<str>) -> Value {
    json!({ "extId": id.as_ref() })
}

fn without_blanks(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != json!([]));
    }
    object
}
