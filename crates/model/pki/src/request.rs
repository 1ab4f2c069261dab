//! Reading what a certificate signing request asks for.

use std::net::IpAddr;

use x509_parser::{
    certification_request::X509CertificationRequest,
    cri_attributes::ParsedCriAttribute,
    extensions::{GeneralName, ParsedExtension},
    oid_registry::OID_X509_EXT_SUBJECT_ALT_NAME,
    pem::Pem,
    prelude::FromDer,
    x509::{AttributeTypeAndValue, X509Name},
};

use crate::Error;

/// A subject alternative name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    /// A DNS name, which may be a wildcard.
    Dns(String),
    /// An IPv4 or IPv6 address.
    Address(IpAddr),
    /// An email address, a URI, or anything unreadable.
    Other,
}

impl From<&str> for Name {
    fn from(name: &str) -> Self {
        name.parse().map_or_else(|_| Self::Dns(name.into()), Self::Address)
    }
}

impl From<&GeneralName<'_>> for Name {
    fn from(name: &GeneralName) -> Self {
        match *name {
            GeneralName::DNSName(name) => Self::Dns(name.into()),
            GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
                .map_or(Self::Other, Self::Address),
            _ => Self::Other,
        }
    }
}

/// Every common name and organization in a subject, so that none can hide behind another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Subject {
    pub(crate) common_names: Vec<String>,
    pub(crate) organizations: Vec<String>,
}

impl Subject {
    pub(crate) fn is(&self, common_name: &str, organization: Option<&str>) -> bool {
        self.user_in(organization) == Some(common_name)
    }

    /// The common name, if there is exactly one and the organizations are exactly `organization`.
    pub(crate) fn user_in(&self, organization: Option<&str>) -> Option<&str> {
        let [user] = &*self.common_names else { return None };
        (self.organizations == organization.as_slice()).then_some(user)
    }
}

impl From<&X509Name<'_>> for Subject {
    fn from(name: &X509Name) -> Self {
        let text = |value: &AttributeTypeAndValue| value.as_str().unwrap_or_default().to_owned();
        Self {
            common_names: name.iter_common_name().map(text).collect(),
            organizations: name.iter_organization().map(text).collect(),
        }
    }
}

/// The subject and names that a request asks for. The signer checks its signature.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SigningRequest {
    subject: Subject,
    /// Every subject alternative name that it asks for.
    pub names: Vec<Name>,
}

impl SigningRequest {
    /// A request with one common name and one organization.
    pub fn new(common_name: &str, organization: &str, names: Vec<Name>) -> Self {
        let common_names = vec![common_name.into()];
        Self { subject: Subject { common_names, organizations: vec![organization.into()] }, names }
    }

    /// Reads a request from PEM that holds exactly one block.
    pub fn parse(pem: &[u8]) -> Result<Self, Error> {
        // With several blocks, the signer's parser might choose another than ours.
        if pem.windows(5).filter(|window| window == b"-----").count() != 4 {
            return Err(Error::Request);
        }
        let block = Pem::iter_from_buffer(pem).next().and_then(Result::ok).ok_or(Error::Request)?;
        let (_, request) =
            X509CertificationRequest::from_der(&block.contents).map_err(|_| Error::Request)?;
        let info = &request.certification_request_info;

        let mut names = Vec::new();
        for attribute in info.attributes() {
            let ParsedCriAttribute::ExtensionRequest(asked) = attribute.parsed_attribute() else {
                continue;
            };
            for extension in
                asked.extensions.iter().filter(|e| e.oid == OID_X509_EXT_SUBJECT_ALT_NAME)
            {
                match extension.parsed_extension() {
                    ParsedExtension::SubjectAlternativeName(listed) => {
                        names.extend(listed.general_names.iter().map(Name::from));
                    }
                    _ => names.push(Name::Other),
                }
            }
        }
        Ok(Self { subject: Subject::from(&info.subject), names })
    }

    /// The subject's first common name. Use [`Self::is_for`] to decide whether to approve.
    pub fn common_name(&self) -> Option<&str> {
        self.subject.common_names.first().map(String::as_str)
    }

    /// Whether the subject is this user, in this group and no other.
    pub fn is_for(&self, common_name: &str, organization: &str) -> bool {
        self.subject.is(common_name, Some(organization))
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, SanType};

    use super::*;
    use crate::credential::new_pair;

    fn request() -> String {
        let mut params = CertificateParams::new(["node".into(), "10.0.0.7".into()]).unwrap();
        params.subject_alt_names.push(SanType::URI("spiffe://node".try_into().unwrap()));
        params.distinguished_name.push(DnType::CommonName, "system:node:node");
        params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        params.serialize_request(&new_pair().unwrap()).unwrap().pem().unwrap()
    }

    #[test]
    fn every_name_in_a_request_is_seen() {
        let names = vec![Name::from("node"), Name::from("10.0.0.7"), Name::Other];
        let expected = SigningRequest::new("system:node:node", "system:nodes", names);
        assert_eq!(SigningRequest::parse(request().as_bytes()).unwrap(), expected);
    }

    #[test]
    fn anything_but_exactly_one_request_is_refused() {
        let damaged = request().replacen("MI", "AA", 1);
        for text in [String::new(), request().repeat(2), damaged] {
            assert!(SigningRequest::parse(text.as_bytes()).is_err(), "{text}");
        }
    }
}
