//! Stands in for the upstream. It says the last message backwards, and a word is a token.

use std::{convert::Infallible, io, time::Duration};

use axum::{
    Json, Router,
    response::{IntoResponse, Response, Sse, sse::Event},
    routing::post,
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{net::TcpListener, time::sleep};

/// Serves on a free port, and returns the URL.
pub(crate) async fn start() -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/v1", listener.local_addr()?);
    let app = Router::new().route("/v1/chat/completions", post(complete));
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}

async fn complete(Json(request): Json<Value>) -> Response {
    let last = request["messages"].as_array().and_then(|all| all.last());
    let prompt = last.and_then(|message| message["content"].as_str());
    let words = prompt.unwrap_or_default().split_whitespace().rev();
    let words: Vec<_> = words.map(|word| format!("{word} ")).collect();
    let count = words.len();
    let usage =
        json!({ "prompt_tokens": count, "completion_tokens": count, "total_tokens": 2 * count });
    let reply = |object: &str, choices: Value, usage: &Value| {
        json!({
            "id": "chatcmpl-1", "object": object, "created": 0, "model": request["model"],
            "choices": choices, "usage": usage,
        })
    };

    if request["stream"] != true {
        let message = json!({ "role": "assistant", "content": words.concat() });
        let choices = json!([{ "index": 0, "message": message, "finish_reason": "stop" }]);
        return Json(reply("chat.completion", choices, &usage)).into_response();
    }
    let chunk = |choices, usage| reply("chat.completion.chunk", choices, usage).to_string();
    let mut events = Vec::new();
    for word in words {
        let choices = json!([{ "index": 0, "delta": { "content": word } }]);
        events.push(chunk(choices, &Value::Null));
    }
    let stop = json!([{ "index": 0, "delta": {}, "finish_reason": "stop" }]);
    events.extend([
        chunk(stop, &Value::Null),
        chunk(json!([]), &usage),
        "[DONE]".into(),
    ]);
    let events = stream::iter(events).then(|data| async {
        sleep(Duration::from_millis(50)).await;
        Ok::<_, Infallible>(Event::default().data(data))
    });
    Sse::new(events).into_response()
}
