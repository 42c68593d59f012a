//! An HTTP/1 client that sends paths and headers exactly as they are written.

use std::net::SocketAddr;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{HeaderName, HeaderValue};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, task::JoinSet, time::timeout};

use super::{PATIENCE, Reply, until};

#[derive(Clone, Copy)]
pub(crate) struct Client(pub(crate) SocketAddr);

impl Client {
    pub(crate) fn request(&self, method: &str, target: &str) -> Request {
        let request = http::Request::builder()
            .method(method)
            .uri(target)
            .header("host", "localhost");
        Request {
            server: *self,
            inner: request.body(Full::default()).unwrap(),
        }
    }

    pub(crate) fn get(&self, target: &str) -> Request {
        self.request("GET", target)
    }

    pub(crate) fn post(&self, target: &str) -> Request {
        self.request("POST", target)
    }

    /// How many requests have reached the server's handlers.
    pub(crate) async fn handled(&self) -> u64 {
        self.get("/handled").send().await.body.parse().unwrap()
    }

    pub(crate) async fn until_handled(&self, count: u64) {
        let what = format!("{count} requests are handled");
        until(&what, async || self.handled().await >= count).await;
    }

    pub(crate) async fn connect(&self) -> Connection {
        let socket = TcpStream::connect(self.0).await.unwrap();
        let (sender, driver) = http1::handshake(TokioIo::new(socket)).await.unwrap();
        let mut task = JoinSet::new();
        task.spawn(driver);
        Connection {
            sender,
            _task: task,
        }
    }
}

/// Closes when it is dropped.
pub(crate) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    _task: JoinSet<hyper::Result<()>>,
}

impl Connection {
    async fn start(&mut self, request: &Request) -> hyper::Result<http::Response<Incoming>> {
        self.sender.ready().await?;
        let response = self.sender.send_request(request.inner.clone());
        timeout(PATIENCE, response).await.expect("no response")
    }

    pub(crate) async fn send(&mut self, request: &Request) -> hyper::Result<Reply> {
        read(self.start(request).await?).await
    }
}

async fn read(response: http::Response<Incoming>) -> hyper::Result<Reply> {
    let (head, body) = response.into_parts();
    let body = timeout(PATIENCE, body.collect())
        .await
        .expect("endless body")?;
    Ok(Reply {
        status: head.status.as_u16(),
        headers: head.headers,
        body: String::from_utf8(body.to_bytes().into()).unwrap(),
    })
}

/// A request that can be sent many times, each on a connection of its own.
#[derive(Clone)]
pub(crate) struct Request {
    server: Client,
    inner: http::Request<Full<Bytes>>,
}

impl Request {
    pub(crate) fn header(mut self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        let value = HeaderValue::from_bytes(value.as_ref()).unwrap();
        self.inner
            .headers_mut()
            .append(HeaderName::from_static(name), value);
        self
    }

    pub(crate) fn host(mut self, host: &'static str) -> Self {
        self.inner.headers_mut().remove("host");
        self.header("host", host)
    }

    pub(crate) fn user(self, user: &str) -> Self {
        self.header("x-user", user)
    }

    pub(crate) fn forwarded_for(self, addresses: &str) -> Self {
        self.header("x-forwarded-for", addresses)
    }

    pub(crate) fn json(mut self, body: serde_json::Value) -> Self {
        *self.inner.body_mut() = body.to_string().into();
        self.header("content-type", "application/json")
    }

    pub(crate) fn form(mut self, body: String) -> Self {
        *self.inner.body_mut() = body.into();
        self.header("content-type", "application/x-www-form-urlencoded")
    }

    pub(crate) async fn try_send(&self) -> hyper::Result<Reply> {
        self.server.connect().await.send(self).await
    }

    pub(crate) async fn send(&self) -> Reply {
        self.try_send().await.unwrap()
    }

    pub(crate) async fn status(&self) -> u16 {
        self.send().await.status
    }

    /// Sends it `times` times, one after another.
    pub(crate) async fn statuses(&self, times: usize) -> Vec<u16> {
        let mut statuses = Vec::new();
        for _ in 0..times {
            statuses.push(self.status().await);
        }
        statuses
    }

    pub(crate) async fn statuses_at_once(&self, times: usize) -> Vec<u16> {
        join_all((0..times).map(|_| self.status())).await
    }

    /// Repeats it until it passes. Refusals spend nothing, so this costs one request.
    pub(crate) async fn until_passes(&self) {
        until("a request passes", async || self.status().await == 200).await;
    }

    /// Sends it and reads only the head of its 200 response.
    pub(crate) async fn open(&self) -> OpenResponse {
        let mut connection = self.server.connect().await;
        let response = connection.start(self).await.unwrap();
        assert_eq!(response.status(), 200);
        OpenResponse {
            response,
            _connection: connection,
        }
    }

    /// Sends it in the background. Dropping the set disconnects.
    pub(crate) fn spawn(self) -> JoinSet<Reply> {
        let mut task = JoinSet::new();
        task.spawn(async move { self.send().await });
        task
    }
}

/// A response whose body is still on its way. Dropping it disconnects.
pub(crate) struct OpenResponse {
    response: http::Response<Incoming>,
    _connection: Connection,
}

impl OpenResponse {
    pub(crate) async fn read_chunk(&mut self) {
        let frame = timeout(PATIENCE, self.response.body_mut().frame()).await;
        frame.expect("no chunk").unwrap().unwrap();
    }

    pub(crate) async fn finish(self) -> Reply {
        read(self.response).await.unwrap()
    }
}
