//! Renewing a certificate that someone else signs.

use rcgen::{CertificateParams, DistinguishedName, DnType};

use crate::{
    Error, Name, PrivateKey,
    credential::{inspect, names_in, new_pair},
    request::Subject,
};

/// Whether `ca` signed the first certificate in `pem`.
pub fn is_issued_by(pem: &str, ca: &str) -> Result<bool, Error> {
    inspect(ca, |ca| inspect(pem, |leaf| leaf.verify_signature(Some(ca.public_key())).is_ok()))?
}

/// A new key, and a signing request for it.
pub struct Renewal {
    /// The certificate signing request, in PEM.
    pub request: String,
    /// The key that the new certificate will belong to.
    pub key: PrivateKey,
}

impl Renewal {
    /// Asks for the subject and names of the first certificate in `pem`.
    pub fn of(pem: &str) -> Result<Self, Error> {
        let (subject, names) =
            inspect(pem, |leaf| (Subject::from(leaf.subject()), names_in(leaf)))?;
        let names = names.into_iter().filter_map(|name| match name {
            Name::Dns(name) => Some(name),
            Name::Address(address) => Some(address.to_string()),
            Name::Other => None,
        });
        let mut params = CertificateParams::new(names.collect::<Vec<_>>())?;
        params.distinguished_name = DistinguishedName::new();
        for organization in subject.organizations {
            params.distinguished_name.push(DnType::OrganizationName, organization);
        }
        for common_name in subject.common_names {
            params.distinguished_name.push(DnType::CommonName, common_name);
        }
        let key = new_pair()?;
        Ok(Self { request: params.serialize_request(&key)?.pem()?, key: (&key).into() })
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::{CertificateAuthority, Identity, SigningRequest};

    #[test]
    fn a_renewal_asks_for_what_the_certificate_had() {
        let now = Timestamp::UNIX_EPOCH;
        let [ours, other] =
            ["ca"; 2].map(|name| CertificateAuthority::generate(name, now).unwrap());
        for names in [vec![], vec!["node".to_owned(), "10.0.0.7".to_owned()]] {
            let expected = names.iter().map(|name| Name::from(&**name)).collect();
            let identity = Identity { names, ..Identity::client("node", Some("nodes")) };
            let leaf = ours.issue(&identity, now).unwrap();
            let file = [&leaf.certificate, leaf.key.pem()].concat();
            let issuers = [&ours, &other].map(|by| is_issued_by(&file, by.certificate()).unwrap());
            assert_eq!(issuers, [true, false]);
            let asked = SigningRequest::parse(Renewal::of(&file).unwrap().request.as_bytes());
            assert_eq!(asked.unwrap(), SigningRequest::new("node", "nodes", expected));
        }
    }
}
