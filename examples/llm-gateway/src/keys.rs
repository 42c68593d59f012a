use std::{collections::HashMap, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, header::AUTHORIZATION},
    middleware::Next,
    response::Response,
};
use tower_ratelimit_redis::Caller;

use crate::error::ApiError;

/// Each API key's organisation. Look keys up in your database here, and give the `Caller` a tier.
pub(crate) struct Keys(HashMap<String, Caller>);

impl Keys {
    pub(crate) fn parse(list: &str) -> Result<Self, &'static str> {
        let entry = |text: &str| {
            let (key, org) = text.trim().rsplit_once('=')?;
            (!key.is_empty() && !org.is_empty()).then(|| (key.into(), Caller::new(org)))
        };
        let keys: Option<_> = list.split(',').map(entry).collect();
        keys.map(Self)
            .ok_or("set API_KEYS to KEY=ORGANISATION, with commas between several")
    }

    fn caller(&self, headers: &HeaderMap) -> Option<Caller> {
        let authorization = headers.get(AUTHORIZATION)?.to_str().ok()?;
        self.0.get(authorization.strip_prefix("Bearer ")?).cloned()
    }
}

pub(crate) async fn authenticate(
    State(keys): State<Arc<Keys>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let caller = keys.caller(request.headers()).ok_or(ApiError::UnknownKey)?;
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}
