//! The user's own manifests for a hosted cluster.

use hangar_crds::{
    HostedCluster,
    names::ClusterId,
    references::{Contents, Reference},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DynamicObject, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Manifest,
    manifest::{map, named},
    yaml,
};

/// The namespace and name of the ConfigMap in the hosted cluster that lists what was applied, so
/// that it can be pruned.
pub const INVENTORY: (&str, &str) = ("kube-system", "hangar-custom-manifests");
const INVENTORY_KEY: &str = "applied.json";

/// One object from one of the user's sources.
pub struct Document {
    /// The Secret or ConfigMap that holds it.
    pub source: Reference,
    /// Its source, key and line, for messages.
    pub place: String,
    /// The object, without its status and the metadata that a server sets.
    pub object: DynamicObject,
}

/// What is wrong with a source, or a document in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The Secret or ConfigMap that is at fault.
    pub source: Reference,
    /// What is wrong, and where. It never quotes the document.
    pub message: String,
}

/// The Secrets and ConfigMaps in `spec.customManifests`.
pub fn references(cluster: &HostedCluster) -> impl Iterator<Item = Reference> {
    let sources = cluster.spec.custom_manifests.iter();
    sources.map(|source| Reference { kind: source.kind, name: source.name.clone() })
}

/// Reads every document of every source. One that cannot be read does not hold back the others.
pub fn read(cluster: &HostedCluster, contents: &Contents) -> (Vec<Document>, Vec<Fault>) {
    let mut documents = Vec::new();
    let mut faults = Vec::new();
    for source in references(cluster) {
        let mut fault = |message| faults.push(Fault { source: source.clone(), message });
        let Some(files) = contents.get(&source) else {
            fault(format!("waiting for the {source}: create it beside the cluster"));
            continue;
        };
        for (file, bytes) in files {
            let Ok(text) = yaml::strict_text(bytes) else {
                fault(format!("{source}, {file}: not UTF-8 text"));
                continue;
            };
            for (line, text) in yaml::split(&text) {
                let place = format!("{source}, {file}, line {line}");
                for object in objects(&text) {
                    match object {
                        Ok(object) => documents.push(Document {
                            source: source.clone(),
                            place: place.clone(),
                            object,
                        }),
                        Err(reason) => fault(format!("{place}: {reason}")),
                    }
                }
            }
        }
    }
    (documents, faults)
}

// No message here quotes the document, which may come from a Secret.
fn objects(document: &str) -> Vec<Result<DynamicObject, &'static str>> {
    match yaml::parse(document) {
        Err(fault) => vec![Err(fault)],
        Ok(Value::Null) => Vec::new(),
        Ok(mut value) => {
            let is_list = value
                .get("kind")
                .and_then(Value::as_str)
                .is_some_and(|kind| kind.ends_with("List"));
            match value.get_mut("items") {
                Some(Value::Array(items)) if is_list => items.drain(..).map(object).collect(),
                _ => vec![object(value)],
            }
        }
    }
}

fn object(mut value: Value) -> Result<DynamicObject, &'static str> {
    let fields = value.as_object_mut().ok_or("the document is not a Kubernetes object")?;
    // The cluster writes these itself, and Hangar would only fight it for them.
    fields.remove("status");
    if fields.contains_key("aggregationRule") {
        fields.remove("rules");
    }
    let mut object: DynamicObject = serde_json::from_value(value)
        .map_err(|_| "its metadata is missing, or holds a value that is not text")?;
    let ObjectMeta { name, namespace, labels, annotations, finalizers, .. } = object.metadata;
    let is_path_segment =
        |text: &String| !text.starts_with('.') && !text.contains(['/', '%', '?', '#', ' ']);
    let name = name.filter(|name| !name.is_empty());
    if object.types.is_none() || name.is_none() {
        return Err("it needs apiVersion, kind and metadata.name");
    }
    if !name.iter().chain(&namespace).all(is_path_segment) {
        return Err("its name or namespace holds a character that no name may have");
    }
    let namespace = namespace.filter(|namespace| !namespace.is_empty());
    object.metadata =
        ObjectMeta { name, namespace, labels, annotations, finalizers, ..ObjectMeta::default() };
    Ok(object)
}

