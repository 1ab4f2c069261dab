//! Mistakes that a cluster or a pool can run with.
//!
//! An edit that introduces one is refused. A spec that is already in force stays in force.

use hangar_crds::{
    HostedCluster, NodePool,
    backup::{RESTORE_FROM, SNAPSHOT_CREDENTIALS},
    names::annotation::{CLEANUP_CLOUD_RESOURCES, DELETION_PROTECTION, ETCD_QUOTA},
};
use kube::ResourceExt;

use super::duplicate_indexes;
use crate::{
    ALLOWED_CLIENTS, PoolTuning, Problems,
    fields::{self, annotation_path},
    parse_thousandths, syntax,
};

/// The mistakes that `cluster` has and `earlier` does not.
pub fn new_problems_in_cluster(
    cluster: &HostedCluster,
    earlier: Option<&HostedCluster>,
) -> Problems {
    mistakes(cluster).without(&earlier.map(mistakes).unwrap_or_default())
}

/// The mistakes that `pool` has and `earlier` does not.
pub fn new_problems_in_pool(pool: &NodePool, earlier: Option<&NodePool>) -> Problems {
    let mistakes = |pool: &NodePool| fields::POOL.unknown(pool.annotations());
    mistakes(pool).without(&earlier.map(mistakes).unwrap_or_default())
}

fn mistakes(cluster: &HostedCluster) -> Problems {
    let mut problems = fields::CLUSTER.unknown(cluster.annotations());
    check_annotations(cluster, &mut problems);
    problems.append(PoolTuning::check_defaults(cluster));
    if let Some(message) = check_etcd_quota(cluster) {
        problems.add(annotation_path(ETCD_QUOTA), message);
    }
    check_duplicates(cluster, &mut problems);
    problems
}

/// The controllers read an unknown value of these annotations as "false" or as a name, so a typo
/// would go unnoticed.
fn check_annotations(cluster: &HostedCluster, problems: &mut Problems) {
    for (key, value) in cluster.annotations() {
        let remedy = match key.as_str() {
            DELETION_PROTECTION | CLEANUP_CLOUD_RESOURCES if value.parse::<bool>().is_err() => {
                r#"write "true" or "false""#
            }
            RESTORE_FROM if !cluster.backup_to_restore().is_some_and(syntax::is_subdomain) => {
                "write a Backup's name, and to restore it again, a slash and any new text"
            }
            SNAPSHOT_CREDENTIALS if !syntax::is_subdomain(value) => "write a Secret's name",
            _ => continue,
        };
        problems.add(annotation_path(key), format!("{value:?} is not valid: {remedy}"));
    }
}

/// The quota must fit on the volume: a full disk stops etcd, while a full quota only stops its
/// writes and can be raised.
fn check_etcd_quota(cluster: &HostedCluster) -> Option<String> {
    let quota = cluster.annotations().get(ETCD_QUOTA)?;
    let volume = &cluster.spec.etcd.managed.as_ref()?.storage.persistent_volume.size.0;
    (parse_thousandths(quota)? > parse_thousandths(volume)?).then(|| {
        format!("{quota} is more than etcd's volume holds: write a size of at most {volume}")
    })
}

fn check_duplicates(cluster: &HostedCluster, problems: &mut Problems) {
    let mut report = |list: &str, indexes: Vec<usize>| {
        for index in indexes {
            problems.add(format!("{list}[{index}]"), "repeats an earlier entry: remove one");
        }
    };
    let spec = &cluster.spec;
    if let Some(api) = &spec.networking.api_server {
        report(ALLOWED_CLIENTS, duplicate_indexes(&api.allowed_cidr_blocks, |block| block));
    }
    for (index, source) in spec.image_content_sources.iter().enumerate() {
        let list = format!("spec.imageContentSources[{index}].mirrors");
        report(&list, duplicate_indexes(&source.mirrors, |mirror| mirror));
    }
    let Some(configuration) = &spec.configuration else { return };
    if let Some(audit) = configuration.api_server.as_ref().and_then(|api| api.audit.as_ref()) {
        let list = "spec.configuration.apiServer.audit.customRules";
        report(list, duplicate_indexes(&audit.custom_rules, |rule| &rule.group));
    }
    if let Some(authentication) = &configuration.authentication {
        let list = "spec.configuration.authentication.oidcProviders";
        report(list, duplicate_indexes(&authentication.oidc_providers, |provider| &provider.name));
        for (index, provider) in authentication.oidc_providers.iter().enumerate() {
            let rules = duplicate_indexes(&provider.user_validation_rules, |rule| &rule.expression);
            report(&format!("{list}[{index}].userValidationRules"), rules);
        }
    }
}

