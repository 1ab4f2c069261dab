//! Replacing a cluster's CAs and keys, in stages.
//!
//! Each stage is compatible with the one before and the one after, so pods and nodes may adopt it
//! in any order. The controller moves on only once all of them have.

#[cfg(test)]
mod tests;

use hangar_pki::{CertificateAuthority, PrivateKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Authorities, Record};
use crate::{
    Error,
    inputs::{Request, Subject},
    keyring::{EncryptionKey, Keyring},
    maintenance::Pass,
    validated::ValidatedCluster,
};

/// What is kept from one rotation to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rotations {
    /// The last request that was begun, whether or not it is complete.
    pub last_request: Option<Request>,
    /// The requests before that. Reverting a GitOps repository to one of them starts no rotation.
    pub earlier_requests: Vec<Request>,
    /// The rotation in progress, if there is one.
    pub current: Option<Rotation>,
    /// Whether the CAs have ever been rotated. Until then, pods carry no trace of rotation, so that
    /// upgrading Hangar restarts none.
    pub(crate) has_new_authorities: bool,
    /// A digest of the CA bundle that the cluster was last seen to give to its pods.
    pub pods_trust: Option<String>,
}

/// A rotation in progress.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    /// What it replaces.
    pub request: Request,
    /// How far it has come.
    pub stage: Stage,
    /// When the stage began.
    pub since: Timestamp,
    /// The CAs that are trusted but do not sign: the new ones in [`Stage::Trusting`], and the old
    /// ones from then on.
    pub other_authorities: Option<Authorities>,
    /// Likewise, the public half of the token key that does not sign.
    other_token_key: Option<String>,
    next_token_key: Option<PrivateKey>,
    next_encryption_key: Option<EncryptionKey>,
    /// The pass that stores every Secret again, under the key that now encrypts.
    pub rewriting: Pass,
    /// The pass that has the tokens in Secrets signed again.
    pub resigning: Pass,
}

/// The stages of a rotation, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// The new CAs and keys are accepted beside the old ones, which still sign and encrypt.
    Trusting,
    /// The new ones sign and encrypt. The API keeps its certificate, for clients that trust only
    /// the old CA.
    Reissuing,
    /// Old and new credentials both work, until the user asks to complete the rotation.
    Prepared,
    /// The API serves a certificate from the new CA.
    Switching,
    /// The old CAs and keys are no longer accepted.
    Dropping,
}

impl Stage {
    /// The stage's name, as users see it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Trusting => "Trusting",
            Self::Reissuing => "Reissuing",
            Self::Prepared => "Prepared",
            Self::Switching => "Switching",
            Self::Dropping => "Dropping",
        }
    }

    fn next(self) -> Option<Self> {
        match self {
            Self::Trusting => Some(Self::Reissuing),
            Self::Reissuing => Some(Self::Prepared),
            Self::Prepared => Some(Self::Switching),
            Self::Switching => Some(Self::Dropping),
            Self::Dropping => None,
        }
    }
}

