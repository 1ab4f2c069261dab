//! Evaluates a CRD's CEL rules on a new object, with kube's CEL support.
//!
//! kube can walk a whole schema itself, but it compiles every rule that it meets each time, or all
//! of them in advance. Here each rule is compiled once, and only if a manifest sets its field.

use std::{cell::RefCell, collections::HashMap};

use anyhow::{Result, bail};
use hangar_crds::UNLESS_UNCHANGED;
use hangar_validation::parse_thousandths;
use kube::core::cel::{CompiledSchema, ErrorKind, compile_schema, validate_compiled};
use serde_json::{Value, json};

/// How a rule about a quantity tells a plain number from text such as `4Gi`.
const IS_NUMBER: &str = "type(self) == int";

#[derive(Default)]
pub(super) struct Rules {
    /// A schema of one rule for each rule that has been needed, by its source.
    compiled: RefCell<HashMap<String, CompiledSchema>>,
}

impl Rules {
    /// Whether `value` satisfies `rule`. It is an error if the rule cannot be evaluated.
    pub(super) fn allow(&self, rule: &str, value: &Value) -> Result<bool> {
        // A new object has no old value to be excused by, and kube lacks an optional `oldSelf`.
        let rule = rule.trim_start_matches(UNLESS_UNCHANGED);
        // Transition rules do not apply to a new object. kube would compile them to find that out.
        if rule.contains("oldSelf") {
            return Ok(true);
        }
        // kube lacks `type()`, and its quantities overflow on an exponent such as that of `1e99`.
        // So a quantity is always given to its rule as a plain number.
        let is_quantity = rule.contains(IS_NUMBER);
        let number = match value.as_str().filter(|_| is_quantity).map(parse_thousandths) {
            Some(Some(thousandths)) => Some(json!(thousandths / 1000)),
            Some(None) => return Ok(true),
            None => None,
        };

        let mut compiled = self.compiled.borrow_mut();
        let schema = compiled.entry(rule.into()).or_insert_with(|| {
            let rule = without_optional_fields(&rule.replace(IS_NUMBER, "true"));
            compile_schema(&json!({ "x-kubernetes-validations": [{ "rule": rule }] }))
        });
        let Err(errors) = validate_compiled(schema, number.as_ref().unwrap_or(value), None) else {
            return Ok(true);
        };
        match errors.iter().find(|error| error.kind != ErrorKind::ValidationFailure) {
            Some(error) => bail!("{error}"),
            None => Ok(false),
        }
    }
}

/// Rewrites each `a.?b.orValue(c)` as `(has(a.b) ? a.b : c)`, since kube cannot parse `.?`.
fn without_optional_fields(rule: &str) -> String {
    let rewrite_first = || {
        let (before, rest) = rule.split_once(".orValue(")?;
        let (default, after) = rest.split_once(')')?;
        let (before, selection) = before.split_at(before.rfind("self.")?);
        let mut fields = selection.split(".?");
        let mut path = fields.next()?.to_owned();
        let mut tests = Vec::new();
        for field in fields {
            path = format!("{path}.{field}");
            tests.push(format!("has({path})"));
        }
        let after = without_optional_fields(after);
        Some(format!("{before}({} ? {path} : {default}){after}", tests.join(" && ")))
    };
    rewrite_first().unwrap_or_else(|| rule.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_optional_field_has_its_default_wherever_its_path_ends() {
        let rule = "self.?a.?b.orValue('x') == 'x' && !(self.?c.orValue('') in ['y'])";
        for (value, expected) in [
            (json!({}), true),
            (json!({ "a": {} }), true),
            (json!({ "a": { "b": "x" }, "c": "z" }), true),
            (json!({ "a": { "b": "z" } }), false),
            (json!({ "c": "y" }), false),
        ] {
            assert_eq!(Rules::default().allow(rule, &value).unwrap(), expected, "{value}");
        }
    }

    #[test]
    fn a_quantity_is_compared_in_any_of_its_forms() {
        let rule = "type(self) == int ? self >= 1024 : !quantity(self).isLessThan(quantity('1Ki'))";
        let rules = Rules::default();
        let sizes = [json!(1023), json!("1k"), json!("1e-99"), json!("1Ki"), json!("1e99")];
        let allowed = sizes.map(|size| rules.allow(rule, &size).unwrap());
        assert_eq!(allowed, [false, false, false, true, true]);
    }

    #[test]
    fn a_rule_that_cannot_be_evaluated_is_an_error() {
        assert!(Rules::default().allow("unknown(self)", &json!(1)).is_err());
    }
}
