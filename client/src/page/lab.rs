//! The page of a lab.

use std::{pin::pin, time::Duration};

use axum::extract::ws::{Message, Utf8Bytes};
use futures::{Stream, StreamExt, stream::FuturesUnordered};
use playpen_api::feed::{News, Request, Start};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{Outbox, actions::Action, terminal::Terminal};
use crate::{
    LabHandle,
    feed::{Feed, Update},
};

/// Bounds the actions of one page that are under way.
const MAX_ACTIONS: usize = 16;

/// How long output is gathered before a terminal is drawn again.
const FRAME: Duration = Duration::from_millis(40);

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum Order {
    /// It is passed on as it is, with no answer.
    Feed {
        machine: usize,
        request: Request,
    },
    Action {
        id: u64,
        machine: usize,
        action: Action,
    },
}

/// Until the page has gone.
pub(super) async fn show(lab: &LabHandle, heard: impl Stream<Item = Utf8Bytes>, page: Outbox) {
    page.tell(describe(lab)).await;
    let mut machines = JoinSet::new();
    let requests = Vec::from_iter((0..lab.machine_names().len()).map(|index| {
        let feed = Feed::open(lab.clone(), index, Start::default());
        let requests = feed.requests.clone();
        machines.spawn(relay(index, feed, page.clone()));
        requests
    }));
    let mut heard = pin!(heard);
    let mut actions = FuturesUnordered::new();
    let done = |id, error: Option<String>| page.tell(json!({"type": "done", "id": id, "error": error}));
    loop {
        let text = tokio::select! {
            Some(()) = actions.next() => continue,
            // The page connects again, and so gets a machine that has failed here anew.
            _ = machines.join_next() => return,
            text = heard.next() => text,
        };
        let Some(text) = text else { return };
        match serde_json::from_str(&text) {
            // A queue that is full is that of a machine which cannot be reached, and the page has been told.
            Ok(Order::Feed { machine, request }) => {
                _ = requests.get(machine).map(|feed| feed.try_send(request))
            }
            Ok(Order::Action { id, .. }) if actions.len() == MAX_ACTIONS => {
                done(id, Some(format!("{MAX_ACTIONS} other actions are under way"))).await;
            }
            Ok(Order::Action { id, machine, action }) => actions.push(async move {
                done(id, action.perform(lab, machine).await.err().map(|error| error.to_string())).await;
            }),
            // Such as a key that the machine's keyboard lacks.
            Err(_) => {}
        }
    }
}

/// It has no secret.
fn describe(lab: &LabHandle) -> Value {
    let answer = &lab.allocation;
    let machines = answer.all_machines().into_iter().zip(answer.all_hardware());
    let machines = machines
        .map(|(machine, hardware)| json!({"architecture": machine.pod.architecture, "hardware": hardware}));
    json!({"type": "lab", "machines": Vec::from_iter(machines), "networks": answer.all_networks()})
}

async fn relay(machine: usize, mut feed: Feed, page: Outbox) {
    let mut terminal = Terminal::default();
    let mut redraw = None;
    loop {
        let update = tokio::select! {
            // A guest that never stops printing is drawn too.
            biased;
            () = sleep_until(redraw.unwrap_or_else(Instant::now)), if redraw.is_some() => {
                redraw = None;
                page.tell(json!({"type": "terminal", "machine": machine, "picture": terminal.picture()})).await;
                continue;
            }
            Some(update) = feed.updates.recv() => update,
            else => return,
        };
        match update {
            Update::Opened => page.tell(json!({"type": "link", "machine": machine, "problem": null})).await,
            Update::Broken(problem) => {
                page.tell(json!({"type": "link", "machine": machine, "problem": problem})).await
            }
            Update::News(News::Entry(entry)) => {
                page.tell(json!({"type": "entry", "machine": machine, "entry": entry})).await
            }
            Update::News(News::State(state)) => {
                page.tell(json!({"type": "state", "machine": machine, "state": state})).await
            }
            Update::News(_) => {}
            Update::Screen(png) => page.send(Message::binary([&[machine as u8], &*png].concat())).await,
            Update::Console(_, output) => {
                terminal.print(&output);
                redraw.get_or_insert_with(|| Instant::now() + FRAME);
            }
        }
    }
}
