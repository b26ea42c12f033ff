//! Secure Boot. A change reads back at once, and is in force from the next boot.

use axum::extract::State;
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode};
use serde_json::json;

use crate::machine::{KeyReset, SecureBoot, Status};
use crate::redfish::protocol::body::{Body, Member};
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::Resource;
use crate::redfish::service::{Routes, Service, Shared};

// Below the System's path.
pub(crate) const SECURE_BOOT: &str = "/SecureBoot";
const RESET_KEYS: &str = "/SecureBoot/Actions/SecureBoot.ResetKeys";

pub(crate) fn routes(system: &str) -> Routes {
    let read = async |State(service): Shared| render(&service, &service.machine.status());
    Routes::new()
        .route(&format!("{system}{SECURE_BOOT}"), get(read).patch(change))
        .route(&format!("{system}{RESET_KEYS}"), post(reset_keys))
}

fn render(service: &Service, status: &Status) -> Resource {
    let properties = json!({
        "Id": "SecureBoot",
        "Name": "UEFI Secure Boot",
        "SecureBootEnable": status.setup.secure_boot == SecureBoot::Enabled,
        "SecureBootCurrentBoot": if status.secure_boot == SecureBoot::Enabled { "Enabled" } else { "Disabled" },
        "SecureBootMode": if status.setup.secure_boot == SecureBoot::SetupMode { "SetupMode" } else { "UserMode" },
        "Actions": {"#SecureBoot.ResetKeys": {
            "target": format!("{}{RESET_KEYS}", service.system),
            "ResetKeysType@Redfish.AllowableValues": KeyReset::ALL,
        }},
    });
    Resource::new(&format!("{}{SECURE_BOOT}", service.system), "SecureBoot", properties)
}

async fn change(State(service): Shared, headers: HeaderMap, body: Body) -> Result<StatusCode, RedfishError> {
    service
        .patch(&headers, body, render, |body, _, setup| {
            if let Some(is_wanted) = body.take("SecureBootEnable", Member::boolean)? {
                setup.set_secure_boot(is_wanted, service.machine.hardware.board.has_secure_boot)?;
            }
            Ok(())
        })
        .await
}

async fn reset_keys(State(service): Shared, body: Body) -> Result<StatusCode, RedfishError> {
    let mut body = body.of_action("SecureBoot.ResetKeys");
    let reset = body.require("ResetKeysType", |value| value.one_of(&KeyReset::ALL))?;
    body.finish()?;
    service.machine.reset_keys(reset).await?;
    Ok(StatusCode::NO_CONTENT)
}
