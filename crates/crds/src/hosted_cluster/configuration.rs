use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Authentication;
use crate::{
    common::{LocalRef, Opaque},
    schema::rule,
};

/// Cluster-wide settings, in the form of OpenShift's configuration APIs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Configuration {
    /// The API server's certificates, audit log and TLS settings.
    pub api_server: Option<ApiServerConfig>,
    /// How users sign in.
    pub authentication: Option<Authentication>,
    /// The HTTP proxy through which new workers pull images.
    pub proxy: Option<Proxy>,
    /// OpenShift's feature gates. Stored, not acted on.
    pub feature_gate: Option<Opaque>,
    /// OpenShift's image policy. Stored, not acted on.
    pub image: Option<Opaque>,
    /// OpenShift's router. Stored, not acted on.
    pub ingress: Option<Opaque>,
    /// OpenShift's network operator. Stored, not acted on.
    pub network: Option<Opaque>,
    /// OpenShift's OAuth server. Stored, not acted on.
    pub oauth: Option<Opaque>,
    /// OpenShift's operator catalogs. Stored, not acted on.
    pub operatorhub: Option<Opaque>,
    /// OpenShift's scheduler profiles. Stored, not acted on.
    pub scheduler: Option<Opaque>,
}

/// Settings of the cluster's kube-apiserver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiServerConfig {
    /// Certificates of yours, served for names of yours.
    pub serving_certs: Option<ServingCerts>,
    /// A ConfigMap whose `ca-bundle.crt` holds further CAs for client certificates.
    #[serde(rename = "clientCA")]
    pub client_ca: Option<LocalRef>,
    /// What is audited. Events go to `auditWebhook`, or else to the API server's log.
    pub audit: Option<Audit>,
    /// The TLS versions and ciphers that the API server accepts.
    pub tls_security_profile: Option<TlsProfile>,
    /// Regular expressions for the web origins that may call the API.
    #[serde(rename = "additionalCORSAllowedOrigins")]
    pub additional_cors_allowed_origins: Vec<String>,
    /// OpenShift's choice of cipher for etcd. Stored, not acted on: see `secretEncryption`.
    pub encryption: Option<Opaque>,
}

/// The user's own serving certificates for the API.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ServingCerts {
    /// Each certificate, and the names that select it.
    #[schemars(length(max = 32))]
    pub named_certificates: Vec<NamedCertificate>,
}

/// A serving certificate, and the TLS server names for which it is used.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NamedCertificate {
    /// DNS names, wildcards allowed. Without any, the certificate's own.
    #[schemars(length(max = 64), inner(length(max = 253), pattern(r"^(\*\.)?[-a-zA-Z0-9.]+$")))]
    pub names: Vec<String>,
    /// A Secret with `tls.crt` and `tls.key`.
    pub serving_certificate: Option<LocalRef>,
}

/// The API server's audit policy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Audit {
    /// `Default` records who did what. The next two add the bodies of writes, or of all requests,
    /// but never of Secrets or tokens.
    pub profile: AuditProfile,
    /// Profiles for particular groups. The first that matches applies.
    pub custom_rules: Vec<AuditRule>,
}

/// How much of each request the audit log records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AuditProfile {
    /// Metadata only: who did what, and when.
    #[default]
    Default,
    /// Also the bodies of writes, except for Secrets and tokens.
    WriteRequestBodies,
    /// Also the bodies of all requests, except for Secrets and tokens.
    AllRequestBodies,
    /// Nothing is recorded.
    None,
}

/// The audit profile for one group of users.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AuditRule {
    /// The group of users.
    #[schemars(length(min = 1))]
    pub group: String,
    /// What is recorded for them.
    pub profile: AuditProfile,
}

/// The TLS versions and ciphers that the API server accepts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = rule(
    "!has(self.type) || self.type != 'Custom' || has(self.custom)",
    "type Custom needs the custom block",
))]
pub struct TlsProfile {
    /// `Old` admits TLS 1.0, `Intermediate` (the default) 1.2, and `Modern` only 1.3.
    #[serde(rename = "type")]
    pub kind: Option<TlsProfileType>,
    /// For `Custom`.
    pub custom: Option<CustomTls>,
    /// Empty.
    pub old: Option<Opaque>,
    /// Empty.
    pub intermediate: Option<Opaque>,
    /// Empty.
    pub modern: Option<Opaque>,
}

/// A named set of TLS versions and ciphers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::plain_enum)]
pub enum TlsProfileType {
    /// TLS 1.0 and later.
    Old,
    /// TLS 1.2 and later.
    Intermediate,
    /// TLS 1.3 only.
    Modern,
    /// The version and ciphers in `custom`.
    Custom,
}

/// A TLS profile of the user's own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CustomTls {
    /// The ciphers for TLS 1.2 and older, by their OpenSSL or IANA names.
    pub ciphers: Vec<String>,
    /// The oldest version admitted.
    #[serde(rename = "minTLSVersion")]
    pub min_tls_version: Option<TlsVersion>,
}

/// A version of the TLS protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = crate::schema::plain_enum)]
pub enum TlsVersion {
    /// TLS 1.0.
    VersionTLS10,
    /// TLS 1.1.
    VersionTLS11,
    /// TLS 1.2.
    VersionTLS12,
    /// TLS 1.3.
    VersionTLS13,
}

/// The HTTP proxy through which workers pull images.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Proxy {
    /// The proxy for HTTP.
    #[schemars(pattern(r"^(https?://[!-~]+)?$"))]
    pub http_proxy: Option<String>,
    /// The proxy for HTTPS.
    #[schemars(pattern(r"^(https?://[!-~]+)?$"))]
    pub https_proxy: Option<String>,
    /// Names and ranges to reach directly, with commas between. The cluster's own are added.
    #[schemars(pattern(r"^[ -~]*$"))]
    pub no_proxy: Option<String>,
    /// A ConfigMap whose `ca-bundle.crt` holds the CAs that the proxy needs.
    #[serde(rename = "trustedCA")]
    pub trusted_ca: Option<LocalRef>,
    /// OpenShift's proxy checks. Stored, not acted on.
    pub readiness_endpoints: Vec<String>,
}
