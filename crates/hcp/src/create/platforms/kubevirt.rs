use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgAction, Args};
use serde_json::{Value, json};

use crate::{
    cli::pair,
    create::draft::Draft,
    files,
    json::{object, overlay},
};

#[derive(Args)]
#[group(skip)]
pub(crate) struct Cluster {
    /// The kubeconfig of another cluster to run the VMs on.
    #[arg(long, value_name = "FILE", requires = "infra_namespace")]
    infra_kubeconfig_file: Option<PathBuf>,
    /// The namespace there that holds them.
    #[arg(long, value_name = "NAMESPACE", requires = "infra_kubeconfig_file")]
    infra_namespace: Option<String>,
    #[command(flatten)]
    pool: Pool,
}

#[derive(Args)]
#[group(skip)]
pub(crate) struct Pool {
    /// Each VM's memory.
    #[arg(long, default_value = "4Gi", value_name = "SIZE")]
    memory: String,
    /// Each VM's processor cores.
    #[arg(long, default_value = "2", value_name = "N")]
    cores: u32,
    /// Guaranteed reserves all of both on the host [default: Burstable]
    #[arg(long, value_name = "CLASS")]
    qos_class: Option<String>,
    /// Each VM's disk.
    #[arg(long, default_value = "32", value_name = "GIB")]
    root_volume_size: u32,
    /// Its StorageClass.
    #[arg(long, value_name = "CLASS")]
    root_volume_storage_class: Option<String>,
    /// Its access modes.
    #[arg(long, value_delimiter = ',', value_name = "MODE")]
    root_volume_access_modes: Vec<String>,
    /// Filesystem or Block.
    #[arg(long, value_name = "MODE")]
    root_volume_volume_mode: Option<String>,
    /// None or PVC.
    #[arg(long, value_name = "TYPE")]
    root_volume_cache_strategy: Option<String>,
    /// Enable or Disable a queue for each processor [default: Enable]
    #[arg(long, value_name = "STATE")]
    network_multiqueue: Option<String>,
    /// A further network, as name:NAMESPACE/NAME.
    #[arg(long, value_parser = network, value_name = "NETWORK")]
    additional_network: Vec<Value>,
    /// Whether the VMs are on the pod network [default: true]
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    attach_default_network: Option<bool>,
    /// Labels that nodes must have to run the VMs.
    #[arg(long, value_parser = pair, value_delimiter = ',', value_name = "KEY=VALUE")]
    vm_node_selector: Vec<(String, String)>,
    /// A device of the host for each VM, as NAME or NAME,count:N.
    #[arg(long, value_parser = device, value_name = "DEVICE")]
    host_device_name: Vec<Value>,
}

impl Cluster {
    pub(super) fn describe(&self, draft: &mut Draft) -> Result<()> {
        if let Some(path) = &self.infra_kubeconfig_file {
            let secret = draft.secret("infra-credentials", [("kubeconfig", files::text(path)?)]);
            let credentials = json!({
                "infraKubeConfigSecret": overlay(secret, json!({ "key": "kubeconfig" })),
                "infraNamespace": self.infra_namespace,
            });
            draft.set_spec(json!({ "platform": { "kubevirt": { "credentials": credentials } } }));
        }
        draft.add_pool(self.pool.block());
        Ok(())
    }
}

impl Pool {
    pub(super) fn block(&self) -> Value {
        json!({ "kubevirt": {
            "compute": { "memory": self.memory, "cores": self.cores, "qosClass": self.qos_class },
            "rootVolume": {
                "type": "Persistent",
                "persistent": {
                    "size": format!("{}Gi", self.root_volume_size),
                    "storageClass": self.root_volume_storage_class,
                    "accessModes": self.root_volume_access_modes,
                    "volumeMode": self.root_volume_volume_mode,
                },
                "cacheStrategy": { "type": self.root_volume_cache_strategy },
            },
            "networkInterfaceMultiqueue": self.network_multiqueue,
            "additionalNetworks": self.additional_network,
            "attachDefaultNetwork": self.attach_default_network,
            "nodeSelector": object(&self.vm_node_selector),
            "hostDevices": self.host_device_name,
        } })
    }
}

fn network(text: &str) -> Result<Value, std::convert::Infallible> {
    Ok(json!({ "name": text.strip_prefix("name:").unwrap_or(text) }))
}

fn device(text: &str) -> Result<Value, &'static str> {
    let (name, count) = text.split_once(',').unwrap_or((text, "count:1"));
    let count = count.strip_prefix("count:").and_then(|count| count.parse::<u32>().ok());
    Ok(json!({ "deviceName": name, "count": count.ok_or("write NAME or NAME,count:N")? }))
}
