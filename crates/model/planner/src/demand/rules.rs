//! A pod's rules about where it may run. Preferences are left out: they never keep a pod pending.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{
        NodeSelector, NodeSelectorRequirement, PodAffinityTerm, PodSpec, Taint, Toleration,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::core::{Expression, Selector, SelectorExt};

use super::Node;

pub(super) type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Rules {
    node_labels: Labels,
    node_affinity: Option<NodeSelector>,
    tolerations: Vec<Toleration>,
    pub(super) host_ports: Vec<(i32, Option<String>)>,
    pub(super) affinity: Vec<Term>,
    pub(super) anti_affinity: Vec<Term>,
    /// With the greatest skew that each allows.
    pub(super) spread: Vec<(Term, usize)>,
}

/// Some pods, and the label whose values divide the nodes into domains.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Term {
    selector: Selector,
    /// None for every namespace.
    namespaces: Option<Vec<String>>,
    /// A label that every selected pod has, by which they can be looked up.
    pub(super) index_label: Option<(String, String)>,
    pub(super) topology: String,
}

crate::heap_size!(Rules: node_labels, node_affinity, tolerations, host_ports, affinity, anti_affinity, spread);
crate::heap_size!(Term: selector, namespaces, index_label, topology);

impl Rules {
    pub(super) fn of(spec: &PodSpec, namespace: &str, labels: &Labels) -> Self {
        let affinity = spec.affinity.clone().unwrap_or_default();
        let terms = |terms: Option<Vec<PodAffinityTerm>>| {
            terms.into_iter().flatten().filter_map(|term| Term::of(term, namespace)).collect()
        };
        let spread = spec.topology_spread_constraints.iter().flatten().filter_map(|constraint| {
            let mut selector = constraint.label_selector.clone()?;
            let keys = constraint.match_label_keys.iter().flatten();
            let own = keys.filter_map(|key| Some((key.clone(), labels.get(key)?.clone())));
            selector.match_labels.get_or_insert_default().extend(own);
            let term = Term::new(selector, Some(vec![namespace.into()]), &constraint.topology_key)?;
            let skew = constraint.max_skew.try_into().ok()?;
            (constraint.when_unsatisfiable == "DoNotSchedule").then_some((term, skew))
        });
        let ports = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
        Self {
            node_labels: spec.node_selector.clone().unwrap_or_default(),
            node_affinity: (affinity.node_affinity)
                .and_then(|rules| rules.required_during_scheduling_ignored_during_execution),
            tolerations: spec.tolerations.clone().unwrap_or_default(),
            host_ports: ports.filter_map(|p| Some((p.host_port?, p.protocol.clone()))).collect(),
            affinity: terms(
                (affinity.pod_affinity)
                    .and_then(|rules| rules.required_during_scheduling_ignored_during_execution),
            ),
            anti_affinity: terms(
                (affinity.pod_anti_affinity)
                    .and_then(|rules| rules.required_during_scheduling_ignored_during_execution),
            ),
            spread: spread.collect(),
        }
    }

    pub(super) fn selects(&self, node: &Node) -> bool {
        self.node_labels.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && self.node_affinity.iter().all(|selector| selects(selector, node))
    }

    pub(super) fn tolerates(&self, node: &Node) -> bool {
        let mut taints = node.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
        taints.all(|taint| self.tolerations.iter().any(|toleration| tolerates(toleration, taint)))
    }
}

impl Term {
    /// Namespaces are not watched, so a selector of them is taken to select all.
    fn of(term: PodAffinityTerm, own: &str) -> Option<Self> {
        let listed = term.namespaces.filter(|listed| !listed.is_empty());
        let namespaces =
            term.namespace_selector.is_none().then(|| listed.unwrap_or(vec![own.into()]));
        Self::new(term.label_selector?, namespaces, &term.topology_key)
    }

    fn new(
        selector: LabelSelector,
        namespaces: Option<Vec<String>>,
        topology: &str,
    ) -> Option<Self> {
        let selector = Selector::try_from(selector).ok()?;
        let index_label = selector.clone().into_iter().find_map(|expression| match expression {
            Expression::Equal(key, value) => Some((key, value)),
            Expression::In(key, mut values) if values.len() == 1 => {
                Some((key, values.pop_first()?))
            }
            _ => None,
        });
        Some(Self { selector, namespaces, index_label, topology: topology.into() })
    }

    pub(super) fn selects(&self, namespace: &str, labels: &Labels) -> bool {
        self.namespaces.iter().all(|listed| listed.iter().any(|name| name == namespace))
            && self.selector.matches(labels)
    }
}

pub(super) fn selects(selector: &NodeSelector, node: &Node) -> bool {
    selector.node_selector_terms.iter().any(|term| {
        let labels = term.match_expressions.iter().flatten().map(|r| (r, node.labels.get(&r.key)));
        // The only field that can be matched is the name.
        let fields = term.match_fields.iter().flatten().map(|r| (r, Some(&node.name)));
        let mut all = labels.chain(fields).peekable();
        all.peek().is_some() && all.all(|(requirement, value)| holds(requirement, value))
    })
}

fn holds(requirement: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = || number(value).zip(number(values.first()));
    match requirement.operator.as_str() {
        "In" => value.is_some_and(|value| values.contains(value)),
        "NotIn" => value.is_none_or(|value| !values.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(own, bound)| own > bound),
        "Lt" => numbers().is_some_and(|(own, bound)| own < bound),
        _ => false,
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    fn text(text: &Option<String>) -> &str {
        text.as_deref().unwrap_or_default()
    }
    ["", &taint.effect].contains(&text(&toleration.effect))
        && ["", &taint.key].contains(&text(&toleration.key))
        && (text(&toleration.operator) == "Exists" || text(&toleration.value) == text(&taint.value))
}
