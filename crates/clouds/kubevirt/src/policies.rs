//! The NetworkPolicies of VMs on an external infrastructure cluster.
//!
//! On the management cluster, hostedcluster-controller makes them with the control plane's.

use std::time::Duration;

use hangar_blueprint::isolation::{external_vm_ingress_policy, external_vm_policy};
use hangar_cloud::{Error, ErrorClass, Exposure};
use hangar_crds::names::label;
use ipnet::IpNet;
use k8s_openapi::api::networking::v1::NetworkPolicySpec;
use kube::{
    ResourceExt,
    api::{DynamicObject, PostParams},
};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    api::{Kind, NODE},
    json::items,
    namespace::VmNamespace,
    server::Server,
};

const POLICY: Kind = Kind::new("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
/// On the VMs' namespace, which only its cluster's admin may edit: more ranges to keep them from.
const DENIED_CIDRS: &str = "hangar.dev/denied-cidrs";
/// Nothing there is watched, so a new host's range or a deleted policy is noticed this late.
const REFRESH_INTERVAL: Duration = Duration::from_mins(5);

impl VmNamespace {
    /// Applies the policy that isolates the VMs. It is called before any VM is created, so that
    /// none ever runs without it.
    pub(crate) async fn ensure_isolation_policy(&self) -> Result<(), Error> {
        if !self.wants_policies() {
            return self.delete_policies(|_| true).await;
        }
        let spec = external_vm_policy(&self.cluster, &self.mark, &self.denied_ranges().await?);
        self.apply_policy(&format!("vms-{}", self.mark), &spec).await
    }

    /// Applies the policy again if that is due. A failure is only logged, so that it does not hide
    /// the VMs: creating the next VM reports it.
    pub(crate) async fn refresh_isolation_policy(&self) {
        if self.policy_refreshed_at.lock().elapsed() > REFRESH_INTERVAL {
            *self.policy_refreshed_at.lock() = Instant::now();
            if let Err(error) = self.ensure_isolation_policy().await {
                tracing::warn!(cluster = %self.cluster, %error, "cannot keep the VMs' NetworkPolicy");
            }
        }
    }

    /// Opens the node ports behind the cluster's load balancers, and no others.
    pub(crate) async fn ensure_ingress_policy(&self, exposure: &Exposure) -> Result<(), Error> {
        let name = format!("vms-{}-in", self.mark);
        let ports = exposure.balancers.values().flat_map(|balancer| &balancer.ports);
        let ports: Vec<_> = ports.map(|port| (port.protocol, port.node_port)).collect();
        if ports.is_empty() || !self.wants_policies() {
            return self.delete_policies(|found| found == name).await;
        }
        // Alone, the second policy would cut the VMs off from everything else.
        self.ensure_isolation_policy().await?;
        self.apply_policy(&name, &external_vm_ingress_policy(&self.mark, &ports)).await
    }

    pub(crate) async fn delete_policies(&self, which: impl Fn(&str) -> bool) -> Result<(), Error> {
        if !self.is_external() {
            return Ok(());
        }
        let found = match self.api.list(POLICY, &self.cluster_selector()).await {
            // If the Role does not cover NetworkPolicies, Hangar has created none.
            Err(error) if error.class == ErrorClass::Auth => Vec::new(),
            found => found?,
        };
        for policy in &found {
            if which(&policy.name_any()) {
                self.api.delete(POLICY, policy).await?;
            }
        }
        Ok(())
    }

    fn is_external(&self) -> bool {
        matches!(self.api.server, Server::External(_))
    }

    fn wants_policies(&self) -> bool {
        self.is_external() && self.makes_network_policies
    }

    /// The ranges that the VMs may not reach. They include the pod ranges, because some network
    /// plugins count pods as part of any range that holds their addresses.
    async fn denied_ranges(&self) -> Result<Vec<IpNet>, Error> {
        let nodes = self.api.try_list(NODE, None, "").await?.unwrap_or_default();
        let pods = nodes.iter().flat_map(|node| items(&node.data, "/spec/podCIDRs"));
        let mut denied: Vec<_> = pods.filter_map(|range| range.as_str()?.parse().ok()).collect();
        let namespace = self.api.own_namespace().await?;
        for range in namespace.annotations().get(DENIED_CIDRS).iter().flat_map(|l| l.split(',')) {
            denied.push(range.trim().parse().map_err(|_| {
                Error::invalid(format!(
                    "the annotation {DENIED_CIDRS} of the VMs' namespace holds \"{range:.50}\": \
                     write ranges such as 10.0.0.0/8, with commas between"
                ))
            })?);
        }
        Ok(denied)
    }

    async fn policy(&self, name: &str) -> Result<Option<DynamicObject>, Error> {
        let found = self.api.list(POLICY, &self.cluster_selector()).await?;
        Ok(found.into_iter().find(|policy| policy.name_any() == name))
    }

    async fn apply_policy(&self, name: &str, spec: &NetworkPolicySpec) -> Result<(), Error> {
        let body = json!({ "spec": spec });
        match self.policy(name).await? {
            Some(live) if live.data.get("spec") == body.get("spec") => Ok(()),
            Some(_) => self.api.merge_patch(POLICY, name, &body).await,
            None => {
                let labels = [(label::MARK.into(), self.mark.clone())].into();
                let policy = POLICY.object(name.into(), labels, body);
                // Another of the cluster's machines may have made it meanwhile.
                let is_new = self.api.create(POLICY, &policy, &PostParams::default()).await?;
                if is_new || self.policy(name).await?.is_some() {
                    return Ok(());
                }
                Err(Error::invalid(format!(
                    "a NetworkPolicy named {name} exists and is not this cluster's: delete it"
                )))
            }
        }
    }
}
