//! `hcp dump`

mod guest;
mod redact;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use flate2::{Compression, write::GzEncoder};
use hangar_crds::{Machine, NodePool, Release, names::ClusterId};
use jiff::Timestamp;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::{Deployment, StatefulSet},
        core::v1::{Event, PersistentVolumeClaim, Pod, Secret, Service},
        networking::v1::NetworkPolicy,
        policy::v1::PodDisruptionBudget,
    },
};
use kube::{ResourceExt, api::LogParams};
use serde::Serialize;
use serde_json::{Value, json};

use self::{guest::GuestFilter, redact::Redactor};
use crate::{
    cli::ClusterName,
    management::{Kind, Management, Target, call, list},
    output::{self, Format},
    view,
};

const LOG_LINES: i64 = 5000;
const LOG_BYTES: i64 = 8 << 20;

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    cluster: ClusterName,
    /// Where to write it [default: NAMESPACE-NAME-dump.tar.gz]
    #[arg(long, value_name = "FILE")]
    output_file: Option<PathBuf>,
    /// Where Hangar runs. Only the lines of its logs that name the cluster are taken.
    #[arg(long, default_value = "hangar-system", value_name = "NAMESPACE")]
    hangar_namespace: String,
    /// Keeps whole logs and messages, which can quote whatever was written in the hosted cluster.
    #[arg(long)]
    include_guest_data: bool,
}

struct Bundle<'a> {
    management: &'a Management,
    redactor: Redactor,
    /// None if the user wants the hosted cluster's data in the bundle.
    guest_filter: Option<GuestFilter>,
    files: BTreeMap<String, String>,
    /// What could not be read.
    omissions: Vec<String>,
}

pub(crate) async fn run(target: &Target, options: Options) -> Result<()> {
    let management = target.connect().await?;
    let id = options.cluster.id(target);
    let cluster = management.cluster(&id).await?;
    let mut bundle = Bundle {
        management: &management,
        redactor: Redactor::new()?,
        guest_filter: (!options.include_guest_data).then(GuestFilter::new).transpose()?,
        files: BTreeMap::new(),
        omissions: Vec::new(),
    };
    let plane_namespace = id.control_plane_namespace();

    // Logs can be redacted only with the Secrets' values, so a user who cannot read those gets no
    // logs.
    let own_secrets = bundle.learn_secrets(&id.namespace).await;
    let plane_secrets = bundle.learn_secrets(&plane_namespace).await;
    let may_take_logs = own_secrets.is_some() && plane_secrets.is_some();
    bundle.add("hostedcluster.yaml", Ok(cluster));
    bundle.add("status.yaml", view::detail(&management, &id).await);
    bundle.add("releases.yaml", list(&management.all::<Release>(), "").await);
    bundle.add_own(&id).await;
    bundle.add(
        "control-plane/secrets.yaml",
        Ok(plane_secrets.iter().flatten().map(outline).collect::<Vec<_>>()),
    );
    bundle.add_control_plane(&plane_namespace).await;
    if may_take_logs {
        bundle.add_logs("control-plane", &plane_namespace, |_| true).await;
        let is_about_it = |line: &str| names_cluster(line, &id);
        bundle.add_logs("hangar", &options.hangar_namespace, is_about_it).await;
    } else {
        bundle.omissions.push("logs: without reading the Secrets, hcp cannot take them out".into());
    }

    let root = format!("{plane_namespace}-dump");
    let path = options.output_file.unwrap_or_else(|| format!("{root}.tar.gz").into());
    bundle.omissions.iter().for_each(|omission| output::warn(format!("left out {omission}")));
    output::write_private(&path, &bundle.archive(&root)?)?;
    output::progress(format!("wrote {}", path.display()));
    Ok(())
}

