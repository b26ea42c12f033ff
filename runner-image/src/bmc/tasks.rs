//! The `TaskService`. Its tasks are the drive's downloads.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{StatusCode, Uri, header};
use serde_json::json;

use super::error::Refusal;
use super::resource::{Resource, find, healthy, link, time};
use super::{Bmc, Routes, Shared};
use crate::media::{Failure, Source, Transfer};

pub(super) const TASK_SERVICE: &str = "/redfish/v1/TaskService";
const TASKS: &str = "/redfish/v1/TaskService/Tasks";
const MONITORS: &str = "/redfish/v1/TaskService/TaskMonitors";

pub(super) fn routes() -> Routes {
    let read = async |State(bmc): Shared, uri: Uri| transfer(&bmc, &uri).map(|transfer| render(&transfer));
    Routes::new()
        .route(TASK_SERVICE, get(read_service))
        .route(TASKS, get(list))
        .route(&format!("{TASKS}/{{id}}"), get(read))
        .route(
            &format!("{MONITORS}/{{id}}"),
            get(async |State(bmc): Shared, uri: Uri| progress(&transfer(&bmc, &uri)?)),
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

async fn list(State(bmc): Shared) -> Resource {
    Resource::collection(
        TASKS,
        "Task",
        "Tasks",
        bmc.drive.status().transfers.iter().map(|transfer| transfer.id),
    )
}

fn transfer(bmc: &Bmc, uri: &Uri) -> Result<Transfer, Refusal> {
    find(uri, |id| bmc.drive.status().transfer(id).cloned()).map(|(_, transfer)| transfer)
}

fn render(Transfer { id, source, percent, started, ended }: &Transfer) -> Resource {
    let failure = ended.as_ref().and_then(|(_, outcome)| outcome.clone().err());
    let (state, status) = match (ended, &failure) {
        (None, _) => ("Running", "OK"),
        (_, None) => ("Completed", "OK"),
        (_, Some(Failure::Cancelled)) => ("Cancelled", "Warning"),
        (_, Some(_)) => ("Exception", "Critical"),
    };
    let mut properties = json!({
        "Id": id.to_string(),
        "Name": format!("Insert {source}"),
        "TaskState": state,
        "PercentComplete": percent,
        "StartTime": time(*started),
        "TaskMonitor": format!("{MONITORS}/{id}"),
        "Messages": Vec::from_iter(failure.map(|failure| Refusal::media(source, failure).message())),
    });
    if let Some((moment, _)) = ended {
        (properties["EndTime"], properties["TaskStatus"]) = (time(*moment).into(), status.into());
    }
    Resource::new(&format!("{TASKS}/{id}"), "Task", properties)
}

/// What a task monitor answers: 202 for now, and in the end what the request itself would have.
pub(super) fn progress(transfer: &Transfer) -> Result<Response, Refusal> {
    if let Some((_, outcome)) = &transfer.ended {
        return conclusion(&transfer.source, outcome.clone());
    }
    let headers =
        [(header::LOCATION, format!("{MONITORS}/{}", transfer.id)), (header::RETRY_AFTER, "1".into())];
    Ok((StatusCode::ACCEPTED, headers, render(transfer)).into_response())
}

pub(super) fn conclusion(source: &Source, outcome: Result<(), Failure>) -> Result<Response, Refusal> {
    outcome
        .map(|()| StatusCode::NO_CONTENT.into_response())
        .map_err(|failure| Refusal::media(source, failure))
}
