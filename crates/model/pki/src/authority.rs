//! Issuing and renewing certificates.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::{
    Credential, Error, Name, PrivateKey,
    credential::{inspect, new_pair},
    is_issued_by,
    request::Subject,
};

const CA_LIFETIME: SignedDuration = SignedDuration::from_hours(10 * 365 * 24);
/// How long a leaf certificate is valid by default.
pub const LEAF_LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
/// Certificates are backdated by this much, for peers whose clocks are behind.
pub(crate) const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(1);

/// A self-signed certificate authority.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CertificateAuthority(Credential);

/// The subject, names, usage and lifetime of a certificate to issue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The subject's CN, which Kubernetes reads as the user name.
    pub common_name: String,
    /// The subject's O, which Kubernetes reads as the user's group.
    pub organization: Option<String>,
    /// The subject alternative names: DNS names and IP addresses.
    pub names: Vec<String>,
    /// Which end of a TLS connection may present it.
    pub usage: Usage,
    /// How long the certificate is valid.
    pub life: SignedDuration,
}

/// A certificate's extended key usage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// Client authentication only.
    Client,
    /// Server authentication only.
    Server,
    /// Both, as etcd's members need.
    Peer,
}

impl Identity {
    /// A client certificate for a Kubernetes user, with the default lifetime.
    pub fn client(user: &str, group: Option<&str>) -> Self {
        Self {
            common_name: user.into(),
            organization: group.map(Into::into),
            names: Vec::new(),
            usage: Usage::Client,
            life: LEAF_LIFETIME,
        }
    }

    /// A serving certificate for `names`, with the default lifetime.
    pub fn server(common_name: &str, names: Vec<String>) -> Self {
        Self { names, usage: Usage::Server, ..Self::client(common_name, None) }
    }

    /// Makes it valid for as long as a CA, for a program that would have to restart to read a new
    /// one.
    pub fn lasting(self) -> Self {
        Self { life: CA_LIFETIME, ..self }
    }

    /// Replaces the default lifetime with `life`. A [lasting](Self::lasting) one is left as it is.
    pub fn shortened(self, life: Option<SignedDuration>) -> Self {
        Self { life: life.filter(|_| self.life == LEAF_LIFETIME).unwrap_or(self.life), ..self }
    }
}

impl CertificateAuthority {
    /// A new CA with the common name `name`, valid for ten years. It cannot sign other CAs.
    pub fn generate(name: &str, now: Timestamp) -> Result<Self, Error> {
        let mut params = params(&Identity::client(name, None).lasting(), now)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let key = new_pair()?;
        Ok(Self(Credential { certificate: params.self_signed(&key)?.pem(), key: (&key).into() }))
    }

    /// The CA's own certificate, in PEM.
    pub fn certificate(&self) -> &str {
        &self.0.certificate
    }

    /// The key that the CA signs with.
    pub fn key(&self) -> &PrivateKey {
        &self.0.key
    }

    /// The `notAfter` of the CA's certificate.
    pub fn expires_at(&self) -> Result<Timestamp, Error> {
        self.0.expires_at()
    }

    /// A certificate for `identity`, with a new key.
    pub fn issue(&self, identity: &Identity, now: Timestamp) -> Result<Credential, Error> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

        let mut params = params(identity, now)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = match identity.usage {
            Usage::Client => vec![ClientAuth],
            Usage::Server => vec![ServerAuth],
            Usage::Peer => vec![ServerAuth, ClientAuth],
        };
        let issuer = Issuer::from_ca_cert_pem(self.certificate(), self.key().pair()?)?;
        let key = new_pair()?;
        Ok(Credential { certificate: params.signed_by(&key, &issuer)?.pem(), key: (&key).into() })
    }

    /// Returns `current` if this CA signed it, it matches `identity` and it is not yet due for
    /// renewal. Otherwise issues a new certificate.
    pub fn ensure(
        &self,
        current: Option<&Credential>,
        identity: &Identity,
        now: Timestamp,
    ) -> Result<Credential, Error> {
        match current {
            Some(leaf) if self.is_reusable(leaf, identity, now).unwrap_or(false) => {
                Ok(leaf.clone())
            }
            _ => self.issue(identity, now),
        }
    }

    fn is_reusable(
        &self,
        leaf: &Credential,
        identity: &Identity,
        now: Timestamp,
    ) -> Result<bool, Error> {
        let subject = inspect(&leaf.certificate, |leaf| Subject::from(leaf.subject()))?;
        let wanted: BTreeSet<_> = identity.names.iter().map(|name| Name::from(&**name)).collect();
        Ok(is_issued_by(&leaf.certificate, self.certificate())?
            && leaf.life()? <= identity.life
            && now < leaf.renew_at()?
            && subject.is(&identity.common_name, identity.organization.as_deref())
            && wanted == leaf.names()?.into_iter().collect())
    }
}

