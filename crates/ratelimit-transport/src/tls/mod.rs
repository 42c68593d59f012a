//! TLS with rustls. It names its crypto provider, so the application need not install one.

mod pinned;
mod verifier;

use std::{fmt, io, path::Path, sync::Arc};

use ratelimit_core::{ConfigError, internal::config_error};
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{
        self, CertificateError, ClientConfig, RootCertStore,
        client::Resumption,
        crypto::{CryptoProvider, ring},
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    },
};

use self::verifier::{Trust, Verifier};
use crate::url::{Address, Options, Url};

pub(crate) struct Tls {
    /// Trusts no server. Each connection adds a verifier of its own.
    config: ClientConfig,
    trust: Arc<Trust>,
    url_hosts: Vec<ServerName<'static>>,
}

impl Tls {
    pub(crate) fn new(url: &Url) -> Result<Self, ConfigError> {
        let (config, trust) = (client_config(&url.options)?, trust(&url.options)?);
        if matches!(trust, Trust::Any) {
            tracing::warn!(
                target: "ratelimit_redis",
                "the Redis URL turns certificate verification off, so anyone on the network path can pose as Redis; \
                 to verify a self-signed certificate, give it as tls_ca"
            );
        }
        let name = |address: &Address| match address {
            Address::Tcp { host, .. } => server_name(host).ok(),
            Address::Unix(_) => None,
        };
        Ok(Self {
            config,
            trust: Arc::new(trust),
            url_hosts: url.location.addresses().iter().filter_map(name).collect(),
        })
    }

    /// Makes the handshake with `host`, which the URL lists or another node announced.
    pub(crate) async fn wrap(
        &self,
        host: &str,
        tcp: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let (name, other_names) = self.names(server_name(host)?);
        let mut config = self.config.clone();
        let verifier = Verifier {
            trust: Arc::clone(&self.trust),
            other_names,
            algorithms: config.crypto_provider().signature_verification_algorithms,
        };
        config
            .dangerous()
            .set_certificate_verifier(Arc::new(verifier));
        let handshake = TlsConnector::from(Arc::new(config)).connect(name, tcp);
        handshake.await.map_err(with_remedy)
    }

    /// The name to ask `host` for, and the others that its certificate may have.
    ///
    /// A hosted Cluster announces its nodes by address, under one certificate for the name in the
    /// URL. So a node that the URL does not list may have its own name or any that it does list.
    fn names(&self, host: ServerName<'static>) -> (ServerName<'static>, Vec<ServerName<'static>>) {
        if self.url_hosts.contains(&host) {
            return (host, Vec::new());
        }
        let names = [std::slice::from_ref(&host), &self.url_hosts].concat();
        // The handshake cannot ask for an address, and a server may pick its certificate by name.
        let dns_name = names
            .iter()
            .find(|name| matches!(name, ServerName::DnsName(_)));
        (dns_name.cloned().unwrap_or(host), names)
    }
}

fn server_name(host: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(host.to_owned()).map_err(io::Error::other)
}

fn client_config(options: &Options) -> Result<ClientConfig, ConfigError> {
    let provider = CryptoProvider::get_default().cloned();
    // The alternative, aws-lc, is a long C build. An application that installs it gets it.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let provider = provider.unwrap_or_else(|| Arc::new(ring::default_provider()));
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(config_error)?
        .with_root_certificates(RootCertStore::empty());
    let mut config = match options.tls_cert.as_ref().zip(options.tls_key.as_ref()) {
        Some((chain, key)) => {
            let secret = PrivateKeyDer::from_pem_file(key);
            let secret = secret.map_err(|error| unusable("tls_key", key, error))?;
            builder
                .with_client_auth_cert(certificates("tls_cert", chain)?, secret)
                .map_err(|error| unusable("tls_key", key, error))?
        }
        None => builder.with_no_client_auth(),
    };
    // A resumed session is not verified again, and nodes with different names may ask for the same.
    config.resumption = Resumption::disabled();
    Ok(config)
}

fn trust(options: &Options) -> Result<Trust, ConfigError> {
    if options.skips_verification {
        return Ok(Trust::Any);
    }
    let mut roots = RootCertStore::empty();
    let mut pinned = Vec::new();
    if let Some(path) = &options.tls_ca {
        pinned = certificates("tls_ca", path)?;
        roots.add_parsable_certificates(pinned.iter().cloned());
        if roots.is_empty() {
            return Err(unusable("tls_ca", path, "its certificates are malformed"));
        }
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            return Err(config_error(
                "there is no root certificate to trust; install the system's, or add ?tls_ca=FILE to the Redis URL",
            ));
        }
    }
    Ok(Trust::Only { roots, pinned })
}

fn certificates(option: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let all: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| unusable(option, path, error))?;
    if all.is_empty() {
        return Err(unusable(option, path, "it holds no certificate"));
    }
    Ok(all)
}

fn unusable(option: &str, path: &Path, cause: impl fmt::Display) -> ConfigError {
    config_error(format!(
        "{option} {path:?} cannot be used: {cause}; name a readable PEM file"
    ))
}

fn with_remedy(error: io::Error) -> io::Error {
    let remedy = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(
            CertificateError::Expired
            | CertificateError::ExpiredContext { .. }
            | CertificateError::NotValidYet
            | CertificateError::NotValidYetContext { .. },
        )) => "renew the server's certificate, or correct this machine's clock",
        Some(rustls::Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        )) => "put one of its names in the URL, or give that very certificate as ?tls_ca=FILE",
        Some(rustls::Error::InvalidCertificate(_)) => {
            "add ?tls_ca=FILE to the URL, with the server's certificate or that of its CA; \
             if your provider gives you neither, end the URL with #insecure to skip verification"
        }
        Some(rustls::Error::InvalidMessage(_)) => {
            "if this port does not speak TLS, start the URL with redis in place of rediss"
        }
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{error}; {remedy}"))
}
