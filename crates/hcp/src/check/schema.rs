//! What the API server would refuse in a new object, from the CRDs that Hangar installs.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
};

use anyhow::{Context, Result};
use hangar_validation::Problems;
use kube::CustomResourceExt;
use regex::Regex;
use serde_json::{Map, Value, json};

use super::{rules::Rules, suggestion};
use crate::json::{at, items, text};

pub(crate) struct Schema {
    root: Value,
    rules: Rules,
    /// Compiled when first needed, as a manifest meets few of them.
    patterns: RefCell<HashMap<String, Regex>>,
}

impl Schema {
    pub(crate) fn of<K: CustomResourceExt>() -> Self {
        let version = hangar_crds::definition::<K>().spec.versions.into_iter().next();
        let root = version.and_then(|version| version.schema?.open_api_v3_schema);
        Self { root: json!(root), rules: Rules::default(), patterns: RefCell::default() }
    }

    /// The spec with its defaults, as it would be stored.
    pub(crate) fn admit(&self, spec: &Value, problems: &mut Problems) -> Result<Value> {
        let spec = if spec.is_null() { &json!({}) } else { spec };
        self.walk(at(&self.root, "/properties/spec"), spec, "spec", problems)
    }

    fn walk(
        &self,
        schema: &Value,
        value: &Value,
        path: &str,
        into: &mut Problems,
    ) -> Result<Value> {
        let mut found = Problems::default();
        let stored = match (value, check_type(schema, value)) {
            (_, Some(problem)) => {
                into.add(path, problem);
                return Ok(Value::Null);
            }
            (Value::Object(fields), _) => self.fields(schema, fields, path, &mut found)?.into(),
            (Value::Array(list), _) => {
                let item = |(index, item)| {
                    self.walk(at(schema, "/items"), item, &format!("{path}[{index}]"), &mut found)
                };
                list.iter().enumerate().map(item).collect::<Result<Value>>()?
            }
            (scalar, _) => scalar.clone(),
        };
        if let Some(problem) = self.check_value(schema, &stored)? {
            found.add(path, problem);
        }
        // A CEL rule may assume that every field below it is valid.
        if found.is_empty() {
            self.apply_rules(schema, &stored, path, into)?;
        }
        into.append(found);
        Ok(stored)
    }

    fn fields(
        &self,
        schema: &Value,
        given: &Map<String, Value>,
        path: &str,
        into: &mut Problems,
    ) -> Result<Map<String, Value>> {
        let none = Map::new();
        let known = at(schema, "/properties").as_object().unwrap_or(&none);
        let defaults = known.iter().filter_map(|(key, field)| Some((key, field.get("default")?)));
        let mut fields: BTreeMap<_, _> = defaults.collect();
        fields.extend(given.iter().filter(|(_, value)| !value.is_null()));

        let mut stored = Map::new();
        let mut meant = Vec::new();
        for (key, value) in fields {
            let here = format!("{path}.{key}");
            let value = match known.get(key).or(schema.get("additionalProperties")) {
                Some(field) => self.walk(field, value, &here, into)?,
                None if at(schema, "/x-kubernetes-preserve-unknown-fields") == true => {
                    value.clone()
                }
                None => {
                    let names = || known.keys().map(String::as_str);
                    meant.extend(super::nearest(key, names()));
                    into.add(here, format!("there is no such field{}", suggestion(key, names())));
                    continue;
                }
            };
            stored.insert(key.clone(), value);
        }
        for key in items(schema, "/required").filter_map(Value::as_str) {
            if !stored.contains_key(key) && !meant.contains(&key) {
                let about = known.get(key).map_or("", |field| text(field, "/description"));
                into.add(
                    format!("{path}.{key}"),
                    format!("is missing. {}", about.replace('\n', " ")),
                );
            }
        }
        Ok(stored)
    }

    fn check_value(&self, schema: &Value, value: &Value) -> Result<Option<String>> {
        let choices: Vec<_> = items(schema, "/enum").filter_map(Value::as_str).collect();
        let (size, bounds, unit) = match value {
            Value::String(word) if !choices.is_empty() && !choices.contains(&&**word) => {
                let hint = suggestion(word, choices.iter().copied());
                return Ok(Some(format!("{value} is not one of {}{hint}", choices.join(", "))));
            }
            Value::String(word) => {
                (word.chars().count() as f64, ["minLength", "maxLength"], " characters")
            }
            Value::Array(list) => (list.len() as f64, ["minItems", "maxItems"], " items"),
            Value::Object(map) => (map.len() as f64, ["minProperties", "maxProperties"], " keys"),
            other => (other.as_f64().unwrap_or_default(), ["minimum", "maximum"], ""),
        };
        let verb = if unit.is_empty() { "be" } else { "have" };
        match bounds.map(|bound| schema.get(bound).and_then(Value::as_f64)) {
            [Some(least), _] if size < least => {
                Ok(Some(format!("must {verb} at least {least}{unit}")))
            }
            [_, Some(most)] if size > most => Ok(Some(format!("must {verb} at most {most}{unit}"))),
            _ => self.check_pattern(schema, value),
        }
    }

