//! The service root, and the documents that describe the service to OData clients.

use axum::Json;
use axum::extract::State;
use axum::routing::get;
use http::header;
use serde_json::json;

use super::manager::bmc::PRODUCT;
use super::paths::{
    ACCOUNT_SERVICE, CHASSIS_LIST, EVENT_SERVICE, MANAGERS, REGISTRIES, SESSION_SERVICE, SESSIONS, SYSTEMS,
    TASK_SERVICE, UPDATE_SERVICE,
};
use super::protocol::resource::{Resource, link};
use super::protocol::{query, schemas};
use super::service::{Routes, Shared};
use crate::machine::Hardware;

const METADATA: &str = "/redfish/v1/$metadata";

/// What the root links to.
const TOP_LEVEL: [(&str, &str); 9] = [
    ("Systems", SYSTEMS),
    ("Chassis", CHASSIS_LIST),
    ("Managers", MANAGERS),
    ("SessionService", SESSION_SERVICE),
    ("AccountService", ACCOUNT_SERVICE),
    ("Tasks", TASK_SERVICE),
    ("EventService", EVENT_SERVICE),
    ("UpdateService", UPDATE_SERVICE),
    ("Registries", REGISTRIES),
];

/// What a client may read before it has logged in.
pub(crate) fn public_routes() -> Routes {
    Routes::new()
        .route("/redfish", get(async || Json(json!({"v1": "/redfish/v1/"}))))
        .route("/redfish/v1", get(read_root))
        .merge(odata_routes())
}

fn odata_routes() -> Routes {
    let services = [("Service", "/redfish/v1/")].into_iter().chain(TOP_LEVEL);
    let services: Vec<_> =
        services.map(|(name, url)| json!({"name": name, "kind": "Singleton", "url": url})).collect();
    Routes::new()
        .route("/redfish/v1/odata", get(Json(json!({"@odata.context": METADATA, "value": services}))))
        .route(
            METADATA,
            get(async || ([(header::CONTENT_TYPE, "application/xml;charset=utf-8")], schemas::metadata())),
        )
}

async fn read_root(State(service): Shared) -> Resource {
    let mut properties = json!({
        "Id": "RootService",
        "Name": PRODUCT,
        "Product": PRODUCT,
        "Vendor": Hardware::MANUFACTURER,
        "RedfishVersion": "1.11.0",
        "UUID": service.uuid.to_string(),
        "ProtocolFeaturesSupported": {
            "ExpandQuery": {"ExpandAll": true, "Levels": true, "Links": true, "NoLinks": true, "MaxLevels": query::MAX_LEVELS},
            "SelectQuery": true,
            "FilterQuery": false,
            "OnlyMemberQuery": false,
            "ExcerptQuery": false,
        },
        "Links": {"Sessions": link(SESSIONS)},
    });
    TOP_LEVEL.iter().for_each(|(name, path)| properties[name] = link(path));
    Resource::new("/redfish/v1/", "ServiceRoot", properties)
}
