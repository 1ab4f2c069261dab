//! What stock OpenStack would accept or merely refuse, and PowerVC must never be sent.

use anyhow::{Result, bail};
use axum::http::Method;
use serde_json::Value;

use crate::front::Call;

const FIELDS: [&str; 5] = ["security", "allowed_address_pairs", "dhcp", "dns_", "floating"];

/// Fails if any call was one that PowerVC does not have.
pub fn check_calls(calls: &[Call]) -> Result<()> {
    for call in calls {
        if let Some(what) = violation(call) {
            bail!("{} {} is forbidden on PowerVC: {what}", call.method, call.uri);
        }
    }
    Ok(())
}

fn violation(call: &Call) -> Option<&'static str> {
    let path = Vec::from_iter(call.uri.path().split('/').skip(1));
    let body = serde_json::from_slice(&call.body).unwrap_or(Value::Null);
    let is_read = call.method == Method::GET;
    match path.as_slice() {
        ["neutron" | "nova", ..] if has_forbidden_field(&body) => Some("it has such a field"),
        ["neutron", _, "ports", ..] => None,
        ["neutron", _, "subnets", _] if is_read => None,
        ["neutron", ..] => Some("only ports are made, on a subnet that is only read"),
        ["nova", .., "action"] => Some("an action can add a security group"),
        ["nova", ..] if call.uri.path().contains("security") => Some("there are no such groups"),
        ["glance", .., "file"] if is_read => Some("an image's data cannot be downloaded"),
        ["glance", ..] if body.get("ignition").is_some() => Some("Ignition belongs in Swift"),
        _ => None,
    }
}

fn has_forbidden_field(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.iter().any(|(name, value)| {
            FIELDS.iter().any(|part| name.contains(part)) || has_forbidden_field(value)
        }),
        Value::Array(items) => items.iter().any(has_forbidden_field),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_forbidden_call_is_caught() {
        let passes = |method: &str, uri: &str, body: &'static str| {
            let (method, uri) = (method.parse().unwrap(), uri.parse().unwrap());
            check_calls(&[Call { method, uri, body: body.into() }]).is_ok()
        };
        assert!(passes("POST", "/neutron/v2.0/ports", r#"{"port":{"name":"dhcp"}}"#));
        for (method, uri, body) in [
            ("GET", "/neutron/v2.0/security-groups", ""),
            ("PUT", "/neutron/v2.0/subnets/1", ""),
            ("POST", "/neutron/v2.0/ports", r#"{"port":{"allowed_address_pairs":[]}}"#),
            ("PUT", "/neutron/v2.0/ports/1", r#"{"port":{"extra_dhcp_opts":[]}}"#),
            ("POST", "/nova/v2.1/servers", r#"{"server":{"security_groups":[]}}"#),
            ("PUT", "/glance/v2/images/1/file", r#"{"ignition":{}}"#),
        ] {
            assert!(!passes(method, uri, body), "{method} {uri} {body}");
        }
    }
}
