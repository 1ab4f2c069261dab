//! A HostedCluster's name, placement, storage and authentication.

use hangar_crds::{
    HostedCluster,
    hosted_cluster::{AuthenticationType, HostedClusterSpec, SecretEncryptionType, Toleration},
    platform::{ClusterPlatform, PlatformType},
};
use hangar_egress::guard_url;

use super::{check_extra_labels, check_platform_blocks, duplicate_indexes};
use crate::{Problems, syntax};

pub(super) fn check(cluster: &HostedCluster, problems: &mut Problems) {
    let spec = &cluster.spec;
    check_name(cluster, problems);
    check_platform(&spec.platform, problems);
    check_extra_labels("spec.labels", &spec.labels, problems);
    syntax::check_labels("spec.nodeSelector", &spec.node_selector, problems);
    for (index, toleration) in spec.tolerations.iter().enumerate() {
        problems.note(format!("spec.tolerations[{index}]"), check_toleration(toleration));
    }
    check_storage(spec, problems);
    check_oidc(spec, problems);
}

fn check_name(cluster: &HostedCluster, problems: &mut Problems) {
    let namespace = cluster.id().control_plane_namespace();
    if namespace.len() > syntax::MAX_LABEL_LENGTH {
        let excess = namespace.len() - syntax::MAX_LABEL_LENGTH;
        problems.add(
            "metadata.name",
            format!(
                "the control plane's namespace {namespace} would be longer than 63 characters: \
                 shorten the name by {excess}"
            ),
        );
    }
}

fn check_platform(platform: &ClusterPlatform, problems: &mut Problems) {
    let ClusterPlatform { kind, kubevirt, aws, nutanix, powervc, agent } = platform;
    let blocks = [
        (PlatformType::KubeVirt, kubevirt.is_some()),
        (PlatformType::AWS, aws.is_some()),
        (PlatformType::Nutanix, nutanix.is_some()),
        (PlatformType::PowerVC, powervc.is_some()),
        (PlatformType::Agent, agent.is_some()),
    ];
    check_platform_blocks(*kind, blocks, problems);
}

