//! Checks of a HostedCluster and a NodePool on Nutanix that need no call to Prism Central.

use hangar_crds::{HostedCluster, NodePool, platform::nutanix::Category};
use hangar_egress::guard_url;

use super::duplicate_indexes;
use crate::Problems;

/// The key of the category that holds a cluster's mark.
pub const CLUSTER_CATEGORY: &str = "HangarCluster";
const PATH: &str = "spec.platform.nutanix";

pub(crate) fn check_cluster(cluster: &HostedCluster, problems: &mut Problems) {
    let Some(nutanix) = &cluster.spec.platform.nutanix else {
        return problems.add(PATH, "is missing: give a prismCentral and failureDomains");
    };
    for index in duplicate_indexes(&nutanix.failure_domains, |domain| &domain.name) {
        let remedy = "an earlier failure domain has the same name: rename one";
        problems.add(format!("{PATH}.failureDomains[{index}].name"), remedy);
    }
}

pub(crate) fn check_pool(pool: &NodePool, problems: &mut Problems) {
    let Some(nutanix) = &pool.spec.platform.nutanix else {
        return problems.add(PATH, "is missing: give an image, sockets, memoryMiB and an osDisk");
    };
    if let Some(url) = nutanix.image.as_ref().and_then(|image| image.url.as_deref()) {
        problems.note(format!("{PATH}.image.url"), guard_url(url));
    }
    for (index, category) in nutanix.categories.iter().enumerate() {
        problems.note(format!("{PATH}.categories[{index}]"), check_category(category));
    }
    for index in duplicate_indexes(&nutanix.categories, |category| category) {
        problems.add(format!("{PATH}.categories[{index}]"), "is listed twice: remove one");
    }
}

/// Why a pool cannot give its VMs a category.
#[derive(Debug, PartialEq, thiserror::Error)]
enum CategoryError {
    #[error("Hangar sets {CLUSTER_CATEGORY} itself: remove it")]
    Reserved,
    #[error("no category has a / or begins with $: correct {0:?}")]
    Characters(String),
}

fn check_category(Category { key, value }: &Category) -> Result<(), CategoryError> {
    if key.eq_ignore_ascii_case(CLUSTER_CATEGORY) {
        return Err(CategoryError::Reserved);
    }
    match [key, value].into_iter().find(|text| text.starts_with('$') || text.contains('/')) {
        Some(text) => Err(CategoryError::Characters(text.clone())),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{
        fixtures::{cluster, pool},
        validate_cluster, validate_pool,
    };

    #[test]
    fn a_cluster_needs_its_block_and_distinct_failure_domains() {
        let validate = |nutanix| {
            let platform = json!({ "type": "Nutanix", "nutanix": nutanix });
            validate_cluster(&cluster(json!({ "platform": platform })), None).map(drop)
        };
        let with_domains = |names: [&str; 2]| {
            let id = json!({ "name": "x" });
            let domains =
                names.map(|name| json!({ "name": name, "prismElement": id, "subnets": [id] }));
            let central = json!({ "address": "pc.example.com", "credentialsSecret": id });
            json!({ "prismCentral": central, "failureDomains": domains })
        };
        assert_eq!(validate(with_domains(["a", "b"])), Ok(()));
        validate(with_domains(["a", "a"])).unwrap_err().assert_only("failureDomains[1].name");
        validate(Value::Null).unwrap_err().assert_only("nutanix: is missing");
    }

    #[test]
    fn a_pool_needs_its_block_sound_categories_and_a_routable_image() {
        let validate = |nutanix| {
            let platform = json!({ "type": "Nutanix", "nutanix": nutanix });
            validate_pool(&pool(json!({ "platform": platform })), None, None)
        };
        let with = |field: &str, value: Value| json!({ "sockets": 1, "memoryMiB": 1, "osDisk": { "diskSizeGiB": 1 }, field: value });
        let keys = |keys: &[&str]| {
            with("categories", keys.iter().map(|key| json!({ "key": key, "value": "v" })).collect())
        };
        assert_eq!(validate(keys(&["Team", "Cost $"])), Ok(()));
        for (nutanix, expected) in [
            (Value::Null, "nutanix: is missing"),
            (keys(&["HangarCluster"]), "categories[0]: Hangar sets HangarCluster itself"),
            (keys(&["a/b"]), "no category has a /"),
            (keys(&["a", "a"]), "categories[1]: is listed twice"),
            (with("image", json!({ "url": "http://localhost/a.qcow2" })), "image.url: localhost"),
        ] {
            validate(nutanix).unwrap_err().assert_only(expected);
        }
    }
}
