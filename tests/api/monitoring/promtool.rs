//! Scrapes of real processes, and what promtool's alerts make of them.

use std::{collections::BTreeSet, fs, process::Command};

use anyhow::{Context, Result, ensure};
use hangar_lab::{process::Run, tools};
use hangar_tests::Object;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::harness::{Role, get};

/// Longer than any alert's `for`.
const MINUTES: u32 = 70;

/// Every process's series at one moment, which is promtool's time 0.
#[derive(Clone)]
pub(super) struct Scrape(Vec<Series>);

#[derive(Clone)]
struct Series {
    role: &'static str,
    name: String,
    labels: String,
    value: f64,
}

/// What an alert does while a scrape stays as it is.
pub(super) struct Case {
    pub(super) alert: &'static str,
    pub(super) scrape: Scrape,
    /// The value of the label that its summary names, if it fires.
    pub(super) fires_for: Option<&'static str>,
}

impl Scrape {
    pub(super) fn of(roles: &[(&'static str, &Role)]) -> Result<Self> {
        let mut all = Vec::new();
        for &(role, process) in roles {
            let (_, page) = get(process.health_port, "/metrics")?;
            for line in page.lines().filter(|line| !line.starts_with('#')) {
                let (series, value) = line.rsplit_once(' ').with_context(|| line.to_owned())?;
                let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
                all.push(Series {
                    role,
                    name: name.into(),
                    labels: labels.into(),
                    value: value.parse()?,
                });
            }
        }
        Ok(Self(all).later_by(Timestamp::now().as_second() as f64))
    }

    pub(super) fn value(&self, name: &str) -> Result<f64> {
        let found = self.0.iter().find(|series| series.name == name);
        Ok(found.with_context(|| format!("no process exports {name}"))?.value)
    }

    /// With that process dead.
    pub(super) fn without(&self, role: &str) -> Self {
        Self(self.0.iter().filter(|series| series.role != role).cloned().collect())
    }

    /// For a state that takes running pods to reach. The name and labels stay the process's own.
    pub(super) fn with(&self, name: &str, value: f64) -> Result<Self> {
        self.value(name)?;
        let mut changed = self.clone();
        changed.0.iter_mut().filter(|series| series.name == name).for_each(|s| s.value = value);
        Ok(changed)
    }

    pub(super) fn after_days(&self, days: u32) -> Self {
        self.clone().later_by(f64::from(days) * 86_400.0)
    }

    fn later_by(mut self, seconds: f64) -> Self {
        let times = self.0.iter_mut().filter(|series| series.name.ends_with("_timestamp_seconds"));
        times.for_each(|series| series.value -= seconds);
        self
    }

    fn input(&self, names: &BTreeSet<&str>) -> Value {
        let named = self.0.iter().filter(|series| names.contains(&*series.name));
        Value::from_iter(named.map(|Series { role, name, labels, value }| {
            let series = format!(r#"{name}{{instance="{role}",{labels}"#);
            json!({ "series": series, "values": format!("{value}+0x{MINUTES}") })
        }))
    }
}

/// The metrics that a rule's or a panel's query reads.
pub(super) fn metrics_in(source: &Object) -> impl Iterator<Item = &str> {
    let words = source.text("/expr").split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("hangar_"))
}

/// Runs `promtool test rules`. Every alert must have a case that fires and one that does not.
pub(super) fn test_rules(rules: &[Object], cases: &[Case]) -> Result<()> {
    for alert in rules.iter().map(|rule| rule.text("/alert")) {
        let own = cases.iter().filter(|case| case.alert == alert);
        let outcomes = BTreeSet::from_iter(own.map(|case| case.fires_for.is_some()));
        ensure!(outcomes.len() == 2, "{alert} needs a case that fires, and one that does not");
    }
    let names = rules.iter().flat_map(metrics_in).collect();
    let mut tests = Vec::new();
    for (Case { alert, scrape, fires_for }, number) in cases.iter().zip(1..) {
        let rule = rules.iter().find(|rule| rule.text("/alert") == *alert);
        let summary = rule.with_context(|| format!("no {alert}"))?.text("/annotations/summary");
        let label = summary.split("$labels.").nth(1).and_then(|rest| rest.split(' ').next());
        let label = label.with_context(|| format!("the summary of {alert} names no label"))?;
        let firing =
            fires_for.map(|it| json!({ "labels": format!("{{{label}={it:?}}}"), "value": 1 }));
        let check = json!({
            "expr": format!(r#"count by ({label}) (ALERTS{{alertname="{alert}",alertstate="firing"}})"#),
            "eval_time": format!("{MINUTES}m"),
            "exp_samples": Value::from_iter(firing),
        });
        tests.push(json!({
            "name": format!("case {number}"),
            "interval": "1m",
            "input_series": scrape.input(&names),
            "promql_expr_test": [check],
        }));
    }
    let (directory, rules) =
        (tempfile::tempdir()?, Value::from_iter(rules.iter().map(|r| r.0.clone())));
    for (file, content) in [
        ("rules.json", json!({ "groups": [{ "name": "hangar", "rules": rules }] })),
        ("tests.json", json!({ "rule_files": ["rules.json"], "tests": tests })),
    ] {
        fs::write(directory.path().join(file), content.to_string())?;
    }
    let mut promtool = Command::new(tools::promtool()?);
    promtool.args(["test", "rules", "tests.json"]).current_dir(&directory).read().map(drop)
}
