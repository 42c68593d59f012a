//! The formats that a replay knows, and `--format` for the others.

use std::fs;

use serde_json::json;

use crate::{Operator, Run, api};

/// The same request in each format: Ada's browser at 192.0.2.1 fails to log in at 12:00:00.
const KNOWN: [&str; 18] = [
    r#"192.0.2.1 - - [10/Oct/2026:12:00:00 +0000] "POST /login?as=ada HTTP/1.1" 401 5 "-" "Browser 1""#,
    // Caddy, today and before 2.5.
    r#"{"level":"info","ts":1791633600.52,"logger":"http.log.access.log0","msg":"handled request","request":{"remote_ip":"10.0.0.1","remote_port":"4000","client_ip":"192.0.2.1","proto":"HTTP/2.0","method":"POST","host":"shop.example","uri":"/login?as=ada","headers":{"User-Agent":["Browser 1"]}},"user_id":"","duration":0.02,"size":5,"status":401,"resp_headers":{"Server":["Caddy"]}}"#,
    r#"{"level":"error","ts":1791633600.5,"logger":"http.log.access","request":{"remote_addr":"192.0.2.1:4000","method":"POST","uri":"/login?as=ada","headers":{"User-Agent":["Browser 1"]}},"status":401}"#,
    // Traefik, as JSON and as text.
    r#"{"ClientAddr":"10.0.0.1:4000","ClientHost":"192.0.2.1","ClientUsername":"-","DownstreamStatus":401,"Duration":9000000000,"OriginStatus":0,"RequestHost":"shop.example","RequestMethod":"POST","RequestPath":"/login?x=1\u0026as=ada","StartUTC":"2026-10-10T12:00:00.123456789Z","level":"info","msg":"","request_User-Agent":"Browser 1","time":"2026-10-10T12:00:09Z"}"#,
    r#"192.0.2.1 - - [10/Oct/2026:12:00:00 +0000] "POST /login?as=ada HTTP/1.1" 401 5 "-" "Browser 1" 17 "shop@docker" "http://10.0.0.2:80" 3ms"#,
    // nginx, with `escape=json`.
    r#"{"time_local":"10/Oct/2026:12:00:00 +0000","remote_addr":"192.0.2.1","remote_user":"","request":"POST /login?as=ada HTTP/1.1","status":"401","request_time":"0.004","http_user_agent":"Browser 1"}"#,
    r#"{"timestamp":"2026-10-10T12:00:00+00:00","client_ip":"192.0.2.1","method":"POST","uri":"/login","args":"as=ada","status":401.0,"user_agent":"Browser 1"}"#,
    // AWS ALB.
    r#"h2 2026-10-10T12:00:07.250000Z app/shop/0123456789abcdef 192.0.2.1:4000 10.0.0.2:80 0.001 7.0 0.000 401 401 90 200 "POST https://shop.example:443/login?as=ada HTTP/2.0" "Browser 1" TLS_AES_128_GCM_SHA256 TLSv1.3 arn:aws:elasticloadbalancing:eu-west-1:1:targetgroup/shop/1 "Root=1-0-0" "shop.example" "-" 0 2026-10-10T12:00:00.249000Z "forward" "-" "-" "10.0.0.2:80" "401" "-" "-""#,
    // actix-web: under env_logger; under tracing-subscriber as text, in colour and as JSON; with `%t`.
    r#"[2026-10-10T12:00:00Z INFO  actix_web::middleware::logger] 192.0.2.1 "POST /login?as=ada HTTP/1.1" 401 5 "-" "Browser 1" 0.000300"#,
    r#"2026-10-10T12:00:02.500000Z  INFO actix_web::middleware::logger: 192.0.2.1 "POST /login?as=ada HTTP/1.1" 401 5 "-" "Browser 1" 2.100000"#,
    "\x1b[2m2026-10-10T12:00:00.5Z\x1b[0m \x1b[32m INFO\x1b[0m \x1b[2mactix_web::middleware::logger\x1b[0m\x1b[2m:\x1b[0m 192.0.2.1 \"POST /login?as=ada HTTP/1.1\" 401 5 \"-\" \"Browser 1\" 0.000300",
    r#"{"timestamp":"2026-10-10T12:00:00.5Z","level":"INFO","fields":{"message":"192.0.2.1 \"POST /login?as=ada HTTP/1.1\" 401 5 \"-\" \"Browser 1\" 0.000300"},"target":"actix_web::middleware::logger"}"#,
    r#"INFO:actix_web::middleware::logger: 192.0.2.1:4000 [10/Oct/2026:12:00:00 +0000] "POST /login?as=ada HTTP/1.1" 401 5 "-" "Browser 1" 0.000300"#,
    r#"192.0.2.1 2026-10-10T12:00:00Z "POST /login?as=ada HTTP/1.1" 401 5 "[a]" "Browser 1" 2.1"#,
    // Caddy's console format, with its own time and with one in ISO 8601.
    concat!(
        "2026/10/10 12:00:00.894\t\x1b[34mINFO\x1b[0m\thttp.log.access.log0\thandled request\t",
        r#"{"request": {"remote_ip": "192.0.2.1", "client_ip": "192.0.2.1", "method": "POST", "uri": "/login?as=ada", "headers": {"User-Agent": ["Browser 1"]}}, "user_id": "", "duration": 0.0016, "status": 401}"#
    ),
    concat!(
        "2026-10-10T12:00:00.894Z\tinfo\thttp.log.access\thandled request\t",
        r#"{"request": {"remote_ip": "192.0.2.1", "method": "POST", "uri": "/login?as=ada", "headers": {"User-Agent": ["Browser 1"]}}, "status": 401}"#
    ),
    // Nginx Proxy Manager.
    r#"[10/Oct/2026:12:00:00 +0000] - 502, 401 401 - POST https 203.0.113.1 "/login?as=ada" [Client 192.0.2.1] [Length 5] [Gzip -] [Sent-to 10.0.0.2] "Browser 1" "-""#,
    r#"[10/Oct/2026:12:00:00 +0000] 401 - POST https shop.example "/login?as=ada" [Client 192.0.2.1] [Length 5] [Gzip 1.20] "Browser 1" "-""#,
];

