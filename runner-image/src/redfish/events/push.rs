//! Posts events to one subscriber, in their order, through the tunnel.

use std::sync::Arc;
use std::time::Duration;

use http::{Request, header};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::payload;
use crate::machine::outbound::exchange;
use crate::redfish::service::Service;
use crate::redfish::subscriptions::{RetryPolicy, Subscription};

/// How often an event is sent again before a subscription that is to end does.
pub(super) const RETRIES: u32 = 3;

pub(super) const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// Bounds one attempt, up to the head of its answer.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);

/// Sends what follows the entry `sent`, until the subscription is gone. One that falls further behind than the log
/// reaches misses what was dropped.
pub(super) async fn deliver(service: Arc<Service>, id: u64, mut sent: u64) -> Option<()> {
    let mut failures = 0;
    loop {
        let entry = service.machine.next_event(sent).await;
        let subscription = service.subscriptions.get(id)?;
        let is_done = match payload::render(&service, &subscription, &entry) {
            Some(event) => post(&service, &subscription, &event).await.is_some(),
            None => true,
        };
        service.subscriptions.edit(id, |subscription| subscription.is_failing = !is_done);
        if is_done {
            sent = entry.id;
            failures = 0;
        } else if failures == RETRIES && subscription.retry_policy == RetryPolicy::TerminateAfterRetries {
            service.subscriptions.remove(id);
        } else {
            failures = RETRIES.min(failures + 1);
            sleep(RETRY_INTERVAL).await;
        }
    }
}

async fn post(service: &Service, subscription: &Subscription, event: &Value) -> Option<()> {
    let mut request = Request::builder().method("POST").header(header::CONTENT_TYPE, "application/json");
    request.headers_mut()?.extend(subscription.headers.clone());
    let destination = subscription.destination.as_ref()?;
    let posted = exchange(&service.machine.uplink, destination, None, request, event.to_string().into());
    let (answer, _connection) = timeout(ATTEMPT_TIMEOUT, posted).await.ok()?.ok()?;
    answer.status().is_success().then_some(())
}
