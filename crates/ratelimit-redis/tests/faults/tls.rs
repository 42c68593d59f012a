//! Which certificates are trusted: those for the name in the URL, pinned ones, or on request any.

use std::io::Write;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::{env, fs, process, thread};

use test_servers::{Certificate, Cluster, Redis, Security, Sentinel};
use tokio_rustls::rustls::{
    self, ServerConfig, ServerConnection, SupportedProtocolVersion,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};

use crate::security::{assert_serves, complaint};
use crate::support::*;

const SELF_SIGNED: [Certificate; 3] = [
    Certificate::SelfSigned,
    Certificate::SelfSignedForAnotherName,
    Certificate::SelfSignedVersion1,
];

fn tls(certificate: Certificate) -> Security {
    Security::none().tls_with(certificate)
}

/// The fixtures announce their nodes as 127.0.0.1, whatever the URL says.
fn by_name(url: &str) -> String {
    url.replace("127.0.0.1", "localhost")
}

fn trusting(security: &Security, address: &str) -> String {
    let file = security.file("ca.crt");
    format!("rediss://{address}?tls_ca={}", file.display())
}

#[track_caller]
fn assert_refused(url: &str, remedy: &str) {
    let complaint = complaint(url);
    assert!(complaint.contains("certificate"), "{url}: {complaint}");
    assert!(complaint.contains(remedy), "{url}: {complaint}");
}

#[test]
fn a_cluster_that_announces_addresses_is_verified_by_the_name_in_the_url() {
    let cluster = Cluster::secured(&tls(Certificate::For("localhost")), 0);
    assert_serves(&by_name(&cluster.url()));
    assert_refused(&cluster.url(), "one of its names");
}

#[test]
fn a_primary_that_sentinels_announce_is_verified_by_the_name_in_the_url() {
    let group = Sentinel::secured(&tls(Certificate::For("localhost")), |open| open);
    assert_serves(&by_name(&group.url()));
}

#[test]
fn an_announced_node_needs_its_own_name_or_that_in_the_url() {
    let hosts = ["localhost", "127.0.0.1", "other.invalid"];
    let [for_url, for_address, for_other] = hosts.map(|host| tls(Certificate::For(host)));
    let cluster = Cluster::secured(&for_url, 0);
    // The nodes and the limiter trust all three CAs, so that only the names differ.
    let authorities = [&for_url, &for_address, &for_other]
        .map(|security| fs::read_to_string(security.file("ca.crt")).unwrap());
    let bundle = for_url.file("ca.crt");
    fs::write(&bundle, authorities.concat()).unwrap();
    let (seed, announced) = (&cluster.nodes()[0], &cluster.nodes()[1]);
    let url = trusting(&for_url, &by_name(&seed.address())).replace("rediss", "rediss+cluster");
    let present = |security: &Security| {
        for file in ["server.crt", "server.key"] {
            fs::copy(security.file(file), for_url.file(file)).unwrap();
        }
        // Setting any TLS file makes Redis read them all again. Its links to other nodes stay up.
        let copy = security.file("bundle.crt");
        fs::copy(&bundle, &copy).unwrap();
        announced.run(&format!("CONFIG SET tls-ca-cert-file {}", copy.display()));
    };

    present(&for_address);
    assert_serves(&url);
    present(&for_other);
    let error = block_on(patient().redis(&url).unwrap().ready()).unwrap_err();
    for part in [&announced.address(), "one of its names"] {
        assert!(error.to_string().contains(part), "{error}");
    }
}

#[test]
fn a_pinned_certificate_connects_under_any_name() {
    for certificate in SELF_SIGNED {
        let redis = Redis::secured(&tls(certificate));
        assert_serves(&redis.url());
        assert_serves(&by_name(&redis.url()));
    }
}

#[test]
fn a_pinned_certificate_connects_over_tls_1_2() {
    let redis = Redis::secured(&tls(Certificate::SelfSigned));
    redis.run("CONFIG SET tls-protocols TLSv1.2");
    assert_serves(&redis.url());
}

#[test]
fn a_server_certificate_can_be_pinned_without_its_ca() {
    let security = tls(Certificate::For("other.invalid"));
    let redis = Redis::secured(&security);
    assert_refused(&redis.url(), "that very certificate");
    let pin = security.file("server.crt");
    assert_serves(&format!(
        "rediss://{}?tls_ca={}",
        redis.address(),
        pin.display()
    ));
}

