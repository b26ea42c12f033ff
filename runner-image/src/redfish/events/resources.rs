//! The `EventService` and its subscriptions.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, header};
use playpen_api::urls::hide_password;
use serde_json::{Map, json};

use super::payload::{REGISTRY, RESOURCE_TYPES};
use super::{push, stream};
use crate::machine::outbound::Source;
use crate::machine::{Principal, Report, Severity};
use crate::redfish::paths::EVENT_SERVICE;
use crate::redfish::protocol::body::{Body, Member};
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, find, healthy, link, status};
use crate::redfish::service::{Routes, Service, Shared};
use crate::redfish::subscriptions::{MAX_SUBSCRIPTIONS, RetryPolicy, Subscription};

const SUBSCRIPTIONS: &str = "/redfish/v1/EventService/Subscriptions";
const STREAM: &str = "/redfish/v1/EventService/SSE";
const TEST: &str = "/redfish/v1/EventService/Actions/EventService.SubmitTestEvent";

/// Bounds each list, and each text that is kept.
const MAX_LISTED: usize = 16;
const MAX_TEXT_BYTES: usize = 256;

/// Every event is of the first. Older clients ask for all.
const EVENT_TYPES: [&str; 5] =
    ["Alert", "StatusChange", "ResourceUpdated", "ResourceAdded", "ResourceRemoved"];

const SEVERITIES: [Severity; 3] = [Severity::Ok, Severity::Warning, Severity::Critical];

pub(crate) fn routes() -> Routes {
    let list = async |State(service): Shared| {
        Resource::collection(SUBSCRIPTIONS, "EventDestination", "Subscriptions", service.subscriptions.ids())
    };
    let read =
        async |State(service): Shared, uri: Uri| subscription(&service, &uri).map(|(id, it)| render(id, &it));
    Routes::new()
        .route(EVENT_SERVICE, get(read_service))
        .route(TEST, post(send_test))
        .route(STREAM, get(open_stream))
        .route(SUBSCRIPTIONS, get(list).post(create))
        .route(&format!("{SUBSCRIPTIONS}/Members"), post(create))
        .route(&format!("{SUBSCRIPTIONS}/{{id}}"), get(read).patch(change).delete(delete))
}

async fn read_service() -> Resource {
    let properties = json!({
        "Id": "EventService",
        "Name": "Event service",
        "Status": healthy(),
        "ServiceEnabled": true,
        "DeliveryRetryAttempts": push::RETRIES,
        "DeliveryRetryIntervalSeconds": push::RETRY_INTERVAL.as_secs(),
        "EventFormatTypes": ["Event"],
        "EventTypesForSubscription": EVENT_TYPES[..1],
        "RegistryPrefixes": [REGISTRY],
        "ResourceTypes": RESOURCE_TYPES,
        "ServerSentEventUri": STREAM,
        "Subscriptions": link(SUBSCRIPTIONS),
        "Actions": {"#EventService.SubmitTestEvent": {"target": TEST}},
    });
    Resource::new(EVENT_SERVICE, "EventService", properties)
}

fn subscription(service: &Service, uri: &Uri) -> Result<(u64, Subscription), RedfishError> {
    find(uri, |id| service.subscriptions.get(id))
}

fn render(id: u64, subscription: &Subscription) -> Resource {
    let destination = subscription.destination.as_ref().map(|source| hide_password(source.image.expose()));
    let properties = json!({
        "Id": id.to_string(),
        "Name": "Subscription",
        "Status": status(if subscription.is_failing { Severity::Warning } else { Severity::Ok }),
        "SubscriptionType": if destination.is_some() { "RedfishEvent" } else { "SSE" },
        "Destination": destination.unwrap_or_else(|| "redfish-sse://".into()),
        "Protocol": "Redfish",
        "Context": subscription.context,
        "EventFormatType": "Event",
        "EventTypes": EVENT_TYPES[..1],
        "MessageIds": subscription.message_ids,
        "ResourceTypes": subscription.resource_types,
        "DeliveryRetryPolicy": subscription.retry_policy,
        "VerifyCertificate": false,
        "HttpHeaders": [],
    });
    Resource::new(&format!("{SUBSCRIPTIONS}/{id}"), "EventDestination", properties)
}

