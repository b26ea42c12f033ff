//! What every handler shares.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use http::{HeaderMap, StatusCode, Uri};
use parking_lot::Mutex;
use playpen_api::runner::RunnerSettings;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::protocol::body::Body;
use super::protocol::error::RedfishError;
use super::protocol::resource::Resource;
use super::sessions::Sessions;
use crate::machine::{Machine, Setup, Status};

pub(crate) struct Service {
    pub machine: Arc<Machine>,
    pub settings: RunnerSettings,
    /// The System's path.
    pub system: String,
    pub uuid: Uuid,
    pub sessions: Mutex<Sessions>,
    /// The id of the last event that the log no longer shows.
    pub log_cleared_up_to: AtomicU64,
    /// Ends the console's connections, which outlive the requests that opened them.
    pub stop: CancellationToken,
}

pub(crate) type Shared = State<Arc<Service>>;
pub(crate) type Routes = Router<Arc<Service>>;

/// The route of a collection whose one member is `1`.
pub(crate) fn single(path: String, member_kind: &'static str, name: &'static str) -> Routes {
    Routes::new()
        .route(&path, get(async move |uri: Uri| Resource::collection(uri.path(), member_kind, name, [1])))
}

impl Service {
    pub fn new(machine: Arc<Machine>, settings: RunnerSettings, stop: CancellationToken) -> Self {
        Self {
            machine,
            system: settings.system_path(),
            settings,
            uuid: Uuid::new_v4(),
            sessions: Mutex::default(),
            log_cleared_up_to: AtomicU64::new(0),
            stop,
        }
    }

    /// A PATCH of a resource that shows part of the machine's setup. `edit` gets the resource as it is now.
    /// All of it is done in one step, or all of it is refused.
    pub async fn patch(
        &self,
        headers: &HeaderMap,
        body: Body,
        render: impl Fn(&Self, &Status) -> Resource,
        edit: impl Fn(&mut Body, &Value, &mut Setup) -> Result<(), RedfishError>,
    ) -> Result<StatusCode, RedfishError> {
        let choose = |status: &Status| {
            let current = render(self, status);
            let mut body = body.clone();
            let mut setup = status.setup.clone();
            current.check_if_match(headers)?;
            edit(&mut body, &current.json, &mut setup)?;
            body.finish_patch(&current.json).map(|()| setup)
        };
        self.machine.configure(choose).await.map(|()| StatusCode::NO_CONTENT)
    }
}
