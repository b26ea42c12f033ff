//! What Redfish asks of every request and answer.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, Method, StatusCode, Uri, header};
use tower::ServiceExt;

use super::error::RedfishError;
use super::resource::names_version;

/// Bounds a whole request: reading its body, waiting for the machine, and starting QEMU.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(45);

/// Middleware that gives a request a deadline, and refuses the parts of OData that the service lacks.
pub(crate) async fn check_request(request: Request, next: Next) -> Result<Response, RedfishError> {
    if request.headers().get("odata-version").is_some_and(|version| version != "4.0") {
        return Err(RedfishError::ODataVersion);
    }
    let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    if let Some((name, _)) = query.find(|(name, _)| name.starts_with('$')) {
        return Err(RedfishError::Query(name.into()));
    }
    let late = |_| RedfishError::Unavailable(format!("it did not finish within {REQUEST_TIMEOUT:?}"));
    tokio::time::timeout(REQUEST_TIMEOUT, next.run(request)).await.map_err(late)
}

/// Gives every answer of `routes` its headers, and answers conditional reads.
pub(crate) fn add_headers(routes: Router) -> Router {
    Router::new().fallback(async move |request: Request| {
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        let uri = request.uri().clone();
        let asked = request.headers().clone();
        let Ok(mut response) = routes.clone().oneshot(request).await;
        if is_read && response.status() == StatusCode::OK {
            let etag = response.headers().get(header::ETAG).and_then(|etag| etag.to_str().ok());
            if let Some(etag) =
                etag.filter(|etag| names_version(&asked, header::IF_NONE_MATCH, etag) == Some(true))
            {
                response = (StatusCode::NOT_MODIFIED, [(header::ETAG, etag)]).into_response();
            }
            response.headers_mut().extend(methods_of(routes, uri).await.map(|list| (header::ALLOW, list)));
        }
        let headers = response.headers_mut();
        if headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json") {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json;charset=utf-8"));
        }
        ([("odata-version", "4.0"), ("cache-control", "no-store")], response).into_response()
    })
}

/// A router tells which methods a path has only when it refuses one.
async fn methods_of(routes: Router, uri: Uri) -> Option<HeaderValue> {
    let probe =
        Request::builder().method(Method::TRACE).uri(uri).extension(Probe).body(Body::empty()).ok()?;
    let Ok(mut answer) = routes.oneshot(probe).await;
    answer.headers_mut().remove(header::ALLOW)
}

/// Marks a request that the service makes of itself, which is no call of a client's.
#[derive(Clone)]
pub(crate) struct Probe;
