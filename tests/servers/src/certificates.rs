use std::error::Error;
use std::fs;
use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, date_time_ymd};
use tempfile::TempDir;

/// The certificate that a server presents. If it is self-signed, `ca.crt` is a copy of it.
#[derive(Clone, Copy, Debug)]
pub enum Certificate {
    /// From a new private CA, for this host name or address alone.
    For(&'static str),
    /// Self-signed as `openssl req -x509` does it: with `CA:TRUE` and no subjectAltName.
    SelfSigned,
    /// Self-signed, not a CA, and for a host name that no test connects to.
    SelfSignedForAnotherName,
    /// Like `SelfSigned`, but past its last day.
    SelfSignedAndExpired,
    /// Self-signed, and of X.509 version 1. It is the same in every fixture.
    SelfSignedVersion1,
    /// Like `SelfSignedVersion1`, but past its last day.
    SelfSignedVersion1AndExpired,
}

/// A directory with `ca.crt` and the `server` pair. A private CA also signs a `client` pair.
pub(crate) fn generate(certificate: Certificate) -> Result<TempDir, Box<dyn Error>> {
    let dir = TempDir::new()?;
    let both = |pem: &str| (pem.to_owned(), pem.to_owned());
    let (certificate, key) = match certificate {
        Certificate::For(host) => return sign_pairs(dir.path(), host).map(|()| dir),
        Certificate::SelfSigned => self_signed(&authority())?,
        Certificate::SelfSignedForAnotherName => self_signed(&params("server", "other.invalid")?)?,
        Certificate::SelfSignedAndExpired => {
            let mut expired = authority();
            expired.not_after = date_time_ymd(2020, 1, 1);
            self_signed(&expired)?
        }
        Certificate::SelfSignedVersion1 => both(include_str!("version1.pem")),
        Certificate::SelfSignedVersion1AndExpired => both(include_str!("version1-expired.pem")),
    };
    fs::write(dir.path().join("ca.crt"), &certificate)?;
    fs::write(dir.path().join("server.crt"), certificate)?;
    fs::write(dir.path().join("server.key"), key)?;
    Ok(dir)
}

fn sign_pairs(dir: &Path, host: &str) -> Result<(), Box<dyn Error>> {
    let key = new_key()?;
    fs::write(dir.join("ca.crt"), authority().self_signed(&key)?.pem())?;
    let issuer = Issuer::new(authority(), key);
    for name in ["server", "client"] {
        let key = new_key()?;
        let certificate = params(name, host)?.signed_by(&key, &issuer)?;
        fs::write(dir.join(format!("{name}.crt")), certificate.pem())?;
        fs::write(dir.join(format!("{name}.key")), key.serialize_pem())?;
    }
    Ok(())
}

/// The certificate and its new key, in PEM.
fn self_signed(params: &CertificateParams) -> Result<(String, String), rcgen::Error> {
    let key = new_key()?;
    Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
}

/// With the default, P-384, a handshake takes enough processor time to delay a recovery.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn authority() -> CertificateParams {
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, "test authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn params(name: &str, host: &str) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new([host.to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}
