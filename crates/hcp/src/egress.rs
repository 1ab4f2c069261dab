//! How hcp connects from the user's own machine to a cloud.

use std::{
    env,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use hangar_cloud::Egress;

/// Uses the usual proxy variables. Loopback is allowed, as it is the user's own and may be a
/// forwarded port.
pub(crate) fn from_environment() -> Egress {
    let variable = |name: &str| {
        let mut values = [name.to_owned(), name.to_lowercase()].into_iter().flat_map(env::var);
        values.find(|value| !value.is_empty())
    };
    let loopback: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    Egress {
        http_proxy: variable("HTTP_PROXY"),
        https_proxy: variable("HTTPS_PROXY"),
        no_proxy: variable("NO_PROXY"),
        exempt: loopback.map(Into::into).into(),
    }
}