fn parse_line(text: &str) -> Result<String, String> {
    let is_fit = text.len() <= MAX_TEXT_BYTES && !text.contains(char::is_control);
    is_fit.then(|| text.into()).ok_or_else(|| format!("one line of at most {MAX_TEXT_BYTES} bytes"))
}

fn line(value: Member) -> Result<String, RedfishError> {
    value.parse(parse_line)
}

/// Takes what a PATCH may change too.
fn take_settings(body: &mut Body, subscription: &mut Subscription) -> Result<(), RedfishError> {
    let policies = [RetryPolicy::RetryForever, RetryPolicy::TerminateAfterRetries];
    body.set("Context", &mut subscription.context, |value| Ok(value.or_null(line)?.unwrap_or_default()))?;
    body.set("DeliveryRetryPolicy", &mut subscription.retry_policy, |value| value.one_of(&policies))?;
    body.take("VerifyCertificate", |value| {
        value.exactly(&json!(false), "false, as a subscriber is never checked")
    })
    .map(drop)
}

fn take_filters(body: &mut Body, subscription: &mut Subscription) -> Result<(), RedfishError> {
    let kinds =
        body.take("EventTypes", |value| value.list(MAX_LISTED, |value| value.one_of(&EVENT_TYPES)))?;
    if kinds.is_some_and(|kinds| !kinds.is_empty() && !kinds.contains(&EVENT_TYPES[0])) {
        let must = "a list with Alert, the type of every event".into();
        return Err(RedfishError::Invalid { field: body.field("EventTypes"), must });
    }
    body.take("RegistryPrefixes", |value| value.list(1, |value| value.one_of(&[REGISTRY])))?;
    body.set("MessageIds", &mut subscription.message_ids, |value| value.list(MAX_LISTED, line))?;
    body.set("ResourceTypes", &mut subscription.resource_types, |value| {
        value.list(MAX_LISTED, |value| value.one_of(&RESOURCE_TYPES).map(String::from))
    })
}

fn take_headers(body: &mut Body) -> Result<HeaderMap, RedfishError> {
    const OURS: [HeaderName; 4] =
        [header::HOST, header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION];
    let pairs = body.take("HttpHeaders", Member::pairs)?.unwrap_or_default();
    let parse = |(name, value): &(String, String)| {
        let name = HeaderName::try_from(name).ok().filter(|name| !OURS.contains(name))?;
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        Some((name, value))
    };
    let headers =
        Some(pairs).filter(|pairs| pairs.len() <= MAX_LISTED).and_then(|it| it.iter().map(parse).collect());
    let must = format!("at most {MAX_LISTED} headers of HTTP, none of which frames a request");
    headers.ok_or_else(|| RedfishError::Invalid { field: body.field("HttpHeaders"), must })
}

fn add(service: &Service, subscription: &Subscription) -> Result<u64, RedfishError> {
    let full = || RedfishError::Full(format!("{MAX_SUBSCRIPTIONS} subscriptions and streams"));
    service.subscriptions.add(subscription.clone()).ok_or_else(full)
}

async fn create(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    mut body: Body,
) -> Result<Response, RedfishError> {
    let mut subscription = Subscription::new(principal.user, service.stop.child_token());
    let destination =
        body.require("Destination", |value| value.parse(|text| Source::parse(text, None, None)))?;
    subscription.destination = Some(destination);
    subscription.headers = take_headers(&mut body)?;
    for (name, only) in
        [("Protocol", "Redfish"), ("SubscriptionType", "RedfishEvent"), ("EventFormatType", "Event")]
    {
        body.take(name, |value| value.one_of(&[only]))?;
    }
    take_settings(&mut body, &mut subscription)?;
    take_filters(&mut body, &mut subscription)?;
    body.finish()?;

    let id = add(&service, &subscription)?;
    let deliveries = push::deliver(Arc::clone(&service), id, service.machine.events.last_id());
    tokio::spawn(subscription.ended.clone().run_until_cancelled_owned(deliveries));
    let location = [(header::LOCATION, format!("{SUBSCRIPTIONS}/{id}"))];
    Ok((StatusCode::CREATED, location, render(id, &subscription)).into_response())
}

