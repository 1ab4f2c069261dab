//! The keys that sign and verify service account tokens.

use hangar_pki::{Error, PrivateKey};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::validated::ValidatedCluster;

/// How long a replaced key still verifies. Kubelets renew their pods' tokens within an hour.
const RETIRED_KEY_LIFETIME: SignedDuration = SignedDuration::from_hours(2);

/// The signing key and its predecessors. A replaced key verifies for a while longer, so that no
/// running pod is logged out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenKeys {
    /// Signs unless the spec names a key.
    generated: PrivateKey,
    /// The public half of the key that signs.
    current: String,
    /// Earlier public keys, and when each was replaced.
    retired: Vec<(String, Timestamp)>,
}

impl TokenKeys {
    pub(super) fn new(validated: &ValidatedCluster) -> Result<Self, Error> {
        let generated = PrivateKey::generate()?;
        let current =
            validated.inputs.service_account_key.as_ref().unwrap_or(&generated).public_pem()?;
        Ok(Self { generated, current, retired: Vec::new() })
    }

    pub(super) fn advanced(
        &self,
        validated: &ValidatedCluster,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let current = self.signing_key(validated).public_pem()?;
        let mut retired = self.retired.clone();
        retired.push((self.current.clone(), now));
        retired.retain(|(key, since)| {
            *key != current && now.duration_since(*since) < RETIRED_KEY_LIFETIME
        });
        Ok(Self { generated: self.generated.clone(), current, retired })
    }

    /// It signs from the next [`Self::advanced`] on.
    pub(super) fn replace_generated(&mut self, key: PrivateKey) {
        self.generated = key;
    }

    pub(super) fn drop_retired(&mut self) {
        self.retired.clear();
    }

    pub(crate) fn current(&self) -> &str {
        &self.current
    }

    pub(crate) fn signing_key<'a>(&'a self, validated: &'a ValidatedCluster) -> &'a PrivateKey {
        validated.inputs.service_account_key.as_ref().unwrap_or(&self.generated)
    }

    /// The public keys, in PEM.
    pub(crate) fn verifying(&self) -> String {
        let retired = self.retired.iter().map(|(key, _)| key.as_str());
        std::iter::once(self.current.as_str()).chain(retired).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::samples::{NOW, validated};

    #[test]
    fn a_replaced_key_verifies_for_two_hours_and_no_longer() {
        let mut validated = validated(json!({}));
        let first = TokenKeys::new(&validated).unwrap();
        let users = validated.inputs.service_account_key.insert(PrivateKey::generate().unwrap());
        let old = first.verifying();
        let new = users.public_pem().unwrap();

        let second = first.advanced(&validated, NOW).unwrap();
        assert_eq!(second.verifying(), format!("{new}{old}"));
        assert_eq!(second.advanced(&validated, NOW + RETIRED_KEY_LIFETIME / 2).unwrap(), second);
        assert_eq!(
            second.advanced(&validated, NOW + RETIRED_KEY_LIFETIME).unwrap().verifying(),
            new
        );
    }
}