impl Rotations {
    /// A request that is already on a new cluster counts as done, since all its keys are new.
    pub(super) fn new(validated: &ValidatedCluster) -> Self {
        Self { last_request: validated.inputs.operations.rotation.clone(), ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Secrets are rewritten all over again if the spec brings yet another key meanwhile.
    pub(super) fn advanced(&self, before: &Keyring, after: &Keyring) -> Self {
        let mut rotations = self.clone();
        if before.keys().next() != after.keys().next()
            && let Some(current) = &mut rotations.current
        {
            current.rewriting = Pass::default();
        }
        rotations
    }
}

impl Record {
    /// The CA bundle for one purpose, in PEM, with the newest CA first.
    pub fn trusted(&self, purpose: fn(&Authorities) -> &CertificateAuthority) -> String {
        let own = purpose(&self.authorities).certificate();
        match self.other_authorities() {
            Some((Stage::Trusting, new)) => [purpose(new).certificate(), own].concat(),
            Some((Stage::Dropping, _)) | None => own.into(),
            Some((_, old)) => [own, purpose(old).certificate()].concat(),
        }
    }

    /// The CAs that sign [`Record::leaves`] in the current stage.
    pub fn issuers(&self) -> Authorities {
        let serving = match self.other_authorities() {
            Some((Stage::Reissuing | Stage::Prepared, old)) => &old.serving,
            _ => &self.authorities.serving,
        };
        Authorities { serving: serving.clone(), ..self.authorities.clone() }
    }

    fn other_authorities(&self) -> Option<(Stage, &Authorities)> {
        let rotation = self.rotations.current.as_ref()?;
        Some((rotation.stage, rotation.other_authorities.as_ref()?))
    }

    /// The public keys that verify tokens, in PEM.
    pub(crate) fn verifying_keys(&self) -> String {
        let keys = self.token_keys.verifying();
        let other = self.rotations.current.as_ref().and_then(|r| r.other_token_key.as_deref());
        [&*keys, other.filter(|other| !keys.contains(other)).unwrap_or_default()].concat()
    }

    /// This record, with a rotation begun. A key that the spec names is not replaced: that is up to
    /// its owner.
    pub fn rotating(
        &self,
        request: &Request,
        validated: &ValidatedCluster,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let inputs = &validated.inputs;
        let mut record = self.clone();
        let authorities = request.has(Subject::Authorities).then(|| Authorities::generate(now));
        let next_token_key = (request.has(Subject::ServiceAccountKey)
            && inputs.service_account_key.is_none())
        .then(PrivateKey::generate)
        .transpose()?;
        let next_encryption_key = (request.has(Subject::EncryptionKey)
            && inputs.encryption_key.is_none())
        .then(EncryptionKey::generate)
        .transpose()?;
        if let Some(key) = &next_encryption_key {
            record.keyring.admit(key);
        }
        record.rotations.has_new_authorities |= authorities.is_some();
        let last = record.rotations.last_request.replace(request.clone());
        record.rotations.earlier_requests.extend(last);
        record.rotations.current = Some(Rotation {
            request: request.clone(),
            stage: Stage::Trusting,
            since: now,
            other_authorities: authorities.transpose()?,
            other_token_key: next_token_key.as_ref().map(PrivateKey::public_pem).transpose()?,
            next_token_key,
            next_encryption_key,
            rewriting: Pass::default(),
            resigning: Pass::default(),
        });
        Ok(record)
    }

    /// This record, in the next stage. Everything must have adopted the current one. The leaves
    /// follow when the record is next [advanced](Self::advanced).
    pub fn in_next_stage(&self, now: Timestamp) -> Self {
        let mut record = self.clone();
        let Some(mut rotation) = record.rotations.current.take() else { return record };
        let Some(stage) = rotation.stage.next() else { return record };
        rotation.stage = stage;
        rotation.since = now;
        match stage {
            Stage::Reissuing => record.activate_new_keys(&mut rotation),
            Stage::Dropping => record.drop_old_keys(&mut rotation),
            Stage::Trusting | Stage::Prepared | Stage::Switching => {}
        }
        record.rotations.current = Some(rotation);
        record
    }

    fn activate_new_keys(&mut self, rotation: &mut Rotation) {
        if let Some(new) = &mut rotation.other_authorities {
            std::mem::swap(&mut self.authorities, new);
        }
        if let Some(key) = rotation.next_token_key.take() {
            rotation.other_token_key = Some(self.token_keys.current().into());
            self.token_keys.replace_generated(key);
        }
        if let Some(key) = rotation.next_encryption_key.take() {
            self.keyring.activate(&key, &[key.name()]);
        }
    }

    fn drop_old_keys(&mut self, rotation: &mut Rotation) {
        if rotation.request.has(Subject::ServiceAccountKey) {
            rotation.other_token_key = None;
            self.token_keys.drop_retired();
        }
        if rotation.rewriting.is_done {
            self.keyring.drop_readers();
        }
    }
}
