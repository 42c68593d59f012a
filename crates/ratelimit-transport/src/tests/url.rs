use ratelimit_core::ConfigError;

use crate::url::{Location, Url, parse};

#[test]
fn each_part_is_read() {
    #[rustfmt::skip]
    let rows = [
        ("redis://localhost", "localhost:6379", "", "", 0),
        (" REDIS://:p@ss#@10.0.0.1:7000/3\r\n", "10.0.0.1:7000", "", "p@ss#", 3),
        ("redis://app:a%2Fb+c@[::1]/", "[::1]:6379", "app", "a/b+c", 0),
        ("valkey://redis_1:1?db=2", "redis_1:1", "", "", 2),
        ("redis+unix:///run/r.sock?db=1&user=u&pass=a+b", "/run/r.sock", "u", "a+b", 1),
        ("\u{feff}\"redis://default:a'@cache.example:1\"\r\n", "cache.example:1", "default", "a'", 0),
        ("'redis://:a=@cache.example'", "cache.example:6379", "", "a=", 0),
        ("redis://u:p@cache.internal?family=0&protocol=3", "cache.internal:6379", "u", "p", 0),
        ("redis://a?username=u&password=p&ssl=false", "a:6379", "u", "p", 0),
        ("redis://a?pass=p#insecure", "a:6379", "", "p#insecure", 0),
    ];
    for (text, address, user, password, database) in rows {
        let Url { location, options } = parse(text).unwrap();
        assert!(matches!(location, Location::Server(at) if at.to_string() == address));
        assert_eq!(options.login.user, user, "{text}");
        assert_eq!(options.login.password, password, "{text}");
        assert_eq!(options.database, database, "{text}");
    }
}

#[cfg(feature = "tls")]
#[test]
fn verification_is_off_only_when_the_url_says_so() {
    let rows = [
        ("rediss://a", false),
        ("redis://a?ssl=True", false),
        ("rediss://:#insecure@a", false),
        ("rediss://a?password=#insecure", false),
        ("rediss://a?ssl_cert_reqs=required", false),
        ("rediss://a?ssl_cert_reqs=CERT_OPTIONAL", false),
        ("rediss://a?skip_verify=false", false),
        ("rediss://a#insecure", true),
        ("rediss://:p@a:1/#insecure", true),
        ("rediss://a/0?pass=p&db=1#insecure", true),
        ("rediss://a?ssl_cert_reqs=none", true),
        ("rediss://a/0?ssl_cert_reqs=CERT_NONE", true),
        ("redis://a?tls=true&skip_verify=true", true),
    ];
    for (text, is_off) in rows {
        let url = parse(text).unwrap();
        assert!(
            matches!(url.location.addresses(), [crate::Address::Tcp { host, .. }] if host == "a"),
            "{text}"
        );
        assert!(url.options.is_tls, "{text}");
        assert_eq!(url.options.skips_verification, is_off, "{text}");
    }
}

#[cfg(feature = "tls")]
#[test]
fn the_certificate_options_of_redis_py_are_read() {
    let url = parse("rediss://a?ssl_ca_certs=ca&ssl_certfile=cert&ssl_keyfile=key").unwrap();
    let files = [
        url.options.tls_ca,
        url.options.tls_cert,
        url.options.tls_key,
    ];
    assert_eq!(files, ["ca", "cert", "key"].map(|name| Some(name.into())));
}

#[test]
fn a_mistake_gets_its_remedy_and_hides_the_password() {
    #[rustfmt::skip]
    let rows = [
        ("", "is empty"),
        (":hunter2@localhost", "does not start with a scheme"),
        ("http://:hunter2@localhost", "unknown scheme http://"),
        ("redis://:hunter2@", "no valid host"),
        ("redis://user:hunter2", "no valid port"),
        ("redis://hunter2@localhost", "write :PASSWORD@host, or USER:PASSWORD@host"),
        ("redis://user:12/hunter2@localhost", "%2F"),
        ("redis://user:12?hunter2=@localhost", "%3F"),
        ("redis://:a@b/hunter2@localhost", "%2F"),
        ("redis://localhost?pass=a&hunter2=b", "%26"),
        ("redis://:hunter2@localhost/one", "database \"one\""),
        ("redis://:hunter2@a,b", "several hosts"),
        ("redis://localhost?pass=a&hunter2", "%26"),
        ("redis://localhost?secret=hunter2", "unknown option"),
        ("redis://localhost?password=a&hunter2=b", "%26"),
        ("redis://:hunter2@localhost?dial_timeout=3", "remove it"),
        ("${REDIS_URL}", "not expanded"),
        ("redis://:hunter2@${REDIS_HOST}:6379", "not expanded"),
        ("redis://:hunter2@$(REDIS_HOST):6379", "not expanded"),
        ("REDIS_URL=redis://:hunter2@a", "does not start with a scheme"),
        ("cache.example:6379", "as in redis://127.0.0.1:6379"),
        ("redis-cli --tls -u redis://default:hunter2@a", "command line"),
        ("https://cache.example?_token=hunter2", "REST"),
        ("tls://:hunter2@a", "rediss:// for TLS"),
        ("a:6380,password=hunter2=,ssl=True", ":PASSWORD@HOST:PORT"),
        ("rediss://a:6380,password=x/hunter2=,ssl=True", ":PASSWORD@HOST:PORT"),
        ("redis://:hunter2@a/#insecure", "start it with rediss"),
        ("redis://:hunter2@a?ssl_cert_reqs=none", "start it with rediss"),
        ("rediss://:hunter2@a?ssl_cert_reqs=no", "required or none"),
        ("rediss://:hunter2@a?skip_verify=maybe", "true or false"),
        ("rediss://:hunter2@a?ssl=false", "remove one"),
        ("rediss://:hunter2@a?tls_ca=ca.pem#insecure", "remove one"),
        ("redis+unix:///run/r.sock?ssl=true", "Unix socket"),
        ("redis://:hunter2@localhost?tls_ca=ca.pem", "rediss"),
        ("redis+unix://run/redis.sock", "whole path"),
    ];
    for (text, remedy) in rows {
        let message = parse(text).unwrap_err().to_string();
        assert!(message.contains(remedy), "{text}: {message}");
        assert!(!message.contains("hunter2"), "{text}: {message}");
        let is_hidden_by_the_command =
            |word: &str| word.contains("://") && word.contains(['@', '?']);
        assert!(
            !message.split(' ').any(is_hidden_by_the_command),
            "{message}"
        );
    }
}

#[test]
fn a_scheme_names_the_feature_that_it_lacks() {
    let rows = [
        ("rediss://a", "tls", cfg!(feature = "tls")),
        ("redis://a?ssl=true", "tls", cfg!(feature = "tls")),
        ("redis+cluster://a,b", "cluster", cfg!(feature = "cluster")),
        (
            "redis+sentinel://a/x",
            "sentinel",
            cfg!(feature = "sentinel"),
        ),
    ];
    for (text, feature, is_on) in rows {
        let asks = |error: ConfigError| error.to_string().contains(&format!("\"{feature}\""));
        assert_eq!(parse(text).err().map(asks), (!is_on).then_some(true));
    }
}