fn params(identity: &Identity, now: Timestamp) -> Result<CertificateParams, Error> {
    let after = |offset: SignedDuration| {
        OffsetDateTime::from_unix_timestamp(now.as_second() + offset.as_secs())
            .map_err(|_| Error::Clock)
    };
    let mut params = CertificateParams::new(identity.names.clone())?;
    params.not_before = after(-CLOCK_SKEW)?;
    params.not_after = after(identity.life)?;
    params.distinguished_name = DistinguishedName::new();
    if let Some(organization) = &identity.organization {
        params.distinguished_name.push(DnType::OrganizationName, organization.as_str());
    }
    params.distinguished_name.push(DnType::CommonName, identity.common_name.as_str());
    Ok(params)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(day: i64) -> Timestamp {
        Timestamp::from_second(1_900_000_000 + day * 86_400).unwrap()
    }

    fn server(names: &[&str]) -> Identity {
        Identity::server("api", names.iter().map(|&name| name.into()).collect())
    }

    #[test]
    fn new_keys_are_p256() {
        let ca = CertificateAuthority::generate("ca", day(0)).unwrap();
        let leaf = ca.issue(&server(&["a"]), day(0)).unwrap();
        for key in [ca.key(), &leaf.key, &PrivateKey::generate().unwrap()] {
            assert_eq!(key.pair().unwrap().algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
        }
    }

    #[test]
    fn an_authority_on_another_curve_goes_on_issuing() {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
        let params = params(&Identity::client("ca", None).lasting(), day(0)).unwrap();
        let certificate = params.self_signed(&key).unwrap().pem();
        let ca = CertificateAuthority(Credential { certificate, key: (&key).into() });
        let leaf = ca.issue(&server(&["a"]), day(0)).unwrap();
        assert_eq!(ca.ensure(Some(&leaf), &server(&["a"]), day(1)).unwrap(), leaf);
    }

    #[test]
    fn a_leaf_is_kept_for_two_thirds_of_a_year() {
        let ca = CertificateAuthority::generate("ca", day(0)).unwrap();
        let identity = server(&["api.example.com", "10.0.0.1", "fd00:0::1"]);
        let leaf = ca.issue(&identity, day(0)).unwrap();
        assert_eq!(ca.ensure(Some(&leaf), &identity, day(243)).unwrap(), leaf);
        assert_ne!(ca.ensure(Some(&leaf), &identity, day(244)).unwrap(), leaf);
    }

    #[test]
    fn a_leaf_is_replaced_when_its_names_subject_or_authority_change() {
        let [ca, other] =
            ["ca"; 2].map(|name| CertificateAuthority::generate(name, day(0)).unwrap());
        let identity = server(&["a", "b"]);
        let leaf = ca.issue(&identity, day(0)).unwrap();
        let is_kept = |by: &CertificateAuthority, identity| {
            by.ensure(Some(&leaf), identity, day(1)).unwrap() == leaf
        };
        let reordered = server(&["b", "a"]);
        let fewer = server(&["a"]);
        let grouped = Identity { organization: Some("admins".into()), ..identity.clone() };
        assert!(is_kept(&ca, &reordered));
        assert!(!is_kept(&ca, &fewer));
        assert!(!is_kept(&ca, &grouped));
        assert!(!is_kept(&other, &identity));
    }

    #[test]
    fn a_short_life_takes_effect_at_once_and_leaves_time_for_a_renewal_to_be_read() {
        let ca = CertificateAuthority::generate("ca", day(0)).unwrap();
        let usual = server(&["a"]);
        let long = ca.issue(&usual, day(0)).unwrap();
        for (life, renewed_after) in [(10, 3), (21, 14), (60, 40)] {
            let identity = usual.clone().shortened(Some(SignedDuration::from_mins(life)));
            let leaf = ca.ensure(Some(&long), &identity, day(1)).unwrap();
            let minutes = |end: Timestamp| end.duration_since(day(1)).as_mins();
            assert_eq!(minutes(leaf.expires_at().unwrap()), life);
            assert_eq!(minutes(leaf.renew_at().unwrap()), renewed_after);
            assert_eq!(ca.ensure(Some(&leaf), &identity, day(1)).unwrap(), leaf);
        }
    }

    #[test]
    fn a_lasting_leaf_is_kept_for_years() {
        let ca = CertificateAuthority::generate("ca", day(0)).unwrap();
        let identity = server(&["a"]).lasting();
        let leaf = ca.issue(&identity, day(0)).unwrap();
        assert_eq!(ca.ensure(Some(&leaf), &identity, day(6 * 365)).unwrap(), leaf);
    }

    #[test]
    fn addresses_become_address_names() {
        let ca = CertificateAuthority::generate("ca", day(0)).unwrap();
        let leaf = ca.issue(&server(&["a", "::1"]), day(0)).unwrap();
        let names = [Name::Dns("a".into()), Name::Address("::1".parse().unwrap())];
        assert_eq!(leaf.names().unwrap(), names);
    }
}
