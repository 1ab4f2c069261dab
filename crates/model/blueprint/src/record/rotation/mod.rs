//! Replacing a cluster's authorities and keys, in stages.
//!
//! Whatever works in one stage works beside the stage before and the stage after, so pods and nodes
//! may take each up in any order. The controller moves on only once all have.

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
    /// The last one that was taken up, whether or not it is complete.
    pub last_request: Option<Request>,
    /// Those before it. A repository that is reverted to one asks for nothing.
    pub earlier_requests: Vec<Request>,
    pub current: Option<Rotation>,
    /// Until it has, its pods carry no trace of rotation, so that upgrading Hangar restarts none.
    pub(crate) has_new_authorities: bool,
    /// A digest of the authorities that the cluster was last seen to hand to its pods.
    pub pods_trust: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    pub request: Request,
    pub stage: Stage,
    /// When the stage began.
    pub since: Timestamp,
    /// The set that does not sign: the new one while trusting, and the old one from then on.
    pub other_authorities: Option<Authorities>,
    /// Likewise, the public half of the token key that does not sign.
    other_token_key: Option<String>,
    next_token_key: Option<PrivateKey>,
    next_encryption_key: Option<EncryptionKey>,
    /// Stores every Secret again, under the key that writes.
    pub rewriting: Pass,
    /// Has the tokens that are kept in Secrets signed again.
    pub resigning: Pass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// The new are accepted beside the old, which still sign and encrypt.
    Trusting,
    /// The new sign and encrypt. The API keeps its certificate, for clients that trust only the old.
    Reissuing,
    /// Old and new credentials both work, until the second request.
    Prepared,
    /// The API shows a certificate of the new authority.
    Switching,
    Dropping,
}

impl Stage {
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
    /// A request that a cluster is born with finds everything new already.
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
    /// The certificates to accept for one purpose, the newest first.
    pub fn trusted(&self, purpose: fn(&Authorities) -> &CertificateAuthority) -> String {
        let own = purpose(&self.authorities).certificate();
        match self.other_authorities() {
            Some((Stage::Trusting, new)) => [purpose(new).certificate(), own].concat(),
            Some((Stage::Dropping, _)) | None => own.into(),
            Some((_, old)) => [own, purpose(old).certificate()].concat(),
        }
    }

    /// The authorities of the record's own leaves.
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

    /// With a rotation begun. A key that the spec names is its owner's to replace.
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

    /// In the stage after this one, which everything must have taken up. The leaves follow when
    /// the record is next [advanced](Self::advanced).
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
