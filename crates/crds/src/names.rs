//! Names, labels and annotations.

use std::{collections::BTreeMap, fmt};

use kube::{ResourceExt, api::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostedCluster, NodePool};

/// Held on HostedClusters, NodePools and Machines until what they stand for is gone.
pub const FINALIZER: &str = "hypershift.openshift.io/finalizer";

/// The Secret, in a control plane namespace, that keeps a cluster's cloud credentials for as long
/// as it has anything in its cloud.
pub const CLOUD_ACCOUNT: &str = "cloud-account";

/// The Service, in a control plane namespace, that leads to the cluster's own ingress controller.
pub const INGRESS_SERVICE: &str = "ingress";

/// The key of the admin kubeconfig in its Secret.
pub const KUBECONFIG_KEY: &str = "kubeconfig";

/// The domain of Hangar's internal TLS server names. They are never looked up in DNS.
pub const INTERNAL_DOMAIN: &str = "hangar.internal";

/// The keys of labels, and a few of their values.
pub mod label {
    /// Kubernetes' standard label for the tool that manages an object.
    pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
    /// The value of [`MANAGED_BY`] on everything that Hangar makes.
    pub const HANGAR: &str = "hangar";
    /// Selects everything that Hangar makes.
    pub const MANAGED: &str = "app.kubernetes.io/managed-by=hangar";

    /// The namespace of the HostedCluster that an object was made for.
    pub const CLUSTER_NAMESPACE: &str = "hangar.dev/cluster-namespace";
    /// The name of the HostedCluster that an object was made for.
    pub const CLUSTER_NAME: &str = "hangar.dev/cluster-name";
    /// On a control plane's objects: the component that they belong to, such as `etcd`.
    pub const COMPONENT: &str = "hypershift.openshift.io/control-plane-component";
    /// The name of the NodePool that a worker belongs to.
    pub const NODE_POOL: &str = "hypershift.openshift.io/nodePool";
    /// On cloud resources: the random mark in the cluster's record.
    pub const MARK: &str = "hangar.dev/mark";
    /// On cloud resources: the random key of their Machine.
    pub const MACHINE_KEY: &str = "hangar.dev/machine-key";
    /// On a ConfigMap in Hangar's namespace: it gives a hostname to a cluster.
    pub const HOSTNAME_CLAIM: &str = "hangar.dev/hostname-claim";
    /// On a Service in a hosted cluster: its port 443 is the ingress controller's.
    pub const INGRESS: &str = "hangar.dev/ingress";

    /// On a Node: the region of its instance.
    pub const REGION: &str = "topology.kubernetes.io/region";
    /// On a Node: the instance type or size of its instance.
    pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
    /// On a Node: the zone or failure domain of its instance.
    pub const ZONE: &str = "topology.kubernetes.io/zone";
    /// On a Node: its hostname, which the kubelet sets.
    pub const HOSTNAME: &str = "kubernetes.io/hostname";
}

