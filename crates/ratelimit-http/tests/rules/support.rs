use std::{
    borrow::Cow,
    net::SocketAddr,
    task::{Context, Waker},
    time::Duration,
};

use ratelimit_http::{
    AdmissionInfo, Caller, Gate, Limiter, ManualClock, Policy, Quota, RejectionInfo, Rule,
    internal::{
        Admitting, HeaderValues, RequestView, ResponseGuard, ResponseHeaders, admit, status_number,
        write_problem,
    },
};

pub(crate) use crate::direct::direct;

pub(crate) const MINUTE: Duration = Duration::from_secs(60);

pub(crate) fn window(count: u64) -> Quota {
    Quota::fixed_window(count, MINUTE)
}

pub(crate) fn rule(name: &str, count: u64) -> Rule {
    Rule::new(name, window(count))
}

pub(crate) fn gate(policy: impl Into<Policy>) -> Gate {
    gate_and_clock(policy).0
}

pub(crate) fn gate_and_clock(policy: impl Into<Policy>) -> (Gate, ManualClock) {
    crate::log::capture();
    let clock = ManualClock::new();
    let limiter = Limiter::builder().clock(clock.clone()).memory().unwrap();
    (Gate::new(limiter, direct(policy)).unwrap(), clock)
}

#[derive(Clone)]
pub(crate) struct Request {
    line: String,
    headers: Vec<(&'static str, Vec<u8>)>,
    pub(crate) peer: Option<SocketAddr>,
    caller: Option<Caller>,
    /// It has one if it came over HTTP/2.
    authority: Option<&'static str>,
    outer: Option<AdmissionInfo>,
}

/// A request from 192.0.2.1, such as `GET /items?page=2`.
pub(crate) fn request(line: &str) -> Request {
    Request {
        line: line.into(),
        headers: Vec::new(),
        peer: Some(([192, 0, 2, 1], 40_000).into()),
        caller: None,
        authority: None,
        outer: None,
    }
}

pub(crate) fn get() -> Request {
    request("GET /")
}

impl Request {
    pub(crate) fn header(mut self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name, value.as_ref().into()));
        self
    }

    pub(crate) fn from(mut self, ip: &str) -> Self {
        self.peer = Some(SocketAddr::new(ip.parse().unwrap(), 40_000));
        self
    }

    pub(crate) fn over_unix_socket(mut self) -> Self {
        self.peer = None;
        self
    }

    pub(crate) fn over_http2(mut self, authority: &'static str) -> Self {
        self.authority = Some(authority);
        self
    }

    pub(crate) fn by(mut self, caller: Caller) -> Self {
        self.caller = Some(caller);
        self
    }

    /// As a layer meets it that is inside the one that gave `outer`.
    pub(crate) fn inside(mut self, outer: AdmissionInfo) -> Self {
        self.outer = Some(outer);
        self
    }

    pub(crate) fn send(&self, gate: &Gate) -> Result<ResponseGuard, RejectionInfo> {
        let Admitting::Ready(answer) = admit(gate, self) else {
            panic!("memory needs no I/O")
        };
        answer
    }

    pub(crate) fn admitted(&self, gate: &Gate) -> AdmissionInfo {
        self.send(gate).unwrap().admission()
    }

    /// The names of the rules that charged it.
    pub(crate) fn rules(&self, gate: &Gate) -> Vec<String> {
        let admission = self.admitted(gate);
        let usages = admission.usages().iter();
        usages.map(|usage| usage.limit().name().into()).collect()
    }

    /// The uid under the rule named `api`.
    pub(crate) fn uid(&self, gate: &Gate) -> String {
        String::from_utf8(self.admitted(gate).uid("api").unwrap().into()).unwrap()
    }

    /// The whole exchange, with a handler that answers `status`.
    pub(crate) fn answered(&self, gate: &Gate, status: u16) -> Response {
        let mut headers = Headers::default();
        let (status, body) = match self.send(gate) {
            Ok(mut guard) => {
                headers = finish(&mut guard, status);
                (status, serde_json::Value::Null)
            }
            Err(rejection) => {
                let body = write_problem(&rejection, &mut headers);
                let body = serde_json::from_str(&body).unwrap();
                (status_number(&rejection), body)
            }
        };
        Response {
            status,
            headers,
            body,
        }
    }

    pub(crate) fn response(&self, gate: &Gate) -> Response {
        self.answered(gate, 200)
    }

    pub(crate) fn statuses(&self, gate: &Gate, times: usize) -> Vec<u16> {
        (0..times).map(|_| self.response(gate).status).collect()
    }
}

impl RequestView for Request {
    fn method(&self) -> &str {
        self.line.split(' ').next().unwrap()
    }

    fn path(&self) -> &str {
        self.line.split([' ', '?']).nth(1).unwrap()
    }

    fn is_http2(&self) -> bool {
        self.authority.is_some()
    }

    fn authority(&self) -> Option<&str> {
        self.authority
    }

    fn query(&self) -> Option<&str> {
        self.line.split_once('?').map(|(_, query)| query)
    }

    fn headers(&self, name: &str) -> HeaderValues<'_> {
        let lines = self.headers.iter().filter(|(key, _)| *key == name);
        lines.map(|(_, value)| &**value).collect()
    }

    fn peer(&self) -> Option<SocketAddr> {
        self.peer
    }

    fn admission(&self) -> Option<AdmissionInfo> {
        self.outer.clone()
    }

    fn caller(&self) -> Option<&Caller> {
        self.caller.as_ref()
    }
}

/// Ends a response that has no body, and gives its headers.
pub(crate) fn finish(guard: &mut ResponseGuard, status: u16) -> Headers {
    let mut headers = Headers::default();
    guard.on_head(status, &headers, Some(0));
    assert!(
        guard
            .poll_settled(&mut Context::from_waker(Waker::noop()))
            .is_ready()
    );
    guard.write_headers(&mut headers);
    headers
}

pub(crate) struct Response {
    pub(crate) status: u16,
    pub(crate) headers: Headers,
    pub(crate) body: serde_json::Value,
}

#[derive(Debug, Default)]
pub(crate) struct Headers(pub(crate) Vec<(&'static str, String)>);

impl Headers {
    /// All the lines of a header, joined as a client joins them.
    pub(crate) fn text(&self, name: &str) -> String {
        let lines = self.0.iter().filter(|(key, _)| *key == name);
        let lines: Vec<_> = lines.map(|(_, value)| value.as_str()).collect();
        lines.join(", ")
    }
}

impl ResponseHeaders for Headers {
    fn get(&self, name: &'static str) -> Option<&[u8]> {
        let line = self.0.iter().find(|(key, _)| *key == name);
        line.map(|(_, value)| value.as_bytes())
    }

    fn put(&mut self, name: &'static str, value: Cow<'_, str>, replace: bool) {
        assert!(value.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        self.0.retain(|(key, _)| !replace || *key != name);
        self.0.push((name, value.into()));
    }

    fn set_named(&mut self, name: &str, value: &str, replace: bool) {
        let name = name.to_owned().leak();
        if replace || ResponseHeaders::get(self, name).is_none() {
            self.set(name, value);
        }
    }
}
