//! What every request but a probe goes through: who is asking, and whether they have had their share.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{FromRequestParts, Request, State},
    middleware::Next,
    response::Response,
};
use http::request::Parts;
use http_body_util::BodyExt;

use super::Api;
use crate::{Refusal, RefusalKind, tenants::Caller};

/// Adds the [`Caller`] and its [`OpenRequest`](crate::tenants::OpenRequest) to the request's extensions.
pub(super) async fn authenticate(
    State(api): State<Api>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let (mut head, body) = request.into_parts();
    let caller = api.auth.authenticate(&head)?;
    let connection = head.extensions.get().copied().unwrap_or_default();
    let open = Arc::new(api.service.open_requests.open(&caller.name, connection)?);
    head.extensions.insert(caller);
    head.extensions.insert(open.clone());
    let response = tokio::select! {
        biased;
        () = open.ended().cancelled() => return Err(RefusalKind::Unauthorized.because("the token has been revoked or has expired")),
        response = next.run(Request::from_parts(head, body)) => response,
    };
    // The request counts until its answer has been sent. Mapping the error leaves the body's length known.
    let count = move |error| {
        let _counted = &open;
        error
    };
    Ok(response.map(|body| Body::new(body.map_err(count))))
}

impl FromRequestParts<Api> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Refusal> {
        parts.extensions.remove().map_or_else(|| api.auth.authenticate(parts), Ok)
    }
}
