//! Faults on demand. [`playpen_api::oem`] says what each does.

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Json};
use http::StatusCode;
use playpen_api::Quirk;
use playpen_api::oem::{self, FANS, MAX_DELAY_MILLISECONDS, SUPPLIES};

use crate::machine::{Delay, FaultChange, Principal};
use crate::redfish::protocol::body::{Body, Member};
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::middleware::Probe;
use crate::redfish::service::{Routes, Shared};

pub(crate) fn routes(system: &str) -> Routes {
    Routes::new()
        .route(
            &format!("{system}{}", oem::FAULTS),
            get(async |State(service): Shared| Json(service.machine.faults.current())),
        )
        .route(&format!("{system}{}", oem::SET_FAULTS), post(set))
        .route(&format!("{system}{}", oem::CLEAR_FAULTS), post(clear))
}

/// Middleware that delays or fails a call, as has been ordered or while the BMC is away.
pub(crate) async fn apply(
    State(service): Shared,
    request: Request,
    next: Next,
) -> Result<Response, RedfishError> {
    if !request.uri().path().contains("/Oem/Unbounded") && request.extensions().get::<Probe>().is_none() {
        if service.machine.controller.is_away() {
            return Err(RedfishError::Unavailable("the BMC is starting its new firmware".into()));
        }
        service.machine.faults.before_call().await?;
    }
    Ok(next.run(request).await)
}

async fn set(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    body: Body,
) -> Result<StatusCode, RedfishError> {
    principal.must_be_holder()?;
    let mut body = body.of_action("Unbounded.SetFaults");
    let cable_pulled = body.take("CablePulled", Member::boolean)?;
    let disk_failed = body.take("DiskFailed", Member::boolean)?;
    let frame_loss_percent = body.take("FrameLossPercent", |value| value.number(0.0..=100.0))?;
    let delay = body.take("BmcDelayMilliseconds", |value| value.integer(0..=MAX_DELAY_MILLISECONDS))?;
    let delayed_calls = body.take("BmcDelayedCalls", |value| value.integer(1..=u32::MAX))?;
    let bmc_unavailable_calls = body.take("BmcUnavailableCalls", |value| value.integer(0..=u32::MAX))?;
    let fan_failed = body.take("FanFailed", Member::boolean)?;
    let supply_failed = body.take("SupplyFailed", Member::boolean)?;
    let overheated = body.take("Overheated", Member::boolean)?;
    let update_fails = body.take("UpdateFails", Member::boolean)?;
    let quirk = body.take("Quirk", |value| value.one_of(&Quirk::NAMES.map(|(_, quirk)| quirk)))?;
    let has_quirk = body.take("QuirkEnabled", Member::boolean)?;
    if has_quirk.is_some() && quirk.is_none() {
        return Err(RedfishError::Missing(body.field("Quirk")));
    }
    let fan = part(&mut body, "Fan", FANS, fan_failed.is_some())?;
    let supply = part(&mut body, "Supply", SUPPLIES, supply_failed.is_some())?;
    let hardware = &service.machine.hardware;
    let nic =
        part(&mut body, "Nic", hardware.nics.len(), cable_pulled.is_some() || frame_loss_percent.is_some())?;
    let disk = part(&mut body, "Disk", hardware.disks.len(), disk_failed.is_some())?;
    if delayed_calls.is_some() && delay.is_none() {
        return Err(RedfishError::Missing(body.field("BmcDelayMilliseconds")));
    }
    body.finish_patch(&serde_json::Value::Null)?;

    let bmc_delay = delay.map(|milliseconds| Delay { milliseconds, calls: delayed_calls });
    let change = FaultChange {
        nic,
        disk,
        cable_pulled,
        disk_failed,
        frame_loss_percent,
        fan,
        supply,
        fan_failed,
        supply_failed,
        overheated,
        update_fails,
        quirk: quirk.map(|quirk| (quirk, has_quirk.unwrap_or(true))),
        bmc_delay,
        bmc_unavailable_calls,
    };
    service.machine.faults.set(change).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The index of the part that a fault is for, of which the machine has `count`. It is the first unless `name` says.
fn part(body: &mut Body, name: &str, count: usize, has_fault: bool) -> Result<usize, RedfishError> {
    match count.checked_sub(1) {
        _ if body.has(name) && !has_fault => Err(RedfishError::Invalid {
            field: body.field(name),
            must: "given with a fault of that part".into(),
        }),
        None if has_fault => Err(RedfishError::Conflict("The machine has no such part to break.")),
        last => Ok(body.take(name, |value| value.integer(0..=last.unwrap_or(0)))?.unwrap_or(0)),
    }
}

async fn clear(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    body: Body,
) -> Result<StatusCode, RedfishError> {
    principal.must_be_holder()?;
    body.of_action("Unbounded.ClearFaults").finish()?;
    service.machine.faults.clear().await?;
    Ok(StatusCode::NO_CONTENT)
}
