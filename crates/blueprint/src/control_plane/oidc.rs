//! The API server's structured authentication configuration.

use hangar_crds::hosted_cluster::{
    ClaimRule, ClaimRuleType, GroupsMapping, OidcProvider, PrefixPolicy,
};
use serde_json::{Value, json};

use super::{Design, pod::Program};

pub(super) fn add(server: &mut Program, design: &Design) {
    let providers = design.inputs.oidc.iter();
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

// The API server reads null as absent.
fn authenticator(provider: &OidcProvider, ca: Option<&str>) -> Value {
    let (issuer, mappings) = (&provider.issuer, &provider.claim_mappings);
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
