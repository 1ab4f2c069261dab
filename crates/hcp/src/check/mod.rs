//! Checks a set of manifests as the API server and the controllers would, with neither.

mod object;
mod rules;
mod schema;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt, sync::Arc};

use anyhow::Result;
use hangar_blueprint::{
    inputs::Contents,
    machine_config::MachineConfig,
    validation::{self, ClusterFacts, Findings, PoolFacts, validate_cluster, validate_pool},
};
use hangar_crds::{
    Backup, BackupSchedule, BareMetalHost, HostedCluster, NodePool, Provisioning, Release,
    release::ReleaseSpec,
};
use hangar_validation::{
    Problem, Problems,
    bare_metal::{HubPlatform, ignored_in_provisioning, validate_host, validate_provisioning},
    ignored_in_cluster, ignored_in_pool,
};
pub(crate) use hangar_validation::{nearest, suggestion};
use kube::{Resource, api::ObjectMeta};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{from_value, json};

pub(crate) use self::object::{check_name, contents_of, namespace_of};
use self::{
    object::{check_envelope, is_meant_as},
    schema::Schema,
};
use crate::{
    files::{Document, SyntaxError},
    json::{at, merged},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Finding {
    pub(crate) severity: Severity,
    pub(crate) file: Option<Arc<str>>,
    pub(crate) line: u64,
    /// Its kind and name.
    pub(crate) object: String,
    pub(crate) field: String,
    pub(crate) message: String,
}

#[derive(Default)]
pub(crate) struct Review<'a> {
    pub(crate) findings: Vec<Finding>,
    /// The clusters that the API server would accept, with its defaults. Likewise the pools.
    pub(crate) clusters: Vec<(&'a Document, HostedCluster)>,
    pub(crate) pools: Vec<(&'a Document, NodePool)>,
    pub(crate) releases: Vec<ReleaseSpec>,
    /// The data of the Secrets and ConfigMaps among the documents, by namespace.
    contents: BTreeMap<String, Contents>,
}

/// Checks every document of Hangar's kinds, and skips other kinds. An object without a namespace is
/// taken to be in `namespace`.
pub(crate) fn review<'a>(
    documents: &'a [Document],
    namespace: &str,
    releases: &[ReleaseSpec],
) -> Result<Review<'a>> {
    let mut review = Review::default();
    review.clusters = review.admit(documents, namespace)?;
    review.pools = review.admit(documents, namespace)?;
    for (document, host) in review.admit::<BareMetalHost>(documents, namespace)? {
        review.report(document, Severity::Error, validate_host(&host).err().unwrap_or_default());
    }
    for (document, provisioning) in review.admit::<Provisioning>(documents, namespace)? {
        // The hub's platform is not known offline, and BareMetal accepts the most.
        let problems = validate_provisioning(&provisioning, &HubPlatform::BareMetal).err();
        review.report(document, Severity::Error, problems.unwrap_or_default());
        review.report(document, Severity::Warning, ignored_in_provisioning(&provisioning));
    }
    review.admit::<Backup>(documents, namespace)?;
    review.admit::<BackupSchedule>(documents, namespace)?;
    let own = review.admit::<Release>(documents, namespace)?;
    review.releases = own.into_iter().map(|(_, r)| r.spec).chain(releases.to_vec()).collect();
    documents.iter().for_each(|document| review.read_other(document, namespace));

    let clusters = review.clusters.iter().map(|(d, cluster)| (*d, review.check_cluster(cluster)));
    let pools = review.pools.iter().map(|(d, pool)| (*d, review.check_pool(pool, d)));
    for (document, [errors, warnings]) in clusters.chain(pools).collect::<Vec<_>>() {
        let warnings = warnings.without_paths_in(&errors);
        review.report(document, Severity::Error, errors);
        review.report(document, Severity::Warning, warnings);
    }
    review.findings.sort_by_key(|finding| (finding.file.clone(), finding.line));
    Ok(review)
}

impl<'a> Review<'a> {
    fn admit<K>(&mut self, all: &'a [Document], namespace: &str) -> Result<Vec<(&'a Document, K)>>
    where
        K: kube::CustomResourceExt + Resource<DynamicType = ()> + DeserializeOwned,
    {
        let documents: Vec<_> = all.iter().filter(|document| is_meant_as::<K>(document)).collect();
        if documents.is_empty() {
            return Ok(Vec::new());
        }
        let schema = Schema::of::<K>();
        let mut admitted = Vec::new();
        let mut seen = BTreeMap::new();
        for document in documents {
            let mut problems = check_envelope::<K>(&document.value);
            let spec = schema.admit(at(&document.value, "/spec"), &mut problems)?;
            let namespace = namespace_of(document, namespace);
            let name = document.name();
            if let Some(other) = seen.insert((namespace, name), document) {
                let file = other.file.as_deref().unwrap_or_default();
                let line = other.line("metadata.name");
                let twice = format!(
                    "another has this name, at {file}:{line}: if both are applied, the later wins"
                );
                self.report(document, Severity::Warning, Problems::one("metadata.name", twice));
            }
            let metadata = json!({ "namespace": namespace });
            let metadata = merged(at(&document.value, "/metadata").clone(), metadata);
            match from_value(json!({ "metadata": metadata, "spec": spec })) {
                _ if !problems.is_empty() => {}
                Ok(object) => admitted.push((document, object)),
                Err(error) => problems.add("spec", error.to_string()),
            }
            self.report(document, Severity::Error, problems);
        }
        Ok(admitted)
    }

