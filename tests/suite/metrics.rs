//! The other tests of metrics use the test server, whose recorder is on `metrics` 0.25.

use prometheus_on_metrics_024::PrometheusBuilder;
use test_servers::Redis;
use tower_ratelimit_redis::{Limit, Limiter, Quota};

#[tokio::test]
async fn a_recorder_on_the_older_facade_gets_the_metrics() {
    let recorder = PrometheusBuilder::new().install_recorder().unwrap();
    let redis = Redis::start();
    let limiter = Limiter::redis(redis.url(), "ratelimit").unwrap();
    limiter.ready().await.unwrap();
    let limit = Limit::new("older", Quota::per_day(2));
    for _ in 0..3 {
        _ = limiter.check(&limit, "ada").await.unwrap();
    }

    let text = recorder.render();
    for line in [
        r#"ratelimit_decisions_total{rule="older",outcome="allowed"} 2"#,
        r#"ratelimit_decisions_total{rule="older",outcome="refused"} 1"#,
        "# HELP ratelimit_decisions_total Decisions",
        "\nratelimit_redis_outage ",
        "\nratelimit_redis_latency_seconds_count ",
        "\nratelimit_redis_batch_size_count ",
    ] {
        assert!(text.contains(line), "no {line:?} in {text}");
    }
}
