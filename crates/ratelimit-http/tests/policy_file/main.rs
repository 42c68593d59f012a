//! The policy file: what it can say, its mistakes, and reloading it.

#[path = "../rules/direct.rs"]
mod direct;
mod mistakes;
mod reload;
mod spellings;

use std::{
    net::SocketAddr,
    pin::pin,
    task::{Context, Poll, Waker},
};

use ratelimit_http::{
    Caller, Gate, Limiter, Policy,
    internal::{HeaderValues, RequestView, admit},
};

use crate::direct::direct;

/// A policy of one rule, `api`, whose third line is the first of `settings`.
fn rule(settings: &str) -> String {
    format!("[[rule]]\nname = \"api\"\n{settings}\n")
}

fn gate(text: &str) -> Gate {
    Gate::new(Limiter::memory(), direct(text.parse::<Policy>().unwrap())).unwrap()
}

#[derive(Default)]
struct Request {
    line: &'static str,
    peer: Option<&'static str>,
    headers: &'static [(&'static str, &'static str)],
    caller: Option<Caller>,
    status: Option<u16>,
}

impl Request {
    fn new(line: &'static str) -> Self {
        Self {
            line,
            ..Self::default()
        }
    }

    /// How many of `count` such requests get through.
    fn admitted(&self, gate: &Gate, count: usize) -> usize {
        let passes = |_: &usize| {
            let answer =
                pin!(admit(gate, self).answer()).poll(&mut Context::from_waker(Waker::noop()));
            let Poll::Ready(Ok(guard)) = answer else {
                return false;
            };
            guard.on_status(self.status.unwrap_or(200));
            true
        };
        (0..count).filter(passes).count()
    }
}

impl RequestView for Request {
    fn method(&self) -> &str {
        self.line.split_once(' ').unwrap().0
    }

    fn path(&self) -> &str {
        self.line.split_once(' ').unwrap().1
    }

    fn query(&self) -> Option<&str> {
        None
    }

    fn headers(&self, name: &str) -> HeaderValues<'_> {
        let lines = self.headers.iter().filter(|(header, _)| *header == name);
        lines.map(|(_, value)| value.as_bytes()).collect()
    }

    fn peer(&self) -> Option<SocketAddr> {
        let ip = self.peer.unwrap_or("203.0.113.1");
        Some(SocketAddr::new(ip.parse().unwrap(), 1))
    }

    fn caller(&self) -> Option<&Caller> {
        self.caller.as_ref()
    }
}
