use std::fs;

use ratelimit_http::Policy;

use crate::{Request, gate, rule};

fn message(text: &str) -> String {
    text.parse::<Policy>().expect_err(text).to_string()
}

#[track_caller]
fn assert_mistake(text: &str, line: usize, words: &[&str]) {
    let message = message(text);
    assert!(message.starts_with(&format!("line {line}: ")), "{message}");
    for word in words {
        assert!(message.contains(word), "no {word:?} in: {message}");
    }
}

#[test]
fn a_bad_setting_gives_its_line_value_and_remedy() {
    // The last line of each is at fault.
    #[rustfmt::skip]
    let rows: &[(&str, &[&str])] = &[
        ("brust = 5", &["unknown key `brust`", "`burst`"]),
        ("algorithm = 'leaky'", &["\"leaky\"", "token-bucket"]),
        ("algorithm = 'sliding-log'\nburst = 5", &["rule \"api\"", "no `burst`", "remove it"]),
        ("time_zone = 'Europe/Berlin'", &["no `time_zone`", "calendar"]),
        ("burst = -1", &["\"-1\"", "whole number"]),
        ("burst = 1.000", &["\"1.000\"", "1_000"]),
        ("burst = [1]", &["`burst`", "one value"]),
        ("burst = 99999999999999999999", &["99999999999999999999", "10^12"]),
        ("tolerance = 0.05", &["0.05", "\"5%\""]),
        ("tolerance = '150%'", &["150%", "0 to 100"]),
        ("max_wait = '1s'\ntolerance = '5%'", &["whose turn it is", "remove max_wait"]),
        ("ban = { for = '1h' }\ntolerance = '5%'", &["who is banned", "remove the ban"]),
        ("floor = 2\ntolerance = '5%'", &["are lent", "remove the floor"]),
        ("algorithm = 'sliding-log'\ntolerance = '5%'", &["sliding-log cannot", "token bucket"]),
        ("mode = 'soft'\ntolerance = '5%'", &["the overage", "enforce the limit"]),
        ("floor = 2\nmode = 'soft'", &["soft", "remove the floor"]),
        ("notify_at = [80]", &["token-bucket has no periods", "fixed-window or calendar"]),
        ("notify_at = [80,\n0.8]", &["\"0.8\"", "write it as 80"]),
        ("algorithm = 'fixed-window'\nnotify_at = [0]", &["0%", "1 to 1000"]),
        ("algorithm = 'fixed-window'\nnotify_at = [1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17]", &["at most 16"]),
        ("algorithm = 'fixed-window'\nnotify_at = '80%'\ntolerance = '5%'", &["remove notify_at"]),
        ("max_wait = 2", &["\"2\"", "\"30s\""]),
        ("mode = 'dry-run'", &["\"dry-run\"", "enforce, shadow"]),
        ("headers = 'draft-6'", &["\"draft-6\"", "[http]"]),
        ("uid = ['caller',\n'addr']", &["\"addr\"", "header:NAME"]),
        ("uid = []", &["`uid` is empty"]),
        ("routes = []", &["`routes` is empty"]),
        ("routes = ['/a',\n'/items/{id']", &["/items/{id"]),
        ("routes = ['/a']\nuid = 'path:id'", &["{id}"]),
        ("exempt = ['10.0.0.0/8',\n'10.0.0.0/33']", &["10.0.0.0/33", "address range"]),
        ("count_status = [401,\n999]", &["999", "100 to 599"]),
        ("refund_status = '6xx'", &["\"6xx\"", "\"5xx\""]),
        ("ipv4_prefix = 33", &["33", "1 to 32"]),
        ("ipv4_prefix = '/24'", &["\"/24\"", "write it as 24"]),
        ("ignore_case = 'yes'", &["\"yes\"", "true, false"]),
        ("when = 'caller'", &["`when` is a table", "caller = true"]),
        ("[rule.when]\ncaller = true\nuser-agent = 'a'", &["\"user-agent\"", "header:NAME"]),
        ("[rule.unless]\ncaller = true\nhost = '*.example'", &["\"*.example\"", "wildcard"]),
        ("unless = { header:user-agent = 'a' }", &["key with a colon", "in quotes"]),
        ("when = { header = { accept = 'a' } }", &["\"header:accept\""]),
        ("when = { host = [] }", &["empty list"]),
        ("burst = '${UNSET_BURST}'", &["UNSET_BURST is not set"]),
        ("burst = ${BURST}", &["variable in quotes"]),
        ("max_wait = '$UNSET_WAIT'", &["UNSET_WAIT is not set"]),
        ("[http]\nblock = ['::1',\n'${UNSET_RANGE}']", &["UNSET_RANGE is not set"]),
        ("[http]\ntrusted_proxies = '::1'\ntrusted_hops = 1", &["`trusted_proxies` is set too"]),
        ("[http]\ntrusted_hops = true", &["\"true\"", "write it as 0, 1 or 2"]),
        ("ipv6_prefix = 200", &["200", "1 to 128"]),
        ("ipv6_prefix = 300", &["300", "1 to 128"]),
        ("[rule.cost]\nGET = 1\nPOST = 5000000000000", &["5000000000000", "too large"]),
        ("[rule.tiers]\na = '1/s'\nb = 'lots'", &["\"lots\"", "100/minute"]),
        ("tiers = { pro = { burst = 5 } }", &["no `quota`"]),
        ("tiers = { pro = { quota = '1/s', brust = 5 } }", &["unknown key `brust`"]),
        ("ban = { after = '3/1h' }", &["for = \"24h\""]),
        ("ban = '24h'", &["{ after = \"3/1h\", for = \"24h\" }"]),
        ("uid = 'global'\nban = { for = '1h' }", &["every client"]),
        ("quota = '2/s'", &["duplicate key", "[[rule]]"]),
        ("[[rule]]\nquota = '1/s'\nname = 'api'", &["duplicate name", "\"api\""]),
        ("[[rule]]", &["no `name`"]),
        ("[[rules]]", &["unknown key `rules`", "`rule`"]),
        ("mode = “shadow”", &["curly quotes"]),
        ("mode =\u{a0}'shadow'", &["no-break"]),
        ("```", &["Markdown"]),
        ("mode = shadow", &["in quotes"]),
        ("max_wait = 2s", &["in quotes"]),
        ("[http]\ntrusted_proxies = ['10.0.0.0/8',\n'proxy']", &["\"proxy\"", "10.0.0.0/8"]),
        ("[http]\nheaders = 'draft-7'", &["\"draft-7\"", "draft-6"]),
        ("[http]\nclient_ip_header = 'x real ip'", &["\"x real ip\"", "header name"]),
        ("[store]\ntimeout = '1s'\nprefix = '{a}'", &["\"{a}\"", "braces"]),
        ("[store]\nprefix = 'a'\ntimeout = '0s'", &["0s", "1 ms"]),
        ("[store]\ninstances = 0", &["at least 1"]),
        ("[store]\ninstances = 'many'", &["\"many\"", "\"auto\""]),
        ("[store]\nsync_interval = 'never'", &["\"never\"", "\"off\""]),
        ("[store]\nsync_interval = '1ms'", &["from 10 ms"]),
        ("[store]\nsync_interval = 'off'\ninstances = 'auto'", &["turn it on"]),
        ("[store]\non_outage = 'open'", &["\"open\"", "local, allow, deny"]),
    ];
    for (settings, words) in rows {
        let text = rule(&format!("quota = '100/minute'\n{settings}"));
        assert_mistake(&text, text.lines().count(), words);
        assert_mistake(&text.replace('\n', "\r\n"), text.lines().count(), words);
    }
}

