//! What KubeVirt's CSI driver reads, when its controller runs inside the cluster.

use hangar_cloud::{Account, DriverConfig, DriverLogin, DriverSetup, Error};

/// On a Node: where the driver looks for the VM that the provider ID names.
pub(crate) const VM_NAMESPACE: &str = "cluster.x-k8s.io/cluster-namespace";
/// Not the label of the cluster's own resources, all of which are deleted with it. A control plane
/// namespace that still holds volumes outlives its cluster.
const VOLUME_OF: &str = "hangar.dev/volume-of";

pub(crate) fn setup(account: &Account, login: &DriverLogin) -> Result<DriverSetup, Error> {
    let external = account.platform.kubevirt.as_ref().and_then(|k| k.credentials.as_ref());
    let namespace = match external {
        Some(credentials) => credentials.infra_namespace.clone(),
        None => account.cluster.control_plane_namespace(),
    };
    let labels = format!("{VOLUME_OF}={}", account.mark);
    let settings = [("infraClusterNamespace", &*namespace), ("infraClusterLabels", &labels)];
    let kubeconfig = ("kubeconfig", login.require("kubeconfig")?);
    Ok(DriverSetup {
        namespace: "kubevirt-csi-driver",
        secret: DriverConfig::new("infra-cluster-credentials", [kubeconfig]),
        config_map: Some(DriverConfig::new("driver-config", settings)),
    })
}
