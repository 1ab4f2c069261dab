use clap::Args;
use hangar_crds::platform::agent::{LabelRequirement, LabelSelector};
use serde_json::{Value, json};

use super::Vips;
use crate::create::{cluster_flags::api_service, draft::Draft};

#[derive(Args)]
#[group(skip)]
pub(crate) struct Cluster {
    /// The namespace that holds the hosts.
    #[arg(long, value_name = "NAMESPACE")]
    agent_namespace: String,
    #[command(flatten)]
    publishing: Publishing,
    #[command(flatten)]
    vips: Vips,
    #[command(flatten)]
    pool: Pool,
}

#[derive(Args)]
pub(crate) struct Publishing {
    /// Publishes the API on a node port, at this name or address of the management nodes.
    #[arg(long, alias = "external-api-server-address", value_name = "ADDRESS")]
    api_server_address: Option<String>,
}

#[derive(Args)]
#[group(skip)]
pub(crate) struct Pool {
    /// The hosts that the pool may take, as for kubectl's --selector.
    #[arg(long = "agentLabelSelector", value_parser = selector, value_name = "SELECTOR")]
    agent_label_selector: Option<LabelSelector>,
}

impl Cluster {
    pub(super) fn describe(&self, draft: &mut Draft) {
        draft.set_spec(
            json!({ "platform": { "agent": { "agentNamespace": self.agent_namespace } } }),
        );
        self.publishing.describe(draft);
        self.vips.describe(draft);
        draft.add_pool(self.pool.block());
    }
}

impl Publishing {
    pub(super) fn describe(&self, draft: &mut Draft) {
        let strategy = |address| json!({ "type": "NodePort", "nodePort": { "address": address } });
        let services = self.api_server_address.as_ref().map(strategy).map(api_service);
        draft.set_spec(json!({ "services": services }));
    }
}

impl Pool {
    pub(super) fn block(&self) -> Value {
        json!({ "agent": { "agentLabelSelector": self.agent_label_selector } })
    }
}

fn selector(text: &str) -> Result<LabelSelector, &'static str> {
    let mut selector = LabelSelector::default();
    let mut is_in_set = false;
    let terms = text.split(|c| {
        is_in_set = c == '(' || is_in_set && c != ')';
        c == ',' && !is_in_set
    });
    for term in terms.map(str::trim).filter(|term| !term.is_empty()) {
        let (key, operator, values) =
            requirement(term).ok_or("write terms such as a=b, a!=b, a, !a and a in (b,c)")?;
        let values: Vec<_> = values.into_iter().map(|value| value.trim().to_owned()).collect();
        match (operator, values.as_slice()) {
            ("=", [value]) if !selector.match_labels.contains_key(key) => {
                selector.match_labels.insert(key.into(), value.clone());
            }
            _ => {
                let operator = operator.replace('=', "In");
                selector.match_expressions.push(LabelRequirement {
                    key: key.into(),
                    operator,
                    values,
                });
            }
        }
    }
    Ok(selector)
}

fn requirement(term: &str) -> Option<(&str, &'static str, Vec<&str>)> {
    let (key, rest) = term.split_at(term.find(['=', '!', ' ', '(']).unwrap_or(term.len()));
    let rest = rest.trim();
    let set = |word| {
        Some(
            rest.strip_prefix(word)?
                .trim()
                .strip_prefix('(')?
                .strip_suffix(')')?
                .split(',')
                .collect(),
        )
    };
    match rest {
        _ if key.is_empty() => Some((rest.strip_prefix('!')?.trim(), "DoesNotExist", vec![])),
        "" => Some((key, "Exists", vec![])),
        _ if rest.starts_with('=') => Some((key, "=", vec![rest.trim_start_matches('=')])),
        _ if rest.starts_with("!=") => Some((key, "NotIn", vec![rest.strip_prefix("!=")?])),
        _ if rest.starts_with("in") => Some((key, "In", set("in")?)),
        _ => Some((key, "NotIn", set("notin")?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_read_as_kubectls_do() {
        let read =
            selector("size=big, rack in (a, b),!old,gpu,zone != c,tier notin (d),os==x").unwrap();
        assert_eq!(json!(read.match_labels), json!({ "size": "big", "os": "x" }));
        let terms = read
            .match_expressions
            .iter()
            .map(|t| format!("{} {} {}", t.key, t.operator, t.values.join("+")));
        let expected =
            ["rack In a+b", "old DoesNotExist ", "gpu Exists ", "zone NotIn c", "tier NotIn d"];
        assert_eq!(terms.collect::<Vec<_>>(), expected);
        assert!(["a in b", "a near (b)", "=b"].iter().all(|text| selector(text).is_err()));
    }
}
