//! The service's certificate.

use std::sync::Arc;

use drover_chat::Error;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, ServerConfig, SignatureScheme};
use tokio_rustls::TlsAcceptor;

#[derive(Clone)]
pub struct Tls(Arc<ServerConfig>);

impl Tls {
    /// Takes the texts of two PEM files. An error's field is the config key at fault.
    pub fn new(certificates: &str, key: &str) -> Result<Self, Error> {
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| {
            Error::invalid("tls_key", "`tls_key` holds no private key")
                .hint("give the key's PEM file, not the certificate's, and without a passphrase")
        })?;
        let chain = chain(certificates)?;
        let built = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        let mut config = built.map_err(|error| {
            Error::invalid("tls_key", format!("`tls_key` cannot be used with `tls_cert`: {error}"))
                .hint("give the key that belongs to the first certificate")
        })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self(Arc::new(config)))
    }

    /// For a client with the service's own config. It trusts this certificate alone, under any name, since it
    /// calls an address that the certificate need not list.
    pub fn pin(certificates: &str) -> Result<Arc<dyn ServerCertVerifier>, Error> {
        Ok(Arc::new(Pinned { certificate: chain(certificates)?.swap_remove(0), provider: provider() }))
    }

    pub(crate) fn acceptor(self) -> TlsAcceptor {
        self.0.into()
    }
}

/// Never empty.
fn chain(text: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| {
        Error::invalid("tls_cert", "`tls_cert` holds no certificate")
            .hint("give a PEM file with the service's certificate first, then any intermediate ones")
    })
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

#[derive(Debug)]
struct Pinned {
    certificate: CertificateDer<'static>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let is_pinned = *certificate == self.certificate;
        is_pinned.then(ServerCertVerified::assertion).ok_or(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
