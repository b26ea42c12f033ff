//! The service root.

use axum::Json;
use axum::extract::State;
use axum::routing::get;
use serde_json::json;

use super::accounts::ACCOUNT_SERVICE;
use super::bios::REGISTRIES;
use super::inventory::CHASSIS_LIST;
use super::login::{SESSION_SERVICE, SESSIONS};
use super::manager::{MANAGERS, PRODUCT};
use super::resource::{Resource, link};
use super::system::SYSTEMS;
use super::tasks::TASK_SERVICE;
use super::{Routes, Shared};
use crate::vm::Hardware;

/// What the root links to.
pub(super) const TOP_LEVEL: [(&str, &str); 7] = [
    ("Systems", SYSTEMS),
    ("Chassis", CHASSIS_LIST),
    ("Managers", MANAGERS),
    ("SessionService", SESSION_SERVICE),
    ("AccountService", ACCOUNT_SERVICE),
    ("Tasks", TASK_SERVICE),
    ("Registries", REGISTRIES),
];

/// What a client may read before it has logged in.
pub(super) fn public_routes() -> Routes {
    Routes::new()
        .route("/redfish", get(async || Json(json!({"v1": "/redfish/v1/"}))))
        .route("/redfish/v1", get(read_root))
}

async fn read_root(State(bmc): Shared) -> Resource {
    let mut properties = json!({
        "Id": "RootService",
        "Name": PRODUCT,
        "Product": PRODUCT,
        "Vendor": Hardware::MANUFACTURER,
        "RedfishVersion": "1.11.0",
        "UUID": bmc.uuid.to_string(),
        "Links": {"Sessions": link(SESSIONS)},
    });
    TOP_LEVEL.iter().for_each(|(name, path)| properties[name] = link(path));
    Resource::new("/redfish/v1/", "ServiceRoot", properties)
}
