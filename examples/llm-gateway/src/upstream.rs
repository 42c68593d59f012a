use std::{error::Error, time::Duration};

use reqwest::{Client, Response, StatusCode, Url, header::CONTENT_TYPE};
use serde_json::Value;

use crate::error::ApiError;

const LONGEST_SILENCE: Duration = Duration::from_secs(600);

/// The server that runs the models.
pub(crate) struct Upstream {
    client: Client,
    url: Url,
    key: Option<String>,
}

impl Upstream {
    pub(crate) fn new(url: &str, key: Option<String>) -> Result<Self, Box<dyn Error>> {
        let client = Client::builder().no_proxy().read_timeout(LONGEST_SILENCE);
        Ok(Self {
            client: client.build()?,
            url: format!("{}/chat/completions", url.trim_end_matches('/')).parse()?,
            key,
        })
    }

    pub(crate) async fn send(&self, completion: Value) -> Result<Response, ApiError> {
        let mut request = self.client.post(self.url.clone());
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        let request = request.header(CONTENT_TYPE, "application/json");
        let response = request.body(completion.to_string()).send().await?;
        // Only this error is the client's to correct. The others may speak of the gateway's account.
        if response.status() == StatusCode::BAD_REQUEST {
            let body = read_json(response).await?;
            let reason = body["error"]["message"].as_str();
            return Err(ApiError::BadRequest(
                reason.unwrap_or("The model refused the request.").into(),
            ));
        }
        Ok(response.error_for_status()?)
    }
}

pub(crate) async fn read_json(response: Response) -> Result<Value, ApiError> {
    serde_json::from_slice(&response.bytes().await?).map_err(|_| ApiError::Upstream)
}

/// A token of English is about four bytes. Use the model's tokenizer if you serve images.
pub(crate) fn estimate_tokens(text: &[u8]) -> u64 {
    text.len().div_ceil(4) as u64
}