/// A rule that refuses a repeat of that request only if every field was read.
fn login() -> Operator {
    api(
        "quota = '1/day'\nroutes = 'POST /login'\ncount_status = 401\nuid = 'ip+query:as+header:user-agent'",
    )
}

#[track_caller]
fn assert_is_the_login(run: &Run, line: &str) {
    assert_eq!(run.code, 0, "{line}: {run:?}");
    let report = run.json();
    let read = json!([
        report["from"],
        report["refused"],
        report["clients"][0]["client"]
    ]);
    let expected = json!(["2026-10-10T12:00:00+00:00", 1, "192.0.2.1+ada+Browser 1"]);
    assert_eq!(read, expected, "{line}");
}

pub(crate) fn replay_as(operator: &Operator, format: &str, log: &str) -> Run {
    fs::write(operator.folder.path().join("access.log"), log).unwrap();
    let mut command = operator.command("replay access.log --json");
    let output = command.args(["--format", format]).output().unwrap();
    Run {
        code: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

#[test]
fn each_known_format_gives_the_same_request() {
    let operator = login();
    for line in KNOWN {
        let log = format!("{line}\n").repeat(2);
        assert_is_the_login(&operator.pipe("replay - --json", &log), line);
        assert_eq!(
            operator.replay(log.replace("401", "200"))["refused"],
            0,
            "{line}"
        );
    }
}

#[test]
fn a_line_is_read_whatever_format_came_before_it() {
    let pairs = KNOWN.map(|first| KNOWN.map(|second| format!("{first}\n{second}\n")).concat());
    let report = login().replay(pairs.concat());
    assert_eq!(report["skipped_lines"], json!([]));
    assert_eq!(report["refused"], 2 * KNOWN.len().pow(2) - 1);
}

#[test]
fn a_containers_prefix_changes_nothing() {
    let operator = login();
    let prefixes = [
        "web-1  | ",
        "\x1b[36mweb_2  |\x1b[0m ",
        "web-1  | 2026-10-10T12:00:30.000000000Z ",
        "[pod/web-5d8/web] ",
        "2026-10-10T12:00:30.000000000Z stdout F ",
        "Oct 10 12:00:30 node web[7]: ",
    ];
    for line in KNOWN {
        let mut lines = prefixes.map(|prefix| format!("{prefix}{line}")).to_vec();
        lines.push(json!({ "log": format!("{line}\n"), "stream": "stdout" }).to_string());
        let report = operator.replay(lines.join("\n"));
        let read = json!([report["to"], report["refused"], report["skipped"]]);
        assert_eq!(read, json!(["2026-10-10T12:00:00+00:00", 6, 0]), "{line}");
    }
}

#[test]
fn a_request_that_two_services_may_have_logged_is_pointed_out() {
    let log = |other| {
        format!(
            "web-1 | {}\n{other} | {}\ndb-1 | ready\n",
            KNOWN[0], KNOWN[8]
        )
    };
    assert_eq!(login().replay(log("web-2"))["warnings"], json!([]));
    login()
        .pipe("replay -", log("app-1"))
        .assert(0, &["several services (app, web)"]);
}

#[test]
fn caddys_error_entry_is_not_a_second_request() {
    let error = KNOWN[1].replace("http.log.access", "http.log.error");
    let console_error = KNOWN[14].replace("http.log.access", "http.log.error");
    let log = format!("{error}\n{console_error}\n{}", KNOWN[1]);
    assert_eq!(login().replay(log)["requests"], 1);
}

#[test]
fn a_request_with_no_response_still_counts() {
    let alb = KNOWN[7]
        .replace("401 401", "- -")
        .replace("192.0.2.1:", "2001:db8::1:");
    let report = login().replay(format!("{alb}\n{alb}"));
    assert_eq!(
        report["clients"][0]["client"],
        "2001:db8::/56+ada+Browser 1"
    );
    let note = "the log has no status for 2 requests, so none of those was refunded";
    assert_eq!(report["rules"][0]["notes"], json!([note]));
}

#[test]
fn json_feeds_any_header_but_a_redacted_one() {
    let headers =
        r#""X-Api-Key":["k1"],"Cookie":["a=1","id=7"],"Authorization":["REDACTED"],"User-"#;
    let log = (KNOWN[1].replace("\"User-", headers) + "\n").repeat(2);
    let replay = |uid| {
        api(&format!(
            "quota = '1/day'\nuid = '{uid}'\nreveal_uids = true"
        ))
        .replay(&log)
    };
    assert_eq!(replay("header:x-api-key")["clients"][0]["client"], "k1");
    assert_eq!(replay("cookie:id")["clients"][0]["client"], "7");
    let report = replay("header:authorization");
    assert_eq!(
        report["not_replayed"][0]["reason"],
        "the log has no header:authorization"
    );
}

#[test]
fn format_names_the_fields_of_any_other_log() {
    for (format, line) in [
        (
            "$time_local $remote_addr $request $status $http_user_agent",
            "10/Oct/2026:12:00:00 +0000 192.0.2.1   POST /login?as=ada HTTP/1.1 401 Browser 1",
        ),
        (
            r"$time\t$edge\t$remote_addr\t$request_method\t$uri\t$args\t$http_user_agent\t$status",
            "2026-10-10\t12:00:00\tAMS\t192.0.2.1\tPOST\t/login\tas=ada\tBrowser 1\t401\tmore",
        ),
        (
            "$msec | $remote_addr | $request_method $uri$is_args$args | $status | ${request_time}s | $http_user_agent",
            "1791633603.500 | 192.0.2.1 | POST /login?as=ada | 401 | 3.2s | Browser 1",
        ),
        (
            r#"<$remote_addr> "$note" "$http_user_agent" [$time_iso8601] "$request" $status"#,
            r#"web-1 | <192.0.2.1> "a \" b" "Browser\x201" [2026-10-10T12:00:00Z] "POST /login?as=ada" 401"#,
        ),
        (
            r#"{"at":$msec,"who":{"ip":"$remote_addr","ua":"$http_user_agent"},"line":"$request","code":$status}"#,
            r#"{"code":401,"line":"POST /login?as=ada","at":1791633600000,"who":{"ua":"Browser 1","ip":"192.0.2.1"}}"#,
        ),
    ] {
        assert_is_the_login(
            &replay_as(&login(), format, &format!("{line}\n{line}")),
            line,
        );
    }
}

#[test]
fn format_feeds_callers_with_their_attributes_and_tiers() {
    let operator = api("quota = '1/day'\nuid = 'caller:org'\ntiers = { pro = '3/day' }");
    let format = "$msec $remote_addr $remote_user $caller_org $tier";
    let log = "1791633600 192.0.2.1 ada acme pro\n".repeat(4);
    let report = replay_as(&operator, format, &log).json();
    assert_eq!(
        report["clients"],
        json!([{ "client": "acme", "rule": "api", "shadow": false, "refused": 1 }])
    );
    assert_eq!(report["rules"][0]["notes"], json!([]));
}

#[test]
fn what_a_format_lacks_is_named() {
    let replay = |format, log| replay_as(&login(), format, log);
    replay("$remote_addr $when", "").assert(2, &["lacks the time", "$time_local"]);
    replay("$msec $remote_adr", "").assert(2, &["lacks the client", "$remote_addr"]);
    replay("$msec $host$request_uri", "").assert(2, &["nothing separates $request_uri"]);
    replay("{\"at\": $msec", "").assert(2, &["JSON"]);
    replay("[$msec] $remote_addr", KNOWN[0]).assert(1, &["not as --format describes"]);
    replay("$time,$remote_addr", "2026-10-10 12:00:00,192.0.2.1")
        .assert(0, &["read as UTC", "was a GET", "was for /"]);
}

#[test]
fn a_log_needs_no_address_if_no_rule_does() {
    let operator = api("quota = '1/day'\nuid = 'caller'");
    let json = r#"{"time":1791633600,"method":"GET","path":"/","user":"ada"}"#;
    for report in [
        replay_as(
            &operator,
            "$msec $request $remote_user",
            &"1791633600 GET / ada\n".repeat(3),
        )
        .json(),
        operator.replay(format!("{json}\n").repeat(3)),
    ] {
        assert_eq!(
            json!([report["refused"], report["warnings"]]),
            json!([2, []])
        );
    }
}

#[test]
fn a_users_name_cannot_pose_as_other_fields() {
    for user in [
        "203.0.113.9",
        "a [01/Jan/2020:00:00:00 +0000] b",
        r#"a \"b\""#,
    ] {
        let line = KNOWN[0].replace("- -", &format!("- {user}"));
        let log = format!("{line}\n").repeat(2);
        assert_is_the_login(&login().pipe("replay - --json", log), &line);
    }
}
