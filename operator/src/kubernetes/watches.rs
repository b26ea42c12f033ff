//! Watches that survive errors and silent connections.

use std::{fmt::Debug, future::ready, time::Duration};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Resource,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;

use super::calls::describe;
use crate::model::Change;

/// The server ends a watch after this many seconds, which bounds how long a dead one goes unnoticed.
const WATCH_SECONDS: u32 = 60;

/// The pause after an error. kube's own back-off grows to a minute, and a cache would be that stale
/// after each restart of the API server.
pub(super) const RETRY_DELAY: Duration = Duration::from_secs(1);

/// How long one page of a list may take. kube bounds the silence of a watch, but not that of a list.
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) trait Watched:
    Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static
{
}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static> Watched for K {}

fn events<K: Watched>(api: Api<K>, selection: watcher::Config) -> impl Stream<Item = Event<K>> {
    let start = move || watcher::watcher(api.clone(), selection.clone()).boxed();
    stream::unfold((start(), start, true), async |(mut events, start, mut is_listing)| {
        loop {
            let patience = if is_listing { PAGE_TIMEOUT } else { Duration::MAX };
            let cause = match tokio::time::timeout(patience, events.next()).await {
                Ok(Some(Ok(event))) => {
                    is_listing = matches!(event, Event::Init | Event::InitApply(_));
                    return Some((event, (events, start, is_listing)));
                }
                Ok(Some(Err(watcher::Error::WatchError(status)))) if status.code == 410 => continue,
                Ok(Some(Err(
                    watcher::Error::InitialListFailed(error)
                    | watcher::Error::WatchStartFailed(error)
                    | watcher::Error::WatchFailed(error),
                ))) => describe(error),
                Ok(Some(Err(error))) => error.to_string(),
                Ok(None) | Err(_) => {
                    events = start();
                    format!("no answer to a list in {PAGE_TIMEOUT:?}")
                }
            };
            tracing::warn!(kind = %K::kind(&()), cause, "watch failed");
            tokio::time::sleep(RETRY_DELAY).await;
        }
    })
}

/// Changes to the objects that `convert` accepts. Only its results are kept, which are far smaller.
pub(super) fn changes<K: Watched, T>(
    api: Api<K>,
    selection: watcher::Config,
    convert: impl Fn(K) -> Option<T>,
) -> impl Stream<Item = Change<T>> {
    let mut listed = Vec::new();
    events(api, selection.timeout(WATCH_SECONDS).page_size(250)).filter_map(move |event| {
        ready(match event {
            Event::Init => {
                listed.clear();
                None
            }
            Event::InitApply(object) => {
                listed.extend(convert(object));
                None
            }
            Event::InitDone => Some(Change::Listed(std::mem::take(&mut listed))),
            Event::Apply(object) => convert(object).map(Change::Applied),
            Event::Delete(object) => convert(object).map(Change::Deleted),
        })
    })
}

/// Each state of one object, `None` while it does not exist.
pub(super) fn object<K: Watched>(api: Api<K>, name: &str) -> BoxStream<'static, Option<K>> {
    let selection = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let state = |change| match change {
        Change::Listed(mut objects) => Vec::pop(&mut objects),
        Change::Applied(object) => Some(object),
        Change::Deleted(_) => None,
    };
    changes(api, selection, Some).map(state).boxed()
}
