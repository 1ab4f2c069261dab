//! Deploys the host controller while there is a Provisioning, and reports how that goes.
//!
//! ```text
//! Provisioning ─────────────┬─▶ Service ── its address ─▶ Secret ─▶ Deployment
//! the chart's PodTemplate ──┘
//! ```
//!
//! There is only one of each, so every pass reads them afresh, and watches merely start a pass.

mod cluster_operator;
mod credentials;
mod deploy;
mod manifests;
mod status;
mod watches;

use std::{collections::BTreeMap, time::Duration};

use hangar_controller_kit::{
    Context, ControllerMetrics, Process, explain, hub_platform, write_status,
};
use hangar_crds::{Provisioning, bare_metal_crds, provisioning};
use hangar_validation::bare_metal::{HubPlatform, validate_provisioning};
use jiff::Timestamp;
use kube::{Api, ResourceExt};
use tokio::time::{Instant, sleep, timeout};

use crate::provisioning::{status::State, watches::Watches};

/// The name of the Deployment, the Service and the Secret.
const NAME: &str = "host-controller";
/// The PodTemplate that the chart installs.
const TEMPLATE: &str = "hangar-host-controller";
const DEADLINE: Duration = Duration::from_secs(60);
/// Leaves time to report that it has passed.
const DEPLOY_DEADLINE: Duration = Duration::from_secs(45);
/// For what no watch reports: the hub's platform, the ClusterOperator, and the passing of time.
const RECHECK: Duration = Duration::from_secs(120);
/// Bounds the rate of writes while someone else keeps undoing them.
const REST: Duration = Duration::from_millis(100);

/// The operator's flags.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "baremetal-operator")]
pub struct Options {
    /// What the hub runs on, such as BareMetal, AWS or None. Without it, that is detected.
    #[arg(long, value_name = "PLATFORM")]
    hub_platform: Option<String>,
    /// The annotations of the host controller's Service, as a JSON object.
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = annotations)]
    service_annotations: BTreeMap<String, String>,
}

fn annotations(text: &str) -> serde_json::Result<BTreeMap<String, String>> {
    serde_json::from_str(text)
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{}", explain(.0))]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Pki(#[from] hangar_pki::Error),
    #[error("the PodTemplate {TEMPLATE} is missing or has no container: install the chart again")]
    NoTemplate,
    #[error(
        "the reconcile timed out, and will be retried: look for a slow admission webhook or API server"
    )]
    Deadline,
}

struct Operator {
    context: Context,
    options: Options,
    meter: ControllerMetrics,
}

/// Installs Metal3's CRDs, and runs until shutdown.
pub async fn run(process: &Process, options: Options) -> Result<(), hangar_controller_kit::Error> {
    let context = process.context();
    let operator =
        Operator { meter: context.meter::<Provisioning>("provisioning"), context, options };
    let controller = async {
        operator.context.shutdown.run_until_cancelled(operator.run()).await;
    };
    process.run_controller(bare_metal_crds(), controller).await
}

impl Operator {
    async fn run(&self) {
        let watches = Watches::start(&self.context.client).await;
        let mut retries = self.context.retries();
        loop {
            let started = Instant::now();
            let outcome = timeout(DEADLINE, self.reconcile()).await.unwrap_or(Err(Error::Deadline));
            self.meter.reconciled(outcome.is_ok(), started.elapsed());
            if let Err(error) = outcome {
                tracing::warn!(%error, "will retry");
                // No watch ends this, since reporting the error is itself a change.
                retries.pause().await;
                continue;
            }
            retries = self.context.retries();
            sleep(REST).await;
            let _changed_or_due = timeout(RECHECK, watches.changed()).await;
        }
    }

    async fn reconcile(&self) -> Result<(), Error> {
        let client = &self.context.client;
        let now = Timestamp::now();
        let api = Api::<Provisioning>::all(client.clone());
        let provisioning = api.get_opt(provisioning::NAME).await?;
        self.meter.set_objects(provisioning.iter().len());
        let provisioning = provisioning.filter(|it| it.metadata.deletion_timestamp.is_none());
        if let Some(paused) = provisioning.as_ref().filter(|it| is_paused(it)) {
            write_status(&api, paused, paused.status.as_ref(), &status::paused(paused, now))
                .await?;
            return Ok(());
        }

        let hub = hub_platform(client, self.options.hub_platform.as_deref()).await?;
        self.context.note_wanted(NAME, provisioning.is_some() && hub.is_supported());
        let converging = timeout(DEPLOY_DEADLINE, self.converge(provisioning.as_ref(), hub, now));
        let outcome = converging.await.unwrap_or(Err(Error::Deadline));
        let mut state = outcome.as_ref().map_or_else(State::from, State::clone);

        if let Some(provisioning) = &provisioning {
            state = state.or_overdue(provisioning, now);
            let status = status::report(provisioning, &state, self.ready_replicas().await?, now);
            write_status(&api, provisioning, provisioning.status.as_ref(), &status).await?;
        }
        cluster_operator::report(client, &state, now).await?;
        outcome.map(drop)
    }

    /// A mistake in the Provisioning leaves what is deployed as it is.
    async fn converge(
        &self,
        provisioning: Option<&Provisioning>,
        hub: HubPlatform,
        now: Timestamp,
    ) -> Result<State, Error> {
        match provisioning {
            _ if !hub.is_supported() => self.remove().await.map(|()| State::Unsupported(hub)),
            None => self.remove().await.map(|()| State::NoProvisioning),
            Some(provisioning) => match validate_provisioning(provisioning, &hub) {
                Ok(()) => self.deploy(provisioning, now).await,
                Err(problems) => Ok(State::Invalid(problems)),
            },
        }
    }
}

fn is_paused(provisioning: &Provisioning) -> bool {
    provisioning.annotations().contains_key(provisioning::PAUSED)
}
