//! `tlsSecurityProfile`, as the API server's flags.

use hangar_crds::hosted_cluster::{TlsProfile, TlsProfileType, TlsVersion};
use hangar_validation::Problems;

/// The suites for TLS 1.2 and older that Go implements and that suit a modern key, by their OpenSSL
/// and IANA names. The first six have forward secrecy and authenticated encryption.
const CIPHERS: [(&str, &str); 14] = [
    ("ECDHE-ECDSA-AES128-GCM-SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
    ("ECDHE-RSA-AES128-GCM-SHA256", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"),
    ("ECDHE-ECDSA-AES256-GCM-SHA384", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"),
    ("ECDHE-RSA-AES256-GCM-SHA384", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"),
    ("ECDHE-RSA-CHACHA20-POLY1305", "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256"),
    ("ECDHE-ECDSA-AES128-SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256"),
    ("ECDHE-RSA-AES128-SHA256", "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256"),
    ("ECDHE-ECDSA-AES128-SHA", "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA"),
    ("ECDHE-RSA-AES128-SHA", "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA"),
    ("ECDHE-ECDSA-AES256-SHA", "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA"),
    ("ECDHE-RSA-AES256-SHA", "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA"),
    ("AES128-GCM-SHA256", "TLS_RSA_WITH_AES_128_GCM_SHA256"),
    ("AES256-GCM-SHA384", "TLS_RSA_WITH_AES_256_GCM_SHA384"),
];
const STRONG_CIPHERS: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TlsSettings {
    pub(crate) min_version: TlsVersion,
    /// IANA names. Empty for TLS 1.3, whose suites cannot be chosen.
    pub(crate) ciphers: Vec<&'static str>,
}

/// The profile `Intermediate`.
impl Default for TlsSettings {
    fn default() -> Self {
        Self::first(STRONG_CIPHERS, TlsVersion::VersionTLS12)
    }
}

impl TlsSettings {
    fn first(count: usize, min_version: TlsVersion) -> Self {
        Self { min_version, ciphers: CIPHERS.iter().take(count).map(|(_, iana)| *iana).collect() }
    }

    pub(crate) fn of(profile: Option<&TlsProfile>) -> Result<Self, Problems> {
        let custom = match profile.map(|profile| (profile.kind, &profile.custom)) {
            Some((Some(TlsProfileType::Old), _)) => {
                return Ok(Self::first(CIPHERS.len(), TlsVersion::VersionTLS10));
            }
            Some((Some(TlsProfileType::Modern), _)) => {
                return Ok(Self::first(0, TlsVersion::VersionTLS13));
            }
            Some((Some(TlsProfileType::Custom) | None, Some(custom))) => custom,
            _ => return Ok(Self::default()),
        };
        let min_version = custom.min_tls_version.unwrap_or(TlsVersion::VersionTLS12);
        if min_version == TlsVersion::VersionTLS13 {
            // TLS 1.3's suites cannot be chosen.
            return Ok(Self::first(0, min_version));
        }
        if custom.ciphers.is_empty() {
            return Ok(Self::first(STRONG_CIPHERS, min_version));
        }
        // The list is an upper bound, so a suite that Go lacks can safely be left out.
        let is_listed = |name: &str| custom.ciphers.iter().any(|listed| listed == name);
        let offered =
            CIPHERS.iter().filter(|(openssl, iana)| is_listed(openssl) || is_listed(iana));
        let ciphers: Vec<_> = offered.map(|(_, iana)| *iana).collect();
        if !ciphers.iter().any(|cipher| {
            cipher.ends_with("SA_WITH_AES_128_GCM_SHA256") && cipher.contains("ECDHE")
        }) {
            return Err(Problems::one(
                "spec.configuration.apiServer.tlsSecurityProfile.custom.ciphers",
                "the API server does not start without a suite that HTTP/2 requires: add \
                 ECDHE-ECDSA-AES128-GCM-SHA256, or set minTLSVersion: VersionTLS13",
            ));
        }
        Ok(Self { min_version, ciphers })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn custom(ciphers: &[&str]) -> Result<TlsSettings, Problems> {
        let profile = json!({ "type": "Custom", "custom": { "ciphers": ciphers } });
        TlsSettings::of(Some(&serde_json::from_value(profile).unwrap()))
    }

    #[test]
    fn a_custom_profile_offers_no_suite_beyond_its_list() {
        let settings = custom(&["DHE-RSA-AES128-GCM-SHA256", "ECDHE-ECDSA-AES128-GCM-SHA256"]);
        assert_eq!(settings.unwrap().ciphers, ["TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"]);
    }

    #[test]
    fn a_list_that_would_stop_the_api_server_is_refused() {
        assert!(custom(&["ECDHE-ECDSA-AES256-GCM-SHA384", "AES128-GCM-SHA256"]).is_err());
    }
}
