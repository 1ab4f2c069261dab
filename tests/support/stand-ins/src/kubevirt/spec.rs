//! What a VirtualMachine asks for, and the checks that KubeVirt makes in webhooks, not in schemas.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const RUN_STRATEGIES: [&str; 5] = ["Always", "RerunOnFailure", "Once", "Manual", "Halted"];
const EVICTION_STRATEGIES: [&str; 4] = ["None", "LiveMigrate", "LiveMigrateIfPossible", "External"];

/// The parts of a VirtualMachine's spec that decide what boots.
#[derive(Debug, PartialEq)]
pub(super) struct Request {
    pub should_run: bool,
    pub image: String,
    pub user_data_secret: String,
    /// The name of the first interface, which is the only one that a lab machine has.
    pub interface: String,
}

impl Request {
    /// Reads a VirtualMachine's spec. The error is for its Failure condition.
    pub(super) fn parse(spec: &Value) -> Result<Self> {
        let run_strategy = text(spec, "/runStrategy").context("runStrategy must be set")?;
        ensure!(RUN_STRATEGIES.contains(&run_strategy), "runStrategy {run_strategy} is not valid");
        let instance = spec.pointer("/template/spec").context("template.spec must be set")?;
        if let Some(eviction) = text(instance, "/evictionStrategy") {
            let known = EVICTION_STRATEGIES.contains(&eviction);
            ensure!(known, "evictionStrategy {eviction} is not valid");
        }
        require_pairs(instance, ("disk", "/domain/devices/disks"), ("volume", "/volumes"))?;
        require_pairs(instance, ("interface", INTERFACES), ("network", "/networks"))?;
        require_pairs(instance, ("network", "/networks"), ("interface", INTERFACES))?;

        let image = text(spec, "/dataVolumeTemplates/0/spec/source/registry/url")
            .and_then(|url| url.strip_prefix("docker://"))
            .context("the lab boots only a first dataVolumeTemplate with a docker:// source")?;
        let root_volume = text(spec, "/dataVolumeTemplates/0/metadata/name");
        ensure!(
            each(instance, "/volumes", "/dataVolume/name").any(|name| Some(name) == root_volume),
            "no volume refers to the first dataVolumeTemplate"
        );
        let secret = each(instance, "/volumes", "/cloudInitConfigDrive/secretRef/name")
            .next()
            .context("the lab takes user data only from cloudInitConfigDrive.secretRef")?;
        Ok(Self {
            should_run: !matches!(run_strategy, "Manual" | "Halted"),
            image: image.to_owned(),
            user_data_secret: secret.to_owned(),
            interface: each(instance, INTERFACES, "/name").next().unwrap_or("default").to_owned(),
        })
    }
}

const INTERFACES: &str = "/domain/devices/interfaces";

/// Checks that every item of one list has a namesake in another. Each is `(noun, pointer)`.
fn require_pairs(instance: &Value, items: (&str, &str), namesakes: (&str, &str)) -> Result<()> {
    for name in each(instance, items.1, "/name") {
        let paired = each(instance, namesakes.1, "/name").any(|other| other == name);
        ensure!(paired, "{} {name} has no {}", items.0, namesakes.0);
    }
    Ok(())
}

fn text<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value.pointer(pointer)?.as_str()
}

/// The text at `field` in each item of the list at `list`.
fn each<'a>(value: &'a Value, list: &str, field: &'a str) -> impl Iterator<Item = &'a str> {
    let items = value.pointer(list).and_then(Value::as_array).into_iter().flatten();
    items.filter_map(move |item| text(item, field))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn spec() -> Value {
        json!({
            "runStrategy": "Always",
            "dataVolumeTemplates": [{
                "metadata": { "name": "worker-root" },
                "spec": { "source": { "registry": { "url": "docker://lab.test/node:1" } } },
            }],
            "template": { "spec": {
                "evictionStrategy": "External",
                "domain": { "devices": {
                    "disks": [{ "name": "root" }, { "name": "seed" }],
                    "interfaces": [{ "name": "pod" }],
                } },
                "networks": [{ "name": "pod" }],
                "volumes": [
                    { "name": "root", "dataVolume": { "name": "worker-root" } },
                    { "name": "seed", "cloudInitConfigDrive": { "secretRef": { "name": "boot" } } },
                ],
            } },
        })
    }

    #[test]
    fn a_valid_spec_says_what_to_boot() {
        let expected = Request {
            should_run: true,
            image: "lab.test/node:1".into(),
            user_data_secret: "boot".into(),
            interface: "pod".into(),
        };
        assert_eq!(Request::parse(&spec()).unwrap(), expected);
    }

    #[test]
    fn what_kubevirt_refuses_is_refused() {
        for (pointer, complaint) in [
            ("/runStrategy", "runStrategy odd is not valid"),
            ("/template/spec/evictionStrategy", "evictionStrategy odd is not valid"),
            ("/template/spec/volumes/0/name", "disk root has no volume"),
            ("/template/spec/networks/0/name", "interface pod has no network"),
            (
                "/dataVolumeTemplates/0/metadata/name",
                "no volume refers to the first dataVolumeTemplate",
            ),
        ] {
            let mut spec = spec();
            *spec.pointer_mut(pointer).unwrap() = json!("odd");
            assert_eq!(Request::parse(&spec).unwrap_err().to_string(), complaint);
        }
    }
}
