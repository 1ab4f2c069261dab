use serde_json::{Value, from_value, json};

use super::*;

/// Each condition is a type, a status and the generation that it describes. The spec's is 2.
fn object(mut spec: Value, conditions: &[(&str, &str, i64)]) -> Value {
    let conditions = conditions.iter().map(|(kind, status, generation)| {
        json!({ "type": kind, "status": status, "message": kind, "observedGeneration": generation })
    });
    spec["release"] = json!({ "image": "r" });
    spec["platform"] = json!({ "type": "KubeVirt" });
    json!({
        "metadata": { "name": "one", "generation": 2 },
        "spec": spec,
        "status": { "conditions": Value::from_iter(conditions) },
    })
}

#[test]
fn the_cause_to_act_on_leads() {
    let up = ("Available", "True", 2);
    let down = ("Available", "False", 2);
    let ready = ("Ready", "True", 2);
    let unready = ("Ready", "False", 2);
    let no_image = ("ValidPlatformImage", "False", 2);
    let asleep = ("Hibernating", "True", 2);
    let cases: [(&[_], &[_], _, _); 11] = [
        (&[down, asleep], &[unready], State::Hibernating, Some("Hibernating")),
        (&[down, asleep], &[no_image], State::Failing, Some("ValidPlatformImage")),
        (&[up, ("Hibernating", "False", 2)], &[ready], State::Progressing, Some("Hibernating")),
        (&[up], &[ready], State::Ready, None),
        (&[down], &[unready], State::Progressing, Some("Available")),
        (&[up], &[unready], State::Progressing, Some("Ready")),
        (&[down], &[unready, no_image], State::Failing, Some("ValidPlatformImage")),
        (&[down, ("Degraded", "True", 2)], &[no_image], State::Failing, Some("Degraded")),
        (
            &[up],
            &[ready, ("UpdatingVersion", "True", 2)],
            State::Progressing,
            Some("UpdatingVersion"),
        ),
        (&[("Available", "True", 1)], &[ready], State::Progressing, Some(NOT_OBSERVED)),
        (&[up], &[("ValidPlatformImage", "False", 1)], State::Progressing, Some(NOT_OBSERVED)),
    ];
    for (of_cluster, of_pool, state, message) in cases {
        let spec = json!({ "clusterName": "one", "management": { "upgradeType": "Replace" } });
        let pool = from_value(object(spec, of_pool)).unwrap();
        let cluster = from_value(object(json!({}), of_cluster)).unwrap();
        let summary = Summary::of_each([&cluster], [&pool]).remove(0);
        let first = summary.causes.first().map(|cause| cause.message.as_str());
        assert_eq!((summary.state, first), (state, message), "{of_cluster:?} {of_pool:?}");
    }
}
