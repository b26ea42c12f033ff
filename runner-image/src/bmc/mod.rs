//! The BMC: a Redfish service in front of the [`Vm`].
//!
//! Each of [`service`], [`login`], [`system`] and [`serial`] brings its own routes, which demand
//! authentication unless they are listed as public. Whatever a request asks for is done or refused, never
//! ignored.

mod boot;
mod error;
mod login;
mod payload;
mod serial;
mod service;
mod sessions;
mod system;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use http::Uri;
use parking_lot::Mutex;
use playpen_api::Secret;
use playpen_api::runner::RunnerSettings;
use tokio_util::sync::CancellationToken;
use tower_http::normalize_path::NormalizePath;
use uuid::Uuid;

use self::error::Refusal;
use self::sessions::Sessions;
use crate::vm::Vm;

/// Bounds a request's body.
const MAX_BODY_BYTES: usize = 64 << 10;

/// Bounds a whole request: reading its body, waiting for the machine, and starting QEMU.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(45);

struct Bmc {
    vm: Vm,
    settings: RunnerSettings,
    password: Secret,
    uuid: Uuid,
    sessions: Mutex<Sessions>,
    /// Ends the console's connections, which outlive the requests that opened them.
    stop: CancellationToken,
}

type Shared = State<Arc<Bmc>>;
type Routes = Router<Arc<Bmc>>;

pub(crate) fn router(vm: Vm, settings: RunnerSettings, password: Secret, stop: CancellationToken) -> Router {
    let bmc =
        Arc::new(Bmc { vm, settings, password, uuid: Uuid::new_v4(), sessions: Mutex::default(), stop });
    let routes = Routes::new()
        .merge(service::routes())
        .merge(login::routes())
        .merge(system::routes(&bmc.settings.system_path()))
        .merge(serial::routes(&bmc.settings.console_path()))
        .fallback(async |uri: Uri| Refusal::NotFound(uri.path().into()))
        .layer(middleware::from_fn_with_state(Arc::clone(&bmc), login::require))
        .merge(service::public_routes())
        .merge(login::public_routes())
        .method_not_allowed_fallback(async || Refusal::MethodNotAllowed)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn(conclude))
        .with_state(bmc);
    // A router's own layers run after routing, which is too late to change the path.
    Router::new().fallback_service(NormalizePath::trim_trailing_slash(routes))
}

/// Middleware that gives every request a deadline, and every answer the headers that Redfish asks for.
async fn conclude(request: Request, next: Next) -> Response {
    let response = tokio::time::timeout(REQUEST_TIMEOUT, next.run(request)).await.unwrap_or_else(|_| {
        Refusal::Unavailable(format!("it did not finish within {REQUEST_TIMEOUT:?}")).into_response()
    });
    ([("odata-version", "4.0"), ("cache-control", "no-store")], response).into_response()
}
