//! The API server's structured authentication configuration.

use hangar_crds::hosted_cluster::{
    ClaimRule, ClaimRuleType, GroupsMapping, OidcProvider, PrefixPolicy,
};
use hangar_egress::metadata_ranges;
use hangar_validation::Network;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use k8s_openapi::api::core::v1::EnvVar;
use serde_json::{Value, json};

use super::pod::Program;
use crate::{manifest::comma_separated, validated::ValidatedCluster};

/// A proxy whose name cannot resolve. The name appears in the API server's log, and so explains the
/// failure.
const UNREACHABLE_PROXY: &str = "http://plain-http-is-refused.hangar.invalid.";

pub(super) fn add(server: &mut Program, validated: &ValidatedCluster) {
    let providers = validated.inputs.oidc.iter();
    let jwt: Vec<_> =
        providers.map(|(provider, ca)| authenticator(provider, ca.as_deref())).collect();
    if !jwt.is_empty() {
        let configuration = json!({
            "apiVersion": "apiserver.config.k8s.io/v1beta1",
            "kind": "AuthenticationConfiguration",
            "jwt": jwt,
        });
        server.config("authentication-config", "authentication.json", &configuration.to_string());
    }
}

/// Keeps the API server from calling a host name or a metadata service over plain HTTP, as a
/// provider's `jwks_uri` or a redirect could make it do. HTTPS needs no guard: a name that resolves
/// to a reserved address finds no valid certificate there. The API server can still proxy to pods,
/// by their addresses.
pub(super) fn environment(validated: &ValidatedCluster) -> Vec<EnvVar> {
    if validated.inputs.oidc.is_empty() {
        return Vec::new();
    }
    let direct = comma_separated(direct_ranges(&validated.network));
    let variable = |(name, value): (&str, _)| EnvVar {
        name: name.into(),
        value: Some(value),
        value_from: None,
    };
    [("HTTP_PROXY", UNREACHABLE_PROXY.into()), ("NO_PROXY", direct)].map(variable).into()
}

/// The ranges for `NO_PROXY`. IPv6 takes some 200, so it is listed only where pods have IPv6
/// addresses.
fn direct_ranges(network: &Network) -> Vec<IpNet> {
    let has_ipv6 = network.pods.iter().any(|range| range.cidr.addr().is_ipv6());
    let families = [Some(Ipv4Net::default().into()), has_ipv6.then(|| Ipv6Net::default().into())];
    families.into_iter().flatten().flat_map(without_metadata_ranges).collect()
}

/// The fewest ranges that hold all of `range` but the metadata services.
fn without_metadata_ranges(range: IpNet) -> Vec<IpNet> {
    if metadata_ranges().any(|reserved| reserved.contains(&range)) {
        Vec::new()
    } else if metadata_ranges().any(|reserved| range.contains(&reserved)) {
        let halves = range.subnets(range.prefix_len() + 1).into_iter().flatten();
        halves.flat_map(without_metadata_ranges).collect()
    } else {
        vec![range]
    }
}

// The API server reads null as absent.
fn authenticator(provider: &OidcProvider, ca: Option<&str>) -> Value {
    let issuer = &provider.issuer;
    let mappings = &provider.claim_mappings;
    let claim_rules: Value = provider.claim_validation_rules.iter().map(claim_rule).collect();
    json!({
        "issuer": {
            "url": issuer.issuer_url,
            "discoveryURL": issuer.discovery_url,
            "certificateAuthority": ca,
            "audiences": issuer.audiences,
            "audienceMatchPolicy": "MatchAny",
        },
        "claimMappings": {
            "username": username(provider),
            "groups": mappings.groups.as_ref().and_then(groups),
            "uid": mappings.uid,
            "extra": mappings.extra,
        },
        "claimValidationRules": claim_rules,
        "userValidationRules": provider.user_validation_rules,
    })
}

fn username(provider: &OidcProvider) -> Value {
    let mapping = &provider.claim_mappings.username;
    let Some(claim) = &mapping.claim else { return json!({ "expression": mapping.expression }) };
    let prefix = match (&mapping.prefix, mapping.prefix_policy) {
        (Some(prefix), _) => prefix.prefix_string.clone(),
        (None, Some(PrefixPolicy::NoPrefix)) => String::new(),
        (None, _) if claim == "email" => String::new(),
        (None, _) => format!("{}#", provider.issuer.issuer_url),
    };
    json!({ "claim": claim, "prefix": prefix })
}

fn groups(mapping: &GroupsMapping) -> Option<Value> {
    match mapping.claim.as_deref().filter(|claim| !claim.is_empty()) {
        Some(claim) => {
            Some(json!({ "claim": claim, "prefix": mapping.prefix.as_deref().unwrap_or("") }))
        }
        None => Some(json!({ "expression": mapping.expression.as_ref()? })),
    }
}

fn claim_rule(rule: &ClaimRule) -> Value {
    match rule.kind {
        ClaimRuleType::RequiredClaim => json!(rule.required_claim),
        ClaimRuleType::CEL => json!(rule.cel),
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use hangar_validation::PodRange;

    use super::*;

    #[test]
    fn plain_http_reaches_every_address_but_those_of_metadata_services() {
        let mut network = Network::parse(&Default::default()).unwrap();
        network.pods.push(PodRange { cidr: "fd01::/48".parse().unwrap(), host_prefix: 64 });
        let direct = direct_ranges(&network);
        let is_direct = |text: &str| {
            direct.iter().any(|range| range.contains(&text.parse::<IpAddr>().unwrap()))
        };
        let open = ["10.132.0.7", "169.253.255.255", "169.255.0.0", "100.100.100.201", "fd01::7"];
        assert_eq!(open.map(is_direct), [true; 5]);
        let closed = ["169.254.0.9", "100.100.100.200", "192.0.0.192", "fd00:ec2::254"];
        assert_eq!(closed.map(is_direct), [false; 4]);
    }
}
