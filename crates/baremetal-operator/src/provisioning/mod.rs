//! Deploys the host controller while there is a Provisioning, and reports how that goes.
//!
//! ```text
//! Provisioning ─────────────┬─▶ Service ── its address ─▶ Secret ─▶ Deployment
//! the chart's PodTemplate ──┘
//! ```
//!
//! There is only one of each, so every reconcile reads them afresh, and watches merely start one.

mod cluster_operator;
mod credentials;
mod deploy;
mod manifests;
mod reconciler;
mod status;

use std::collections::BTreeMap;

use hangar_controller_kit::{Context, Process, TimedOut, explain, hub_platform, write_status};
use hangar_crds::{Provisioning, bare_metal_crds, provisioning};
use hangar_validation::bare_metal::{HubPlatform, validate_provisioning};
use jiff::Timestamp;
use kube::{Api, ResourceExt};
use tokio::sync::Mutex;

use crate::provisioning::status::State;

/// The name of the Deployment, the Service and the Secret.
const NAME: &str = "host-controller";
/// The PodTemplate that the chart installs.
const TEMPLATE: &str = "hangar-host-controller";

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
}

struct Operator {
    context: Context,
    options: Options,
    /// Both reconcilers write the same objects, so they take turns.
    reconciling: Mutex<()>,
}

/// Installs Metal3's CRDs, and runs until shutdown.
pub async fn run(process: &Process, options: Options) -> Result<(), hangar_controller_kit::Error> {
    let operator = Operator { context: process.context(), options, reconciling: Mutex::default() };
    process.run_controller(bare_metal_crds(), reconciler::run(operator)).await
}

impl Operator {
    /// Deploys or removes the host controller, and reports the outcome.
    async fn reconcile(&self) -> Result<(), Error> {
        let _guard = self.reconciling.lock().await;
        let now = Timestamp::now();
        let provisioning = self.read_provisioning().await?;
        if let Some(paused) = provisioning.as_ref().filter(|it| is_paused(it)) {
            let status = status::paused(paused, now);
            write_status(&self.provisionings(), paused, paused.status.as_ref(), &status).await?;
            return Ok(());
        }

        let hub = hub_platform(&self.context.client, self.options.hub_platform.as_deref()).await?;
        self.context.note_wanted(NAME, provisioning.is_some() && hub.is_supported());
        let outcome = self.converge(provisioning.as_ref(), hub, now).await;
        let state = outcome.as_ref().map_or_else(State::from, State::clone);
        self.report(provisioning.as_ref(), state, now).await?;
        outcome.map(drop)
    }

    async fn report_timeout(&self) -> Result<(), Error> {
        let provisioning = self.read_provisioning().await?;
        if provisioning.as_ref().is_some_and(is_paused) {
            return Ok(());
        }
        let state = State::Failed(TimedOut.to_string());
        self.report(provisioning.as_ref(), state, Timestamp::now()).await
    }

    /// A Provisioning that is being deleted counts as gone.
    async fn read_provisioning(&self) -> Result<Option<Provisioning>, Error> {
        let provisioning = self.provisionings().get_opt(provisioning::NAME).await?;
        Ok(provisioning.filter(|it| it.metadata.deletion_timestamp.is_none()))
    }

    /// Writes `state` to the Provisioning, if there is one, and to the ClusterOperator.
    async fn report(
        &self,
        provisioning: Option<&Provisioning>,
        mut state: State,
        now: Timestamp,
    ) -> Result<(), Error> {
        if let Some(provisioning) = provisioning {
            state = state.or_overdue(provisioning, now);
            let status = status::report(provisioning, &state, self.ready_replicas().await?, now);
            let old = provisioning.status.as_ref();
            write_status(&self.provisionings(), provisioning, old, &status).await?;
        }
        Ok(cluster_operator::report(&self.context.client, &state, now).await?)
    }

    fn provisionings(&self) -> Api<Provisioning> {
        Api::all(self.context.client.clone())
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
