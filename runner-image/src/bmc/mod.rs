//! The BMC: a Redfish service in front of the [`Vm`].
//!
//! Each module that is named for a resource brings its own routes, which demand authentication unless they are
//! listed as public. Whatever a request asks for is done or refused, never ignored: [`body`] sees to that.

mod accounts;
mod bios;
mod body;
mod boot;
mod certificates;
mod error;
mod faults;
mod health;
mod inventory;
mod log;
mod login;
mod manager;
mod media;
mod nic;
mod protocol;
mod resource;
mod schemas;
mod secure_boot;
mod serial;
mod service;
mod sessions;
mod storage;
mod system;
mod tasks;
#[cfg(test)]
mod tests;
mod users;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::IntoResponse;
use axum::routing::get;
use http::{HeaderMap, StatusCode, Uri, header};
use parking_lot::Mutex;
use playpen_api::runner::RunnerSettings;
use playpen_api::{Secret, oem};
use playpen_tunnel::FrameLoss;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tower_http::normalize_path::NormalizePath;
use uuid::Uuid;

use self::body::Body;
use self::error::Refusal;
use self::manager::MANAGER;
use self::resource::Resource;
use self::sessions::Sessions;
use self::users::Users;
use crate::media::Drive;
use crate::vm::{Setup, Status, Vm};

/// Bounds a request's body.
const MAX_BODY_BYTES: usize = 64 << 10;

/// What a BMC is wired to.
pub(crate) struct Board {
    pub vm: Vm,
    pub drive: Drive,
    pub frame_loss: FrameLoss,
}

struct Bmc {
    vm: Vm,
    drive: Drive,
    frame_loss: FrameLoss,
    settings: RunnerSettings,
    /// The System's path.
    system: String,
    uuid: Uuid,
    users: Mutex<Users>,
    users_changed: tokio::sync::Notify,
    sessions: Mutex<Sessions>,
    ailments: Mutex<faults::Ailments>,
    /// Ends the console's connections, which outlive the requests that opened them.
    stop: CancellationToken,
}

type Shared = State<Arc<Bmc>>;
type Routes = Router<Arc<Bmc>>;

pub(crate) fn router(
    board: Board,
    settings: RunnerSettings,
    password: Secret,
    stop: CancellationToken,
) -> Router {
    let (Board { vm, drive, frame_loss }, system) = (board, &settings.system_path());
    let routes = [
        login::routes(),
        accounts::routes(),
        manager::routes(),
        system::routes(system),
        bios::routes(system),
        secure_boot::routes(system),
        inventory::routes(system),
        nic::routes(system),
        storage::routes(system),
        certificates::routes(
            &format!("{system}{}", boot::CERTIFICATES),
            certificates::Verifier::Firmware,
            |bmc| &bmc.vm.boot_trust,
        ),
        media::routes(system),
        media::routes(MANAGER),
        tasks::routes(),
        log::routes(system),
        log::routes(MANAGER),
        faults::routes(system),
        serial::routes(&settings.console_path()),
        Routes::new().route(&format!("{system}{}", oem::SCREENSHOT), get(screenshot)),
    ];
    let bmc = Arc::new(Bmc {
        vm,
        drive,
        frame_loss,
        users_changed: Default::default(),
        users: Mutex::new(Users::new(settings.redfish_username.clone(), password)),
        settings,
        system: system.clone(),
        uuid: Uuid::new_v4(),
        sessions: Mutex::default(),
        ailments: Mutex::default(),
        stop,
    });
    let routes = routes
        .into_iter()
        .fold(Routes::new(), Routes::merge)
        .fallback(async |uri: Uri| Refusal::NotFound(uri.path().into()))
        .layer(from_fn_with_state(Arc::clone(&bmc), login::require))
        .merge(service::public_routes())
        .merge(schemas::public_routes())
        .merge(login::public_routes())
        .method_not_allowed_fallback(async || Refusal::MethodNotAllowed)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn(protocol::bound))
        .layer(from_fn_with_state(Arc::clone(&bmc), faults::inflict))
        .with_state(bmc);
    // A router's own layers run after routing, which is too late to change the path.
    Router::new().fallback_service(NormalizePath::trim_trailing_slash(protocol::dress(routes)))
}

/// The route of a collection whose one member is `1`.
fn single(path: String, member_kind: &'static str, name: &'static str) -> Routes {
    Routes::new()
        .route(&path, get(async move |uri: Uri| Resource::collection(uri.path(), member_kind, name, [1])))
}

async fn screenshot(State(bmc): Shared) -> Result<impl IntoResponse, Refusal> {
    Ok(([(header::CONTENT_TYPE, "image/png")], bmc.vm.screenshot().await?))
}

impl Bmc {
    /// A PATCH of a resource that shows part of the machine's setup. `edit` gets the resource as it is now.
    /// All of it is done in one step, or all of it is refused.
    async fn patch(
        &self,
        headers: &HeaderMap,
        body: Body,
        render: fn(&Self, &Status) -> Resource,
        edit: impl Fn(&mut Body, &Value, &mut Setup) -> Result<(), Refusal>,
    ) -> Result<StatusCode, Refusal> {
        let choose = |status: &Status| {
            let (current, mut body, mut setup) = (render(self, status), body.clone(), status.setup.clone());
            current.check_if_match(headers)?;
            edit(&mut body, &current.json, &mut setup)?;
            body.finish_patch(&current.json).map(|()| setup)
        };
        self.vm.configure(choose).await.map(|()| StatusCode::NO_CONTENT)
    }
}
