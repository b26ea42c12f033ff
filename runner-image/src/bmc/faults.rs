//! Faults on demand. [`playpen_api::oem`] says what each does.

use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Json};
use http::StatusCode;
use playpen_api::oem::{self, Faults, MAX_DELAY_MILLISECONDS};

use super::body::{Body, Member};
use super::error::Refusal;
use super::login::Caller;
use super::protocol::Probe;
use super::{Bmc, Routes, Shared};
use crate::event_log::Severity;

/// The faults of the BMC itself.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Ailments {
    delay_milliseconds: u32,
    delayed_calls: Option<u32>,
    unavailable_calls: u32,
}

impl Ailments {
    pub fn are_any(&self) -> bool {
        self.delay_milliseconds > 0 || self.unavailable_calls > 0
    }

    /// Counts a call. Returns its delay, and whether it is to be refused.
    fn take_call(&mut self) -> (Duration, bool) {
        let delay = Duration::from_millis(self.delay_milliseconds.into());
        self.delayed_calls = match self.delayed_calls {
            Some(..=1) => {
                self.delay_milliseconds = 0;
                None
            }
            calls => calls.map(|calls| calls - 1),
        };
        let is_refused = self.unavailable_calls > 0;
        self.unavailable_calls -= u32::from(is_refused);
        (delay, is_refused)
    }
}

pub(super) fn routes(system: &str) -> Routes {
    Routes::new()
        .route(&format!("{system}{}", oem::FAULTS), get(async |State(bmc): Shared| Json(current(&bmc))))
        .route(&format!("{system}{}", oem::SET_FAULTS), post(set))
        .route(&format!("{system}{}", oem::CLEAR_FAULTS), post(clear))
}

/// Middleware that makes a call suffer what has been ordered.
pub(super) async fn inflict(State(bmc): Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    if !request.uri().path().contains("/Oem/Unbounded") && request.extensions().get::<Probe>().is_none() {
        let (delay, is_refused) = bmc.ailments.lock().take_call();
        if !delay.is_zero() {
            bmc.stop.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
        if is_refused {
            return Err(Refusal::Unavailable("the BMC was told to fail this call".into()));
        }
    }
    Ok(next.run(request).await)
}

fn current(bmc: &Bmc) -> Faults {
    let (devices, ailments, mut faults) = (bmc.vm.status().devices, *bmc.ailments.lock(), Faults::default());
    (faults.cable_pulled, faults.disk_failed) = (devices.cable_pulled, devices.disk_failed);
    // To a millionth of a percent, so that it reads back as it was written.
    faults.frame_loss_percent = (bmc.frame_loss.get() * 1e8).round() / 1e6;
    faults.bmc_delay_milliseconds = ailments.delay_milliseconds;
    faults.bmc_delayed_calls = ailments.delayed_calls;
    faults.bmc_unavailable_calls = ailments.unavailable_calls;
    faults
}

async fn set(
    State(bmc): Shared,
    Extension(caller): Extension<Caller>,
    body: Body,
) -> Result<StatusCode, Refusal> {
    caller.must_be_holder()?;
    let mut body = body.of_action("Unbounded.SetFaults");
    let cable_pulled = body.take("CablePulled", Member::boolean)?;
    let disk_failed = body.take("DiskFailed", Member::boolean)?;
    let loss = body.take("FrameLossPercent", |value| value.number(0.0..=100.0))?;
    let delay = body.take("BmcDelayMilliseconds", |value| value.integer(0..=MAX_DELAY_MILLISECONDS))?;
    let delayed_calls = body.take("BmcDelayedCalls", |value| value.integer(1..=u32::MAX))?;
    let unavailable_calls = body.take("BmcUnavailableCalls", |value| value.integer(0..=u32::MAX))?;
    if delayed_calls.is_some() && delay.is_none() {
        return Err(Refusal::Missing(body.place("BmcDelayMilliseconds")));
    }
    body.finish_patch(&serde_json::Value::Null)?;

    bmc.vm.damage(cable_pulled, disk_failed).await?;
    loss.inspect(|percent| bmc.frame_loss.set(percent / 100.0));
    {
        let ailments = &mut *bmc.ailments.lock();
        if let Some(delay) = delay {
            (ailments.delay_milliseconds, ailments.delayed_calls) = (delay, delayed_calls);
        }
        ailments.unavailable_calls = unavailable_calls.unwrap_or(ailments.unavailable_calls);
    }
    bmc.vm.log.add(Severity::Warning, format!("Faults were set: {}", serde_json::json!(current(&bmc))));
    Ok(StatusCode::NO_CONTENT)
}

async fn clear(
    State(bmc): Shared,
    Extension(caller): Extension<Caller>,
    body: Body,
) -> Result<StatusCode, Refusal> {
    caller.must_be_holder()?;
    body.of_action("Unbounded.ClearFaults").finish()?;
    bmc.vm.damage(Some(false), Some(false)).await?;
    bmc.frame_loss.set(0.0);
    *bmc.ailments.lock() = Ailments::default();
    bmc.vm.log.add(Severity::Ok, "Faults were cleared.".into());
    Ok(StatusCode::NO_CONTENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_lasts_for_exactly_its_calls() {
        let calls = |mut ailments: Ailments| {
            [(); 3].map(|()| ailments.take_call()).map(|(delay, is_refused)| (delay.as_millis(), is_refused))
        };
        let counted = Ailments { delay_milliseconds: 5, delayed_calls: Some(2), unavailable_calls: 1 };
        assert_eq!(calls(counted), [(5, true), (5, false), (0, false)]);
        assert_eq!(calls(Ailments { delayed_calls: None, ..counted }), [(5, true), (5, false), (5, false)]);
    }
}
