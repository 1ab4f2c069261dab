//! The client for the management cluster.

use std::time::Duration;

use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::Builder,
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{ConfigExt, retry::RetryPolicy},
};
use tower::{BoxError, ServiceBuilder};

/// Each call takes a connection, and a thousand new clusters would otherwise open thousands.
const MAX_CONCURRENT_CALLS: usize = 32;
const KEEP_IDLE: Duration = Duration::from_secs(30);
/// A connection keeps the largest buffer that it has needed, and a list would make that 400 KiB.
const MAX_BUFFER: usize = 16 << 10;

/// kube's own, with bounds on its memory.
pub(crate) fn bounded(config: &Config) -> kube::Result<Client> {
    let mut connector = TimeoutConnector::new(config.rustls_https_connector()?);
    connector.set_connect_timeout(config.connect_timeout);
    let connections = Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(KEEP_IDLE)
        .http1_max_buf_size(MAX_BUFFER)
        .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .retry(RetryPolicy::server_retry())
        .concurrency_limit(MAX_CONCURRENT_CALLS)
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(connections);
    Ok(Client::new(service, &config.default_namespace))
}
