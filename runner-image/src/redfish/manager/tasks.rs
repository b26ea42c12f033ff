//! The `TaskService`: a view of the machine's tasks.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{StatusCode, Uri, header};
use serde_json::json;

use crate::machine::outbound::DownloadError;
use crate::machine::{Task, TaskError};
use crate::redfish::paths::TASK_SERVICE;
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, find, healthy, link, time};
use crate::redfish::service::{Routes, Service, Shared};

const TASKS: &str = "/redfish/v1/TaskService/Tasks";
const MONITORS: &str = "/redfish/v1/TaskService/TaskMonitors";

pub(crate) fn routes() -> Routes {
    let list = async |State(service): Shared| {
        Resource::collection(TASKS, "Task", "Tasks", service.machine.tasks.ids())
    };
    let read = async |State(service): Shared, uri: Uri| task(&service, &uri).map(|task| render(&task));
    let monitor = async |State(service): Shared, uri: Uri| progress(&service, task(&service, &uri)?.id);
    Routes::new()
        .route(TASK_SERVICE, get(read_service))
        .route(TASKS, get(list))
        .route(&format!("{TASKS}/{{id}}"), get(read))
        .route(&format!("{MONITORS}/{{id}}"), get(monitor))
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

fn task(service: &Service, uri: &Uri) -> Result<Task, RedfishError> {
    find(uri, |id| service.machine.tasks.get(id)).map(|(_, task)| task)
}

fn render(Task { id, name, awaits_reset, percent, started, ended }: &Task) -> Resource {
    let error = ended.as_ref().and_then(|(_, outcome)| outcome.clone().err());
    let (state, status) = match (ended, &error) {
        (None, _) if *awaits_reset => ("Pending", "OK"),
        (None, _) => ("Running", "OK"),
        (_, None) => ("Completed", "OK"),
        (_, Some(TaskError::Media { cause: DownloadError::Cancelled, .. })) => ("Cancelled", "Warning"),
        (_, Some(_)) => ("Exception", "Critical"),
    };
    let mut properties = json!({
        "Id": id.to_string(),
        "Name": name,
        "TaskState": state,
        "PercentComplete": percent,
        "StartTime": time(*started),
        "TaskMonitor": format!("{MONITORS}/{id}"),
        "Messages": Vec::from_iter(error.map(|error| RedfishError::from(error).message())),
    });
    if let Some((moment, _)) = ended {
        properties["EndTime"] = time(*moment).into();
        properties["TaskStatus"] = status.into();
    }
    Resource::new(&format!("{TASKS}/{id}"), "Task", properties)
}

/// What a task monitor answers: 202 for now, and in the end what the request itself would have.
pub(crate) fn progress(service: &Service, id: u64) -> Result<Response, RedfishError> {
    let monitor = format!("{MONITORS}/{id}");
    let task = service.machine.tasks.get(id).ok_or_else(|| RedfishError::NotFound(monitor.clone()))?;
    if let Some((_, outcome)) = task.ended {
        return Ok(outcome.map(|()| StatusCode::NO_CONTENT.into_response())?);
    }
    let headers = [(header::LOCATION, monitor), (header::RETRY_AFTER, "1".into())];
    Ok((StatusCode::ACCEPTED, headers, render(&task)).into_response())
}