/// The keys of annotations. Those of hosts are in [`crate::bare_metal_host::annotation`].
pub mod annotation {
    /// On a namespace: the `<namespace>/<name>` of the cluster whose control plane may run there.
    pub const CONTROL_PLANE_OF: &str = "hangar.dev/control-plane-of";
    /// On a namespace: Hangar made it, and so deletes it.
    pub const CREATED_BY_HANGAR: &str = "hangar.dev/created-by-hangar";
    /// On a namespace: the namespaces, or `*`, whose clusters may claim its BareMetalHosts.
    pub const HOSTS_FOR: &str = "hangar.dev/hosts-for";
    /// On a BareMetalHost: the name of the Node that it becomes.
    pub const NODE_NAME: &str = "bmac.agent-install.openshift.io/hostname";
    /// On a cloud account's Secret: load balancers have been made through it.
    pub const EXPOSED: &str = "hangar.dev/exposed";
    /// On an object that is being deleted: what its finalizer waits for.
    pub const WAITING_FOR: &str = "hangar.dev/waiting-for";
    /// On a NodePool that names its own image: `CloudInit` or `Ignition`.
    pub const USER_DATA_FORMAT: &str = "hangar.dev/user-data-format";
    /// On a Machine: it goes first when its pool shrinks.
    pub const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
    /// On a Machine: the most seconds that its pods get to stop when it is drained.
    pub const MAX_POD_GRACE_PERIOD: &str = "hangar.dev/max-pod-grace-period";
    /// On a NodePool: the `Priority` expander grows the pool with the highest number.
    pub const AUTOSCALING_PRIORITY: &str = "hangar.dev/autoscaling-priority";
    /// On a NodePool or its HostedCluster: how long a Node may be NotReady before it is replaced.
    pub const NOT_READY_TIMEOUT: &str = "hypershift.openshift.io/machine-health-check-timeout";
    /// On a NodePool or its HostedCluster: how long a machine may take to join.
    pub const STARTUP_TIMEOUT: &str =
        "hypershift.openshift.io/machine-health-check-node-startup-timeout";
    /// On a NodePool or its HostedCluster: with more unhealthy machines than this number or
    /// percentage, none is replaced.
    pub const MAX_UNHEALTHY: &str = "hypershift.openshift.io/machine-health-check-max-unhealthy";
    /// On a HostedCluster: `true` removes its machines and stops its control plane.
    pub const HIBERNATE: &str = "hangar.dev/hibernate";
    /// On a HostedCluster: `true` makes it refuse deletion.
    pub const DELETION_PROTECTION: &str = "hangar.dev/deletion-protection";
    /// On a HostedCluster: a new value, such as `etcd-1/first-try`, rebuilds etcd from that member.
    pub const RECOVER_ETCD: &str = "hangar.dev/recover-etcd";
    /// On a HostedCluster: the size at which its etcd stops taking writes.
    pub const ETCD_QUOTA: &str = "hangar.dev/etcd-quota";
    /// On a HostedCluster: a new value, such as `authorities/2030`, starts to rotate what it lists.
    pub const ROTATE: &str = "hangar.dev/rotate";
    /// On a HostedCluster: the value of [`ROTATE`] whose old CAs and keys may go.
    pub const COMPLETE_ROTATION: &str = "hangar.dev/complete-rotation";
    /// On a HostedCluster: how long its certificates are valid.
    pub const CERTIFICATE_LIFETIME: &str = "hangar.dev/certificate-lifetime";
    /// On a Node, or an add-on's pod: a digest of the trust that a rotation has brought it.
    pub const TRUST: &str = "hangar.dev/trust";
    /// On a HostedCluster: its size class, whatever the number of its machines.
    pub const SIZE_OVERRIDE: &str = "hypershift.openshift.io/cluster-size-override";
    /// On a HostedCluster or a NodePool: any new value restarts the control plane, or rolls the pool.
    pub const RESTART_DATE: &str = "hypershift.openshift.io/restart-date";
    /// On a HostedCluster: `true` deletes its load balancers and volumes before its workers.
    pub const CLEANUP_CLOUD_RESOURCES: &str = "hypershift.openshift.io/cleanup-cloud-resources";
    /// On a HostedCluster: how long that may take.
    pub const CLEANUP_TIMEOUT: &str = "hangar.dev/cleanup-timeout";
    /// On a HostedCluster: the AWS infrastructure that hcp made for it, and destroys with it.
    pub const INFRA_ID: &str = "hangar.dev/infra-id";
    /// On a HostedCluster, followed by `<workload>.<container>`: for example `memory=3Gi,cpu=2`.
    pub const RESOURCE_REQUEST_PREFIX: &str = "resource-request-override.hypershift.openshift.io/";
}

/// Identifies a HostedCluster.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct ClusterId {
    /// The HostedCluster's namespace.
    pub namespace: String,
    /// The HostedCluster's name.
    pub name: String,
}

impl ClusterId {
    /// Identifies the HostedCluster `name` in `namespace`.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The cluster that an object was made for, from the labels that [`Self::labels`] gave it.
    pub fn owner_of(object: &ObjectMeta) -> Option<Self> {
        let labels = object.labels.as_ref()?;
        Some(Self::new(labels.get(label::CLUSTER_NAMESPACE)?, labels.get(label::CLUSTER_NAME)?))
    }

    /// The namespace of its control plane. Two clusters can share this name (`a-b/c` and `a/b-c`),
    /// so it proves no ownership.
    pub fn control_plane_namespace(&self) -> String {
        format!("{}-{}", self.namespace, self.name.replace('.', "-"))
    }

    /// The name of the Secret, beside the HostedCluster, with the admin kubeconfig.
    pub fn admin_kubeconfig_secret(&self) -> String {
        format!("{}-admin-kubeconfig", self.name)
    }

    /// The name of the Secret with the admin kubeconfig for `spec.kubeAPIServerDNSName`.
    pub fn custom_kubeconfig_secret(&self) -> String {
        format!("{}-custom-admin-kubeconfig", self.name)
    }

    /// The names of both kubeconfig Secrets, whether or not they exist.
    pub fn kubeconfig_secrets(&self) -> [String; 2] {
        [self.admin_kubeconfig_secret(), self.custom_kubeconfig_secret()]
    }

    /// The labels on everything made for this cluster.
    pub fn labels(&self) -> BTreeMap<String, String> {
        BTreeMap::from([
            (label::MANAGED_BY.into(), label::HANGAR.into()),
            (label::CLUSTER_NAMESPACE.into(), self.namespace.clone()),
            (label::CLUSTER_NAME.into(), self.name.clone()),
        ])
    }

    /// Selects everything made for this cluster.
    pub fn selector(&self) -> String {
        let terms = self.labels().into_iter().map(|(key, value)| format!("{key}={value}"));
        terms.collect::<Vec<_>>().join(",")
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl HostedCluster {
    /// Its namespace and name.
    pub fn id(&self) -> ClusterId {
        ClusterId::new(self.namespace().unwrap_or_default(), self.name_any())
    }

    /// Whether its [`annotation::HIBERNATE`] is `true`. Its pods may not have stopped yet.
    pub fn is_hibernating(&self) -> bool {
        self.annotations().get(annotation::HIBERNATE).is_some_and(|value| value == "true")
    }
}

impl NodePool {
    /// The HostedCluster that the pool's workers join.
    pub fn cluster_id(&self) -> ClusterId {
        ClusterId::new(self.namespace().unwrap_or_default(), &self.spec.cluster_name)
    }
}
