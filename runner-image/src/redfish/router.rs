//! Every route, and the middleware that a request passes on its way there.

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn, from_fn_with_state};
use http::Uri;
use playpen_api::runner::RunnerSettings;
use tokio_util::sync::CancellationToken;
use tower_http::normalize_path::NormalizePath;

use super::access::{accounts, login};
use super::manager::{bmc, certificates, log, media, tasks, updates};
use super::paths::MANAGER;
use super::protocol::error::{MAX_BODY_BYTES, RedfishError};
use super::protocol::middleware;
use super::service::{Routes, Service};
use super::system::{
    bios, boot, boot_options, computer_system, faults, feed, inventory, nic, peripherals, secure_boot,
    serial, snapshots, storage, volumes,
};
use super::{chassis, events, request_log, root};
use crate::machine::Machine;

/// Routes demand authentication unless they are listed as public.
pub(crate) fn router(machine: Arc<Machine>, settings: RunnerSettings, stop: CancellationToken) -> Router {
    let system = &settings.system_path();
    let routes = [
        login::routes(),
        accounts::routes(),
        bmc::routes(),
        computer_system::routes(system),
        bios::routes(system),
        boot_options::routes(system),
        secure_boot::routes(system),
        inventory::routes(system),
        nic::routes(system),
        storage::routes(system),
        volumes::routes(system),
        chassis::routes(),
        certificates::routes(
            &format!("{system}{}", boot::CERTIFICATES),
            certificates::Verifier::Firmware,
            |service| &service.machine.boot_trust,
        ),
        media::routes(system),
        media::routes(MANAGER),
        tasks::routes(),
        updates::routes(),
        events::routes(),
        log::routes(system),
        log::routes(MANAGER),
        faults::routes(system),
        serial::routes(&settings.console_path()),
        peripherals::routes(system),
        feed::routes(system),
        snapshots::routes(system),
    ];
    let service = Arc::new(Service::new(Arc::clone(&machine), settings, stop));
    let routes = routes
        .into_iter()
        .fold(Routes::new(), Routes::merge)
        .fallback(async |uri: Uri| RedfishError::NotFound(uri.path().into()))
        .layer(from_fn_with_state(Arc::clone(&service), login::require))
        .merge(root::public_routes())
        .merge(login::public_routes())
        .method_not_allowed_fallback(async || RedfishError::MethodNotAllowed)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn(middleware::check_request))
        .layer(from_fn_with_state(Arc::clone(&service), faults::apply))
        .with_state(service);
    // A router's own layers run after routing, which is too late to change the path.
    Router::new()
        .fallback_service(NormalizePath::trim_trailing_slash(middleware::add_headers(routes)))
        .layer(from_fn_with_state(machine, request_log::record))
}
