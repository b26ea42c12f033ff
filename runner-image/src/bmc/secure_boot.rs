//! Secure Boot. A change reads back at once, and is in force from the next boot.

use axum::extract::State;
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode};
use serde_json::json;

use super::body::{Body, Member};
use super::error::Refusal;
use super::resource::Resource;
use super::{Bmc, Routes, Shared};
use crate::vm::{KeyReset, SecureBoot, Status};

// Below the System's path.
pub(super) const SECURE_BOOT: &str = "/SecureBoot";
const RESET_KEYS: &str = "/SecureBoot/Actions/SecureBoot.ResetKeys";

const NO_FIRMWARE: &str = "This machine's host has no firmware with Secure Boot and its default keys, or has a KVM that \
    cannot run it and a --runner-accelerator other than auto.";
const NO_KEYS: &str =
    "Secure Boot has no platform key; use ResetKeys, or reset the machine once its guest has enrolled one.";

pub(super) fn routes(system: &str) -> Routes {
    let read = async |State(bmc): Shared| render(&bmc, &bmc.vm.status());
    Routes::new()
        .route(&format!("{system}{SECURE_BOOT}"), get(read).patch(change))
        .route(&format!("{system}{RESET_KEYS}"), post(reset_keys))
}

fn render(bmc: &Bmc, status: &Status) -> Resource {
    let properties = json!({
        "Id": "SecureBoot",
        "Name": "UEFI Secure Boot",
        "SecureBootEnable": status.setup.secure_boot == SecureBoot::Enabled,
        "SecureBootCurrentBoot": if status.secure_boot == SecureBoot::Enabled { "Enabled" } else { "Disabled" },
        "SecureBootMode": if status.setup.secure_boot == SecureBoot::SetupMode { "SetupMode" } else { "UserMode" },
        "Actions": {"#SecureBoot.ResetKeys": {
            "target": format!("{}{RESET_KEYS}", bmc.system),
            "ResetKeysType@Redfish.AllowableValues": KeyReset::ALL,
        }},
    });
    Resource::new(&format!("{}{SECURE_BOOT}", bmc.system), "SecureBoot", properties)
}

async fn change(State(bmc): Shared, headers: HeaderMap, body: Body) -> Result<StatusCode, Refusal> {
    bmc.patch(&headers, body, render, |body, _, setup| {
        let is_wanted = body.take("SecureBootEnable", Member::boolean)?;
        setup.declines_secure_boot = is_wanted.map_or(setup.declines_secure_boot, |is_wanted| !is_wanted);
        setup.secure_boot = match (is_wanted, setup.secure_boot) {
            (Some(true), _) if !bmc.vm.hardware.has_secure_boot => {
                return Err(Refusal::Conflict(NO_FIRMWARE));
            }
            (Some(true), SecureBoot::SetupMode) => return Err(Refusal::Conflict(NO_KEYS)),
            (Some(true), _) => SecureBoot::Enabled,
            (Some(false), SecureBoot::Enabled) => SecureBoot::Disabled,
            (_, unchanged) => unchanged,
        };
        Ok(())
    })
    .await
}

async fn reset_keys(State(bmc): Shared, body: Body) -> Result<StatusCode, Refusal> {
    let mut body = body.of_action("SecureBoot.ResetKeys");
    let reset = body.require("ResetKeysType", |value| value.one_of(&KeyReset::ALL))?;
    body.finish()?;
    if !bmc.vm.hardware.has_secure_boot {
        return Err(Refusal::Conflict(NO_FIRMWARE));
    }
    let choose = |status: &Status| {
        let mut setup = status.setup.clone();
        setup.reset_keys(reset);
        Ok::<_, Refusal>(setup)
    };
    bmc.vm.configure(choose).await.map(|()| StatusCode::NO_CONTENT)
}