    fn read_other(&mut self, document: &Document, namespace: &str) {
        let problems = match (document.kind(), contents_of(&document.value)) {
            _ if !document.value.is_object() => {
                Problems::one("", "this is not a Kubernetes object: it needs apiVersion and kind")
            }
            ("", _) => Problems::one("kind", "is missing: add it, such as HostedCluster"),
            (kind, _) if !kind.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c)) => {
                Problems::one("kind", "has a character that no kind has: type it again")
            }
            (_, Some(Ok((reference, data)))) => {
                let contents = self.contents.entry(namespace_of(document, namespace).into());
                contents.or_default().insert(reference, data);
                return;
            }
            (_, Some(Err(problems))) => problems,
            (_, None) => return,
        };
        self.report(document, Severity::Error, problems);
    }

    /// Returns the errors and the warnings.
    fn check_cluster(&self, cluster: &HostedCluster) -> [Problems; 2] {
        let contents = self.contents_beside(cluster.meta());
        let facts = ClusterFacts { releases: &self.releases, contents, ..ClusterFacts::default() };
        split_by_severity(
            validate_cluster(cluster, &facts).err(),
            ignored_in_cluster(cluster),
            false,
        )
    }

    fn check_pool(&self, pool: &NodePool, document: &Document) -> [Problems; 2] {
        // A repository may hold one cluster for each of several sites, all of one name.
        let candidates =
            self.clusters.iter().filter(|(_, cluster)| cluster.id() == pool.cluster_id());
        let cluster =
            candidates.max_by_key(|(other, _)| common_path_length(document, other)).map(|(_, c)| c);
        let facts = PoolFacts::asked_by(cluster, &self.releases);
        let contents = self.contents_beside(pool.meta());
        let config = MachineConfig::read(pool, contents.unwrap_or(&Contents::new()));
        let needs_image = pool.spec.replicas.unwrap_or(0) > 0 || pool.spec.auto_scaling.is_some();
        split_by_severity(
            validate_pool(pool, config, &facts).err(),
            ignored_in_pool(pool),
            needs_image,
        )
    }

    fn contents_beside(&self, object: &ObjectMeta) -> Option<&Contents> {
        self.contents.get(object.namespace.as_ref()?)
    }

    fn report(&mut self, document: &Document, severity: Severity, problems: Problems) {
        self.findings.extend(problems.iter().map(|Problem { path, message }| Finding {
            severity,
            file: document.file.clone(),
            line: document.line(path),
            object: format!("{} {}", document.kind(), document.name()).trim().into(),
            field: path.clone(),
            message: message.clone(),
        }));
    }
}

/// The length of the common prefix of two documents' file paths.
fn common_path_length(one: &Document, other: &Document) -> usize {
    let [one, other] =
        [one, other].map(|document| document.file.as_deref().unwrap_or_default().bytes());
    one.zip(other).take_while(|(a, b)| a == b).count()
}

/// Splits findings into errors and warnings. A missing Secret or ConfigMap is neither, as it may be
/// kept outside these files.
fn split_by_severity(
    findings: Option<Findings>,
    mut warnings: Problems,
    needs_image: bool,
) -> [Problems; 2] {
    use validation::Finding as Found;
    let Some(findings) = findings else { return [Problems::default(), warnings] };
    let errors = findings.problems(Found::is_refusal);
    warnings.append(findings.problems(|found| match found {
        Found::Release(..) => !found.is_refusal(),
        Found::Image(_) => needs_image && errors.is_empty(),
        Found::Invalid(_) | Found::Inputs(_) => false,
    }));
    [errors, warnings]
}

impl From<SyntaxError> for Finding {
    fn from(SyntaxError { file, line, message }: SyntaxError) -> Self {
        Self {
            severity: Severity::Error,
            file: Some(file),
            line,
            object: String::new(),
            field: String::new(),
            message,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{file}:{}: ", self.line)?;
        }
        for part in [&self.object, &self.field].into_iter().filter(|part| !part.is_empty()) {
            write!(f, "{part}: ")?;
        }
        f.write_str(&self.message)
    }
}
