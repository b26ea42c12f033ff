//! The power and the identify light (28).

use std::sync::Arc;
use std::time::Duration;

use playpen_ipmi::{Answer, BMC, Code};
use tokio_util::task::AbortOnDropHandle;

use super::service::{Call, machine_refusal};
use crate::machine::{
    Event, Indicator, Machine, MachineError, Power, Reset, Setup, Severity, SnapshotEvent, TimeoutAction,
};

pub(super) fn capabilities(call: Call<'_>) -> Answer {
    let has_interrupt = call.machine.hardware.resets().contains(&Reset::Nmi);
    Ok(vec![u8::from(has_interrupt) << 2, BMC, BMC, BMC, BMC])
}

pub(super) fn status(call: Call<'_>) -> Answer {
    const HAS_IDENTIFY: u8 = 0x40;
    let health = call.machine.health();
    let bit = |severity: Severity, place: u8| u8::from(severity != Severity::Ok) << place;
    let light = match call.machine.status().setup.indicator {
        Indicator::Off => 0,
        Indicator::Blinking => 1,
        Indicator::Lit => 2,
    };
    Ok(vec![
        u8::from(call.machine.power() == Power::On) | bit(health.supplies(), 3),
        0,
        HAS_IDENTIFY | light << 4 | bit(health.cooling(), 3) | bit(health.storage(), 2),
    ])
}

/// It answers when it is done, so that the next command finds the new state.
pub(super) async fn control(call: Call<'_>) -> Answer {
    let resets = [
        Reset::ForceOff,
        Reset::On,
        Reset::PowerCycle,
        Reset::ForceRestart,
        Reset::Nmi,
        Reset::GracefulShutdown,
    ];
    let [action] = call.bytes()?;
    let reset =
        resets.get(usize::from(action)).filter(|reset| call.machine.hardware.resets().contains(reset));
    call.machine.reset(*reset.ok_or(Code::INVALID_DATA)?).await.map_err(machine_refusal)?;
    Ok(Vec::new())
}

/// For some seconds the light blinks, and for good it is lit.
pub(super) async fn identify(call: Call<'_>) -> Answer {
    let (indicator, seconds) = match *call.data {
        [] => (Indicator::Blinking, 15),
        [_, 1] => (Indicator::Lit, 0),
        [0] | [0, 0] => (Indicator::Off, 0),
        [seconds] | [seconds, 0] => (Indicator::Blinking, seconds),
        _ => return Err(Code::INVALID_DATA),
    };
    set_light(call.machine, |_| indicator).await.map_err(machine_refusal)?;
    let machine = Arc::clone(call.machine);
    let last_event = machine.events.last_id();
    let turn_off = async move {
        tokio::time::sleep(Duration::from_secs(seconds.into())).await;
        if machine
            .events
            .after(last_event)
            .iter()
            .any(|entry| matches!(entry.event, Event::Snapshot(SnapshotEvent::Restored, _)))
        {
            return;
        }
        // Somebody may have set it otherwise meanwhile, and nobody waits for this.
        let _ = set_light(&machine, |now| if now == indicator { Indicator::Off } else { now }).await;
    };
    call.service.notes.lock().identify_timer =
        (seconds > 0).then(|| AbortOnDropHandle::new(tokio::spawn(turn_off)));
    Ok(Vec::new())
}

async fn set_light(machine: &Machine, choose: impl Fn(Indicator) -> Indicator) -> Result<(), MachineError> {
    machine
        .configure(|status| Ok(Setup { indicator: choose(status.setup.indicator), ..status.setup.clone() }))
        .await
}

/// When power returns the machine stays off, and no other policy can be set.
pub(super) fn set_restore_policy(call: Call<'_>) -> Answer {
    const STAY_OFF: u8 = 0;
    const ONLY_ASK: u8 = 3;
    match call.bytes()? {
        [STAY_OFF | ONLY_ASK] => Ok(vec![1 << STAY_OFF]),
        _ => Err(Code::INVALID_DATA),
    }
}

pub(super) fn restart_cause(call: Call<'_>) -> Answer {
    let mut has_booted = false;
    let cause = call.machine.events.latest(|entry| match entry.event {
        Event::PoweredOn(_) | Event::Restarted(_) => {
            has_booted = true;
            None
        }
        _ if !has_booted => None,
        Event::ResetRequested(_) => Some(0x1),
        Event::WatchdogExpired(settings) if settings.action != TimeoutAction::None => Some(0x4),
        Event::GuestRebooted => Some(0xa),
        _ => None,
    });
    Ok(vec![cause.unwrap_or(0), 0])
}
