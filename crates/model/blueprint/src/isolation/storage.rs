//! The way from a restore's Job to its snapshot.

use url::Url;

use super::{
    Management, component,
    destinations::way_to,
    rules::{dns, policy},
};
use crate::{Manifest, control_plane::Design};

/// Lets the pods of the component `name` reach `url`.
pub(crate) fn way_to_storage(
    design: &Design,
    name: &str,
    url: &Url,
    management: &Management,
) -> Option<Manifest> {
    let egress = [way_to(url, design, management), dns()].concat();
    design.site.isolation.is_enabled.then(|| policy(design, name, component(name), vec![], egress))
}
