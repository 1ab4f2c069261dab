//! Checks of a HostedCluster and a NodePool on KubeVirt.

use hangar_crds::{HostedCluster, NodePool};

use crate::{Problems, syntax};

const PATH: &str = "spec.platform.kubevirt";

pub(crate) fn check_credentials(cluster: &HostedCluster, problems: &mut Problems) {
    let platform = &cluster.spec.platform;
    let Some(credentials) = platform.kubevirt.as_ref().and_then(|k| k.credentials.as_ref()) else {
        return;
    };
    if platform.credentials_secret().is_none() {
        problems.add(
            format!("{PATH}.credentials.infraKubeConfigSecret"),
            "name the Secret that holds the infrastructure cluster's kubeconfig, or remove \
             credentials to run the VMs beside the control plane",
        );
    }
    if !syntax::is_dns_label(&credentials.infra_namespace) {
        problems.add(
            format!("{PATH}.credentials.infraNamespace"),
            format!("{:?} cannot be a namespace's name: correct it", credentials.infra_namespace),
        );
    }
}

/// HyperShift's manifests set `baseDomainPassthrough` by default, so where it cannot work it is
/// ignored rather than refused.
pub(crate) fn report_unusable_passthrough(cluster: &HostedCluster, ignored: &mut Problems) {
    let platform = &cluster.spec.platform;
    let instead = match platform.kubevirt.as_ref().and_then(|k| k.base_domain_passthrough) {
        Some(true) if !platform.passes_ingress_through() => {
            "the router cannot reach VMs on another cluster: give the ingress controller a Service \
             of type LoadBalancer"
        }
        Some(true) if cluster.domain().is_none() => {
            "there is no name to pass through: set spec.dns.baseDomain"
        }
        _ => return,
    };
    ignored.add(format!("{PATH}.baseDomainPassthrough"), instead);
}

pub(crate) fn check_networks(pool: &NodePool, problems: &mut Problems) {
    let Some(kubevirt) = &pool.spec.platform.kubevirt else { return };
    if !kubevirt.attach_default_network && kubevirt.additional_networks.is_empty() {
        problems.add(
            format!("{PATH}.attachDefaultNetwork"),
            "false leaves the VMs without a network: add one to additionalNetworks, or remove this",
        );
    }
    for (index, network) in kubevirt.additional_networks.iter().enumerate() {
        if !is_network_name(&network.name) {
            problems.add(
                format!("{PATH}.additionalNetworks[{index}].name"),
                format!(
                    "{:?} names no NetworkAttachmentDefinition: write namespace/name",
                    network.name
                ),
            );
        }
    }
}

pub(crate) fn check_node_selector(pool: &NodePool, problems: &mut Problems) {
    if let Some(kubevirt) = &pool.spec.platform.kubevirt {
        syntax::check_labels(&format!("{PATH}.nodeSelector"), &kubevirt.node_selector, problems);
    }
}

/// Multus looks a bare name up in the VM's own namespace.
fn is_network_name(text: &str) -> bool {
    match text.split_once('/') {
        Some((namespace, name)) => syntax::is_dns_label(namespace) && syntax::is_subdomain(name),
        None => syntax::is_subdomain(text),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{
        fixtures::{cluster, pool},
        validate_cluster, validate_pool,
    };

    #[test]
    fn an_external_cluster_needs_a_kubeconfig_and_a_namespace() {
        let validate = |namespace, secret| {
            let credentials =
                json!({ "infraNamespace": namespace, "infraKubeConfigSecret": secret });
            let platform =
                json!({ "type": "KubeVirt", "kubevirt": { "credentials": credentials } });
            validate_cluster(&cluster(json!({ "platform": platform })), None)
        };
        let secret = json!({ "name": "infra", "key": "kubeconfig" });
        validate("vms", secret.clone()).unwrap();
        validate("a/b", secret).unwrap_err().assert_only("infraNamespace: \"a/b\" cannot be");
        validate("vms", json!(null)).unwrap_err().assert_only("infraKubeConfigSecret: name the");
    }

    #[test]
    fn vms_need_a_network_and_sound_names() {
        let validate = |kubevirt| {
            let platform = json!({ "type": "KubeVirt", "kubevirt": kubevirt });
            validate_pool(&pool(json!({ "platform": platform })), None, None)
        };
        let only_on = |name| {
            json!({
                "attachDefaultNetwork": false,
                "additionalNetworks": [{ "name": name }],
            })
        };

        assert_eq!(validate(only_on("infra/vlan-7")), Ok(()));
        assert_eq!(validate(only_on("vlan-7")), Ok(()));
        for (kubevirt, expected) in [
            (json!({ "attachDefaultNetwork": false }), "leaves the VMs without a network"),
            (only_on("a/b/c"), "additionalNetworks[0].name: \"a/b/c\" names no"),
            (only_on("a,b"), "names no NetworkAttachmentDefinition"),
            (json!({ "nodeSelector": { "": "a" } }), "nodeSelector: \"\" is not a label key"),
        ] {
            validate(kubevirt).unwrap_err().assert_only(expected);
        }
    }
}
