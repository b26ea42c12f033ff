//! The event log. Clients look for it under the System or under the Manager, so it is under both.

use axum::extract::State;
use axum::routing::{get, post};
use http::{StatusCode, Uri};
use serde_json::json;

use super::body::Body;
use super::error::Refusal;
use super::resource::{Resource, find, healthy, link, time};
use super::{Routes, Shared};
use crate::event_log::{Entry, MAX_ENTRIES};

// Below the owner's path.
pub(super) const SERVICES: &str = "/LogServices";
const SERVICE_ID: &str = "EventLog";

// Below the service's.
const ENTRIES: &str = "/Entries";
const CLEAR: &str = "/Actions/LogService.ClearLog";

pub(super) fn routes(owner: &str) -> Routes {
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

async fn clear(State(bmc): Shared, body: Body) -> Result<StatusCode, Refusal> {
    body.of_action("LogService.ClearLog").finish()?;
    bmc.vm.log.clear();
    Ok(StatusCode::NO_CONTENT)
}

/// This one collection holds its members whole.
async fn list(State(bmc): Shared, uri: Uri) -> Resource {
    let entries = bmc.vm.log.entries();
    let mut list =
        Resource::collection(uri.path(), "LogEntry", "Log entries", entries.iter().map(|entry| entry.id));
    let whole = |entry: &Entry| render(&format!("{}/{}", uri.path(), entry.id), entry).json;
    list.json["Members"] = entries.iter().map(whole).collect();
    list
}

async fn read(State(bmc): Shared, uri: Uri) -> Result<Resource, Refusal> {
    let (_, entry) = find(&uri, |id| bmc.vm.log.entries().into_iter().find(|entry| entry.id == id))?;
    Ok(render(uri.path(), &entry))
}

fn render(path: &str, entry: &Entry) -> Resource {
    let properties = json!({
        "Id": entry.id.to_string(),
        "Name": "Log entry",
        "EntryType": "Event",
        "Created": time(entry.created),
        "Severity": entry.severity,
        "Message": entry.message,
    });
    Resource::new(path, "LogEntry", properties)
}