/// Why Kubernetes would refuse a pod's toleration.
#[derive(Debug, PartialEq, thiserror::Error)]
enum TolerationError {
    #[error(transparent)]
    Label(#[from] syntax::LabelError),
    #[error("the operator Exists takes no value: remove it")]
    ValueWithExists,
    #[error("needs a key, or the operator Exists")]
    NoKey,
    #[error("{0:?} is not an operator: use Equal or Exists")]
    Operator(String),
    #[error("tolerationSeconds needs the effect NoExecute")]
    SecondsWithoutNoExecute,
    #[error("{0:?} is not an effect: use NoSchedule, PreferNoSchedule or NoExecute")]
    Effect(String),
}

/// The rules of a pod's tolerations, which would otherwise fail only when the pods are made.
fn check_toleration(toleration: &Toleration) -> Result<(), TolerationError> {
    let [key, operator, value, effect] =
        [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
            .map(|field| field.as_deref().unwrap_or_default());
    if !key.is_empty() {
        syntax::label_key(key)?;
    }
    match operator {
        "Exists" if value.is_empty() => {}
        "Exists" => return Err(TolerationError::ValueWithExists),
        "" | "Equal" if key.is_empty() => return Err(TolerationError::NoKey),
        "" | "Equal" => syntax::label_value(value)?,
        other => return Err(TolerationError::Operator(other.into())),
    }
    match (effect, toleration.toleration_seconds) {
        ("NoExecute", _) | ("" | "NoSchedule" | "PreferNoSchedule", None) => Ok(()),
        (_, Some(_)) => Err(TolerationError::SecondsWithoutNoExecute),
        (other, None) => Err(TolerationError::Effect(other.into())),
    }
}

fn check_storage(spec: &HostedClusterSpec, problems: &mut Problems) {
    if let Some(etcd) = &spec.etcd.unmanaged {
        // The API server reads this as a list.
        for url in etcd.endpoint.split(',') {
            problems.note("spec.etcd.unmanaged.endpoint", guard_url(url));
        }
        if etcd.tls.client_secret.name.is_empty() {
            let remedy = "is empty: name the Secret with etcd's client certificate";
            problems.add("spec.etcd.unmanaged.tls.clientSecret.name", remedy);
        }
    }
    let encryption = spec.secret_encryption.as_ref();
    let aescbc = encryption.filter(|encryption| encryption.kind == SecretEncryptionType::Aescbc);
    if aescbc.and_then(|e| e.aescbc.as_ref()).is_some_and(|keys| keys.active_key.name.is_empty()) {
        let remedy = "is empty: name the Secret with the key";
        problems.add("spec.secretEncryption.aescbc.activeKey.name", remedy);
    }
}

fn check_oidc(spec: &HostedClusterSpec, problems: &mut Problems) {
    const PROVIDERS: &str = "spec.configuration.authentication.oidcProviders";
    let authentication = spec.configuration.as_ref().and_then(|c| c.authentication.as_ref());
    let Some(authentication) = authentication else { return };
    let providers = &authentication.oidc_providers;
    if authentication.kind == Some(AuthenticationType::OIDC) && providers.is_empty() {
        problems.add(PROVIDERS, "the type OIDC needs a provider: add one");
    }

    let repeated = duplicate_indexes(providers, |provider| &provider.issuer.issuer_url);
    for (index, provider) in providers.iter().enumerate() {
        let issuer = &provider.issuer;
        let path = format!("{PROVIDERS}[{index}].issuer");
        problems.note(format!("{path}.issuerURL"), guard_url(&issuer.issuer_url));
        if let Some(url) = &issuer.discovery_url {
            problems.note(format!("{path}.discoveryURL"), guard_url(url));
        }
        if repeated.contains(&index) || issuer.issuer_url == spec.issuer_url {
            let remedy = "another provider or spec.issuerURL has this issuer: give each its own";
            problems.add(format!("{path}.issuerURL"), remedy);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{
        fixtures::{cluster, version},
        validate_cluster,
    };

    fn oidc(issuers: &[&str]) -> Value {
        let provider = |url| {
            json!({
                "name": "sso",
                "issuer": { "issuerURL": url, "audiences": ["kubectl"] },
                "claimMappings": { "username": { "claim": "email" } },
            })
        };
        let providers: Value = issuers.iter().map(provider).collect();
        json!({
            "configuration": { "authentication": { "type": "OIDC", "oidcProviders": providers } },
        })
    }

    fn etcd(endpoint: &str, secret: &str) -> Value {
        let unmanaged =
            json!({ "endpoint": endpoint, "tls": { "clientSecret": { "name": secret } } });
        json!({ "etcd": { "managementType": "Unmanaged", "unmanaged": unmanaged } })
    }

    #[test]
    fn sound_clusters_pass() {
        for fields in [
            json!({}),
            json!({
                "platform": { "type": "AWS", "aws": { "region": "eu-west-1" } },
                "fips": false,
            }),
            json!({
                "labels": { "example.com/team": "" },
                "tolerations": [{ "operator": "Exists" }],
            }),
            etcd("https://a.example.com:2379,https://b.example.com:2379", "etcd"),
            oidc(&["https://sso.example.com"]),
        ] {
            assert_eq!(validate_cluster(&cluster(fields), version(30)).err(), None);
        }
    }

    #[test]
    fn each_mistake_is_one_problem_at_its_field() {
        let tolerating = |toleration| json!({ "tolerations": [toleration] });
        let sso = "https://sso.example.com";
        for (fields, expected) in [
            (json!({ "labels": { "a b": "c" } }), "spec.labels: \"a b\" is not a label key"),
            (
                json!({ "labels": { "hangar.dev/cluster-name": "x" } }),
                "sets hangar.dev/cluster-name",
            ),
            (
                json!({ "nodeSelector": { "a": "-" } }),
                "spec.nodeSelector: \"-\" is not a label value",
            ),
            (tolerating(json!({})), "spec.tolerations[0]: needs a key"),
            (tolerating(json!({ "operator": "Exists", "value": "x" })), "takes no value"),
            (tolerating(json!({ "key": "a", "operator": "In" })), "is not an operator"),
            (tolerating(json!({ "key": "a", "effect": "Never" })), "is not an effect"),
            (
                tolerating(json!({ "key": "a", "tolerationSeconds": 5 })),
                "needs the effect NoExecute",
            ),
            (
                json!({ "platform": { "type": "None", "kubevirt": {} } }),
                "spec.platform.kubevirt: is for KubeVirt, but the type is None",
            ),
            (
                etcd("https://a.example.com/,https://localhost", "etcd"),
                "endpoint: localhost is loopback",
            ),
            (etcd("https://a.example.com", ""), "clientSecret.name: is empty"),
            (
                json!({ "secretEncryption": { "type": "aescbc", "aescbc": { "activeKey": {} } } }),
                "activeKey.name: is empty",
            ),
            (oidc(&[]), "the type OIDC needs a provider"),
            (oidc(&["https://[::1]"]), "oidcProviders[0].issuer.issuerURL: ::1 is loopback"),
            (oidc(&[sso, sso]), "oidcProviders[1].issuer.issuerURL: another provider"),
        ] {
            validate_cluster(&cluster(fields), None).unwrap_err().assert_only(expected);
        }
    }

    #[test]
    fn oidc_needs_a_release_that_has_it() {
        let problems = validate_cluster(&cluster(oidc(&["https://sso.example.com"])), version(29));
        problems.unwrap_err().assert_only("OIDC authentication needs Kubernetes 1.30 or later");
    }

    #[test]
    fn the_control_plane_namespace_must_be_a_name() {
        let mut cluster = cluster(json!({}));
        cluster.metadata.name = Some("a".repeat(54));
        assert!(validate_cluster(&cluster, None).is_ok());
        cluster.metadata.name = Some("a".repeat(56));
        validate_cluster(&cluster, None).unwrap_err().assert_only("shorten the name by 2");
    }
}
