//! The watchdog timer (27).

use std::time::Duration;

use playpen_ipmi::{Answer, Code};
use tokio::time::Instant;

use super::service::Call;
use crate::machine::{Reset, TimeoutAction, WatchdogSettings};

/// Each at the place of its number.
const ACTIONS: [TimeoutAction; 4] =
    [TimeoutAction::None, TimeoutAction::Reset, TimeoutAction::PowerOff, TimeoutAction::PowerCycle];

const NOT_LOGGED: u8 = 0x80;
const RUNNING: u8 = 0x40;
const NMI: u8 = 0x20;

const TICK: Duration = Duration::from_millis(100);

pub(super) fn number_of(action: TimeoutAction) -> u8 {
    ACTIONS.iter().take_while(|other| **other != action).count() as u8
}

pub(super) fn feed(call: Call<'_>) -> Answer {
    const NOT_SET: Code = Code(0x80);
    if call.machine.watchdog.feed() { Ok(Vec::new()) } else { Err(NOT_SET) }
}

pub(super) fn set(call: Call<'_>) -> Answer {
    let [purpose, actions, warning, forget, low, high] = call.bytes()?;
    let interrupts = match actions & 0x70 {
        0 => false,
        NMI if call.machine.hardware.resets().contains(&Reset::Nmi) => true,
        _ => return Err(Code::INVALID_DATA),
    };
    let settings = WatchdogSettings {
        purpose: purpose & 7,
        action: *ACTIONS.get(usize::from(actions & 7)).ok_or(Code::INVALID_DATA)?,
        countdown: TICK * u16::from_le_bytes([low, high]).into(),
        interrupts,
        warning: Duration::from_secs(warning.into()),
        is_logged: purpose & NOT_LOGGED == 0,
    };
    call.machine.watchdog.set(settings, purpose & RUNNING != 0, forget);
    Ok(Vec::new())
}

pub(super) fn get(call: Call<'_>) -> Answer {
    let status = call.machine.watchdog.status();
    let settings =
        status.settings.unwrap_or(WatchdogSettings { is_logged: true, ..WatchdogSettings::default() });
    let left =
        status.deadline.map_or(settings.countdown, |end| end.saturating_duration_since(Instant::now()));
    let [countdown, left] =
        [settings.countdown, left].map(|time| (time.div_duration_f64(TICK).round() as u16).to_le_bytes());
    let flag = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
    let head = [
        flag(!settings.is_logged, NOT_LOGGED) | flag(status.deadline.is_some(), RUNNING) | settings.purpose,
        flag(settings.interrupts, NMI) | number_of(settings.action),
        settings.warning.as_secs() as u8,
        status.expired,
    ];
    Ok([&head[..], &countdown, &left].concat())
}
