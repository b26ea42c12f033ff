//! Reads a request's query, header and body, within bounds.

use std::{collections::HashMap, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::{Query, Request},
};
use futures::StreamExt;
use http::{HeaderMap, Uri};
use playpen_api::{IDEMPOTENCY_KEY_HEADER, IdempotencyKey, Invalid, MAX_BODY_BYTES};

use crate::{Refusal, RefusalKind};

/// How long a body may take to arrive.
const BODY_TIMEOUT: Duration = Duration::from_secs(5);

/// How much of an oversized body is read and thrown away. A sender that is cut off in mid-write
/// reports a broken pipe, and its user never sees the 413.
const DISCARD_BYTES: u64 = 4 << 20;

/// Parameters that kubectl and client-go add of their own accord, and that mean nothing here.
const HARMLESS: [&str; 7] =
    ["timeout", "pretty", "fieldManager", "fieldValidation", "limit", "allowWatchBookmarks", "includeObject"];

/// The parameters that have a value. An unknown one is refused: `?dryrun=All` must not claim a machine.
pub(super) fn query(uri: &Uri, known: &[&str]) -> Result<HashMap<String, String>, Invalid> {
    let Query(mut query) =
        Query::<HashMap<String, String>>::try_from_uri(uri).map_err(|e| Invalid::new(e.body_text()))?;
    // To Kubernetes, a bare `?watch` is true.
    query.retain(|name, value| (!value.is_empty() || name == "watch") && !HARMLESS.contains(&name.as_str()));
    match query.keys().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(Invalid::new(format!(
            "unknown query parameter {}; this path takes {}",
            Invalid::quote(name),
            known.join(", ")
        ))),
        None => Ok(query),
    }
}

/// A POST, parsed.
pub(crate) struct Post<T> {
    pub request: T,
    pub dry_run: bool,
}

pub(crate) async fn post<T>(
    request: Request,
    parse: impl FnOnce(Option<&[u8]>, &[u8]) -> Result<T, Invalid>,
) -> Result<Post<T>, Refusal> {
    let (head, body) = request.into_parts();
    let body = read(body, MAX_BODY_BYTES).await?;
    let dry_run = match query(&head.uri, &["dryRun"])?.get("dryRun") {
        Some(value) if !value.eq_ignore_ascii_case("all") => {
            return Err(Invalid::new("must be All").at("dryRun").into());
        }
        value => value.is_some(),
    };
    Ok(Post { request: parse(key_header(&head.headers)?, &body)?, dry_run })
}

fn key_header(headers: &HeaderMap) -> Result<Option<&[u8]>, Invalid> {
    let mut keys = headers.get_all(IDEMPOTENCY_KEY_HEADER).iter();
    let key = keys.next();
    let is_one = keys.all(|other| Some(other) == key);
    Invalid::unless(is_one, "Idempotency-Key", "is given twice, with different values")?;
    Ok(key.map(|key| key.as_bytes()))
}

/// The key of a request that has no body.
pub(super) fn key(headers: &HeaderMap) -> Result<IdempotencyKey, Invalid> {
    IdempotencyKey::from_header(key_header(headers)?.unwrap_or_default())
        .and_then(|key| key.ok_or_else(|| Invalid::new("is missing; onlyKey needs this header")))
        .map_err(|error| error.at("Idempotency-Key"))
}

/// A whole body of at most `limit` bytes.
pub(super) async fn read(body: Body, limit: usize) -> Result<Vec<u8>, Refusal> {
    let slow = |_| RefusalKind::Timeout.because(format!("the body did not arrive within {BODY_TIMEOUT:?}"));
    tokio::time::timeout(BODY_TIMEOUT, collect(body, limit)).await.map_err(slow)?
}

async fn collect(body: Body, limit: usize) -> Result<Vec<u8>, Refusal> {
    let announced = body.size_hint().lower();
    let mut received = 0;
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    while announced.max(received) <= DISCARD_BYTES
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(|error| Invalid::new(format!("the body was cut short: {error}")))?;
        received += chunk.len() as u64;
        if received <= limit as u64 {
            bytes.extend_from_slice(&chunk);
        }
    }
    if announced.max(received) > limit as u64 {
        let message = format!("the body is over {} KiB, which is far more than this path needs", limit >> 10);
        return Err(RefusalKind::RequestEntityTooLarge.because(message));
    }
    Ok(bytes)
}
