//! Puts each request on the timeline, with its answer's status.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::StatusCode;
use jiff::Timestamp;
use playpen_api::{feed, oem};

use crate::machine::Machine;

/// It is written when it is dropped, so that a request whose client gave up is there too.
struct Line {
    machine: Arc<Machine>,
    time: Timestamp,
    request: String,
    status: Option<StatusCode>,
}

impl Drop for Line {
    fn drop(&mut self) {
        let answer = self.status.map_or("no answer: the client left".into(), |status| status.to_string());
        let is_trouble = self.status.is_none_or(|status| status.as_u16() >= 400);
        self.machine.learn_secrets();
        self.machine.timeline.add_request(self.time, &format!("{} -> {answer}", self.request), is_trouble);
    }
}

/// Middleware. It leaves out the requests that only read the evidence.
pub(super) async fn record(State(machine): State<Arc<Machine>>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    if [feed::PATH, oem::DIAGNOSIS].iter().any(|own| path.ends_with(own)) {
        return next.run(request).await;
    }
    let mut line = Line {
        machine,
        time: Timestamp::now(),
        request: format!("{} {path}", request.method()),
        status: None,
    };
    let response = next.run(request).await;
    line.status = Some(response.status());
    response
}
