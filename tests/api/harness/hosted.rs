//! One HostedCluster, and the two namespaces where its effects show.

use std::collections::BTreeMap;

use anyhow::Result;
use hangar_lab::process::Run;
use hangar_tests::{
    Cluster, Object,
    manifests::{hosted_cluster, merged, namespace, object},
};
use serde_json::{Value, json};

use super::{Admission, hangar};

/// The cluster of [`Hosted::new`], to kubectl.
pub(crate) const CLUSTER: &str = "hostedcluster/one";
pub(crate) const ETCD: &str = "statefulset/etcd";
const API_SERVER: &str = "deployment/kube-apiserver";
const CHILDREN: &str =
    "secrets,configmaps,services,deployments,statefulsets,poddisruptionbudgets,networkpolicies";

pub(crate) struct Hosted {
    /// The HostedCluster's own namespace.
    pub(crate) home: Cluster,
    /// Its control plane's.
    pub(crate) plane: Cluster,
    name: String,
}

impl Hosted {
    /// Makes the namespace `home` in the shared installation, for a cluster called `one`.
    pub(crate) fn new(home: &str) -> Result<Self> {
        Self::named(&hangar()?.management.admin, home, "one")
    }

    /// The same, where the webhook is not asked, so that a flawed spec reaches the controllers.
    pub(crate) fn unchecked(home: &str) -> Result<Self> {
        let admin = &hangar()?.management.admin;
        admin.apply([merged(
            namespace(home),
            json!({ "metadata": { "labels": { (Admission::UNCHECKED): "" } } }),
        )])?;
        Ok(Self::within(admin.within(home), "one"))
    }

    pub(crate) fn named(admin: &Cluster, home: &str, name: &str) -> Result<Self> {
        admin.run(&format!("create namespace {home}"))?;
        Ok(Self::within(admin.within(home), name))
    }

    /// Another cluster in the same namespace.
    pub(crate) fn sibling(&self, name: &str) -> Self {
        Self::within(self.home.clone(), name)
    }

    fn within(home: Cluster, name: &str) -> Self {
        let plane = home.within(&format!("{}-{name}", home.namespace));
        Self { home, plane, name: name.into() }
    }

    pub(crate) fn object(&self) -> String {
        format!("hostedcluster/{}", self.name)
    }

    /// Applies a minimal manifest with `spec` merged in.
    pub(crate) fn apply(&self, spec: Value) -> Result<()> {
        self.apply_manifest(&hosted_cluster(&self.name, spec))
    }

    /// On the server's side, which takes a fraction of the time that fetching schemas would.
    pub(crate) fn apply_manifest(&self, manifest: &Value) -> Result<()> {
        let mut apply = self.home.command("apply --server-side --validate=false --filename=-");
        apply.feed(&manifest.to_string()).map(drop)
    }

    /// Applies a cluster that needs no load balancer, and waits until it is settled.
    pub(crate) fn publish(&self, spec: Value) -> Result<Object> {
        self.apply(merged(node_port(), spec))?;
        self.until_published()
    }

    /// Waits until everything is written that can be without a running etcd.
    pub(crate) fn until_published(&self) -> Result<Object> {
        // The tunnel's address can come a reconcile after the API's, and is written to the record.
        self.home.until(&self.object(), "a kubeconfig and both addresses", |cluster| {
            cluster.is("ReconciliationSucceeded")
                && cluster.is("InfrastructureReady")
                && cluster.at("/status/kubeconfig").is_object()
        })
    }

    pub(crate) fn until_says(&self, kind: &str, status: &str, words: &str) -> Result<Object> {
        self.home.until_says(&self.object(), kind, status, words)
    }

    /// Waits until the current spec has been acted on.
    pub(crate) fn until_applied(&self) -> Result<Object> {
        self.home.until(&self.object(), "the spec to be applied", |cluster| {
            cluster.is("ReconciliationActive") && cluster.is("ReconciliationSucceeded")
        })
    }

    /// Waits for a whole reconcile that starts after this call, by changing a field with no effect.
    pub(crate) fn reconcile(&self) -> Result<()> {
        let generation = self.home.get(&self.object())?.at("/metadata/generation").to_string();
        let channel = format!("stable-{generation}");
        self.home.patch(&self.object(), json!({ "spec": { "channel": channel } }))?;
        self.until_says("AllFieldsHonored", "False", "spec.channel").map(drop)
    }

    /// Makes the control plane's namespace beforehand, as a GitOps repository would.
    pub(crate) fn provide_namespace(&self) -> Result<()> {
        let owner = format!("{}/{}", self.home.namespace, self.name);
        let metadata = json!({ "annotations": { "hangar.dev/control-plane-of": owner } });
        self.home.apply([merged(namespace(&self.plane.namespace), json!({ "metadata": metadata }))])
    }

    pub(crate) fn has_namespace(&self) -> Result<bool> {
        Ok(!self.home.names(&format!("namespace/{}", self.plane.namespace))?.is_empty())
    }

    /// Reports a running etcd pod, as a kubelet would. The API server's Deployment waits for one.
    pub(crate) fn run_etcd(&self) -> Result<()> {
        self.plane.run("create serviceaccount default")?;
        self.run_pod(ETCD, "etcd-0")?;
        self.plane.until(API_SERVER, "the API server", |_| true).map(drop)
    }

    /// Reports a running API server too, and waits until both versions are recorded as having run.
    pub(crate) fn run_control_plane(&self) -> Result<()> {
        self.run_etcd()?;
        self.run_pod(API_SERVER, "kube-apiserver-0")?;
        let versions = ["/status/running/kubernetesVersion", "/status/running/etcdVersion"];
        let has_both = |cluster: &Object| versions.iter().all(|v| cluster.at(v).is_string());
        self.home.until(&self.object(), "the versions that run", has_both).map(drop)
    }

    fn run_pod(&self, workload: &str, name: &str) -> Result<()> {
        let workload = self.plane.get(workload)?;
        let image = workload.at("/spec/template/spec/containers/0/image");
        let pod = json!({
            "metadata": workload.at("/spec/template/metadata"),
            "spec": { "containers": [{ "name": workload.name(), "image": image }] },
        });
        self.plane.apply([object("v1", "Pod", name, pod)])?;
        let container = json!({ "name": workload.name(), "state": { "running": {} } });
        let status = json!({ "status": { "containerStatuses": [container] } });
        self.plane.patch(&format!("pod/{name} --subresource=status"), status)
    }

    /// What `kubectl get` prints under MESSAGE.
    pub(crate) fn message_column(&self) -> Result<String> {
        let table = self.home.run(&format!("get {}", self.object()))?;
        let (header, row) = table.split_once('\n').unwrap_or_default();
        let message = header.find("MESSAGE").and_then(|start| row.get(start..));
        Ok(message.unwrap_or_default().trim().into())
    }
}

/// The part of a spec that publishes the API without a load balancer.
pub(crate) fn node_port() -> Value {
    let strategy = json!({ "type": "NodePort", "nodePort": { "address": "127.0.0.1" } });
    json!({ "services": [{ "service": "APIServer", "servicePublishingStrategy": strategy }] })
}

/// The resourceVersion of each `Kind/name` in a namespace, of the kinds that Hangar makes.
pub(crate) fn versions(namespace: &Cluster) -> Result<BTreeMap<String, String>> {
    let entry = |child: &Object| {
        let name = format!("{}/{}", child.text("/kind"), child.name());
        (name, child.text("/metadata/resourceVersion").into())
    };
    Ok(namespace.list(CHILDREN)?.iter().map(entry).collect())
}
