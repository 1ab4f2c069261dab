//! What a form asks for a new cluster and its first pool, and where the answers go.

pub(crate) mod questions;

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{Feature, Platform, Problems, Support, SupportQuery};

/// One field of the console's form.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Question {
    /// Where the answer goes, under `cluster` or `pool`. `*` stands for each item of a list, `0`
    /// for its only one, and `{platform}` for the platform's block.
    pub path: &'static str,
    /// The field's caption, which is also the path of any problem with its answer.
    pub label: &'static str,
    /// A hint that is shown with the field. It is empty if there is none.
    pub help: &'static str,
    /// The kind of input to show.
    pub control: Control,
    /// A valid answer.
    pub example: &'static str,
    /// Whether it must be answered.
    pub need: Requirement,
    /// The feature that must be on for it to be answered, if any.
    #[serde(skip)]
    pub feature: Option<Feature>,
    /// Other paths to set whenever it is answered, each with its fixed text.
    #[serde(skip)]
    also: &'static [(&'static str, &'static str)],
}

/// The kind of input that a question has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Control {
    /// A line of text. If the path has a list, commas separate the items.
    Text,
    /// A whole number, 0 or more.
    Number,
    /// A checkbox.
    Switch {
        /// The JSON value that any answer sets.
        #[serde(skip)]
        on: &'static str,
    },
}

/// Whether a question must be answered.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Requirement {
    /// It may be left blank.
    Optional,
    /// It must be answered.
    Required,
    /// It must be answered, and starts out filled in with the example.
    Preset,
}

/// The parts of the two manifests that a form's answers set.
#[derive(Debug, PartialEq)]
pub struct PartialManifests {
    /// Part of the HostedCluster, or null if no answer set any.
    pub cluster: Value,
    /// Part of the NodePool, or null if no answer set any.
    pub pool: Value,
}

/// Why an answer is refused.
#[derive(Debug, PartialEq, thiserror::Error)]
enum AnswerError {
    #[error("unavailable: {0}")]
    Unavailable(String),
    #[error("is needed")]
    Missing,
    #[error("must be a whole number, 0 or more")]
    NotANumber,
}

impl Platform {
    /// Its questions and the common ones, under their headings.
    pub fn form(&self) -> [(&'static str, &'static [Question]); 4] {
        [
            ("Infrastructure", self.questions),
            ("Workers", questions::WORKERS),
            ("Control plane", questions::CONTROL_PLANE),
            ("Network and storage", questions::NETWORK),
        ]
    }

    /// Turns `answers`, keyed by their questions' paths, into parts of manifests. A blank answer
    /// counts as none.
    pub fn fill(
        &self,
        answers: &BTreeMap<String, String>,
        target: SupportQuery,
    ) -> Result<PartialManifests, Problems> {
        let mut both = Value::Null;
        let mut problems = Problems::default();
        let block = self.kind.to_string().to_lowercase();
        let all: Vec<_> = self.form().into_iter().flat_map(|(_, questions)| questions).collect();
        for path in answers.keys().filter(|&path| all.iter().all(|asked| asked.path != path)) {
            problems.add(path, format!("is not asked on {}", self.kind));
        }
        for question in all {
            let answer = answers.get(question.path).map_or("", |answer| answer.trim());
            let Some(values) = problems.note(question.label, question.read(answer, self, target))
            else {
                continue;
            };
            if !values.is_empty() {
                let also = question.also.iter().map(|&(path, text)| (path, vec![json!(text)]));
                for (path, values) in also.chain([(question.path, values)]) {
                    put(&mut both, &path.replace("{platform}", &block), &values);
                }
            }
        }
        autoscale_from_size(&mut both);
        let part = |name: &str| both.get(name).cloned().unwrap_or_default();
        problems.or(PartialManifests { cluster: part("cluster"), pool: part("pool") })
    }
}

impl Question {
    /// The support of the feature that the question needs, or None if it needs none.
    pub fn support(&self, platform: &Platform, target: SupportQuery) -> Option<Support> {
        self.feature.map(|feature| platform.support(feature, target))
    }