impl Bundle<'_> {
    async fn learn_secrets(&mut self, namespace: &str) -> Option<Vec<Secret>> {
        let found = list(&self.management.api::<Secret>(namespace), "").await;
        let secrets = self.note(&format!("the Secrets in {namespace}"), found)?;
        secrets.iter().for_each(|secret| self.redactor.learn(secret));
        Some(secrets)
    }

    /// Adds the cluster's pools and Events, and not those of other clusters in its namespace.
    async fn add_own(&mut self, id: &ClusterId) {
        let pools = self.management.pools(id).await;
        let mut names: Vec<_> = pools.iter().flatten().map(NodePool::name_any).collect();
        names.push(id.name.clone());
        self.add("nodepools.yaml", pools);
        let events = list(&self.management.api::<Event>(&id.namespace), "").await;
        let is_own = |event: &Event| {
            event.involved_object.name.as_ref().is_some_and(|name| names.contains(name))
        };
        self.add(
            "events.yaml",
            events.map(|events| events.into_iter().filter(is_own).collect::<Vec<_>>()),
        );
    }

    async fn add_control_plane(&mut self, namespace: &str) {
        self.add_all::<Machine>(namespace).await;
        self.add_all::<Deployment>(namespace).await;
        self.add_all::<StatefulSet>(namespace).await;
        self.add_all::<Pod>(namespace).await;
        self.add_all::<Service>(namespace).await;
        self.add_all::<PersistentVolumeClaim>(namespace).await;
        self.add_all::<PodDisruptionBudget>(namespace).await;
        self.add_all::<NetworkPolicy>(namespace).await;
        self.add_all::<Event>(namespace).await;
    }

    async fn add_all<K: Kind<Scope = NamespaceResourceScope> + Serialize>(
        &mut self,
        namespace: &str,
    ) {
        let objects = list(&self.management.api::<K>(namespace), "").await;
        self.add(&format!("control-plane/{}.yaml", K::plural(&())), objects);
    }

    /// Adds the pods' logs, except those of KubeVirt's pods, which hold a machine's console output.
    async fn add_logs(&mut self, directory: &str, namespace: &str, keep: impl Fn(&str) -> bool) {
        let api = self.management.api::<Pod>(namespace);
        let pods = self.note(&format!("the logs in {namespace}"), list(&api, "!kubevirt.io").await);
        for pod in pods.into_iter().flatten() {
            let name = pod.name_any();
            for container in
                pod.status.into_iter().flat_map(|status| status.container_statuses).flatten()
            {
                let has_restarted = container.restart_count > 0;
                for previous in
                    [false, true].into_iter().filter(|&previous| !previous || has_restarted)
                {
                    let parameters = LogParams {
                        container: Some(container.name.clone()),
                        tail_lines: Some(LOG_LINES),
                        limit_bytes: Some(LOG_BYTES),
                        previous,
                        ..LogParams::default()
                    };
                    let run = if previous { ".previous" } else { "" };
                    let file = format!("{directory}/logs/{name}.{}{run}.log", container.name);
                    if let Some(log) = self.note(&file, call(api.logs(&name, &parameters)).await) {
                        let lines = log.lines().filter(|line| keep(line));
                        let lines = lines.filter_map(|line| match &self.guest_filter {
                            Some(filter) => filter.line(line),
                            None => Some(line.into()),
                        });
                        let kept: String = lines.map(|line| line + "\n").collect();
                        self.files.insert(file, self.redactor.text(&kept));
                    }
                }
            }
        }
    }

    fn add(&mut self, file: &str, objects: Result<impl Serialize>) {
        let text = objects.and_then(|objects| {
            let mut value = json!(objects);
            if self.guest_filter.is_some() {
                guest::remove_from(&mut value);
            }
            Format::Yaml.write(&self.redactor.value(value))
        });
        let text = self.note(file, text);
        self.files.extend(text.map(|text| (file.into(), text)));
    }

    fn note<T>(&mut self, what: &str, outcome: Result<T>) -> Option<T> {
        outcome
            .map_err(|error| self.omissions.push(self.redactor.text(&format!("{what}: {error:#}"))))
            .ok()
    }

    fn archive(mut self, root: &str) -> Result<Vec<u8>> {
        let now = Timestamp::now();
        let about =
            json!({ "hcp": env!("CARGO_PKG_VERSION"), "time": now, "leftOut": self.omissions });
        self.files.insert("about.yaml".into(), Format::Yaml.write(&about)?);
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        for (name, text) in &self.files {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o600);
            header.set_mtime(now.as_second().unsigned_abs());
            archive.append_data(&mut header, format!("{root}/{name}"), text.as_bytes())?;
        }
        archive.into_inner()?.finish().context("cannot compress the bundle")
    }
}

/// A Secret's name, age and sizes. Its annotations are left out, as kubectl keeps a copy of the
/// data there.
fn outline(secret: &Secret) -> Value {
    let sizes = secret.data.iter().flatten().map(|(key, value)| (key, value.0.len()));
    json!({ "name": secret.name_any(), "created": secret.creation_timestamp(), "bytes": sizes.collect::<Value>() })
}

fn names_cluster(line: &str, id: &ClusterId) -> bool {
    let has = |name: &str| {
        line.split(|c: char| !c.is_alphanumeric() && c != '-' && c != '.').any(|word| word == name)
    };
    has(&id.namespace) && has(&id.name) || has(&id.control_plane_namespace())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_tenants_lines_stay_out() {
        let id = ClusterId::new("clusters", "one");
        let lines = [
            "object=clusters/one:",
            r#""clusters-one/etcd""#,
            "clusters/one2",
            "hostedclusters team/one",
        ];
        assert_eq!(lines.map(|line| names_cluster(line, &id)), [true, true, false, false]);
    }
}
