//! The quirks that are about the machine, and so show in every protocol. A front end has those of its own.

use std::time::Duration;

use parking_lot::Mutex;
use playpen_api::Quirk;
use tokio::time::Instant;

use crate::machine::boot::setup::{BootEnabled, Setup};
use crate::machine::error::MachineError;
use crate::machine::status::Power;
use crate::machine::supervisor::state::Reset;

/// How long [`Quirk::SlowPower`] reports the earlier state.
const POWER_LAG: Duration = Duration::from_secs(5);

/// How long [`Quirk::BusyDuringPost`] refuses settings.
pub(in crate::machine) const POST: Duration = Duration::from_secs(15);

/// The room that [`Quirk::FewSessions`] has.
pub(crate) const FEW_SESSIONS: usize = 4;

/// The state of the power that is reported in place of the true one, and until when.
#[derive(Debug, Default)]
pub(in crate::machine) struct PowerLag(Mutex<Option<(Power, Instant)>>);

impl PowerLag {
    /// It is not renewed, or a client that asks again would never see a change.
    pub fn hold(&self, power: Power) {
        if self.held().is_none() {
            *self.0.lock() = Some((power, Instant::now() + POWER_LAG));
        }
    }

    pub fn end(&self) {
        *self.0.lock() = None;
    }

    pub fn held(&self) -> Option<Power> {
        self.0.lock().filter(|(_, until)| Instant::now() < *until).map(|(power, _)| power)
    }
}

pub(in crate::machine) fn check_reset(
    quirks: &[Quirk],
    reset: Reset,
    power: Power,
) -> Result<(), MachineError> {
    let refuse = |words| Err(MachineError::Quirk(Quirk::StrictPower, words));
    match (reset, power) {
        _ if !quirks.contains(&Quirk::StrictPower) => Ok(()),
        (Reset::On | Reset::ForceOn, Power::On) => refuse("the machine is on already"),
        (Reset::On | Reset::ForceOn | Reset::PushPowerButton, Power::Off) | (_, Power::On) => Ok(()),
        (_, Power::Off) => refuse("the machine is off"),
    }
}

pub(in crate::machine) fn check_setup(
    quirks: &[Quirk],
    before: &Setup,
    after: &Setup,
    is_in_post: bool,
) -> Result<(), MachineError> {
    let lasting = |setup: &Setup| (setup.enabled == BootEnabled::Continuous).then_some(setup.target);
    if quirks.contains(&Quirk::NoContinuous) && lasting(after).is_some() && lasting(after) != lasting(before)
    {
        return Err(MachineError::Quirk(Quirk::NoContinuous, "a boot override can only be for one boot"));
    }
    let is_only_the_light = Setup { indicator: before.indicator, ..after.clone() } == *before;
    if quirks.contains(&Quirk::BusyDuringPost) && is_in_post && !is_only_the_light {
        return Err(MachineError::Quirk(Quirk::BusyDuringPost, "nothing can be set during the self-test"));
    }
    Ok(())
}
