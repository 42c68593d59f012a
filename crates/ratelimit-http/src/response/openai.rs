//! The headers and the error body that OpenAI's clients read.

use std::time::Duration;

use super::{RejectionInfo, ResponseHeaders, headers::LimitStatus, rejection::Codes};

pub(super) fn write_status(
    status: &LimitStatus<'_>,
    headers: &mut impl ResponseHeaders,
    replace: bool,
) {
    let limit = status.usage.limit();
    let mut set = |figure, value: String| {
        headers.set_named(
            &format!("x-ratelimit-{figure}-{}", limit.name()),
            &value,
            replace,
        );
    };
    set("limit", limit.quota().capacity().to_string());
    set("remaining", status.remaining.to_string());
    if let Some(wait) = status.usage.whole_after().max(status.reset()) {
        set("reset", go_duration(wait));
    }
}

/// Sets the headers of an error, and returns its body. As in a problem body, nothing needs escaping.
pub(super) fn write_error(rejection: &RejectionInfo, headers: &mut impl ResponseHeaders) -> String {
    headers.set_static("content-type", "application/json");
    match rejection.retry_after() {
        Some(wait) => headers.set_number("retry-after-ms", whole_millis(wait)),
        // Otherwise its clients retry every 429 and 500.
        None => headers.set_static("x-should-retry", "false"),
    }
    let rule = rejection
        .violated()
        .next()
        .map(|usage| usage.limit().name());
    let Codes { http, openai, .. } = rejection.kind().codes();
    let kind = match http {
        429 => rule.unwrap_or("requests"),
        400..500 => "invalid_request_error",
        _ => "server_error",
    };
    let opening = rule
        .map(|rule| format!("Rate limit reached for {rule}. "))
        .unwrap_or_default();
    let detail = rejection.detail();
    format!(
        r#"{{"error":{{"message":"{opening}{detail}","type":"{kind}","param":null,"code":"{openai}"}}}}"#
    )
}

fn whole_millis(wait: Duration) -> u64 {
    wait.as_micros().div_ceil(1_000) as u64
}

/// As Go prints a duration, rounded up to a millisecond: `20ms`, `1.5s`, `6m0s`, `1h0m0s`.
fn go_duration(wait: Duration) -> String {
    let millis = whole_millis(wait);
    let (hours, minutes, seconds) = (
        millis / 3_600_000,
        millis / 60_000 % 60,
        (millis % 60_000) as f64 / 1e3,
    );
    match millis {
        1..1_000 => format!("{millis}ms"),
        _ if hours > 0 => format!("{hours}h{minutes}m{seconds}s"),
        _ if minutes > 0 => format!("{minutes}m{seconds}s"),
        _ => format!("{seconds}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_written_as_go_writes_it() {
        let written = [
            0,
            19_001,
            1_500_000,
            360_000_000,
            3_600_000_000,
            90_061_007_000,
        ]
        .map(|micros| go_duration(Duration::from_micros(micros)));
        assert_eq!(
            written,
            ["0s", "20ms", "1.5s", "6m0s", "1h0m0s", "25h1m1.007s"]
        );
    }
}
