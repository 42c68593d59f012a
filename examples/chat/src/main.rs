//! A WebSocket chat on axum that caps each client's open sockets and limits its messages.
//!
//! ```sh
//! cargo run -p example-chat
//!
//! websocat ws://localhost:3000/chat    # in three terminals: the third gets 429
//! curl localhost:3000/online           # 2 online
//! ```
//!
//! Send six lines within a minute: the sixth is not delivered. With `REDIS_URL` set, the limits hold
//! across processes, though each process is a room of its own.

use std::{env, error::Error, net::SocketAddr, time::Duration};

use axum::{
    Router,
    extract::{
        State, WebSocketUpgrade,
        ws::{Message, Utf8Bytes, WebSocket},
    },
    response::Response,
    routing::{any, get},
};
use tokio::{net::TcpListener, signal::ctrl_c, sync::broadcast};
use tower_ratelimit_redis::{Admission, Limiter, Policy, Quota, RateLimitLayer, Rule};

type Room = broadcast::Sender<Utf8Bytes>;

fn policy() -> Policy {
    let rules = [
        Rule::new("requests", Quota::per_minute(60)),
        Rule::new("sockets", Quota::concurrency(2)).routes(["/chat"]),
        // The middleware sees only the handshake, so the socket's task checks this rule. All the
        // sockets of an address share it.
        Rule::new("messages", Quota::sliding_log(5, Duration::from_secs(60))).by_name(),
    ];
    // Clients connect directly. Behind a proxy this number changes: see docs/clients.md.
    Policy::new(rules).trusted_hops(0)
}

async fn join(
    State(room): State<Room>,
    admission: Admission,
    upgrade: WebSocketUpgrade,
) -> Response {
    // The response ends with the handshake, and would free the slot. So take the slot first.
    let slots = admission.take_slots();
    let lines = room.subscribe();
    upgrade
        .max_message_size(4096)
        .on_upgrade(async move |socket| {
            chat(socket, lines, &room, &admission).await;
            drop(slots);
        })
}

/// Runs until the socket closes.
async fn chat(
    mut socket: WebSocket,
    mut lines: broadcast::Receiver<Utf8Bytes>,
    room: &Room,
    admission: &Admission,
) {
    loop {
        let outgoing = tokio::select! {
            Ok(line) = lines.recv() => Some(line),
            incoming = socket.recv() => match incoming {
                Some(Ok(Message::Text(line))) => post(room, admission, line).await.err(),
                Some(Ok(_)) => None,
                Some(Err(_)) | None => return,
            },
        };
        if let Some(text) = outgoing
            && socket.send(Message::Text(text)).await.is_err()
        {
            return;
        }
    }
}

/// Sends a line to the room, or returns a notice for its author.
async fn post(room: &Room, admission: &Admission, line: Utf8Bytes) -> Result<(), Utf8Bytes> {
    if let Err(rejection) = admission.check("messages").await {
        let wait = rejection.retry_after().unwrap_or_default();
        return Err(format!("Not sent: wait {} s", wait.as_secs_f64().ceil()).into());
    }
    _ = room.send(line);
    Ok(())
}

async fn online(State(room): State<Room>) -> String {
    format!("{} online\n", room.receiver_count())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let limiter = match env::var("REDIS_URL") {
        Ok(url) => Limiter::redis(url, "chat")?,
        Err(_) => {
            println!("REDIS_URL is not set: counting in memory, for this process only");
            Limiter::memory()
        }
    };
    let app = Router::new()
        .route("/chat", any(join))
        .route("/online", get(online))
        .layer(RateLimitLayer::new(limiter, policy()))
        .with_state(Room::new(64))
        .into_make_service_with_connect_info::<SocketAddr>();

    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    // Returning from `main` frees the slots of the sockets that are still open.
    let stop = async { _ = ctrl_c().await };
    axum::serve(listener, app)
        .with_graceful_shutdown(stop)
        .await?;
    Ok(())
}
