//! From the names in a manifest to Prism Central's UUIDs. Each error begins with its field.

use hangar_cloud::Error;
use hangar_crds::platform::nutanix::Identifier;
use serde::Deserialize;
use serde_json::Value;

use crate::prism::{
    Prism, Reference,
    operation::{
        LIST_CATEGORIES, LIST_CLUSTERS, LIST_CONTAINERS, LIST_PHYSICAL_GPUS, LIST_SUBNETS,
        LIST_VIRTUAL_GPUS,
    },
    quoted,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Named {
    pub(crate) ext_id: String,
    #[serde(default)]
    pub(crate) name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Subnet {
    pub(crate) ext_id: String,
    #[serde(default)]
    pub(crate) name: String,
    subnet_type: Option<String>,
    cluster_reference: Option<String>,
    /// From Prism Central 7.3, a VLAN may span Prism Elements.
    #[serde(default)]
    cluster_reference_list: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Container {
    pub(crate) container_ext_id: String,
    #[serde(default)]
    pub(crate) name: String,
}

#[derive(Deserialize)]
struct GpuProfile {
    #[serde(rename = "physicalGpuConfig", alias = "virtualGpuConfig")]
    gpu: Gpu,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Gpu {
    /// Passed through in one of two ways, or virtual.
    #[serde(rename = "type")]
    pub(crate) mode: String,
    pub(crate) device_id: i64,
    device_name: String,
    #[serde(rename = "vendorName")]
    vendor: String,
}

impl Subnet {
    /// An overlay is on every Prism Element.
    pub(crate) fn is_on(&self, element: &str) -> bool {
        let mut elements = self.cluster_reference.iter().chain(&self.cluster_reference_list);
        self.subnet_type.as_deref() == Some("OVERLAY") || elements.any(|id| id == element)
    }
}

impl Gpu {
    /// As a VM names it. Profiles write `kNvidia`.
    pub(crate) fn vendor(&self) -> String {
        self.vendor.trim_start_matches('k').to_uppercase()
    }

    /// What its vendor's device plugin calls it.
    pub(crate) fn resource(&self) -> &'static str {
        match &*self.vendor() {
            "AMD" => "amd.com/gpu",
            "INTEL" => "gpu.intel.com/i915",
            _ => "nvidia.com/gpu",
        }
    }
}

/// A name or UUID from a manifest, with the path of its field for error messages.
pub(crate) struct FieldRef<'a> {
    pub(crate) field: String,
    pub(crate) identifier: &'a Identifier,
}

impl FieldRef<'_> {
    pub(crate) fn filter(&self, uuid_field: &str) -> String {
        match self.identifier {
            Identifier { uuid: Some(uuid), .. } => {
                format!("{uuid_field} eq {}", quoted(&uuid.to_lowercase()))
            }
            Identifier { name, .. } => format!("name eq {}", quoted(name.as_deref().unwrap_or(""))),
        }
    }

    /// Returns the single match in `found`. `kind` and `place` word the error if there is none or
    /// there are several.
    pub(crate) fn only<T>(&self, kind: &str, place: &str, found: Vec<T>) -> Result<T, Error> {
        let Self { field, identifier: Identifier { name, uuid } } = self;
        let text = uuid.as_deref().or(name.as_deref()).unwrap_or_default();
        let problem = match <[T; 1]>::try_from(found) {
            Ok([one]) => return Ok(one),
            Err(none) if none.is_empty() => {
                format!("{place} has no {kind} {text:?}: correct it, or let Hangar's user see it")
            }
            Err(many) => {
                format!("{place} has {} {kind}s named {text:?}: give a uuid instead", many.len())
            }
        };
        Err(Error::invalid(format!("{field}: {problem}")))
    }
}

impl Named {
    pub(crate) fn as_element(&self) -> String {
        format!("the Prism Element {}", self.name)
    }
}

pub(crate) fn function(name: &str) -> String {
    format!("config/clusterFunction/any(t:t eq Clustermgmt.Config.ClusterFunctionRef'{name}')")
}

impl Prism {
    pub(crate) async fn prism_central(&self) -> Result<Named, Error> {
        let found: Vec<Named> =
            self.list(LIST_CLUSTERS.filtered(function("PRISM_CENTRAL"))).await?;
        found.into_iter().min_by(|a, b| a.ext_id.cmp(&b.ext_id)).ok_or_else(|| {
            Error::invalid(
                "spec.platform.nutanix.prismCentral.address: no Prism Central is listed there: \
                 give its address and not a Prism Element's, and let Hangar's user view clusters",
            )
        })
    }

    pub(crate) async fn element(&self, field_ref: FieldRef<'_>) -> Result<Named, Error> {
        let filter = format!("{} and {}", field_ref.filter("extId"), function("AOS"));
        let found = self.list(LIST_CLUSTERS.filtered(filter)).await?;
        field_ref.only("Prism Element", "Prism Central", found)
    }

    /// Each Prism Element may have a VLAN of the same name.
    pub(crate) async fn subnet(
        &self,
        field_ref: FieldRef<'_>,
        on: &Named,
    ) -> Result<String, Error> {
        let mut found: Vec<Subnet> =
            self.list(LIST_SUBNETS.filtered(field_ref.filter("extId"))).await?;
        found.retain(|subnet| subnet.is_on(&on.ext_id));
        Ok(field_ref.only("subnet", &on.as_element(), found)?.ext_id)
    }

    pub(crate) async fn container(
        &self,
        field_ref: FieldRef<'_>,
        on: &Named,
    ) -> Result<String, Error> {
        let filter = field_ref.filter("containerExtId");
        let filter = format!("{filter} and clusterExtId eq {}", quoted(&on.ext_id));
        let found: Vec<Container> = self.list(LIST_CONTAINERS.filtered(filter)).await?;
        Ok(field_ref.only("storage container", &on.as_element(), found)?.container_ext_id)
    }

    pub(crate) async fn category(&self, key: &str, value: &str) -> Result<Option<String>, Error> {
        let filter = format!("key eq {} and value eq {}", quoted(key), quoted(value));
        let found: Vec<Reference> = self.list(LIST_CATEGORIES.filtered(filter)).await?;
        Ok(found.into_iter().next().map(|category| category.ext_id))
    }

    /// Finds the GPU profiles with these names. Whether one is free shows only when a VM is powered
    /// on.
    pub(crate) async fn gpus(&self, names: &[String], on: &Named) -> Result<Vec<Gpu>, Error> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let mut profiles: Vec<Value> = self.list(LIST_PHYSICAL_GPUS.on(&on.ext_id)).await?;
        profiles.extend(self.list::<Value>(LIST_VIRTUAL_GPUS.on(&on.ext_id)).await?);
        // A profile that cannot be parsed must not hide the others.
        let readable = profiles.iter().filter_map(|profile| GpuProfile::deserialize(profile).ok());
        let mut offered: Vec<_> = readable.map(|profile| profile.gpu).collect();
        offered.sort_by(|a, b| a.device_name.cmp(&b.device_name));
        offered.dedup_by(|a, b| a.device_name == b.device_name);

        let find = |(index, name): (usize, &String)| {
            offered.iter().find(|gpu| gpu.device_name == *name).cloned().ok_or_else(|| {
                let choices: Vec<_> = offered.iter().map(|gpu| &gpu.device_name).collect();
                Error::invalid(format!(
                    "spec.platform.nutanix.gpus[{index}]: {} has no GPU {name:?}: choose from \
                     {choices:?}, or leave its failure domain out",
                    on.as_element()
                ))
            })
        };
        names.iter().enumerate().map(find).collect()
    }
}
