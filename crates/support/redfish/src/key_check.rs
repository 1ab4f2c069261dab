//! TLS that accepts any certificate, but only from the holder of its key.
//!
//! reqwest's own way to accept any certificate checks no signature, so one BMC could show another's.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{
        WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
};

/// These are offered so that an old BMC fails with a signature error, which can be told apart from
/// a broken connection.
const LEGACY_SCHEMES: [SignatureScheme; 2] =
    [SignatureScheme::RSA_PKCS1_SHA1, SignatureScheme::ECDSA_SHA1_Legacy];

#[derive(Debug)]
struct KeyCheck {
    algorithms: WebPkiSupportedAlgorithms,
}

pub(crate) fn config() -> Result<ClientConfig, Error> {
    let provider = aws_lc_rs::default_provider();
    let verifier = Arc::new(KeyCheck { algorithms: provider.signature_verification_algorithms });
    let builder = ClientConfig::builder_with_provider(provider.into());
    let builder = builder.with_safe_default_protocol_versions()?.dangerous();
    Ok(builder.with_custom_certificate_verifier(verifier).with_no_client_auth())
}

impl ServerCertVerifier for KeyCheck {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
            .map_err(|_| CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
            .map_err(|_| CertificateError::BadSignature.into())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes().into_iter().chain(LEGACY_SCHEMES).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        net::TcpListener,
        thread,
    };

    use hangar_pki::{CertificateAuthority, Identity};
    use jiff::Timestamp;
    use rustls::{
        ServerConfig, ServerConnection, StreamOwned,
        pki_types::{PrivateKeyDer, pem::PemObject},
        sign::{CertifiedKey, SingleCertAndKey},
    };

    use super::*;
    use crate::{Connector, Credentials, Options, Verification};

    /// Serves a service root on loopback, and returns its URL.
    fn serve(has_its_key: bool) -> String {
        let now = Timestamp::now();
        let provider = aws_lc_rs::default_provider();
        let authority = CertificateAuthority::generate("test", now).unwrap();
        let issue = || authority.issue(&Identity::server("bmc", vec!["bmc".into()]), now).unwrap();
        let shown = issue();
        let other = issue();
        let key = if has_its_key { &shown.key } else { &other.key };
        let key = PrivateKeyDer::from_pem_slice(key.pem().as_bytes()).unwrap();
        let key = provider.key_provider.load_private_key(key).unwrap();
        let chain = vec![CertificateDer::from_pem_slice(shown.certificate.as_bytes()).unwrap()];
        let resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
        let builder = ServerConfig::builder_with_provider(provider.into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = Arc::new(builder.with_cert_resolver(resolver));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let connection = ServerConnection::new(Arc::clone(&config)).unwrap();
                let mut stream = StreamOwned::new(connection, socket);
                let mut head = BufReader::new(&mut stream).lines().map_while(Result::ok);
                if head.any(|line| line.is_empty()) {
                    let body = r#"{"Systems": {"@odata.id": "/redfish/v1/Systems"}}"#;
                    let length = body.len();
                    write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{body}")
                        .ok();
                }
            }
        });
        url
    }

    #[tokio::test]
    async fn any_bmc_is_reached_but_is_known_by_its_certificate_only_with_the_key() {
        let exempt = vec!["127.0.0.1/32".parse().unwrap()];
        let connector = Connector::new(&Options { exempt, ..Options::default() }).unwrap();
        for has_its_key in [true, false] {
            let login = Credentials { username: "user".into(), password: "password".into() };
            let opened = connector.open(&serve(has_its_key), login, Verification::Disabled).await;
            let (_, root, _) = opened.unwrap();
            assert_eq!(root.peer.unwrap().certificate.is_some(), has_its_key);
        }
    }
}
