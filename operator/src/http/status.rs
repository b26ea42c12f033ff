//! Kubernetes `Status` objects, in which every failure is answered.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{
    HeaderValue, StatusCode,
    header::{RETRY_AFTER, WWW_AUTHENTICATE},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, Status, StatusDetails};

use crate::{Refusal, RefusalKind};

/// Short, because a waiter keeps its place only by asking again.
const RETRY_AFTER_SECONDS: i32 = 1;

fn status(outcome: &str, code: u16, message: String) -> Status {
    let status = Some(outcome.into());
    let code = Some(code.into());
    Status { status, code, message: Some(message), metadata: ListMeta::default(), ..Status::default() }
}

pub(crate) fn dry_run_passed() -> Response {
    Json(status("Success", 200, "the request is valid; this was a dry run, so nothing changed".into()))
        .into_response()
}

pub(super) fn failure(refusal: Refusal) -> Status {
    let details = StatusDetails {
        retry_after_seconds: refusal.kind.is_passing().then_some(RETRY_AFTER_SECONDS),
        causes: refusal.cause.map(|cause| vec![cause.to_status()]),
        ..StatusDetails::default()
    };
    Status {
        reason: Some(format!("{:?}", refusal.kind)),
        details: (details != StatusDetails::default()).then_some(details),
        ..status("Failure", refusal.kind as u16, refusal.message)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let kind = self.kind;
        let code = StatusCode::from_u16(kind as u16).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (code, Json(failure(self))).into_response();
        if kind.is_passing() {
            response.headers_mut().insert(RETRY_AFTER, RETRY_AFTER_SECONDS.into());
        } else if kind == RefusalKind::Unauthorized {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
