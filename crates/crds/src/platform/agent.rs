//! Bare metal.

use std::collections::BTreeMap;

use kube::core::{Expression, Selector};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::vips::{LoadBalancer, Vips};

/// A cluster's settings for workers on BareMetalHosts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    /// The namespace that holds the hosts. Unless it is the cluster's own, its annotation
    /// `hangar.dev/hosts-for` must name the cluster's.
    #[schemars(length(max = 63))]
    pub agent_namespace: String,
    /// The virtual IPs of the API and of ingress.
    #[serde(flatten)]
    pub vips: Vips,
    /// Who serves the VIPs.
    pub load_balancer: Option<LoadBalancer>,
}

/// A pool's settings for workers on BareMetalHosts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    /// The hosts that the pool may take.
    pub agent_label_selector: Option<LabelSelector>,
    /// The node image to write to their disks.
    pub image: Option<Image>,
}

/// The node image for a pool's hosts, and its checksum.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    /// Where the hosts download it.
    pub url: String,
    /// Its checksum in hex, or the URL of a file of checksums.
    pub checksum: String,
    /// Its format, once any compression is undone. By default the host tells from its content.
    pub format: Option<ImageFormat>,
}

/// The file format of a node image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(transform = crate::schema::plain_enum)]
pub enum ImageFormat {
    /// A byte-for-byte copy of a disk.
    Raw,
    /// QEMU's copy-on-write format.
    Qcow2,
}

/// Selects BareMetalHosts by their labels. An empty selector matches every host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that a host must have.
    pub match_labels: BTreeMap<String, String>,
    /// Further requirements, all of which must hold.
    pub match_expressions: Vec<LabelRequirement>,
}

/// A requirement on one label of a host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LabelRequirement {
    /// The label.
    pub key: String,
    /// `In`, `NotIn`, `Exists` or `DoesNotExist`.
    pub operator: String,
    /// For `In` and `NotIn`.
    #[serde(default)]
    pub values: Vec<String>,
}

impl LabelSelector {
    /// Converts it to kube's selector. Fails if an operator is unknown, or does not go with its
    /// values.
    pub fn parse(&self) -> Result<Selector, String> {
        let equal =
            |(key, value): (&String, &String)| Ok(Expression::Equal(key.into(), value.into()));
        let expressions = self.match_expressions.iter().map(LabelRequirement::parse);
        self.match_labels.iter().map(equal).chain(expressions).collect()
    }
}

impl LabelRequirement {
    fn parse(&self) -> Result<Expression, String> {
        let key = self.key.clone();
        let values = self.values.iter().cloned().collect();
        match (&*self.operator, self.values.is_empty()) {
            ("In", false) => Ok(Expression::In(key, values)),
            ("NotIn", false) => Ok(Expression::NotIn(key, values)),
            ("Exists", true) => Ok(Expression::Exists(key)),
            ("DoesNotExist", true) => Ok(Expression::DoesNotExist(key)),
            _ => Err(format!(
                "for {key}, use In or NotIn with values, or Exists or DoesNotExist without"
            )),
        }
    }
}
