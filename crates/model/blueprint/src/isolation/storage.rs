//! The NetworkPolicy that lets a restore's Job fetch its snapshot.

use url::Url;

use super::{
    Management, component,
    destinations::egress_to,
    rules::{dns, policy},
};
use crate::{Manifest, validated::ValidatedCluster};

/// Lets the pods of the component `name` reach `url`.
pub(crate) fn storage_egress_policy(
    validated: &ValidatedCluster,
    name: &str,
    url: &Url,
    management: &Management,
) -> Option<Manifest> {
    let egress = [egress_to(url, validated, management), dns()].concat();
    validated
        .operator_config
        .isolation
        .is_enabled
        .then(|| policy(validated, name, component(name), vec![], egress))
}
