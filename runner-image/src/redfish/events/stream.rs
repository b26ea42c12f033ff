//! Server-sent events.

use std::convert::Infallible;
use std::sync::Arc;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};

use super::payload;
use crate::machine::{Principal, Role};
use crate::redfish::service::Service;
use crate::redfish::subscriptions::Subscription;

/// Keeps a stream's subscription for as long as its connection lasts.
struct Listener {
    service: Arc<Service>,
    id: u64,
    sent: u64,
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.service.subscriptions.remove(self.id);
    }
}

/// Sends what follows the entry `sent`. It ends with its subscription, its user, or a restart of the BMC.
pub(super) fn open(
    service: Arc<Service>,
    principal: Principal,
    id: u64,
    subscription: Subscription,
    sent: u64,
) -> Response {
    let machine = Arc::clone(&service.machine);
    let restarts = machine.controller.restarts();
    let ended = async move {
        tokio::select! {
            () = subscription.ended.cancelled() => {}
            () = machine.accounts.role_lost(principal, Role::ReadOnly) => {}
            () = machine.controller.restarted_since(restarts) => {}
        }
    };
    let events = stream::unfold(Listener { service, id, sent }, async |mut listener| {
        loop {
            let Listener { service, id, sent } = &mut listener;
            let entry = service.machine.next_event(*sent).await;
            *sent = entry.id;
            if let Some(event) = payload::render(service, &service.subscriptions.get(*id)?, &entry) {
                let event = Event::default().id(entry.id.to_string()).data(event.to_string());
                return Some((Ok::<_, Infallible>(event), listener));
            }
        }
    });
    // Some clients do not report that they are connected until a first byte has come.
    let greeting = stream::iter([Ok(Event::default().comment("connected"))]);
    Sse::new(greeting.chain(events).take_until(ended)).keep_alive(KeepAlive::default()).into_response()
}
