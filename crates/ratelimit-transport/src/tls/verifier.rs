//! Decides whether to trust the certificate that a server presents.

use std::sync::Arc;

use tokio_rustls::rustls::{
    DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
        verify_tls13_signature_with_raw_key,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use super::pinned::Pinned;

/// The certificates that are trusted.
#[derive(Debug)]
pub(super) enum Trust {
    /// Those that one of `roots` signed for the server's name, and `pinned` under any name.
    Only {
        roots: RootCertStore,
        pinned: Vec<CertificateDer<'static>>,
    },
    /// Any. The URL turned verification off.
    Any,
}

/// Verifies the server of one connection.
#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) trust: Arc<Trust>,
    /// The names that the certificate may have in place of the one that the handshake asks for.
    pub(super) other_names: Vec<ServerName<'static>>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Trust::Only { roots, pinned } = &*self.trust else {
            return Ok(ServerCertVerified::assertion());
        };
        if pinned.contains(certificate) {
            // A pin stands in for the issuer and the name, but not for the dates.
            Pinned::read(certificate)?.check_dates(now)?;
            return Ok(ServerCertVerified::assertion());
        }
        let (signed, algorithms) = (
            ParsedCertificate::try_from(certificate)?,
            self.algorithms.all,
        );
        verify_server_cert_signed_by_trust_anchor(&signed, roots, intermediates, now, algorithms)?;
        let has_name = |name| verify_server_name(&signed, name).is_ok();
        if !self.other_names.iter().any(has_name) {
            verify_server_name(&signed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match *self.trust {
            Trust::Any => Ok(HandshakeSignatureValid::assertion()),
            Trust::Only { .. } => {
                verify_tls12_signature(message, certificate, signature, &self.algorithms)
            }
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match &*self.trust {
            Trust::Any => Ok(HandshakeSignatureValid::assertion()),
            Trust::Only { pinned, .. } if pinned.contains(certificate) => {
                let key = Pinned::read(certificate)?.key;
                verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
            }
            Trust::Only { .. } => {
                verify_tls13_signature(message, certificate, signature, &self.algorithms)
            }
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
