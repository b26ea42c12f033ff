//! What every handler shares.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use http::{HeaderMap, StatusCode, Uri};
use parking_lot::{Mutex, MutexGuard};
use playpen_api::Quirk;
use playpen_api::runner::RunnerSettings;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::protocol::body::Body;
use super::protocol::error::RedfishError;
use super::protocol::resource::Resource;
use super::sessions::Sessions;
use super::subscriptions::Subscriptions;
use crate::machine::{Machine, Setup, Status};

pub(crate) const MAX_FEEDS: usize = 16;

pub(crate) struct Service {
    pub machine: Arc<Machine>,
    pub settings: RunnerSettings,
    /// The System's path.
    pub system: String,
    pub uuid: Uuid,
    sessions: Mutex<Sessions>,
    pub subscriptions: Subscriptions,
    /// A place for each feed that may be open.
    pub feeds: Arc<Semaphore>,
    /// The id of the last event that the log no longer shows.
    pub log_cleared_up_to: AtomicU64,
    /// Ends the console's connections and the deliveries of events, which outlive the requests that opened them.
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
            subscriptions: Subscriptions::default(),
            feeds: Semaphore::new(MAX_FEEDS).into(),
            log_cleared_up_to: AtomicU64::new(0),
            stop,
        }
    }

    /// Those that have been opened since the BMC last started, by users who are still there.
    pub fn sessions(&self) -> MutexGuard<'_, Sessions> {
        let mut sessions = self.sessions.lock();
        sessions.follow_restarts(self.machine.controller.restarts());
        let users = self.machine.accounts.ids();
        sessions.close_where(|session| !users.contains(&session.user));
        sessions
    }

    /// With [`Quirk::Lenient`], takes the values that Foreman sends for those that it means.
    pub fn forgive(&self, body: &mut Body) {
        if self.machine.faults.has(Quirk::Lenient) {
            body.respell("/Boot/BootSourceOverrideEnabled", "Enabled", "Continuous");
            body.respell("/IndicatorLED", "On", "Lit");
            body.respell("/ResetType", "Reset", "ForceRestart");
        }
    }

    /// A PATCH of a resource that shows part of the machine's setup. `edit` gets the resource as it is now.
    /// All of it is done in one step, or all of it is refused.
    pub async fn patch(
        &self,
        headers: &HeaderMap,
        mut body: Body,
        render: impl Fn(&Self, &Status) -> Resource,
        edit: impl Fn(&mut Body, &Value, &mut Setup) -> Result<(), RedfishError>,
    ) -> Result<StatusCode, RedfishError> {
        self.forgive(&mut body);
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
