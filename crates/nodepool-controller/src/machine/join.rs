//! A machine's way in: user data, a bootstrap token and an instance, each recorded before the next.

use hangar_blueprint::user_data::{BootstrapToken, Joining};
use hangar_cloud::{Creation, InstanceCache};
use hangar_controller_kit::delete;
use hangar_controller_kit::guest::{Guest, with_deadline};
use hangar_crds::Machine;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::MachineReconciler;
use crate::{Error, cluster::PublishedCluster, guest::GuestWatches};

/// A token is renewed in steps of this many seconds while its machine has not joined, and lasts
/// for at most three of them. If Hangar stops, it lapses.
const TOKEN_RENEWAL_SECONDS: i64 = 5 * 60;

/// What a machine boots from. It is stored, so that a repeated step sends the same.
struct BootData {
    user_data: String,
    token: BootstrapToken,
}

impl BootData {
    fn from_secret(secret: Secret) -> Option<Self> {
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

impl MachineReconciler {
    /// For a machine that has no Node yet: keeps its token valid, and sees that it has an instance.
    /// Names what its cloud is still doing.
    pub(super) async fn launch(
        &self,
        machine: &mut Machine,
        published: &PublishedCluster,
        guest: &Guest<GuestWatches>,
        instance_cache: &InstanceCache,
        now: Timestamp,
    ) -> Result<Option<String>, Error> {
        let Some(boot) = self.boot_data(machine, published, guest, instance_cache).await? else {
            return Ok(None);
        };
        let expires = Timestamp::from_second(
            (now.as_second() / TOKEN_RENEWAL_SECONDS + 3) * TOKEN_RENEWAL_SECONDS,
        )
        .unwrap_or(now);
        let token = boot.token.to_secret(machine, expires);
        let params = PatchParams::apply("hangar").force();
        with_deadline(tokens(guest).patch(&token.name_any(), &params, &Patch::Apply(&token)))
            .await??;
        self.create(machine, &boot, instance_cache, now).await
    }

    async fn create(
        &self,
        machine: &mut Machine,
        boot: &BootData,
        instance_cache: &InstanceCache,
        now: Timestamp,
    ) -> Result<Option<String>, Error> {
        if machine.spec.provider_id.is_some() {
            return Ok(None);
        }
        match instance_cache.create(machine, &boot.user_data, now).await? {
            Creation::Finished { provider_id } => {
                self.record(machine, json!({ "providerID": provider_id })).await?;
                Ok(None)
            }
            Creation::WaitingFor { what, provider_state } => {
                if provider_state != machine.spec.provider_state {
                    self.record(machine, json!({ "memo": provider_state })).await?;
                }
                Ok(Some(what))
            }
        }
    }

    async fn boot_data(
        &self,
        machine: &mut Machine,
        published: &PublishedCluster,
        guest: &Guest<GuestWatches>,
        instance_cache: &InstanceCache,
    ) -> Result<Option<BootData>, Error> {
        let secrets = self.secrets(machine);
        if let Some(stored) = secrets.get_opt(&machine.user_data_secret()).await? {
            return Ok(BootData::from_secret(stored));
        }
        // A new token would only displace the one that an existing instance holds.
        let (None, Some(pool)) = (&machine.spec.provider_id, self.pool(machine)) else {
            return Ok(None);
        };
        if let Some(name) = instance_cache.cloud().reserve(machine).await? {
            self.name_node(machine, &name, guest).await?;
        }
        let token = BootstrapToken::generate(machine)?;
        let PublishedCluster { network, access, .. } = published;
        let config = &self.0.machine_config(&pool).await??;
        let user_data = Joining { machine, config, network, access }.user_data(&token)?;
        let boot = BootData { user_data, token };
        secrets.create(&PostParams::default(), &boot.to_secret(machine)).await?;
        Ok(Some(boot))
    }

    /// For a machine whose Node has registered: takes away what it needed to get in.
    pub(super) async fn complete_join(
        &self,
        machine: &mut Machine,
        guest: &Guest<GuestWatches>,
        instance_cache: &InstanceCache,
        now: Timestamp,
    ) -> Result<Option<String>, Error> {
        // The stored user data goes last, so while it is there, there is more to do.
        let stored = self
            .0
            .watches
            .secrets
            .get(&machine.namespace().unwrap_or_default(), &machine.user_data_secret());
        if machine.spec.registered && stored.is_none() {
            return Ok(None);
        }
        if machine.spec.provider_id.is_none()
            && let Some(boot) = self
                .secrets(machine)
                .get_opt(&machine.user_data_secret())
                .await?
                .and_then(BootData::from_secret)
            && let Some(what) = self.create(machine, &boot, instance_cache, now).await?
        {
            // A Node can register before its cloud has confirmed the instance to us.
            return Ok(Some(what));
        }
        self.record(machine, json!({ "registered": true })).await?;
        self.revoke_token(machine, guest).await?;
        // The Node must get its certificates and labels whether or not the cloud answers.
        if let Err(error) = instance_cache.cloud().joined(machine).await {
            tracing::warn!(%error, "cannot yet remove what the machine booted from");
            return Ok(Some("its boot data to be removed".into()));
        }
        self.delete_boot_data(machine).await.map(|()| None)
    }

    pub(super) async fn revoke_token(
        &self,
        machine: &Machine,
        guest: &Guest<GuestWatches>,
    ) -> Result<(), Error> {
        with_deadline(delete(&tokens(guest), &BootstrapToken::secret_name(machine))).await??;
        Ok(())
    }

    pub(super) async fn delete_boot_data(&self, machine: &Machine) -> Result<(), Error> {
        delete(&self.secrets(machine), &machine.user_data_secret()).await?;
        Ok(())
    }

    pub(super) async fn record(&self, machine: &mut Machine, spec: Value) -> kube::Result<()> {
        let patch = Patch::Merge(json!({ "spec": spec }));
        *machine =
            self.api(machine).patch(&machine.name_any(), &PatchParams::default(), &patch).await?;
        Ok(())
    }

    fn secrets(&self, machine: &Machine) -> Api<Secret> {
        self.0.context.api(&machine.spec.cluster.control_plane_namespace())
    }
}