#[cfg(test)]
mod tests {
    use hangar_crds::names::annotation::MAX_UNHEALTHY;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{cluster, pool};

    fn annotated(key: &str, value: &str) -> HostedCluster {
        let storage = json!({ "type": "PersistentVolume", "persistentVolume": { "size": "4Gi" } });
        let etcd = json!({ "managementType": "Managed", "managed": { "storage": storage } });
        let mut cluster = cluster(json!({ "etcd": etcd }));
        cluster.annotations_mut().insert(key.into(), value.into());
        cluster
    }

    #[test]
    fn a_mistake_is_refused_unless_the_earlier_spec_has_it() {
        let rule = json!({ "group": "ops", "profile": "None" });
        let audit = json!({ "apiServer": { "audit": { "customRules": [rule, rule] } } });
        let mirrors = json!([{ "source": "a.test", "mirrors": ["b.test", "b.test"] }]);
        let clients = json!({ "apiServer": { "allowedCIDRBlocks": ["10.0.0.0/8", "10.0.0.0/8"] } });
        for (flawed, expected) in [
            (annotated("hangar.dev/hibernated", "true"), "did you mean hangar.dev/hibernate?"),
            (annotated("Hangar.dev/hibernate", "true"), "did you mean hangar.dev/hibernate?"),
            (
                annotated("hangar.dev/restart-date", "x"),
                "mean hypershift.openshift.io/restart-date?",
            ),
            (annotated("hangar.dev/user-data-format", "Ignition"), "move it to the NodePool"),
            (annotated("hangar.dev/team", "a"), "remove it, or give it a domain of your own"),
            (annotated(DELETION_PROTECTION, "yes"), r#""yes" is not valid: write "true" or"#),
            (annotated(CLEANUP_CLOUD_RESOURCES, "True"), r#"write "true" or "false""#),
            (annotated(RESTORE_FROM, "/again"), "write a Backup's name"),
            (annotated(SNAPSHOT_CREDENTIALS, "a/b"), "write a Secret's name"),
            (annotated(MAX_UNHEALTHY, "half"), "\"half\" is not a percentage"),
            (annotated(ETCD_QUOTA, "4097Mi"), "write a size of at most 4Gi"),
            (cluster(json!({ "configuration": audit })), "customRules[1]: repeats"),
            (cluster(json!({ "imageContentSources": mirrors })), "[0].mirrors[1]: repeats"),
            (cluster(json!({ "networking": clients })), "allowedCIDRBlocks[1]: repeats"),
        ] {
            new_problems_in_cluster(&flawed, None).assert_only(expected);
            new_problems_in_cluster(&flawed, Some(&cluster(json!({})))).assert_only(expected);
            assert_eq!(new_problems_in_cluster(&flawed, Some(&flawed)), Problems::default());
        }
    }

    #[test]
    fn an_unknown_annotation_that_a_pool_already_has_is_only_ignored() {
        const REMEDY: &str = "did you mean hangar.dev/user-data-format?";
        let sound = pool(json!({}));
        let mut flawed = pool(json!({}));
        flawed.annotations_mut().insert("hangar.dev/userdata-format".into(), "Ignition".into());
        new_problems_in_pool(&flawed, Some(&sound)).assert_only(REMEDY);
        assert_eq!(new_problems_in_pool(&flawed, Some(&flawed)), Problems::default());
        crate::ignored_in_pool(&flawed).assert_only(REMEDY);
    }

    #[test]
    fn sound_annotations_and_other_domains_pass() {
        for (key, value) in [
            (DELETION_PROTECTION, "false"),
            (RESTORE_FROM, "nightly-1/Second try"),
            (ETCD_QUOTA, "4Gi"),
            ("hangar.dev/infra-id", "clusters-one"),
            ("example.com/hibernated", "true"),
        ] {
            assert_eq!(new_problems_in_cluster(&annotated(key, value), None), Problems::default());
        }
    }
}