#[test]
fn a_pin_admits_no_other_certificate_even_with_the_same_subject() {
    let pins = [
        Certificate::SelfSigned,
        Certificate::SelfSignedForAnotherName,
    ]
    .map(tls);
    for certificate in SELF_SIGNED
        .into_iter()
        .chain([Certificate::For("127.0.0.1")])
    {
        let redis = Redis::secured(&tls(certificate));
        for pin in &pins {
            assert_refused(&trusting(pin, &redis.address()), "tls_ca");
        }
    }
}

#[test]
fn a_pinned_certificate_still_expires() {
    for certificate in [
        Certificate::SelfSignedAndExpired,
        Certificate::SelfSignedVersion1AndExpired,
    ] {
        assert_refused(&Redis::secured(&tls(certificate)).url(), "renew");
    }
}

#[test]
fn a_server_that_lacks_the_key_of_the_pinned_certificate_is_refused() {
    let (pinned, other) = (tls(Certificate::SelfSigned), tls(Certificate::SelfSigned));
    for version in [&TLS12, &TLS13] {
        let address = serve_with_wrong_key(&pinned, &other, version);
        assert_refused(&trusting(&pinned, &address), "badsignature");
    }
}

/// Redis refuses to start with a key that does not match its certificate, so rustls stands in.
fn serve_with_wrong_key(
    certificate: &Security,
    key: &Security,
    version: &'static SupportedProtocolVersion,
) -> String {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let provider = rustls::crypto::ring::default_provider();
    let key = PrivateKeyDer::from_pem_file(key.file("server.key")).unwrap();
    let pair = CertifiedKey::new(
        vec![CertificateDer::from_pem_file(certificate.file("server.crt")).unwrap()],
        provider.key_provider.load_private_key(key).unwrap(),
    );
    let config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&[version])
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
    let config = Arc::new(config);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut connection = ServerConnection::new(Arc::clone(&config)).unwrap();
            thread::spawn(move || connection.complete_io(&mut stream));
        }
    });
    address
}

#[test]
fn any_certificate_connects_once_the_url_opts_out() {
    for certificate in SELF_SIGNED
        .into_iter()
        .chain([Certificate::SelfSignedAndExpired])
    {
        let redis = Redis::secured(&tls(certificate).password("secret"));
        let url = format!("rediss://:secret@{}", redis.address());
        assert_refused(&url, "certificate");
        assert_serves(&format!("{url}/#insecure"));
        assert_serves(&format!("{url}?ssl_cert_reqs=none"));
    }
}

#[test]
fn an_untrusted_certificate_gets_both_remedies() {
    let redis = Redis::secured(&tls(Certificate::SelfSigned));
    for remedy in ["?tls_ca=file", "#insecure"] {
        assert_refused(&format!("rediss://{}", redis.address()), remedy);
    }
}

#[test]
fn the_opt_out_is_logged_once_and_verified_tls_not_at_all() {
    in_own_process(|| {
        let path = env::temp_dir().join(format!("ratelimit-tls-{}.log", process::id()));
        let file = Mutex::new(fs::File::create(&path).unwrap());
        tracing_subscriber::fmt().with_writer(file).init();
        let redis = Redis::secured(&tls(Certificate::SelfSigned).password("secret"));

        connect(patient(), &redis.url());
        let verified = fs::read_to_string(&path).unwrap();
        let url = format!("rediss://:secret@{}/#insecure", redis.address());
        assert_exact(&[connect(patient(), &url)], "uid");
        let log = fs::read_to_string(&path).unwrap();
        fs::remove_file(path).unwrap();

        assert!(!verified.contains("WARN"), "{verified}");
        let warnings: Vec<_> = log.lines().filter(|line| line.contains("WARN")).collect();
        assert!(
            matches!(warnings[..], [line] if line.contains("verification off")),
            "{log}"
        );
        assert!(!log.contains("secret"), "{log}");
    });
}

#[test]
fn a_port_that_answers_in_plain_text_gets_the_remedy() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("rediss://{}/#insecure", listener.local_addr().unwrap());
    // Redis answers so only if the handshake happens to hold a line break. Otherwise it waits.
    thread::spawn(move || {
        let mut open = Vec::new();
        for mut stream in listener.incoming().flatten() {
            _ = stream.write_all(b"-ERR unknown command\r\n");
            open.push(stream);
        }
    });
    let complaint = complaint(&url);
    assert!(complaint.contains("in place of rediss"), "{complaint}");
}
