//! What the hub itself runs on, which decides what it can provision.

use std::{collections::BTreeMap, fmt};

/// The infrastructure that the hub's own nodes run on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HubPlatform {
    /// Physical servers that Metal3 manages.
    BareMetal,
    /// Amazon EC2 instances.
    Aws,
    /// OpenStack servers.
    OpenStack,
    /// VMware vSphere VMs.
    VSphere,
    /// No platform is stated, and the nodes' provider IDs name none that is known.
    None,
    /// Any other platform, by name. A hub on it cannot provision bare metal.
    Other(String),
}

/// The schemes of provider IDs, with OpenShift's names for their platforms. Any other scheme, such
/// as kind's or k3s's, says nothing of what is underneath.
const PROVIDERS: [(&str, &str); 13] = [
    ("aws", "AWS"),
    ("azure", "Azure"),
    ("baremetalhost", "BareMetal"),
    ("digitalocean", "DigitalOcean"),
    ("gce", "GCP"),
    ("ibm", "IBMCloud"),
    ("ibmpowervs", "PowerVS"),
    ("kubevirt", "KubeVirt"),
    ("metal3", "BareMetal"),
    ("nutanix", "Nutanix"),
    ("oci", "OCI"),
    ("openstack", "OpenStack"),
    ("vsphere", "VSphere"),
];

impl HubPlatform {
    /// The admin's choice, else the type in OpenShift's Infrastructure, else that of most nodes.
    /// A node without a provider ID is given as an empty one.
    pub fn detect<'a>(
        chosen: Option<&str>,
        infrastructure: Option<&str>,
        provider_ids: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let stated = chosen.into_iter().chain(infrastructure).find(|name| !name.is_empty());
        stated.or_else(|| most_common_platform(provider_ids)).map_or(Self::None, Self::named)
    }

    /// Parses OpenShift's name for a platform, ignoring case.
    pub fn named(name: &str) -> Self {
        [Self::BareMetal, Self::Aws, Self::OpenStack, Self::VSphere, Self::None]
            .into_iter()
            .find(|known| known.to_string().eq_ignore_ascii_case(name))
            .unwrap_or_else(|| Self::Other(name.into()))
    }

    /// Whether a hub on this platform may provision bare metal.
    pub fn is_supported(&self) -> bool {
        !matches!(self, Self::Other(_))
    }
}

/// The platform of the most nodes. Nodes with no known scheme count for `None`, which wins a tie.
fn most_common_platform<'a>(
    provider_ids: impl IntoIterator<Item = &'a str>,
) -> Option<&'static str> {
    let mut votes = BTreeMap::<_, usize>::new();
    for id in provider_ids {
        *votes.entry(platform_of(id)).or_default() += 1;
    }
    votes.into_iter().max_by_key(|&(name, count)| (count, name.is_none()))?.0
}

fn platform_of(provider_id: &str) -> Option<&'static str> {
    let (scheme, _) = provider_id.split_once(':')?;
    PROVIDERS.into_iter().find_map(|(known, name)| (known == scheme).then_some(name))
}

impl fmt::Display for HubPlatform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BareMetal => "BareMetal",
            Self::Aws => "AWS",
            Self::OpenStack => "OpenStack",
            Self::VSphere => "VSphere",
            Self::None => "None",
            Self::Other(name) => name,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_admin_comes_before_openshift_and_openshift_before_the_nodes() {
        let aws = "aws:///us-east-1a/i-1";
        let gce = "gce://project/zone/name";
        for (chosen, infrastructure, nodes, expected) in [
            (Some("vsphere"), Some("GCP"), &[aws][..], HubPlatform::VSphere),
            (Some(""), Some("None"), &[aws], HubPlatform::None),
            (None, Some("Azure"), &[], HubPlatform::Other("Azure".into())),
            (None, Some(""), &["", "metal3://a/b/c", aws, aws], HubPlatform::Aws),
            (None, None, &[gce], HubPlatform::Other("GCP".into())),
            (None, None, &["kind://docker/kind/node", ""], HubPlatform::None),
            (None, None, &["nutanix://a", "", "k3s://b"], HubPlatform::None),
            (None, None, &["kubevirt://a", ""], HubPlatform::None),
            (None, None, &["metal3://a", "baremetalhost:///b", gce], HubPlatform::BareMetal),
            (None, None, &[], HubPlatform::None),
        ] {
            assert_eq!(
                HubPlatform::detect(chosen, infrastructure, nodes.iter().copied()),
                expected
            );
        }
    }
}