/// An entry of the inventory: an object that Hangar has applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    /// The Secret or ConfigMap that it came from.
    pub source: Reference,
    /// Its API group, which is empty for the core group.
    pub group: String,
    /// Its kind, such as `Deployment`.
    pub kind: String,
    /// None for a cluster-scoped object.
    pub namespace: Option<String>,
    /// Its `metadata.name`.
    pub name: String,
}

impl Applied {
    /// The entry for `manifest`, which came from `source`.
    pub fn new(source: &Reference, manifest: &Manifest) -> Self {
        Self {
            source: source.clone(),
            group: manifest.resource.group.clone(),
            kind: manifest.resource.kind.clone(),
            namespace: manifest.namespace.clone(),
            name: manifest.name.clone(),
        }
    }

    /// Whether `manifest` is this object, whatever its source or API version.
    pub fn is(&self, manifest: &Manifest) -> bool {
        *self == Self::new(&self.source, manifest)
    }
}

/// The entries in the [`INVENTORY`] ConfigMap. Empty if it does not parse.
pub fn read_inventory(stored: &ConfigMap) -> Vec<Applied> {
    let text = stored.data.as_ref().and_then(|data| data.get(INVENTORY_KEY));
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// The [`INVENTORY`] ConfigMap that lists `applied`.
pub fn inventory(cluster: &ClusterId, applied: &[Applied]) -> Manifest {
    let data = Some(map([(INVENTORY_KEY, &json!(applied).to_string())]));
    let (namespace, name) = INVENTORY;
    Manifest::new(
        cluster,
        ConfigMap { metadata: named(namespace, name), data, ..Default::default() },
    )
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;

    use super::*;
    use crate::samples::{cluster, secrets};

    fn read_text(text: &str) -> (Vec<String>, Vec<String>) {
        let cluster = cluster(json!({ "customManifests": [{ "kind": "Secret", "name": "s" }] }));
        let (documents, faults) = read(&cluster, &secrets([("s", "all.yaml", text)]));
        let names = documents.iter().map(|document| document.object.name_any());
        (names.collect(), faults.into_iter().map(|fault| fault.message).collect())
    }

    #[test]
    fn a_bad_document_is_placed_but_not_quoted_and_its_neighbours_are_read() {
        let object =
            |name| format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}");
        let a = object("a");
        let b = object("b");
        let c = object("c");
        let text = format!(
            "\u{feff}# only a comment\r\n---\r\n{a}\r\n---\npassword: [hunter2\n--- # a list\n\
             {{kind: List, items: [{b}, {{kind: Pod, metadata: {{}}}}]}}\n---\n---\n{c}\n---"
        );
        let faults = [
            "Secret s, all.yaml, line 4: the document is not valid YAML",
            "Secret s, all.yaml, line 6: it needs apiVersion, kind and metadata.name",
        ];
        assert_eq!(
            read_text(&text),
            (vec!["a".into(), "b".into(), "c".into()], faults.map(String::from).into())
        );
    }

    #[test]
    fn what_a_cluster_wrote_on_an_exported_object_is_dropped() {
        let exported = "{apiVersion: v1, kind: Pod, metadata: {name: a, uid: u}, status: {}}";
        let expected = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "a" } });
        assert_eq!(json!(objects(exported)[0].as_ref().unwrap()), expected);
    }

    #[test]
    fn values_mean_what_they_do_to_kubectl() {
        let text = "{apiVersion: v1, kind: X, metadata: {name: a},
            mode: 0644, flag: yes, text: '0644', version: 1.10.1}";
        let data = json!({ "mode": 0o644, "flag": true, "text": "0644", "version": "1.10.1" });
        assert_eq!(objects(text)[0].as_ref().unwrap().data, data);
    }
}