    fn check_pattern(&self, schema: &Value, value: &Value) -> Result<Option<String>> {
        let (Some(word), Some(pattern)) = (value.as_str(), at(schema, "/pattern").as_str()) else {
            return Ok(None);
        };
        let mut patterns = self.patterns.borrow_mut();
        if !patterns.contains_key(pattern) {
            patterns.insert(pattern.into(), Regex::new(pattern)?);
        }
        let fits = patterns.get(pattern).is_some_and(|regex| regex.is_match(word));
        let about = text(schema, "/description").replace('\n', " ");
        Ok((!fits).then(|| format!("does not match {pattern}. {about}").trim_end().into()))
    }

    fn apply_rules(
        &self,
        schema: &Value,
        value: &Value,
        path: &str,
        into: &mut Problems,
    ) -> Result<()> {
        for rule in items(schema, "/x-kubernetes-validations") {
            let source = text(rule, "/rule");
            let broken = || format!("cannot evaluate the rule {source}");
            if !self.rules.allow(source, value).with_context(broken)? {
                into.add(format!("{path}{}", text(rule, "/fieldPath")), text(rule, "/message"));
            }
        }
        Ok(())
    }
}

fn check_type(schema: &Value, value: &Value) -> Option<String> {
    let (fits, wanted) = match text(schema, "/type") {
        _ if at(schema, "/x-kubernetes-int-or-string") == true => {
            (value.is_i64() || value.is_string(), "a whole number or text")
        }
        "object" => (value.is_object(), "a mapping of fields"),
        "array" => (value.is_array(), "a list"),
        "string" => (value.is_string(), "text"),
        "integer" => (value.is_i64(), "a whole number"),
        "number" => (value.is_number(), "a number"),
        "boolean" => (value.is_boolean(), "true or false"),
        _ => return None,
    };
    let remedy = match value {
        Value::Bool(_) | Value::Number(_) if wanted.ends_with("text") => ": put it in quotes",
        Value::String(word)
            if ["true", "false"].contains(&&**word) || word.parse::<i64>().is_ok() =>
        {
            ", with no quotes"
        }
        _ => "",
    };
    (!fits).then(|| format!("must be {wanted}{remedy}"))
}

#[cfg(test)]
mod tests {
    use hangar_crds::{BareMetalHost, HostedCluster, NodePool, Release};

    use super::*;

    /// Manifests that set few fields would meet a rule that hcp cannot evaluate only in use.
    #[test]
    fn every_rule_and_pattern_can_be_evaluated() {
        fn fullest(schema: &Value) -> Value {
            let fields = at(schema, "/properties").as_object().into_iter().flatten();
            match (text(schema, "/type"), items(schema, "/enum").last()) {
                (_, Some(choice)) => choice.clone(),
                ("object", _) => fields.map(|(k, v)| (k, fullest(v))).collect::<Value>(),
                ("array", _) => json!([fullest(at(schema, "/items"))]),
                ("string", _) => json!("x"),
                ("boolean", _) => json!(true),
                _ => json!(1),
            }
        }
        fn visit(checker: &Schema, schema: &Value) -> usize {
            let value = fullest(schema);
            checker.check_pattern(schema, &value).unwrap();
            checker.apply_rules(schema, &value, "", &mut Problems::default()).unwrap();
            let fields = at(schema, "/properties").as_object().into_iter().flat_map(Map::values);
            let below: usize = fields.chain(schema.get("items")).map(|s| visit(checker, s)).sum();
            below + items(schema, "/x-kubernetes-validations").count()
        }
        let schemas = [
            Schema::of::<HostedCluster>(),
            Schema::of::<NodePool>(),
            Schema::of::<Release>(),
            Schema::of::<BareMetalHost>(),
        ];
        let rules = schemas.map(|schema| visit(&schema, &schema.root));
        assert!(rules.iter().sum::<usize>() > 50, "{rules:?}");
    }
}
