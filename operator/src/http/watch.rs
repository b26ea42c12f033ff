//! `GET /allocs?watch`: one line of JSON for each change to the caller's claims.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::status::failure;
use crate::{RefusalKind, index::Entry, service::Service};

/// The longest that a watch lasts. The caller's rights are checked again when it starts the next.
const MAX_LIFETIME: Duration = Duration::from_secs(30 * 60);

/// `None` stands for history that is no longer kept.
fn lines(entries: Option<&[Entry]>) -> String {
    let Some(entries) = entries else {
        let gone = RefusalKind::Gone
            .because("the changes since that resourceVersion are no longer kept; list again");
        return format!("{}\n", json!({"type": "ERROR", "object": failure(gone)}));
    };
    entries
        .iter()
        .map(|(kind, claim)| format!("{}\n", json!({"type": kind, "object": claim.to_alloc()})))
        .collect()
}

pub(super) fn respond(
    service: &Service,
    caller: String,
    version: Option<u64>,
    lifetime: Option<Duration>,
    revoked: CancellationToken,
) -> Response {
    let indexes = service.store.indexes.clone();
    let changes = indexes.journal.subscribe(&caller);
    let (first, cursor) = indexes.journal.start(&caller, version).unzip();
    let rest =
        stream::unfold((indexes, caller, changes, cursor), async |(indexes, caller, mut changes, cursor)| {
            let mut cursor = cursor?;
            loop {
                changes.changed().await;
                let entries = indexes.journal.follow(&caller, &mut cursor);
                if entries.as_ref().is_none_or(|entries| !entries.is_empty()) {
                    return Some((
                        lines(entries.as_deref()),
                        (indexes, caller, changes, entries.map(|_| cursor)),
                    ));
                }
            }
        });
    let draining = service.draining.clone();
    let told_to_end = async move { revoked.run_until_cancelled(draining.cancelled()).await };
    let end = tokio::time::timeout(lifetime.unwrap_or(MAX_LIFETIME).min(MAX_LIFETIME), told_to_end);
    let text = stream::iter([lines(first.as_deref())]).chain(rest.take_until(end));
    ([(CONTENT_TYPE, "application/json")], Body::from_stream(text.map(Ok::<_, Infallible>))).into_response()
}
