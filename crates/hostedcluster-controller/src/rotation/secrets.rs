//! Going through a cluster's Secrets, to have them encrypted or signed with a new key.

use futures::future::try_join_all;
use hangar_blueprint::{inputs::Subject, maintenance::Pass, record::Stage};
use hangar_controller_kit::explain;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PartialObjectMeta, Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{GuestStage, Step};
use crate::Error;

/// Few enough for one reconcile, also behind a slow admission webhook.
const PAGE_SIZE: u32 = 100;
const CONCURRENCY: usize = 10;
const GONE: u16 = 410;

impl GuestStage<'_> {
    pub(super) async fn pass_through_secrets(&self) -> Result<Option<Step>, Error> {
        let client = &self.guest.client();
        let mut rotation = self.rotation.clone();
        let request = &self.rotation.request;
        let stage = self.rotation.stage;
        if request.has(Subject::EncryptionKey)
            && (Stage::Reissuing..Stage::Dropping).contains(&stage)
            && !rotation.rewriting.is_done
        {
            // The API server stores even an unchanged object again if another key encrypted it.
            let all = ListParams::default();
            let nothing = json!({});
            rotation.rewriting = next_page(client, &rotation.rewriting, all, &nothing).await?;
        } else if request.has(Subject::ServiceAccountKey)
            && stage == Stage::Switching
            && !rotation.resigning.is_done
        {
            // This waits until now, since copies of the old tokens stop working at once.
            rotation.resigning = sign_tokens_again(client, &rotation.resigning).await?;
        } else {
            return Ok(None);
        }
        let mut record = self.record.clone();
        record.rotations.current = Some(rotation);
        Ok(Some(Step::Record(record.into())))
    }
}

/// Takes the token out of one page of service account Secrets. The controller manager fills the gap.
pub(crate) async fn sign_tokens_again(client: &Client, pass: &Pass) -> Result<Pass, Error> {
    let tokens = ListParams::default().fields("type=kubernetes.io/service-account-token");
    next_page(client, pass, tokens, &json!({ "data": { "token": null } })).await
}

async fn next_page(
    client: &Client,
    pass: &Pass,
    which: ListParams,
    patch: &Value,
) -> Result<Pass, Error> {
    let page = ListParams { continue_token: pass.next_page.clone(), ..which.limit(PAGE_SIZE) };
    let page = match Api::<Secret>::all(client.clone()).list_metadata(&page).await {
        Err(kube::Error::Api(status)) if status.code == GONE => {
            // The list is too old. It goes on from the same name, in a newer one.
            let next_page = status.metadata.as_ref().and_then(|list| list.continue_.clone());
            return Ok(Pass { next_page, ..pass.clone() });
        }
        page => page?,
    };
    for secrets in page.items.chunks(CONCURRENCY) {
        let patching: Vec<_> =
            secrets.iter().map(|secret| patch_one(client, secret, patch)).collect();
        try_join_all(patching).await?;
    }
    let next_page = page.metadata.continue_.filter(|token| !token.is_empty());
    let count = pass.count.saturating_add(page.items.len());
    Ok(Pass { count, is_done: next_page.is_none(), next_page })
}

async fn patch_one(
    client: &Client,
    secret: &PartialObjectMeta<Secret>,
    patch: &Value,
) -> Result<(), Error> {
    let namespace = secret.namespace().unwrap_or_default();
    let name = secret.name_any();
    let api = Api::<Secret>::namespaced(client.clone(), &namespace);
    let patched = api.patch_metadata(&name, &PatchParams::default(), &Patch::Merge(patch)).await;
    match patched {
        // The answer is "not found" also for one that has outlived its namespace.
        Err(error) if api.get_metadata_opt(&name).await?.is_some() => Err(Error::Unfinished(
            format!("cannot rewrite the Secret {namespace}/{name}: {}", explain(&error)),
        )),
        _ => Ok(()),
    }
}
