//! The manual's table of platforms: each row's lines find the client in what that platform sends.

use axum::{Router, body::Body, extract::Request, routing::get};
use tower::ServiceExt;
use tower_ratelimit_redis::{Admission, Limiter, Policy, RateLimitLayer};

const CLIENT: &str = "192.0.2.1";

/// What reaches the server from a client that claims in X-Forwarded-For to be 203.0.113.9.
#[rustfmt::skip]
const SENT: [(&str, &[(&str, &str)]); 10] = [
    ("nginx", &[("x-forwarded-for", "203.0.113.9, 192.0.2.1")]),
    ("Caddy", &[("x-forwarded-for", "192.0.2.1")]),
    ("Traefik", &[("x-forwarded-for", "192.0.2.1")]),
    ("ingress-nginx", &[("x-forwarded-for", "192.0.2.1")]),
    ("Cloudflare", &[("cf-connecting-ip", "192.0.2.1"), ("x-forwarded-for", "203.0.113.9,192.0.2.1, 198.51.100.1")]),
    ("AWS Application Load Balancer", &[("x-forwarded-for", "203.0.113.9, 192.0.2.1")]),
    ("AWS CloudFront", &[("cloudfront-viewer-address", "192.0.2.1:46532"), ("x-forwarded-for", "203.0.113.9,192.0.2.1, 198.51.100.1")]),
    ("Google Cloud Application Load Balancer", &[("x-forwarded-for", "203.0.113.9,192.0.2.1,198.51.100.1")]),
    ("Fly.io", &[("fly-client-ip", "192.0.2.1"), ("x-forwarded-for", "203.0.113.9, 192.0.2.1, 198.51.100.1")]),
    ("Heroku", &[("x-forwarded-for", "203.0.113.9, 192.0.2.1")]),
];

/// Each row's platform, and its lines for `[http]`.
fn rows() -> Vec<(&'static str, String)> {
    let manual = include_str!("../../docs/clients.md");
    let (_, section) = manual.split_once("### Platforms\n").unwrap();
    let is_row = |line: &&str| line.starts_with('|');
    let table = section.lines().skip_while(|line| !is_row(line));
    let rows = table.take_while(is_row).skip(2).map(|row| {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let lines: Vec<_> = cells[2].split('`').skip(1).step_by(2).collect();
        (cells[1], lines.join("\n"))
    });
    rows.collect()
}

#[tokio::test]
async fn each_platforms_lines_find_its_client() {
    let rows = rows();
    let platforms: Vec<_> = rows.iter().map(|(platform, _)| *platform).collect();
    assert_eq!(platforms, SENT.map(|(platform, _)| platform));

    for ((platform, lines), (_, headers)) in rows.into_iter().zip(SENT) {
        let policy = format!("rule = [{{ name = 'api', quota = '1/day' }}]\n[http]\n{lines}");
        let layer = RateLimitLayer::new(Limiter::memory(), policy.parse::<Policy>().unwrap());
        let handler = async move |admission: Admission| {
            assert_eq!(admission.uid("api"), Some(CLIENT.as_bytes()), "{platform}");
        };
        let app = Router::new().route("/", get(handler)).layer(layer);
        let request = headers
            .iter()
            .fold(Request::get("/"), |request, &(name, value)| {
                request.header(name, value)
            });
        let response = app.oneshot(request.body(Body::empty()).unwrap()).await;
        assert_eq!(response.unwrap().status(), 200, "{platform}");
    }
}
