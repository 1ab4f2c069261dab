use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    common::LocalRef,
    schema::{at_least, fixed_at_creation, immutable, quantity, rule},
};

/// The etcd that stores a cluster's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(
    "self.managementType == 'Managed' ? has(self.managed) && !has(self.unmanaged) : has(self.unmanaged) && !has(self.managed)",
    "set the block that managementType names, and only that one",
))]
pub struct Etcd {
    /// `Managed` runs etcd in the control plane namespace. `Unmanaged` uses one of yours.
    #[schemars(transform = immutable)]
    pub management_type: EtcdManagement,
    /// For `Managed`.
    pub managed: Option<ManagedEtcd>,
    /// For `Unmanaged`.
    pub unmanaged: Option<UnmanagedEtcd>,
}

impl Default for Etcd {
    fn default() -> Self {
        let storage = EtcdStorage {
            kind: EtcdStorageType::PersistentVolume,
            persistent_volume: EtcdVolume::default(),
            restore_snapshot_url: Vec::new(),
        };
        let managed = Some(ManagedEtcd { storage });
        Self { management_type: EtcdManagement::Managed, managed, unmanaged: None }
    }
}

/// Who runs a cluster's etcd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EtcdManagement {
    /// Hangar runs it in the control plane namespace.
    Managed,
    /// The user runs it, and Hangar only connects to it.
    Unmanaged,
}

/// Settings of an etcd that Hangar runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ManagedEtcd {
    /// Each member's disk.
    pub storage: EtcdStorage,
}

/// The storage of each etcd member, and the data to start from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = fixed_at_creation("restoreSnapshotURL"))]
pub struct EtcdStorage {
    /// `PersistentVolume`.
    #[serde(rename = "type")]
    pub kind: EtcdStorageType,
    /// Each member's PVC.
    #[serde(default)]
    pub persistent_volume: EtcdVolume,
    /// One https or s3 URL of a snapshot to start from.
    #[serde(default, rename = "restoreSnapshotURL")]
    #[schemars(
        length(max = 1),
        inner(length(max = 1024), pattern(r"^(https|s3)://")),
        transform = immutable,
    )]
    pub restore_snapshot_url: Vec<String>,
}

/// The kind of storage that etcd members use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EtcdStorageType {
    /// A PVC for each member.
    PersistentVolume,
}

/// The PVC of each etcd member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = fixed_at_creation("storageClassName"))]
pub struct EtcdVolume {
    /// The volume's size.
    #[schemars(transform = quantity, transform = at_least(256, "for etcd"), transform = immutable)]
    pub size: Quantity,
    /// The volume's StorageClass. Without one, the management cluster's default.
    #[schemars(length(max = 255), transform = immutable)]
    pub storage_class_name: Option<String>,
}

impl Default for EtcdVolume {
    fn default() -> Self {
        Self { size: Quantity("8Gi".into()), storage_class_name: None }
    }
}

/// The address and credentials of an etcd that the user runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UnmanagedEtcd {
    /// The client URL, such as `https://etcd.example.com:2379`.
    #[schemars(length(max = 255), pattern(r"^https://"))]
    pub endpoint: String,
    /// How the API server proves who it is.
    pub tls: EtcdTls,
}

/// The client certificate for an unmanaged etcd, and the CA that verifies it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdTls {
    /// A Secret with `etcd-client-ca.crt`, `etcd-client.crt` and `etcd-client.key`.
    pub client_secret: LocalRef,
}
