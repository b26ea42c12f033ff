//! The page of a server: its pools, its queue and its claims.

use std::time::Duration;

use futures::{Stream, StreamExt};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Outbox;
use crate::{Client, Result};

const PERIOD: Duration = Duration::from_secs(2);

/// Until the page has gone. It has nothing to ask.
pub(super) async fn show(client: &Client, heard: impl Stream, page: Outbox) {
    // An outage is to be shown, and not waited out.
    let client = client.clone().with_patience(Duration::ZERO);
    let poll = async {
        let mut sees_all = true;
        loop {
            let outcome = overview(&client, &mut sees_all).await;
            page.tell(
                outcome.unwrap_or_else(|error| json!({"type": "outage", "problem": error.to_string()})),
            )
            .await;
            tokio::time::sleep(PERIOD).await;
        }
    };
    tokio::select! {
        _ = heard.count() => {}
        () = poll => {}
    }
}

async fn overview(client: &Client, sees_all: &mut bool) -> Result<Value> {
    let pools = client.capacity().await?.pools;
    let mut claims = if *sees_all { client.all_allocs().await } else { client.allocs().await };
    if *sees_all && claims.as_ref().is_err_and(|error| error.code() == Some(403)) {
        *sees_all = false;
        claims = client.allocs().await;
    }
    let mut claims = claims?.items;
    claims.sort_by_key(|claim| claim.status.since);
    let (queue, claims): (Vec<_>, Vec<_>) = claims.into_iter().partition(|claim| claim.status.is_waiting());
    Ok(json!({
        "type": "overview",
        "server": client.server(),
        "now": Timestamp::now(),
        "seesAll": sees_all,
        "pools": pools,
        "queue": queue,
        "claims": claims,
    }))
}
