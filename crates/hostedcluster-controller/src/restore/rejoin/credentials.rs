//! Replaces the CAs and tokens that a backup from before a rotation has brought back.

use futures::{TryStreamExt, future::ready};
use hangar_blueprint::{
    add_ons::NAMESPACE,
    maintenance::{Rejoin, RootCa},
    record::Record,
};
use hangar_controller_kit::{delete, paged};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, api::ListParams};

use super::{Awaited, Pass};
use crate::{
    Error,
    rotation::{EXTENSION_AUTHENTICATION, ROOT_CA, publishes, sign_tokens_again},
};

impl Pass<'_> {
    pub(super) async fn await_root_ca(
        &self,
        record: &Record,
        rejoin: &mut Rejoin,
        now: Timestamp,
    ) -> Result<Awaited, Error> {
        if rejoin.root_ca != RootCa::Outdated {
            return Ok(None);
        }
        let client = self.guest.client();
        let trusted = record.trusted(|all| &all.serving);
        let copies = ListParams::default().fields(&format!("metadata.name={ROOT_CA}"));
        let mut outdated = paged(Api::<ConfigMap>::all(client.clone()), copies)
            .try_filter(|copy| ready(!publishes(copy, &trusted)));
        if let Some(copy) = outdated.try_next().await? {
            let namespace = copy.namespace().unwrap_or_default();
            return Ok(Some(format!(
                "waiting for kube-controller-manager to update {namespace}/{ROOT_CA}"
            )));
        }
        // The API server only adds to it, and writes it afresh if it is missing.
        delete(&Api::<ConfigMap>::namespaced(client, NAMESPACE), EXTENSION_AUTHENTICATION).await?;
        rejoin.root_ca = RootCa::UpdatedAt(now);
        Ok(None)
    }

    pub(super) async fn sign_tokens_again(&self, rejoin: &mut Rejoin) -> Result<Awaited, Error> {
        let Some(pass) = &rejoin.resigning else { return Ok(None) };
        let pass = sign_tokens_again(&self.guest.client(), pass).await?;
        rejoin.resigning = (!pass.is_done).then_some(pass);
        Ok(rejoin.resigning.as_ref().map(|_| "signing the tokens in Secrets again".into()))
    }
}