async fn change(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    uri: Uri,
    headers: HeaderMap,
    mut body: Body,
) -> Result<StatusCode, RedfishError> {
    let (id, mut changed) = subscription(&service, &uri)?;
    principal.must_be_or_administer(changed.owner)?;
    let current = render(id, &changed);
    current.check_if_match(&headers)?;
    take_settings(&mut body, &mut changed)?;
    body.finish_patch(&current.json)?;
    service.subscriptions.edit(id, |subscription| *subscription = changed);
    Ok(StatusCode::NO_CONTENT)
}

async fn delete(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    uri: Uri,
) -> Result<StatusCode, RedfishError> {
    let (id, subscription) = subscription(&service, &uri)?;
    principal.must_be_or_administer(subscription.owner)?;
    service.subscriptions.remove(id);
    Ok(StatusCode::NO_CONTENT)
}

/// With `Last-Event-ID`, it begins with what has been missed.
async fn open_stream(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    headers: HeaderMap,
) -> Result<Response, RedfishError> {
    let text = |name| headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
    let takes_stream =
        |accepted: &str| ["text/event-stream", "text/*", "*/*"].iter().any(|kind| accepted.contains(kind));
    if !text("accept").is_none_or(takes_stream) {
        return Err(RedfishError::NotAcceptable);
    }
    let latest = service.machine.events.last_id();
    let sent =
        text("last-event-id").and_then(|id| id.trim().parse().ok()).map_or(latest, |id| latest.min(id));
    let mut subscription = Subscription::new(principal.user, service.stop.child_token());
    subscription.context = uuid::Uuid::new_v4().to_string();
    let id = add(&service, &subscription)?;
    Ok(stream::open(service, principal, id, subscription, sent))
}

async fn send_test(State(service): Shared, body: Body) -> Result<StatusCode, RedfishError> {
    let mut body = body.of_action("EventService.SubmitTestEvent");
    body.take("EventType", |value| value.one_of(&EVENT_TYPES[..1]))?;
    // gofish's word for it.
    body.respell("/Severity", "Informational", "OK");
    let severity = body.take("Severity", |value| value.one_of(&SEVERITIES))?;
    let severity =
        body.take("MessageSeverity", |value| value.one_of(&SEVERITIES))?.or(severity).unwrap_or(Severity::Ok);
    let message = body.take("Message", line)?.unwrap_or_else(|| "Test message.".into());
    let mut details = Map::from_iter([("Message".into(), json!(message))]);
    for name in ["MessageId", "EventId", "EventTimestamp"] {
        details.extend(body.take(name, line)?.map(|text| (name.into(), text.into())));
    }
    let origin = body.take("OriginOfCondition", |value| value.link(parse_line))?;
    details.extend(origin.map(|path| ("OriginOfCondition".into(), link(&path))));
    let arguments = body.take("MessageArgs", |value| value.list(MAX_LISTED, line))?;
    details.extend(arguments.map(|arguments| ("MessageArgs".into(), arguments.into())));
    // A group is only a number, which gofish sends as any text.
    let group = body.take("EventGroupId", |value| Ok(value.integer(0..=u64::MAX).ok()))?.flatten();
    details.extend(group.map(|group| ("EventGroupId".into(), group.into())));
    body.finish()?;
    service.machine.report(Report::Test { message, severity, details });
    Ok(StatusCode::NO_CONTENT)
}
