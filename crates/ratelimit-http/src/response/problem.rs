//! Writes a rejection: as an RFC 9457 problem, or as a gRPC status.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use ratelimit_redis::{Refusal, Verdict};
use smallvec::{SmallVec, smallvec};

use super::{
    RejectionInfo, RejectionKind, ResponseHeaders, concat, openai, whole_seconds, write_headers,
};
use crate::HeaderStyle;

/// A problem body up to its detail.
macro_rules! opening {
    (iana $name:literal, $title:literal, $status:literal) => {
        opening!("https://iana.org/assignments/http-problem-types#" $name, $title, $status)
    };
    ($($type:literal)+, $title:literal, $status:literal) => {
        concat!(r#"{"type":""#, $($type),+, r#"","title":""#, $title, r#"","status":"#, $status, r#","detail":""#)
    };
}

/// Sets the rate-limit headers, and `Retry-After` unless it is there. A second call changes nothing.
#[inline]
pub fn write_rejection_headers(rejection: &RejectionInfo, headers: &mut impl ResponseHeaders) {
    if let Some(wait) = rejection.retry_after()
        && headers.get("retry-after").is_none()
    {
        headers.set_number("retry-after", whole_seconds(wait).max(1));
    }
    if let Some(refusal) = rejection.refusal() {
        write_headers(refusal.usages(), headers, None);
    }
}

/// Sets the default answer's headers, and returns its body.
///
/// Nothing needs escaping: names are checked at start-up, and no text comes from the request.
pub fn write_problem(rejection: &RejectionInfo, headers: &mut impl ResponseHeaders) -> String {
    write_rejection_headers(rejection, headers);
    if rejection.style == HeaderStyle::OpenAi {
        return openai::write_error(rejection, headers);
    }
    headers.set_static("content-type", "application/problem+json");
    let opening = match rejection.kind() {
        _ if matches!(verdict(rejection), Some(Verdict::Banned { .. })) => {
            opening!(iana "abnormal-usage-detected", "Abnormal Usage Detected", 429)
        }
        RejectionKind::Refused => opening!(iana "quota-exceeded", "Quota Exceeded", 429),
        RejectionKind::Unavailable => {
            opening!(iana "temporary-reduced-capacity", "Temporary Reduced Capacity", 503)
        }
        RejectionKind::BadUid => opening!("about:blank", "Bad Request", 400),
        RejectionKind::Blocked => opening!("about:blank", "Forbidden", 403),
        RejectionKind::Misconfigured => opening!("about:blank", "Internal Server Error", 500),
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

/// Sets the headers of a Trailers-Only gRPC answer, which has the status 200 and no body.
pub fn write_grpc(rejection: &RejectionInfo, headers: &mut impl ResponseHeaders) {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    const PUSHBACK: &str = "grpc-retry-pushback-ms";
    headers.set_static("content-type", "application/grpc");
    headers.set_number("grpc-status", rejection.kind().codes().grpc.into());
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
