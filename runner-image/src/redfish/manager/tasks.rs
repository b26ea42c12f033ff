//! The `TaskService`. Its tasks are the drives' downloads.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{StatusCode, Uri, header};
use serde_json::json;

use crate::machine::Slot;
use crate::machine::media::{DownloadError, Source, Transfer};
use crate::redfish::paths::TASK_SERVICE;
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, find, healthy, link, time};
use crate::redfish::service::{Routes, Service, Shared};

const TASKS: &str = "/redfish/v1/TaskService/Tasks";
const MONITORS: &str = "/redfish/v1/TaskService/TaskMonitors";

pub(crate) fn routes() -> Routes {
    let read =
        async |State(service): Shared, uri: Uri| transfer(&service, &uri).map(|transfer| render(&transfer));
    Routes::new()
        .route(TASK_SERVICE, get(read_service))
        .route(TASKS, get(list))
        .route(&format!("{TASKS}/{{id}}"), get(read))
        .route(
            &format!("{MONITORS}/{{id}}"),
            get(async |State(service): Shared, uri: Uri| progress(&transfer(&service, &uri)?)),
        )
}

async fn read_service() -> Resource {
    let properties = json!({
        "Id": "TaskService",
        "Name": "Task service",
        "Status": healthy(),
        "ServiceEnabled": true,
        "CompletedTaskOverWritePolicy": "Oldest",
        "LifeCycleEventOnTaskStateChange": false,
        "Tasks": link(TASKS),
    });
    Resource::new(TASK_SERVICE, "TaskService", properties)
}

async fn list(State(service): Shared) -> Resource {
    Resource::collection(TASKS, "Task", "Tasks", transfers(&service).map(|transfer| transfer.id))
}

fn transfers(service: &Service) -> impl Iterator<Item = Transfer> {
    Slot::ALL.into_iter().flat_map(|slot| service.machine.drive(slot).status().transfers)
}

fn transfer(service: &Service, uri: &Uri) -> Result<Transfer, RedfishError> {
    find(uri, |id| transfers(service).find(|transfer| transfer.id == id)).map(|(_, transfer)| transfer)
}

fn render(Transfer { id, source, percent, started, ended }: &Transfer) -> Resource {
    let cause = ended.as_ref().and_then(|(_, outcome)| outcome.clone().err());
    let (state, status) = match (ended, &cause) {
        (None, _) => ("Running", "OK"),
        (_, None) => ("Completed", "OK"),
        (_, Some(DownloadError::Cancelled)) => ("Cancelled", "Warning"),
        (_, Some(_)) => ("Exception", "Critical"),
    };
    let mut properties = json!({
        "Id": id.to_string(),
        "Name": format!("Insert {source}"),
        "TaskState": state,
        "PercentComplete": percent,
        "StartTime": time(*started),
        "TaskMonitor": format!("{MONITORS}/{id}"),
        "Messages": Vec::from_iter(cause.map(|cause| RedfishError::media(source, cause).message())),
    });
    if let Some((moment, _)) = ended {
        properties["EndTime"] = time(*moment).into();
        properties["TaskStatus"] = status.into();
    }
    Resource::new(&format!("{TASKS}/{id}"), "Task", properties)
}

/// What a task monitor answers: 202 for now, and in the end what the request itself would have.
pub(crate) fn progress(transfer: &Transfer) -> Result<Response, RedfishError> {
    if let Some((_, outcome)) = &transfer.ended {
        return conclusion(&transfer.source, outcome.clone());
    }
    let headers =
        [(header::LOCATION, format!("{MONITORS}/{}", transfer.id)), (header::RETRY_AFTER, "1".into())];
    Ok((StatusCode::ACCEPTED, headers, render(transfer)).into_response())
}

pub(crate) fn conclusion(
    source: &Source,
    outcome: Result<(), DownloadError>,
) -> Result<Response, RedfishError> {
    outcome
        .map(|()| StatusCode::NO_CONTENT.into_response())
        .map_err(|cause| RedfishError::media(source, cause))
}
