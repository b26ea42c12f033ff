//! Reports Claims, and the versions that our own watchers resume from. kube passes on neither the
//! version of a list nor a watch's bookmarks, so those are asked for apart.

use std::time::Duration;

use futures::StreamExt;
use kube::{
    Api,
    api::{ListMeta, ListParams},
    runtime::watcher,
};
use playpen_api::claim;
use tokio::{sync::Notify, time::timeout};

use super::{
    calls::{describe, in_time},
    watches,
};
use crate::{
    backend::Feed,
    model::{Change, Claim, Event},
};

/// Bounds how long the replicas may disagree about where a watch can start, after one of them has restarted.
const QUIET: Duration = Duration::from_secs(10);

pub(super) async fn run(api: &Api<claim::Claim>, feed: &Feed) {
    let changed = Notify::new();
    tokio::join!(follow(api, feed, &changed), keep_up_while_quiet(api, feed, &changed));
}

async fn follow(api: &Api<claim::Claim>, feed: &Feed, changed: &Notify) {
    let mut changes = watches::changes(api.clone(), watcher::Config::default(), Claim::from_stored).boxed();
    while let Some(change) = changes.next().await {
        if matches!(change, Change::Listed(_)) {
            feed(Event::ClaimsListedAt(present_version(api).await));
        }
        feed(Event::Claims(change));
        changed.notify_one();
    }
}

async fn present_version(api: &Api<claim::Claim>) -> u64 {
    loop {
        match in_time(api.list_metadata(&ListParams::default().limit(1))).await {
            Ok(list) => return version_of(&list.metadata),
            Err(error) => tracing::warn!(kind = "Claim", cause = describe(error), "watch failed"),
        }
        tokio::time::sleep(watches::RETRY_DELAY).await;
    }
}

async fn keep_up_while_quiet(api: &Api<claim::Claim>, feed: &Feed, changed: &Notify) {
    loop {
        // The watch reports any failure that lasts.
        if timeout(QUIET, changed.notified()).await.is_err()
            && let Ok(list) = in_time(api.list(&ListParams::default())).await
        {
            let claims = Vec::from_iter(list.items.into_iter().filter_map(Claim::from_stored));
            feed(Event::ClaimsConfirmed(version_of(&list.metadata), claims));
        }
    }
}

fn version_of(list: &ListMeta) -> u64 {
    list.resource_version.as_ref().and_then(|text| text.parse().ok()).unwrap_or_default()
}
