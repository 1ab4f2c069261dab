//! The tags on what Hangar makes.

use std::collections::BTreeMap;

use hangar_cloud::Error;
use hangar_crds::platform::aws::{OverridePolicy, Tag};

use crate::query::Query;

const MAX_TAGS: usize = 50;

#[derive(Debug, PartialEq)]
pub(crate) struct Tags(BTreeMap<String, String>);

impl Tags {
    /// Users may replace the `Name`, and never the `marks`, by which things are found again.
    pub(crate) fn new(
        name: &str,
        cluster: &[Tag],
        pool: &[Tag],
        marks: BTreeMap<String, String>,
    ) -> Result<Self, Error> {
        let is_overridden =
            |tag: &&Tag| pool.iter().any(|other| other.key == tag.key && other.value != tag.value);
        let mut fixed = cluster.iter().filter(|t| t.override_policy != Some(OverridePolicy::Allow));
        if let Some(Tag { key, .. }) = fixed.find(is_overridden) {
            return Err(Error::invalid(format!(
                "spec.platform.aws.resourceTags: the cluster gives {key} another value: remove it \
                 from the pool, or set overridePolicy: Allow on the cluster's tag"
            )));
        }
        let mut tags = BTreeMap::from([("Name".into(), name.into())]);
        tags.extend(cluster.iter().chain(pool).map(|tag| (tag.key.clone(), tag.value.clone())));
        tags.extend(marks);
        match tags.len() {
            ..=MAX_TAGS => Ok(Self(tags)),
            count => Err(Error::invalid(format!(
                "spec.platform.aws.resourceTags: with the cluster's and Hangar's own there are \
                 {count}, and EC2 takes at most {MAX_TAGS}: remove some"
            ))),
        }
    }

    /// Has `query` tag each kind of resource as it is created, so that none ever exists untagged.
    pub(crate) fn add_to(&self, kinds: &[&str], mut query: Query) -> Query {
        for (kind, n) in kinds.iter().zip(1..) {
            query = query.with(format!("TagSpecification.{n}.ResourceType"), kind);
            for ((key, value), m) in self.0.iter().zip(1..) {
                let tag = format!("TagSpecification.{n}.Tag.{m}");
                query = query.with(format!("{tag}.Key"), key).with(format!("{tag}.Value"), value);
            }
        }
        query
    }
}