#[test]
fn a_bad_quota_gives_its_cause() {
    assert_mistake(&rule("quota = '1,000/min'"), 3, &["\"1,000\"", "ambiguous"]);
    assert_mistake(&rule("quota = '5/month'"), 3, &["ambiguous", "calendar"]);
    assert_mistake(&rule("quota = '20/5m;100/h'"), 3, &["write two rules"]);
    assert_mistake(&rule("quota = ['20/5m', '100/h']"), 3, &["write two rules"]);
    assert_mistake(
        &rule("quota = '5/s'\nroutes = { a = 1 }"),
        4,
        &["write a list"],
    );
    assert_mistake(
        &rule("quota = '{{ .Values.quota }}'"),
        3,
        &["variables are not expanded"],
    );
    assert_mistake(&rule("quota = 100"), 3, &["no period", "100/minute"]);
    assert_mistake(&rule("quota = 100/minute"), 3, &["in quotes"]);
    assert_mistake(&rule(""), 1, &["rule \"api\"", "no `quota`"]);
    assert_mistake(
        "\n[rule]\nname = 'api'",
        2,
        &["[[rule]]", "double brackets"],
    );
    assert_mistake(
        "[rule]\nname = 'a'\n[rule]\nname = 'b'",
        3,
        &["double brackets"],
    );
}

