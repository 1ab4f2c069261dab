//! What the admin of a KubeVirt infrastructure cluster does for a tenant.

use std::{fs, time::Duration};

use anyhow::Result;
use hangar_lab::process::{Run, wait_until};
use serde_json::{Value, json};

use crate::{Cluster, Object, checkout, manifests::merged};

/// The settings of a cluster whose VMs are in `namespace`, by the kubeconfig in the Secret `infra`.
pub fn platform(namespace: &str) -> Value {
    let credentials = json!({
        "infraKubeConfigSecret": { "name": "infra", "key": "kubeconfig" },
        "infraNamespace": namespace,
    });
    json!({ "type": "KubeVirt", "kubevirt": { "credentials": credentials } })
}

/// The text of a kubeconfig with one `cluster` entry and one `user` entry.
pub fn kubeconfig(cluster: &Value, user: &Value) -> String {
    let file = json!({
        "clusters": [{ "name": "infra", "cluster": cluster }],
        "users": [{ "name": "hangar", "user": user }],
        "contexts": [{ "name": "infra", "context": { "cluster": "infra", "user": "hangar" } }],
        "current-context": "infra",
    });
    file.to_string()
}

impl Cluster {
    /// Creates a namespace with the documented Role, and the ServiceAccount `hangar` that has it.
    pub fn namespace_for_vms(&self, name: &str) -> Result<Self> {
        let (vms, role) = (self.namespace(name)?, "deploy/kubevirt-infrastructure.yaml");
        // Tests apply its cluster-wide objects at the same time, which only the server can order.
        vms.command("apply --server-side --filename").arg(checkout(role)).read()?;
        vms.until_allowed("hangar", true)?;
        Ok(vms)
    }

    /// Gives the same Role to a new ServiceAccount.
    pub fn admit(&self, account: &str) -> Result<()> {
        self.run(&format!("create serviceaccount {account}"))?;
        let subject = format!("--serviceaccount={}:{account}", self.namespace);
        self.run(&format!("create rolebinding {account} --role=hangar {subject}"))?;
        self.until_allowed(account, true)
    }

    /// Deletes the ServiceAccount's RoleBinding, and waits until the API server refuses it.
    pub fn revoke(&self, account: &str) -> Result<()> {
        self.run(&format!("delete rolebinding {account}"))?;
        self.until_allowed(account, false)
    }

    /// A kubeconfig's `user` for the ServiceAccount.
    pub fn user(&self, account: &str) -> Result<Value> {
        Ok(json!({ "token": self.run(&format!("create token {account}"))?.trim() }))
    }

    /// A kubeconfig's `cluster` for this API server, as reached at `host`.
    pub fn endpoint(&self, host: &str) -> Result<Value> {
        let own = Object(serde_json::from_slice(&fs::read(&self.kubeconfig)?)?);
        let server = own.text("/clusters/0/cluster/server").replace("127.0.0.1", host);
        Ok(merged(own.at("/clusters/0/cluster").clone(), json!({ "server": server })))
    }

    /// The authorizer follows a binding a moment later, and cannot be watched.
    fn until_allowed(&self, account: &str, is_allowed: bool) -> Result<()> {
        let ask = format!(
            "auth can-i list secrets --as=system:serviceaccount:{}:{account}",
            self.namespace
        );
        wait_until("the authorizer", Duration::from_secs(60), || {
            Ok(self.run(&ask).is_ok() == is_allowed)
        })
    }
}
