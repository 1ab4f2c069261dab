//! The files of the host controller's Secret.

use std::collections::BTreeMap;

use hangar_host_protocol::SERVER_NAME;
use hangar_pki::{CertificateAuthority, Credential, Identity, random};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use serde_json::json;

use crate::{
    provisioning::NAME,
    server_settings::{CA, CERTIFICATE, KEY, TOKEN_KEY},
};

const TOKEN_KEY_BYTES: usize = 32;
/// Holds the CA's key, so the pod does not get it.
const CA_WITH_KEY: &str = "authority.json";
pub(super) const MOUNTED: [&str; 4] = [CA, CERTIFICATE, KEY, TOKEN_KEY];

type Files = BTreeMap<String, ByteString>;

/// `stored`, with a certificate for `hosts` that is not due for renewal. Agents at work hold the
/// CA's certificate and a token, so those keys are replaced only if they are lost.
pub(super) fn ensure(
    stored: &Files,
    hosts: &[String],
    now: Timestamp,
) -> Result<Files, hangar_pki::Error> {
    let file = |name| stored.get(name).map(|file| file.0.as_slice());
    let text = |name| str::from_utf8(file(name)?).ok();

    let kept =
        text(CA_WITH_KEY).and_then(|text| serde_json::from_str::<CertificateAuthority>(text).ok());
    let kept = kept.filter(|it| Credential::parse(it.certificate(), it.key().pem()).is_ok());
    let ca = kept.map_or_else(|| CertificateAuthority::generate(NAME, now), Ok)?;

    let leaf = text(CERTIFICATE).zip(text(KEY));
    let leaf = leaf.and_then(|(certificate, key)| Credential::parse(certificate, key).ok());
    let identity = Identity::server(NAME, [&[SERVER_NAME.into()], hosts].concat());
    let leaf = ca.ensure(leaf.as_ref(), &identity, now)?;

    let token_key = match file(TOKEN_KEY).filter(|key| key.len() == TOKEN_KEY_BYTES) {
        Some(kept) => kept.into(),
        None => random::bytes::<TOKEN_KEY_BYTES>()?.into(),
    };
    let files = [
        (CA_WITH_KEY, json!(ca).to_string().into()),
        (CA, ca.certificate().into()),
        (CERTIFICATE, leaf.certificate.as_str().into()),
        (KEY, leaf.key.pem().into()),
        (TOKEN_KEY, token_key),
    ];
    Ok(files.into_iter().map(|(name, bytes)| (name.into(), ByteString(bytes))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_day(day: i64, stored: &Files, host: &str) -> Files {
        let now = Timestamp::from_second(1_900_000_000 + day * 86_400).unwrap();
        ensure(stored, &[host.into()], now).unwrap()
    }

    #[test]
    fn only_what_must_change_does() {
        let first = on_day(0, &Files::new(), "10.0.0.7");
        for (day, host, damaged, expected) in [
            (200, "10.0.0.7", None, &[][..]),
            (1, "hub.example.com", None, &[CERTIFICATE, KEY]),
            (300, "10.0.0.7", None, &[CERTIFICATE, KEY]),
            (1, "10.0.0.7", Some(CA), &[]),
            (1, "10.0.0.7", Some(KEY), &[CERTIFICATE, KEY]),
            (1, "10.0.0.7", Some(TOKEN_KEY), &[TOKEN_KEY]),
            (1, "10.0.0.7", Some(CA_WITH_KEY), &[CA_WITH_KEY, CA, CERTIFICATE, KEY]),
        ] {
            let mut stored = first.clone();
            stored.extend(damaged.map(|name| (name.into(), ByteString("damaged".into()))));
            let next = on_day(day, &stored, host);
            let changed: Vec<_> = first.keys().filter(|&name| next[name] != first[name]).collect();
            assert_eq!(changed, expected, "{host} on day {day}, with {damaged:?} damaged");
        }
    }
}
