//! How a controller reaches a hosted cluster's API.

/// The address and the PEM credentials of one hosted cluster's API.
#[derive(Hash)]
pub struct ApiLogin<'a> {
    /// It comes from the cluster's name, never from anything that its tenant can write.
    pub host: String,
    /// The port of the API's Service.
    pub port: u16,
    /// The CAs that verify the API server.
    pub serving_ca: &'a str,
    /// Hangar's client certificate.
    pub certificate: &'a str,
    /// The private key of that certificate.
    pub key: &'a str,
}
