//! The webhook's CA and serving certificate, and their form in a Secret.

use std::collections::BTreeMap;

use hangar_pki::{CertificateAuthority, Credential, Identity};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde::{Deserialize, Serialize};

const SECRET_KEY: &str = "keys.json";
const COMMON_NAME: &str = "hangar-admission";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Keys {
    #[serde(rename = "authority")]
    pub(crate) ca: CertificateAuthority,
    pub(crate) serving: Credential,
}

impl Keys {
    /// Damaged keys count as none. Nothing but the caBundle trusts them, so new ones are as good.
    pub(crate) fn stored_in(secret: &Secret) -> Option<Self> {
        serde_json::from_slice(&secret.data.as_ref()?.get(SECRET_KEY)?.0).ok()
    }

    pub(crate) fn to_secret_data(&self) -> serde_json::Result<BTreeMap<String, ByteString>> {
        Ok([(SECRET_KEY.into(), ByteString(serde_json::to_vec(self)?))].into())
    }

    /// `current`, with each part regenerated that is missing, unusable or due for renewal.
    pub(crate) fn ensure(
        current: Option<&Self>,
        hosts: &[String],
        now: Timestamp,
    ) -> Result<Self, hangar_pki::Error> {
        let ca = match current.map(|keys| &keys.ca) {
            Some(kept) if is_fresh(kept.certificate(), kept.key().pem(), now) => kept.clone(),
            _ => CertificateAuthority::generate(COMMON_NAME, now)?,
        };
        let serving = current.map(|keys| &keys.serving);
        let serving = serving.filter(|leaf| is_fresh(&leaf.certificate, leaf.key.pem(), now));
        let serving = ca.ensure(serving, &Identity::server(COMMON_NAME, hosts.into()), now)?;
        Ok(Self { ca, serving })
    }
}

fn is_fresh(certificate: &str, key: &str, now: Timestamp) -> bool {
    Credential::parse(certificate, key).and_then(|pair| pair.renew_at()).is_ok_and(|due| now < due)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ensure(current: Option<&Keys>, host: &str, day: i64) -> Keys {
        let now = Timestamp::from_second(1_900_000_000 + day * 86_400).unwrap();
        Keys::ensure(current, &[host.into()], now).unwrap()
    }

    #[test]
    fn each_part_is_renewed_only_when_it_must_be() {
        let first = ensure(None, "a.svc", 0);
        for (host, day, keeps_ca, keeps_serving) in [
            ("a.svc", 200, true, true),
            ("b.svc", 1, true, false),
            ("a.svc", 300, true, false),
            ("a.svc", 7 * 365, false, false),
        ] {
            let next = ensure(Some(&first), host, day);
            let kept = (next.ca == first.ca, next.serving == first.serving);
            assert_eq!(kept, (keeps_ca, keeps_serving), "{host} on day {day}");
        }
    }

    #[test]
    fn a_key_that_is_not_the_certificates_is_replaced() {
        let mut keys = ensure(None, "a.svc", 0);
        keys.serving.key = keys.ca.key().clone();
        assert_ne!(ensure(Some(&keys), "a.svc", 1).serving, keys.serving);
    }

    #[test]
    fn keys_survive_their_secret() {
        let keys = ensure(None, "a.svc", 0);
        let secret = Secret { data: keys.to_secret_data().ok(), ..Secret::default() };
        assert_eq!(Keys::stored_in(&secret), Some(keys));
        assert_eq!(Keys::stored_in(&Secret::default()), None);
    }
}