    fn read(
        &self,
        answer: &str,
        on: &Platform,
        target: SupportQuery,
    ) -> Result<Vec<Value>, AnswerError> {
        match (self.support(on, target), self.control) {
            (Some(Support::Off(_)), _) if answer.is_empty() => Ok(vec![]),
            (Some(Support::Off(limit)), _) => Err(AnswerError::Unavailable(limit.reason(on.kind))),
            _ if answer.is_empty() && self.need == Requirement::Optional => Ok(vec![]),
            _ if answer.is_empty() => Err(AnswerError::Missing),
            (_, Control::Switch { on }) => Ok(serde_json::from_str(on).into_iter().collect()),
            (_, Control::Number) => match answer.parse::<u32>() {
                Ok(number) => Ok(vec![number.into()]),
                Err(_) => Err(AnswerError::NotANumber),
            },
            (_, Control::Text) if self.path.contains('*') => {
                let items = answer.split(',').map(str::trim).filter(|item| !item.is_empty());
                Ok(items.map(Value::from).collect())
            }
            (_, Control::Text) => Ok(vec![answer.into()]),
        }
    }
}

/// Stores `values` at `path`, which is a JSON pointer without its first slash.
fn put(place: &mut Value, path: &str, values: &[Value]) {
    let (step, rest) = path.split_once('/').unwrap_or((path, ""));
    let item = |mut item: Value, values: &[Value]| {
        put(&mut item, rest, values);
        item
    };
    *place = match step {
        "" => values.first().cloned().unwrap_or_default(),
        "*" => values.chunks(1).map(|value| item(Value::Null, value)).collect(),
        "0" => json!([item(place.get(0).cloned().unwrap_or_default(), values)]),
        _ => {
            let key = step.replace("~1", "/");
            let mut fields = place.as_object().cloned().unwrap_or_else(Map::new);
            let old = fields.remove(&key).unwrap_or_default();
            fields.insert(key, item(old, values));
            fields.into()
        }
    };
}

/// A pool has either `replicas` or `autoScaling`, so an autoscaled pool's size becomes its minimum.
fn autoscale_from_size(both: &mut Value) {
    let spec = both.pointer_mut("/pool/spec").and_then(Value::as_object_mut);
    let size =
        spec.filter(|spec| spec.contains_key("autoScaling")).and_then(|s| s.remove("replicas"));
    if let Some(size) = size {
        put(both, "pool/spec/autoScaling/min", &[size]);
    }
}

#[cfg(test)]
mod tests {
    use hangar_crds::platform::PlatformType;

    use super::*;
    use crate::{CATALOG, fixtures::version};

    const SIZE: (&str, &str) = ("pool/spec/replicas", "2");

    fn fill(kind: PlatformType, answers: &[(&str, &str)]) -> Result<PartialManifests, Problems> {
        let platform = CATALOG.platform(kind).unwrap();
        let needed = platform.questions.iter().filter(|asked| asked.need != Requirement::Optional);
        let all = needed.map(|asked| (asked.path, asked.example)).chain(answers.iter().copied());
        let all = all.map(|(path, answer)| (path.into(), answer.into())).collect();
        platform.fill(&all, SupportQuery { version: version(29), arch: None })
    }

    #[test]
    fn answers_become_numbers_lists_and_the_platforms_own_block() {
        let answers = [
            SIZE,
            ("pool/spec/autoScaling/max", " 5 "),
            ("pool/spec/management/autoRepair", "on"),
            ("cluster/spec/platform/{platform}/ingressVIP", "192.0.2.6"),
            ("cluster/spec/platform/nutanix/failureDomains/0/subnets/*/name", "a, b,"),
        ];
        let PartialManifests { cluster, pool } = fill(PlatformType::Nutanix, &answers).unwrap();
        assert_eq!(pool["spec"]["autoScaling"], json!({ "min": 2, "max": 5 }));
        assert_eq!(pool["spec"].get("replicas"), None);
        assert_eq!(pool["spec"]["management"], json!({ "autoRepair": true }));
        let nutanix = &cluster["spec"]["platform"]["nutanix"];
        assert_eq!(nutanix["ingressVIP"], "192.0.2.6");
        let subnets = json!([{ "name": "a" }, { "name": "b" }]);
        let domain =
            json!({ "name": "default", "prismElement": { "name": "pe-a" }, "subnets": subnets });
        assert_eq!(nutanix["failureDomains"], json!([domain]));
    }

    #[test]
    fn only_what_is_asked_and_available_can_be_answered() {
        let issuer = "cluster/spec/configuration/authentication/oidcProviders/0/issuer/issuerURL";
        for (answer, expected) in [
            (("pool/spec/replicas", " "), "Workers: is needed"),
            (("pool/spec/replicas", "-1"), "must be a whole number"),
            (("pool/spec/autoScaling/max", "3"), "unavailable: not on None"),
            ((issuer, "https://login.example.com"), "needs Kubernetes 1.30"),
            (("cluster/metadata/namespace", "other"), "is not asked"),
        ] {
            fill(PlatformType::None, &[SIZE, answer]).unwrap_err().assert_only(expected);
        }
    }
}
