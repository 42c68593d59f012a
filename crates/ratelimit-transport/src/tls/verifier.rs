//! Decides whether to trust the certificate that a server presents.

use std::sync::Arc;

use tokio_rustls::rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
        verify_tls13_signature_with_raw_key,
    },
    pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime},
    server::ParsedCertificate,
};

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
        let signed = ParsedCertificate::try_from(certificate).and_then(|parsed| {
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )
            .map(|()| parsed)
        });
        if pinned.contains(certificate) {
            // A pin stands in for the issuer and the name, but not for the dates. rustls checks
            // those first, so no other error hides them.
            return match signed {
                Err(error) if is_out_of_date(&error) => Err(error),
                _ => Ok(ServerCertVerified::assertion()),
            };
        }
        let signed = signed?;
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
                let key = public_key(certificate)?;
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

pub(super) fn is_out_of_date(error: &Error) -> bool {
    matches!(
        error,
        Error::InvalidCertificate(
            CertificateError::Expired
                | CertificateError::ExpiredContext { .. }
                | CertificateError::NotValidYet
                | CertificateError::NotValidYetContext { .. }
        )
    )
}

/// Reads the certificate as a root, since rustls reads X.509 version 1 in no other role, and
/// `openssl req -x509` makes that version on macOS.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let mut store = RootCertStore::empty();
    store.add(certificate.clone())?;
    let root = store.roots.first().ok_or(CertificateError::BadEncoding)?;
    let key = root.subject_public_key_info.as_ref();
    let length = u16::try_from(key.len()).map_err(|_| CertificateError::BadEncoding)?;
    // A root keeps its key without the header of the DER sequence.
    let header: &[u8] = match length.to_be_bytes() {
        [0, low @ ..0x80] => &[0x30, low],
        [0, low] => &[0x30, 0x81, low],
        [high, low] => &[0x30, 0x82, high, low],
    };
    Ok([header, key].concat().into())
}
