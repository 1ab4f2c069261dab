//! The webhooks that check manifests, and the feature API.
//!
//! A write is refused for what it newly makes wrong in a cluster, a pool or one of Metal3's kinds.
//! The controllers repeat the checks and report them in status, so the webhooks fail open.

mod bare_metal;
mod feature_api;
mod hosting;
mod keys;
mod rotator;
mod tls;
mod warnings;
mod webhook;

use std::{io, net::IpAddr};

use hangar_validation::CATALOG;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{bare_metal::Validator, rotator::CertRotator, tls::TlsListener};

/// The flags of the admission role.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "admission")]
pub struct Options {
    /// A name or address by which the API server calls the webhook. May be repeated.
    #[arg(long = "webhook-host", value_name = "HOST", required = true)]
    pub webhook_hosts: Vec<String>,
    /// The ValidatingWebhookConfiguration whose caBundle is kept current.
    #[arg(long, value_name = "NAME", default_value = "hangar-admission")]
    pub webhook_configuration: String,
    /// The Secret, in this pod's namespace, where replicas share the webhook's certificate.
    #[arg(long, value_name = "NAME", default_value = "hangar-admission-tls")]
    pub certificate_secret: String,
    /// The address to serve on. Without one, all of them.
    #[arg(long, value_name = "ADDRESS")]
    pub bind_address: Option<IpAddr>,
    /// The webhook's HTTPS port.
    #[arg(long, value_name = "PORT", default_value_t = 9443)]
    pub webhook_port: u16,
    /// The feature API's HTTP port.
    #[arg(long, value_name = "PORT", default_value_t = 8090)]
    pub feature_api_port: u16,
    /// What the hub runs on, such as BareMetal, AWS or None. Without it, that is detected.
    #[arg(long, value_name = "PLATFORM")]
    pub hub_platform: Option<String>,
}

/// The webhook or the feature API could not listen on its port, or stopped serving.
#[derive(Debug, thiserror::Error)]
#[error("cannot serve on port {port}: {source}")]
pub struct Error {
    port: u16,
    source: io::Error,
}

/// Serves until `shutdown`, then finishes the requests in flight. Calls `ready` once the webhook
/// has a certificate; while Kubernetes cannot be reached, it keeps trying for one.
pub async fn run(
    client: kube::Client,
    options: Options,
    ready: impl FnOnce() + Send,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let Options { bind_address, webhook_port, feature_api_port, .. } = options;
    let webhook_socket = bind(bind_address, webhook_port).await?;
    let feature_socket = bind(bind_address, feature_api_port).await?;
    let validator =
        Validator { client: client.clone(), hub_platform: options.hub_platform.clone() };
    let (rotator, mut certificate) = CertRotator::new(client, options);
    let stopped = || shutdown.clone().cancelled_owned();

    let webhook = axum::serve(
        TlsListener::new(webhook_socket, certificate.clone()),
        webhook::routes(validator),
    )
    .with_graceful_shutdown(stopped());
    let features = axum::serve(feature_socket, feature_api::routes(&CATALOG))
        .with_graceful_shutdown(stopped());
    let announce = async {
        if certificate.changed().await.is_ok() {
            tracing::info!(webhook_port, feature_api_port, "serving");
            ready();
        }
    };
    let background = shutdown.run_until_cancelled(futures::future::join(rotator.run(), announce));

    let (webhook, features, _) = tokio::join!(webhook, features, background);
    webhook.map_err(|source| Error { port: webhook_port, source })?;
    features.map_err(|source| Error { port: feature_api_port, source })
}

async fn bind(address: Option<IpAddr>, port: u16) -> Result<TcpListener, Error> {
    hangar_controller_kit::listen(address, port).await.map_err(|source| Error { port, source })
}
