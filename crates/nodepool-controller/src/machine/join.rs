//! Takes the steps of [`plan::join`]: user data, a bootstrap token and an instance.

use hangar_blueprint::{
    machine_config::MachineConfig,
    user_data::{BootstrapToken, Joining},
};
use hangar_cloud::Creation;
use hangar_controller_kit::{
    Context, delete,
    guest::{Guest, with_deadline},
};
use hangar_crds::{Machine, NodePool};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;

use super::{
    node::name_node,
    observe::Observed,
    plan::{self, JoinStep},
};
use crate::{
    Error,
    cluster::{PublishedCluster, read_pool_config},
    guest::GuestWatches,
    machine_api::MachineApi,
};

/// A token is renewed in steps of this many seconds while its machine has not joined, and lasts
/// for at most three of them. If Hangar stops, it lapses.
const TOKEN_RENEWAL_SECONDS: i64 = 5 * 60;

/// What a machine boots from. It is stored, so that a repeated step sends the same.
pub(super) struct BootData {
    user_data: String,
    token: BootstrapToken,
}

impl BootData {
    pub(super) fn from_secret(secret: Secret) -> Option<Self> {
        let mut data = secret.data?;
        let mut text = |key| String::from_utf8(data.remove(key)?.0).ok();
        Some(Self {
            user_data: text("userdata")?,
            token: BootstrapToken::from_text(&text("token")?)?,
        })
    }

    fn to_secret(&self, machine: &Machine) -> Secret {
        let metadata = ObjectMeta {
            name: Some(machine.user_data_secret()),
            labels: Some(machine.spec.cluster.labels()),
            // For a Machine that goes without its finalizer.
            owner_references: machine.owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        };
        let data =
            [("userdata".into(), self.user_data.clone()), ("token".into(), self.token.to_text())];
        Secret { metadata, string_data: Some(data.into()), ..Secret::default() }
    }
}

fn tokens(guest: &Guest<GuestWatches>) -> Api<Secret> {
    Api::namespaced(guest.client(), BootstrapToken::NAMESPACE)
}

pub(super) fn boot_secrets(context: &Context, machine: &Machine) -> Api<Secret> {
    context.api(&machine.spec.cluster.control_plane_namespace())
}

/// Takes steps until none is left or one has to wait, and returns what that waits for.
pub(super) async fn apply(
    context: &Context,
    machines: &MachineApi<'_>,
    machine: &mut Machine,
    observed: &Observed,
) -> Result<Option<String>, Error> {
    let Observed { published, guest, account, pool, now, .. } = observed;
    let instances = &account.instance_cache;
    let mut generated = None;
    let mut provider_id = None;
    let mut last = None;
    while let Some(step) = plan::join(machine, observed.join, last) {
        let boot = generated.as_ref().or(observed.boot_data.as_ref());
        match (step, boot, pool) {
            (JoinStep::ReserveHost, ..) => {
                if let Some(name) = instances.cloud().reserve(machine).await? {
                    name_node(machines, guest, machine, &name).await?;
                }
            }
            (JoinStep::StoreBootData, _, Some(pool)) => {
                generated = Some(store_boot_data(context, machine, pool, published).await?);
            }
            (JoinStep::ApplyToken, Some(boot), _) => {
                apply_token(guest, machine, &boot.token, *now).await?
            }
            (JoinStep::CreateInstance, Some(boot), _) => {
                match instances.create(machine, &boot.user_data, *now).await? {
                    Creation::Finished { provider_id: id } => provider_id = Some(id),
                    Creation::WaitingFor { what, provider_state } => {
                        if provider_state != machine.spec.provider_state {
                            machines.record(machine, json!({ "memo": provider_state })).await?;
                        }
                        return Ok(Some(what));
                    }
                }
            }
            // The plan gives none of these without its input.
            (JoinStep::StoreBootData | JoinStep::ApplyToken | JoinStep::CreateInstance, ..) => {
                break;
            }
            (JoinStep::RecordProviderId, ..) => {
                machines.record(machine, json!({ "providerID": provider_id })).await?
            }
            (JoinStep::RecordRegistered, ..) => {
                machines.record(machine, json!({ "registered": true })).await?
            }
            (JoinStep::RevokeToken, ..) => revoke_token(guest, machine).await?,
            (JoinStep::DetachBootData, ..) => {
                // The Node must get its certificates and labels whether or not the cloud answers.
                if let Err(error) = instances.cloud().joined(machine).await {
                    tracing::warn!(%error, "cannot yet remove what the machine booted from");
                    return Ok(Some("its boot data to be removed".into()));
                }
            }
            (JoinStep::DeleteBootData, ..) => delete_boot_data(context, machine).await?,
        }
        last = Some(step);
    }
    Ok(None)
}

async fn store_boot_data(
    context: &Context,
    machine: &Machine,
    pool: &NodePool,
    published: &PublishedCluster,
) -> Result<BootData, Error> {
    let token = BootstrapToken::generate(machine)?;
    let PublishedCluster { network, access, .. } = published;
    let config = &MachineConfig::read(pool, &read_pool_config(context, pool).await?)?;
    let user_data = Joining { machine, config, network, access }.user_data(&token)?;
    let boot = BootData { user_data, token };
    boot_secrets(context, machine).create(&PostParams::default(), &boot.to_secret(machine)).await?;
    Ok(boot)
}

async fn apply_token(
    guest: &Guest<GuestWatches>,
    machine: &Machine,
    token: &BootstrapToken,
    now: Timestamp,
) -> Result<(), Error> {
    let expiry = (now.as_second() / TOKEN_RENEWAL_SECONDS + 3) * TOKEN_RENEWAL_SECONDS;
    let secret = token.to_secret(machine, Timestamp::from_second(expiry).unwrap_or(now));
    let params = PatchParams::apply("hangar").force();
    with_deadline(tokens(guest).patch(&secret.name_any(), &params, &Patch::Apply(&secret)))
        .await??;
    Ok(())
}

pub(super) async fn revoke_token(
    guest: &Guest<GuestWatches>,
    machine: &Machine,
) -> Result<(), Error> {
    with_deadline(delete(&tokens(guest), &BootstrapToken::secret_name(machine))).await??;
    Ok(())
}

pub(super) async fn delete_boot_data(context: &Context, machine: &Machine) -> kube::Result<()> {
    delete(&boot_secrets(context, machine), &machine.user_data_secret()).await.map(drop)
}
