//! A request with no framework, for the unit test of a handler or the example of a route.

use std::net::{Ipv4Addr, SocketAddr};

use crate::{
    AdmissionInfo, Caller, Gate, RejectionInfo,
    admit::admit,
    view::{HeaderValues, RequestView},
};

/// Admits a request such as `POST /login?next=home` from 127.0.0.1, with no headers.
pub async fn admit_for_test(
    gate: &Gate,
    request: &str,
    caller: Option<Caller>,
) -> Result<AdmissionInfo, RejectionInfo> {
    let (method, target) = request.split_once(' ').unwrap_or(("GET", request));
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let request = TestRequest {
        query,
        caller,
        ..TestRequest::new(method, path)
    };
    Ok(admit(gate, &request).answer().await?.admission())
}

pub(crate) struct TestRequest<'a> {
    method: &'a str,
    path: &'a str,
    query: &'a str,
    caller: Option<Caller>,
}

impl<'a> TestRequest<'a> {
    pub(crate) fn new(method: &'a str, path: &'a str) -> Self {
        Self {
            method,
            path,
            query: "",
            caller: None,
        }
    }
}

impl RequestView for TestRequest<'_> {
    fn method(&self) -> &str {
        self.method
    }

    fn path(&self) -> &str {
        self.path
    }

    fn query(&self) -> Option<&str> {
        Some(self.query)
    }

    fn headers(&self, _: &str) -> HeaderValues<'_> {
        HeaderValues::new()
    }

    fn peer(&self) -> Option<SocketAddr> {
        Some((Ipv4Addr::LOCALHOST, 0).into())
    }

    fn caller(&self) -> Option<&Caller> {
        self.caller.as_ref()
    }
}
