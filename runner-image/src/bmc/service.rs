//! The BMC's description of itself: the service root and its `Manager`.

use axum::Json;
use axum::extract::State;
use axum::routing::get;
use serde_json::json;

use super::login::{SESSION_SERVICE, SESSIONS};
use super::payload::{Resource, healthy, link};
use super::system::SYSTEMS;
use super::{Routes, Shared};
use crate::vm::Hardware;

const MANAGERS: &str = "/redfish/v1/Managers";
pub(super) const MANAGER: &str = "/redfish/v1/Managers/1";

const PRODUCT: &str = "Playpen BMC";

/// What a client may read before it has logged in.
pub(super) fn public_routes() -> Routes {
    Routes::new()
        .route("/redfish", get(async || Json(json!({"v1": "/redfish/v1/"}))))
        .route("/redfish/v1", get(read_root))
}

pub(super) fn routes() -> Routes {
    Routes::new()
        .route(MANAGERS, get(async || Resource::collection(MANAGERS, "Manager", "Managers", &[MANAGER])))
        .route(MANAGER, get(read_manager))
}

async fn read_root(State(bmc): Shared) -> Resource {
    let properties = json!({
        "Id": "RootService",
        "Name": PRODUCT,
        "Product": PRODUCT,
        "Vendor": Hardware::MANUFACTURER,
        "RedfishVersion": "1.11.0",
        "UUID": bmc.uuid.to_string(),
        "Systems": link(SYSTEMS),
        "Managers": link(MANAGERS),
        "SessionService": link(SESSION_SERVICE),
        "Links": {"Sessions": link(SESSIONS)},
    });
    Resource::new("/redfish/v1/", "#ServiceRoot.v1_5_0.ServiceRoot", properties)
}

async fn read_manager(State(bmc): Shared) -> Resource {
    let properties = json!({
        "Id": "1",
        "Name": PRODUCT,
        "ManagerType": "BMC",
        "Manufacturer": Hardware::MANUFACTURER,
        "Model": PRODUCT,
        "FirmwareVersion": env!("CARGO_PKG_VERSION"),
        "UUID": bmc.uuid.to_string(),
        "ServiceEntryPointUUID": bmc.uuid.to_string(),
        "PowerState": "On",
        "Status": healthy(),
        "Links": {"ManagerForServers": [link(&bmc.settings.system_path())]},
    });
    Resource::new(MANAGER, "#Manager.v1_9_0.Manager", properties)
}
