//! Reads the server's counts at each scrape.

use std::{fmt, sync::Arc};

use prometheus_client::{
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
};

use crate::passthrough::Server;

pub(crate) struct Collector(pub(crate) Arc<Server>);

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Collector")
    }
}

impl prometheus_client::collector::Collector for Collector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Self(server) = self;
        for (name, help, value) in [
            ("router_routes", "Server names that lead somewhere", server.table.routes()),
            ("router_connections", "Open connections", server.table.connections()),
        ] {
            let metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)).encode(metric)?;
        }
        let help = "Connections closed before they reached a cluster";
        let mut family =
            encoder.encode_descriptor("router_refusals", help, None, MetricType::Counter)?;
        server.refusals().try_for_each(|(reason, count)| {
            ConstCounter::new(count)
                .encode(family.encode_family(&[("reason", format!("{reason:?}"))])?)
        })
    }
}
