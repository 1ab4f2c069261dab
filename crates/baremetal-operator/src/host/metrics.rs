//! Counts the hosts at each scrape.

use std::{fmt, sync::Arc};

use hangar_crds::bare_metal_host::State;
use prometheus_client::{
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, gauge::ConstGauge},
};

use crate::host::registry::HostRegistry;

pub(super) struct Collector(pub(super) Arc<HostRegistry>);

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Collector")
    }
}

impl prometheus_client::collector::Collector for Collector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let help = "BareMetalHosts, by their state";
        let mut family = encoder.encode_descriptor("hosts", help, None, MetricType::Gauge)?;
        State::ALL.into_iter().try_for_each(|state| {
            ConstGauge::new(i64::try_from(self.0.count(state)).unwrap_or(i64::MAX))
                .encode(family.encode_family(&[("state", state.as_str())])?)
        })
    }
}
