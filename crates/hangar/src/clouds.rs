//! The backends that nodepool-controller is given, and the admin's settings for them.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use hangar_cloud::{Egress, Provider};
use hangar_cloud_aws::Aws;
use hangar_cloud_baremetal::{BareMetal, Minimums, OwnServers};
use hangar_cloud_kubevirt::{KubeVirt, PortRange};
use hangar_cloud_nutanix::Nutanix;
use hangar_cloud_powervc::PowerVc;
use hangar_crds::platform::PlatformType;
use hangar_nodepool_controller::Options;
use hangar_validation::{parse_duration, parse_thousandths};
use kube::Client;

use crate::aws::AwsFlags;

#[derive(Args)]
pub(crate) struct Clouds {
    /// How long an instance may carry a cluster's mark with no Machine before it is deleted.
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = sweep_age)]
    sweep_after: Duration,
    /// How many Services of one cluster get a load balancer, on a platform where Hangar makes them.
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    load_balancers_per_cluster: usize,
    /// A port or range that those may take where they answer on the nodes' own addresses.
    #[arg(long = "allowed-host-port", value_name = "PORTS")]
    allowed_host_ports: Vec<PortRange>,
    /// Make no NetworkPolicies on external infrastructure clusters.
    #[arg(long)]
    no_network_policies: bool,
    #[command(flatten)]
    egress: Egress,
    /// The fewest cores that a BareMetalHost must have to join a pool.
    #[arg(long, value_name = "COUNT", default_value_t = 2)]
    host_min_cores: u32,
    /// The least memory that a BareMetalHost must have to join a pool.
    #[arg(long, value_name = "QUANTITY", default_value = "8Gi", value_parser = bytes)]
    host_min_memory: u64,
    /// The least size of the disk that its image goes on.
    #[arg(long, value_name = "QUANTITY", default_value = "100G", value_parser = bytes)]
    host_min_disk: u64,
    #[command(flatten)]
    aws: AwsFlags,
}

impl Clouds {
    pub(crate) fn options(self, client: Client) -> Options {
        let egress = self.egress;
        let minimums = Minimums {
            cores: self.host_min_cores,
            memory_bytes: self.host_min_memory,
            disk_bytes: self.host_min_disk,
        };
        let mut providers = BTreeMap::<_, Box<dyn Provider>>::new();
        providers.insert(PlatformType::Agent, Box::new(BareMetal::new(client.clone(), minimums)));
        providers.insert(PlatformType::None, Box::new(OwnServers));
        let kubevirt = KubeVirt::new(client, &egress)
            .with_load_balancers(self.load_balancers_per_cluster)
            .with_host_ports(&self.allowed_host_ports)
            .with_network_policies(!self.no_network_policies);
        providers.insert(PlatformType::KubeVirt, Box::new(kubevirt));
        providers.insert(PlatformType::Nutanix, Box::new(Nutanix::new(&egress)));
        providers.insert(PlatformType::PowerVC, Box::new(PowerVc::new(&egress)));
        providers.insert(PlatformType::AWS, Box::new(Aws::new(&egress, self.aws.delegation())));
        Options { providers, sweep_after: self.sweep_after }
    }
}

fn sweep_age(text: &str) -> Result<Duration> {
    let age = parse_duration(text).map_err(|error| anyhow!("{error}"))?;
    ensure!(age >= Duration::from_secs(10), "give 10s or more");
    Ok(age)
}

fn bytes(text: &str) -> Result<u64> {
    let thousandths = parse_thousandths(text).and_then(|number| u64::try_from(number).ok());
    thousandths.map(|number| number / 1000).context("give a quantity, such as 8Gi or 100G")
}
