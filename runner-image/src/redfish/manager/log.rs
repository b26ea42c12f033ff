//! The event log: a view of the machine's events. Clients look for it under the System or under the Manager, so it is
//! under both.

use std::sync::atomic::Ordering;

use axum::extract::State;
use axum::routing::{get, post};
use http::{StatusCode, Uri};
use serde_json::json;

use crate::machine::{Entry, MAX_ENTRIES};
use crate::redfish::protocol::body::Body;
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, find, healthy, link, time};
use crate::redfish::service::{Routes, Service, Shared};

// Below the owner's path.
pub(crate) const SERVICES: &str = "/LogServices";
const SERVICE_ID: &str = "EventLog";

// Below the service's.
const ENTRIES: &str = "/Entries";
const CLEAR: &str = "/Actions/LogService.ClearLog";

pub(crate) fn routes(owner: &str) -> Routes {
    let service = format!("{owner}{SERVICES}/{SERVICE_ID}");
    let list_services = async |uri: Uri| Resource::collection(uri.path(), "LogService", "Logs", [SERVICE_ID]);
    Routes::new()
        .route(&format!("{owner}{SERVICES}"), get(list_services))
        .route(&service, get(read_service))
        .route(&format!("{service}{CLEAR}"), post(clear))
        .route(&format!("{service}{ENTRIES}"), get(list))
        .route(&format!("{service}{ENTRIES}/{{id}}"), get(read))
}

async fn read_service(uri: Uri) -> Resource {
    let path = uri.path();
    let properties = json!({
        "Id": SERVICE_ID,
        "Name": "Event log",
        "Status": healthy(),
        "ServiceEnabled": true,
        "LogEntryType": "Event",
        "MaxNumberOfRecords": MAX_ENTRIES,
        "OverWritePolicy": "WrapsWhenFull",
        "Entries": link(&format!("{path}{ENTRIES}")),
        "Actions": {"#LogService.ClearLog": {"target": format!("{path}{CLEAR}")}},
    });
    Resource::new(path, "LogService", properties)
}

async fn clear(State(service): Shared, body: Body) -> Result<StatusCode, RedfishError> {
    body.of_action("LogService.ClearLog").finish()?;
    service.log_cleared_up_to.store(service.machine.events.last_id(), Ordering::Relaxed);
    Ok(StatusCode::NO_CONTENT)
}

fn entries(service: &Service) -> Vec<Entry> {
    service.machine.events.after(service.log_cleared_up_to.load(Ordering::Relaxed))
}

/// This one collection holds its members whole.
async fn list(State(service): Shared, uri: Uri) -> Resource {
    let entries = entries(&service);
    let mut list =
        Resource::collection(uri.path(), "LogEntry", "Log entries", entries.iter().map(|entry| entry.id));
    let whole = |entry: &Entry| render(&format!("{}/{}", uri.path(), entry.id), entry).json;
    list.json["Members"] = entries.iter().map(whole).collect();
    list
}

async fn read(State(service): Shared, uri: Uri) -> Result<Resource, RedfishError> {
    let (_, entry) = find(&uri, |id| entries(&service).into_iter().find(|entry| entry.id == id))?;
    Ok(render(uri.path(), &entry))
}

fn render(path: &str, entry: &Entry) -> Resource {
    let properties = json!({
        "Id": entry.id.to_string(),
        "Name": "Log entry",
        "EntryType": "Event",
        "Created": time(entry.created),
        "Severity": entry.event.severity(),
        "Message": entry.event.to_string(),
    });
    Resource::new(path, "LogEntry", properties)
}