#[test]
fn a_secret_is_refused_without_being_repeated() {
    for setting in [
        "url = 'redis://:hunter2@localhost'",
        "url = redis://:hunter2@localhost",
        "server = 'redis+unix:///run/redis.sock?pass=hunter2'",
        "prefix = 'redis://:hunter2 @localhost'",
        "password = 'hunter2'",
        "secret = 'hunter2'",
    ] {
        let text = format!("[store]\n{setting}\n");
        assert_mistake(&text, 2, &["never in this file", "environment"]);
        assert!(!message(&text).contains("hunter2"), "{setting}");
    }
    assert!(!message("[store]\nsecret = hunter2").contains("hunter2"));
    let condition = "quota = '1/s'\nunless = { bearer = 'hunter2', ip = 'office' }";
    assert!(!message(&rule(condition)).contains("hunter2"));
}

#[test]
fn a_line_that_may_hold_a_conditions_value_is_not_quoted() {
    for (settings, line) in [
        ("unless = { bearer = [\n'hunter2' 'other',\n] }", 5),
        ("unless = { bearer = [\n['hunter2'],\n] }", 5),
        ("[rule.unless]\ncaller = hunter2", 5),
        ("[rule.unless]\ncaller = ['hunter2', '']", 5),
        ("unless = 'hunter2'", 4),
        ("when = { ip = '${UNSET_RANGE:-hunter2}' }", 4),
        ("when = { route = '${UNSET_ROUTE:-hunter2}' }", 4),
    ] {
        let text = rule(&format!("quota = '1/s'\n{settings}"));
        assert_mistake(&text, line, &[]);
        assert!(!message(&text).contains("hunter2"), "{}", message(&text));
    }
    let beside = rule("unless = { caller = 'hunter2' }\nquota = '1'");
    assert_mistake(&beside, 4, &["(in `quota = '1'`)"]);
}

#[test]
fn a_policy_without_rules_is_refused_unless_it_says_so() {
    for text in ["", "\u{feff}", "# nothing yet\n", "[store]\ninstances = 2"] {
        let message = message(text);
        assert!(
            message.contains("add a [[rule]]") && message.contains("rule = []"),
            "{message}"
        );
    }
    assert_eq!(Request::new("GET /").admitted(&gate("rule = []"), 3), 3);
}

#[test]
fn the_largest_policy_is_read_and_a_larger_one_is_not() {
    let rules = |count| (0..count).map(|n| format!("[[rule]]\nname = 'r{n}'\nquota = '1/s'\n"));
    let mut text: String = rules(10_000).collect();
    text += &"#".repeat((1 << 20) - text.len());
    assert!(text.parse::<Policy>().is_ok());
    assert!(message(&(text + "#")).contains("over 1 MB"));
    assert!(message(&rules(10_001).collect::<String>()).contains("at most 10,000"));
}

#[cfg(unix)]
#[test]
fn a_file_without_end_is_refused() {
    let error = Policy::from_file("/dev/zero").unwrap_err();
    assert!(error.to_string().contains("over 1 MB"), "{error}");
}

#[test]
fn a_message_names_the_file_and_stays_short_and_printable() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("policy.toml");
    let message = || Policy::from_file(&path).unwrap_err().to_string();
    assert!(message().starts_with(&format!("{}: cannot read", path.display())));

    let long = "x".repeat(100_000);
    fs::write(&path, rule(&format!("quota = \"\\u001b[2J{long}\""))).unwrap();
    let message = message();
    assert!(message.starts_with(&format!("{}, line 3: ", path.display())));
    assert!(message.len() < 1_000 && !message.contains('\x1b') && message.contains("100/minute"));
}

#[test]
fn a_letter_in_an_old_code_page_matters_only_outside_a_comment() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("policy.toml");
    let read = |last_line: &[u8]| {
        fs::write(
            &path,
            [rule("quota = '1/s'").as_bytes(), last_line].concat(),
        )
        .unwrap();
        Policy::from_file(&path)
    };
    assert!(read(b"# caf\xe9").is_ok());
    let error = read(b"routes = '/caf\xe9'").unwrap_err().to_string();
    assert!(
        error.contains("line 4") && error.contains("save the file as UTF-8"),
        "{error}"
    );
}
