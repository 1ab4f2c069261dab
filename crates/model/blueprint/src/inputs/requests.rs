//! The `resource-request-override` annotations.

use std::collections::BTreeMap;

use hangar_crds::{HostedCluster, names::annotation::RESOURCE_REQUEST_PREFIX};
use hangar_validation::Problems;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;

use crate::component::Component;

/// Resource requests that replace a component's own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Requests(BTreeMap<Component, BTreeMap<String, Quantity>>);

impl Requests {
    pub(super) fn of(cluster: &HostedCluster) -> Result<Self, Problems> {
        let mut requests = BTreeMap::new();
        let mut problems = Problems::default();
        for component in Component::ALL {
            let key = format!("{RESOURCE_REQUEST_PREFIX}{component}.{component}");
            match cluster.annotations().get(&key).map(|text| parse(text)) {
                Some(Some(parsed)) => drop(requests.insert(component, parsed)),
                Some(None) => problems.add(
                    format!("metadata.annotations[{key}]"),
                    "write cpu, memory or ephemeral-storage like this: memory=3Gi,cpu=2000m",
                ),
                None => {}
            }
        }
        problems.or(Self(requests))
    }

    pub(crate) fn for_component(&self, component: Component) -> BTreeMap<String, Quantity> {
        self.0.get(&component).cloned().unwrap_or_default()
    }
}

fn parse(text: &str) -> Option<BTreeMap<String, Quantity>> {
    const SUFFIXES: [&str; 10] = ["", "m", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti"];
    let request = |entry: &str| {
        let (resource, amount) = entry.split_once('=').map(|(r, a)| (r.trim(), a.trim()))?;
        let number = amount.trim_end_matches(char::is_alphabetic);
        let is_valid = matches!(resource, "cpu" | "memory" | "ephemeral-storage")
            && number.parse::<f64>().is_ok_and(|number| number >= 0.0)
            && SUFFIXES.contains(&amount.strip_prefix(number)?);
        is_valid.then(|| (resource.into(), Quantity(amount.into())))
    };
    text.split(',').map(request).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_resources_with_real_amounts_are_read() {
        let requests = parse("memory=1.5Gi, cpu=2").unwrap();
        assert_eq!((&*requests["memory"].0, &*requests["cpu"].0), ("1.5Gi", "2"));
        for text in ["", "memory", "memory=3GB", "memory=-1", "memory=inf", "disk=1Gi", "cpu=1,"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
