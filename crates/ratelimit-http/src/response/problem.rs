//! Writes a rejection: as an RFC 9457 problem, or as a gRPC status.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use ratelimit_redis::{Refusal, Verdict};
use smallvec::{SmallVec, smallvec};

use super::{
    LimitStatus, RejectionInfo, RejectionKind, ResponseHeaders, concat, headers::replace_headers,
    openai, whole_seconds,
};

macro_rules! opening {
    ($($type:literal)+, $title:literal, $status:literal) => {
        concat!(r#"{"type":""#, $($type),+, r#"","title":""#, $title, r#"","status":"#, $status, r#","detail":""#)
    };
}

const QUOTA_EXCEEDED: &str = opening!(
    "https://iana.org/assignments/http-problem-types#" "quota-exceeded",
    "Quota Exceeded",
    429
);
const BANNED: &str = opening!(
    "https://iana.org/assignments/http-problem-types#" "abnormal-usage-detected",
    "Abnormal Usage Detected",
    429
);
const UNAVAILABLE: &str = opening!(
    "https://iana.org/assignments/http-problem-types#" "temporary-reduced-capacity",
    "Temporary Reduced Capacity",
    503
);
const BAD_UID: &str = opening!("about:blank", "Bad Request", 400);
const BLOCKED: &str = opening!("about:blank", "Forbidden", 403);
const MISCONFIGURED: &str = opening!("about:blank", "Internal Server Error", 500);

/// Sets the rate-limit headers, and `Retry-After` unless it is there. A second call changes nothing.
pub fn write_rejection_headers(rejection: &RejectionInfo, headers: &mut impl ResponseHeaders) {
    write_limits(rejection, headers, headers.get("retry-after").is_some());
}

#[inline]
fn write_limits(
    rejection: &RejectionInfo,
    headers: &mut impl ResponseHeaders,
    has_retry_after: bool,
) {
    if let Some(wait) = rejection.retry_after().filter(|_| !has_retry_after) {
        headers.set_number("retry-after", whole_seconds(wait).max(1));
    }
    if let Some(refusal) = rejection.refusal() {
        replace_headers(refusal.usages().iter().filter_map(LimitStatus::of), headers);
    }
}

/// Sets the default answer's headers, and returns its body.
///
/// Nothing needs escaping: names are checked at start-up, and no text comes from the request.
pub fn write_problem(rejection: &RejectionInfo, headers: &mut impl ResponseHeaders) -> String {
    write_limits(rejection, headers, false);
    if rejection.is_for_openai() {
        return openai::write_error(rejection, headers);
    }
    headers.set_static("content-type", "application/problem+json");
    let opening = match rejection.kind() {
        RejectionKind::Refused => match verdict(rejection) {
            Some(Verdict::Banned { .. }) => BANNED,
            _ => QUOTA_EXCEEDED,
        },
        RejectionKind::BadUid => BAD_UID,
        RejectionKind::Unavailable => UNAVAILABLE,
        RejectionKind::Misconfigured => MISCONFIGURED,
        RejectionKind::Blocked => BLOCKED,
    };
    let mut parts: SmallVec<[&str; 8]> = smallvec![opening, rejection.detail()];
    let (mut before, mut closing) = (r#"","violated-policies":[""#, r#""}"#);
    for usage in rejection.violated() {
        parts.extend([before, usage.limit().name()]);
        (before, closing) = (r#"",""#, r#""]}"#);
    }
    parts.push(closing);
    concat(&parts)
}

/// The gRPC status code of a rejection.
fn grpc_status(rejection: &RejectionInfo) -> u8 {
    const INVALID_ARGUMENT: u8 = 3;
    const PERMISSION_DENIED: u8 = 7;
    const RESOURCE_EXHAUSTED: u8 = 8;
    const INTERNAL: u8 = 13;
    const UNAVAILABLE: u8 = 14;
    match rejection.kind() {
        RejectionKind::Refused => RESOURCE_EXHAUSTED,
        RejectionKind::BadUid => INVALID_ARGUMENT,
        RejectionKind::Unavailable => UNAVAILABLE,
        RejectionKind::Misconfigured => INTERNAL,
        RejectionKind::Blocked => PERMISSION_DENIED,
    }
}

/// Sets the headers of a Trailers-Only gRPC answer, which has the status 200 and no body.
pub fn write_grpc(rejection: &RejectionInfo, headers: &mut impl ResponseHeaders) {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    const PUSHBACK: &str = "grpc-retry-pushback-ms";
    headers.set_static("content-type", "application/grpc");
    headers.set_number("grpc-status", grpc_status(rejection).into());
    let message = utf8_percent_encode(rejection.detail(), ESCAPED).to_string();
    headers.set("grpc-message", &message);
    if let Some(wait) = rejection.retry_after() {
        // A client reads a signed 32-bit number, and takes anything else to mean "never".
        let millis = wait.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128);
        headers.set_number(PUSHBACK, millis as u64);
    } else if verdict(rejection) == Some(Verdict::NeverFits) {
        headers.set_static(PUSHBACK, "-1");
    }
    write_rejection_headers(rejection, headers);
}

fn verdict(rejection: &RejectionInfo) -> Option<Verdict> {
    rejection.refusal().map(Refusal::verdict)
}
