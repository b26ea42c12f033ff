//! What Redfish asks of every request and answer.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use playpen_api::snapshot;
use serde_json::Value;
use tower::ServiceExt;

use super::error::RedfishError;
use super::query::Query;
use super::resource::names_version;

/// Bounds a whole request: reading its body, waiting for the machine, and starting QEMU.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(45);

/// Middleware that gives a request a deadline, and refuses another version of OData.
pub(crate) async fn check_request(request: Request, next: Next) -> Result<Response, RedfishError> {
    if request.headers().get("odata-version").is_some_and(|version| version != "4.0") {
        return Err(RedfishError::ODataVersion);
    }
    // These take as long as their data does, and end if that stalls.
    if [snapshot::SNAPSHOTS, snapshot::DISKS].iter().any(|part| request.uri().path().contains(part)) {
        return Ok(next.run(request).await);
    }
    let late = |_| RedfishError::Unavailable(format!("it did not finish within {REQUEST_TIMEOUT:?}"));
    tokio::time::timeout(REQUEST_TIMEOUT, next.run(request)).await.map_err(late)
}

/// Gives every answer of `routes` its headers, and answers queries and conditional reads.
pub(crate) fn add_headers(routes: Router) -> Router {
    Router::new().fallback(async move |request: Request| {
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        let uri = request.uri().clone();
        let asked = request.headers().clone();
        let query = Query::parse(uri.query().unwrap_or_default());
        // An ETag says nothing of what a query has added.
        let is_plain = query == Ok(None);
        let answer = async {
            match query? {
                None => Ok(ask(&routes, request).await),
                Some(query) if is_read => answer_query(&routes, request, &query).await,
                Some(_) => Err(RedfishError::QueryElsewhere),
            }
        };
        let mut response = answer.await.into_response();
        if is_read && response.status() == StatusCode::OK {
            let etag =
                response.headers().get(header::ETAG).and_then(|etag| etag.to_str().ok()).filter(|_| is_plain);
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

async fn ask(routes: &Router, request: Request) -> Response {
    let Ok(response) = routes.clone().oneshot(request).await;
    response
}

async fn answer_query(
    routes: &Router,
    mut request: Request,
    query: &Query,
) -> Result<Response, RedfishError> {
    let asked = request.headers().clone();
    // The server leaves out the body of an answer to HEAD.
    *request.method_mut() = Method::GET;
    let response = ask(routes, request).await;
    if response.status() != StatusCode::OK {
        return Ok(response);
    }
    let (mut headers, mut resource) = as_resource(response).await.ok_or(RedfishError::QueryElsewhere)?;
    let read = |path: String| {
        let asked = asked.clone();
        async move {
            let mut request = Request::builder().uri(path).extension(Probe).body(Body::empty()).ok()?;
            *request.headers_mut() = asked;
            as_resource(ask(routes, request).await).await.map(|(_, resource)| resource)
        }
    };
    query.apply(&mut resource, read).await?;
    headers.remove(header::CONTENT_LENGTH);
    Ok((headers, Json(resource)).into_response())
}

/// Only a resource has an ETag: not an error, a picture or a stream.
async fn as_resource(response: Response) -> Option<(HeaderMap, Value)> {
    let (head, body) = response.into_parts();
    head.headers.get(header::ETAG)?;
    Some((head.headers, serde_json::from_slice(&to_bytes(body, usize::MAX).await.ok()?).ok()?))
}

/// A router tells which methods a path has only when it refuses one.
async fn methods_of(routes: Router, uri: Uri) -> Option<HeaderValue> {
    let probe =
        Request::builder().method(Method::TRACE).uri(uri).extension(Probe).body(Body::empty()).ok()?;
    ask(&routes, probe).await.headers_mut().remove(header::ALLOW)
}

/// Marks a request that the service makes of itself, which is no call of a client's.
#[derive(Clone)]
pub(crate) struct Probe;
