//! Keeps the Secret, the served certificate and the API server's caBundle in step.
//!
//! Replicas need no leader. Each write names the version that it read, so one of them wins, and
//! the others are woken by that write and adopt it.
//!
//! This is a plain loop over two watchers, and not a `Controller`, which reconciles only objects
//! that exist. At first neither the Secret nor the webhook configuration does.

use std::{fmt::Debug, pin::pin, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{FutureExt, Stream, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::ValidatingWebhookConfiguration, core::v1::Secret},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    Options,
    keys::Keys,
    tls::{self, Certificate},
};

const FIELD_MANAGER: &str = "hangar-admission";
const SYNC_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(5);
const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_max_delay(MAX_RETRY_INTERVAL).without_max_times();
/// Renewal falls due months before expiry, so it need not be punctual.
const RENEWAL_CHECK_INTERVAL: Duration = Duration::from_secs(60 * 60);
/// Bounds the rate of writes while someone else keeps undoing them.
const MIN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Kubernetes(#[from] kube::Error),
    #[error("Kubernetes did not answer in time")]
    Timeout,
    #[error(transparent)]
    Pki(#[from] hangar_pki::Error),
    #[error("cannot encode the keys: {0}")]
    Encode(#[from] serde_json::Error),
    #[error(transparent)]
    Tls(#[from] tls::Error),
}

pub(crate) struct CertRotator {
    secrets: Api<Secret>,
    configurations: Api<ValidatingWebhookConfiguration>,
    options: Options,
    certificate: watch::Sender<Certificate>,
}

impl CertRotator {
    pub(crate) fn new(client: Client, options: Options) -> (Self, watch::Receiver<Certificate>) {
        let (certificate, served) = watch::channel(None);
        let secrets = Api::default_namespaced(client.clone());
        (Self { secrets, configurations: Api::all(client), options, certificate }, served)
    }

    pub(crate) async fn run(self) {
        let mut changes = pin!(stream::select(
            changes(&self.secrets, &self.options.certificate_secret),
            changes(&self.configurations, &self.options.webhook_configuration),
        ));
        let mut retries = RETRIES.build();
        loop {
            let outcome = timeout(SYNC_TIMEOUT, self.reconcile()).await;
            let next_check = match outcome.unwrap_or(Err(Error::Timeout)) {
                Ok(()) => {
                    retries = RETRIES.build();
                    RENEWAL_CHECK_INTERVAL
                }
                // Another replica wrote first.
                Err(Error::Kubernetes(kube::Error::Api(status))) if status.code == 409 => {
                    MIN_INTERVAL
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot keep the webhook's certificate; retrying");
                    retries.next().unwrap_or(MAX_RETRY_INTERVAL)
                }
            };
            sleep(MIN_INTERVAL).await;
            let _changed_or_due = timeout(next_check, changes.next()).await;
            // One pass answers every change so far.
            while changes.next().now_or_never().flatten().is_some() {}
        }
    }

    async fn reconcile(&self) -> Result<(), Error> {
        let keys = self.shared_keys().await?;
        self.certificate.send_replace(Some(tls::acceptor(&keys.serving)?));
        self.publish(keys.ca.certificate()).await
    }

    async fn shared_keys(&self) -> Result<Keys, Error> {
        let name = &self.options.certificate_secret;
        let mut secret = self.secrets.get_opt(name).await?.unwrap_or_default();
        let stored = Keys::stored_in(&secret);
        let keys = Keys::ensure(stored.as_ref(), &self.options.webhook_hosts, Timestamp::now())?;
        if stored.as_ref() == Some(&keys) {
            return Ok(keys);
        }

        secret.metadata.name = Some(name.clone());
        secret.data = Some(keys.to_secret_data()?);
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
        match secret.resource_version() {
            Some(_) => self.secrets.replace(name, &params, &secret).await?,
            None => self.secrets.create(&params, &secret).await?,
        };
        tracing::info!(secret = name, "issued the webhook's certificate");
        Ok(keys)
    }

    async fn publish(&self, ca: &str) -> Result<(), Error> {
        let name = &self.options.webhook_configuration;
        // Helm makes the configuration after the Deployment. Its arrival wakes us.
        let Some(configuration) = self.configurations.get_opt(name).await? else { return Ok(()) };
        let bundle = ByteString(ca.into());
        let outdated: Vec<_> = (configuration.webhooks.iter().flatten())
            .filter(|webhook| webhook.client_config.ca_bundle.as_ref() != Some(&bundle))
            .map(|webhook| json!({ "name": webhook.name, "clientConfig": { "caBundle": bundle } }))
            .collect();
        if outdated.is_empty() {
            return Ok(());
        }

        let metadata = json!({ "resourceVersion": configuration.resource_version() });
        let patch = Patch::Strategic(json!({ "metadata": metadata, "webhooks": outdated }));
        self.configurations.patch(name, &PatchParams::apply(FIELD_MANAGER), &patch).await?;
        tracing::info!(configuration = name, "wrote the webhook's caBundle");
        Ok(())
    }
}

/// Yields when the object of this name may have changed. RBAC can limit such a watch to that name.
fn changes<K>(api: &Api<K>, name: &str) -> impl Stream<Item = ()> + use<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let only_this = watcher::Config::default().fields(&format!("metadata.name={name}"));
    watcher(api.clone(), only_this).default_backoff().map(|event| {
        if let Err(error) = event {
            tracing::warn!(%error, "a watch failed; retrying");
        }
    })
}
