//! The formats that need no `--format`, written as it would be.
//!
//! A variable that starts with `_` is a [field](super::fields::Field) that only they need.

const SIZE: &str = " $size";
const REFERER: &str = r#" "$http_referer""#;
const AGENT: &str = r#" "$http_user_agent""#;
const FORWARDED: &str = r#" "$_forwarded_for""#;

/// A line must start with a format's first part, and each later part is read if it comes next. If a
/// JSON object follows, that has the request. The first format that fits is used.
#[rustfmt::skip]
pub(super) const TEXT: &[&[&str]] = &[
    // Traefik, where it has a list in the place of the address.
    &[r#"$_forwarded_list - $remote_user [$time] "$request" $status $size "$http_referer" "$http_user_agent" $count $router $server ${took}ms"#],
    // The common and combined formats of nginx, Apache and Traefik. The last also takes a list.
    &[r#"$remote_addr - $remote_user [$time] "$request" $status"#, SIZE, REFERER, AGENT, FORWARDED, "$_unnamed"],
    &[r#"$_host_or_forwarded_for $_address $identity $remote_user [$time] "$request" $status"#, SIZE, REFERER, AGENT, FORWARDED, "$_unnamed"],
    &[r#"$_address $identity $remote_user [$time] "$request" $status"#, SIZE, REFERER, AGENT, FORWARDED, "$_unnamed"],
    // AWS Application Load Balancer.
    &[r#"$type $time $name $_address_and_port $target $in $wait $out $status $target_status $received $sent "$request""#, AGENT,
      r#" $cipher $protocol $group "$trace" "$domain" "$certificate" $priority $_arrival"#],
    // Nginx Proxy Manager, for a proxy host and for any other.
    &[r#"[$time] $cache $upstream_status $status - $request_method $scheme $host "$request_uri" [Client $remote_addr] [Length $size] [Gzip $ratio] [Sent-to $server]"#, AGENT, REFERER],
    &[r#"[$time] $status - $request_method $scheme $host "$request_uri" [Client $remote_addr] [Length $size] [Gzip $ratio]"#, AGENT, REFERER],
    // Caddy's console format. A time in ISO 8601 has been taken for a prefix.
    &[r"$time\t$level\thttp.log.access$name\t$message\t"],
    &[r"$level\thttp.log.access$name\t$message\t"],
];

/// actix-web's `Logger`, after whatever a logging crate puts first. Its `%t` is the arrival.
#[rustfmt::skip]
pub(super) const AFTER_A_LOGGER: &[&[&str]] = &[
    &[r#"$remote_addr "$request" $status"#, SIZE, REFERER, AGENT, " $request_time"],
    &[r#"$remote_addr [$time] "$request" $status"#, SIZE, REFERER, AGENT],
    &[r#"$remote_addr $time "$request" $status"#, SIZE, REFERER, AGENT],
];

/// Where Caddy, Traefik and the usual nginx formats put each variable in JSON. The first that a
/// line has is used. A `/` leads into an object.
#[rustfmt::skip]
pub(super) const JSON: &[(&str, &str)] = &[
    ("time", "StartUTC ts msec time_iso8601 time_local time timestamp @timestamp"),
    ("request_time", "request_time"),
    ("_forwarded_list", "ClientHost"),
    ("remote_addr", "request/client_ip request/remote_ip request/remote_addr ClientAddr remote_addr client_ip remote_ip clientip client ip"),
    ("request_method", "request/method RequestMethod request_method method"),
    ("request", "request"),
    ("request_uri", "request/uri RequestPath request_uri uri path url"),
    ("args", "args query_string query"),
    ("status", "DownstreamStatus status status_code response_status"),
    ("remote_user", "user_id ClientUsername remote_user user"),
    ("host", "request/host RequestHost http_host host"),
    ("http_referer", "http_referrer referrer"),
    ("http_x_forwarded_for", "forwarded_for xff"),
];
