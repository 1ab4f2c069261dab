//! The way from a restore's Job to its snapshot.

use url::Url;

use super::{
    Management, component,
    destinations::way_to,
    rules::{dns, policy},
};
use crate::{Manifest, validated::ValidatedCluster};

/// Lets the pods of the component `name` reach `url`.
pub(crate) fn way_to_storage(
    validated: &ValidatedCluster,
    name: &str,
    url: &Url,
    management: &Management,
) -> Option<Manifest> {
    let egress = [way_to(url, validated, management), dns()].concat();
    validated
        .operator_config
        .isolation
        .is_enabled
        .then(|| policy(validated, name, component(name), vec![], egress))
}
