//! Power and boot order, as a state machine without I/O.
//!
//! ```text
//!           On, ForceRestart, PowerCycle
//!   ┌─────┐ ───────────────────────────▶ ┌──────────┐   Started (spends Once)   ┌────┐ ──┐ GracefulShutdown
//!   │ Off │                              │ Starting │ ────────────────────────▶ │ On │   │ presses the
//!   └─────┘ ◀─────────────────────────── └──────────┘                           └────┘ ◀─┘ power button
//!      ▲      StartFailed (keeps Once)        ▲                                  │  │
//!      │                                      │ Stopped                          │  │
//!      │                               ┌────────────┐  ForceRestart, PowerCycle, │  │
//!      │                               │ Restarting │ ◀──────────────────────────┘  │
//!      │ Stopped                       └────────────┘  Rebooted                     │
//!   ┌──────────┐                                                                    │
//!   │ Stopping │ ◀──────────────────────────────────────────────────────────────────┘
//!   └──────────┘   ForceOff, Halted (the guest powered off, or QEMU failed)
//! ```
//!
//! Any other event changes nothing, which makes `On` and `ForceOff` idempotent. Every boot passes through
//! `Starting`, the guest's own reboots included, so no boot can miss an override.

use serde::Serialize;

/// What a BMC can do to the power. The names are Redfish's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) enum Reset {
    On,
    ForceOff,
    ForceRestart,
    PowerCycle,
    GracefulShutdown,
}

impl Reset {
    pub const ALL: [Self; 5] =
        [Self::On, Self::ForceOff, Self::ForceRestart, Self::PowerCycle, Self::GracefulShutdown];
}

/// What an override boots from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub(crate) enum BootTarget {
    #[default]
    None,
    Pxe,
    Hdd,
}

impl BootTarget {
    pub const ALL: [Self; 3] = [Self::None, Self::Pxe, Self::Hdd];
}

/// How many boots an override applies to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub(crate) enum BootEnabled {
    #[default]
    Disabled,
    Once,
    Continuous,
}

impl BootEnabled {
    pub const ALL: [Self; 3] = [Self::Disabled, Self::Once, Self::Continuous];
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct BootOverride {
    pub target: BootTarget,
    pub enabled: BootEnabled,
}

/// The parts of a [`BootOverride`] to replace.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct BootChange {
    pub target: Option<BootTarget>,
    pub enabled: Option<BootEnabled>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum BootDevice {
    Disk,
    Network,
}

/// The devices that the firmware tries, first to last.
pub(super) type BootOrder = &'static [BootDevice];

impl BootOverride {
    pub(super) fn order(self) -> BootOrder {
        use BootDevice::{Disk, Network};
        match (self.enabled, self.target) {
            (BootEnabled::Disabled, _) | (_, BootTarget::None) => &[Disk, Network],
            // A network loader that has nothing to install exits, and expects the disk to come next.
            (_, BootTarget::Pxe) => &[Network, Disk],
            (_, BootTarget::Hdd) => &[Disk],
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) enum Power {
    Off,
    On,
}

/// What can be seen from outside.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Status {
    pub power: Power,
    pub boot: BootOverride,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Event {
    Reset(Reset),
    ChangeBoot(BootChange),
    Started,
    StartFailed,
    Rebooted,
    Halted,
    Stopped,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    /// Run QEMU, and report [`Event::Started`] or [`Event::StartFailed`].
    Start(BootOrder),
    /// End QEMU, and report [`Event::Stopped`].
    Stop,
    /// The guest decides what follows.
    PressPowerButton,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Off,
    Starting,
    On,
    Restarting,
    Stopping,
}

#[derive(Debug, Default)]
pub(super) struct State {
    phase: Phase,
    boot: BootOverride,
}

impl State {
    pub fn status(&self) -> Status {
        let power = if self.phase == Phase::Off { Power::Off } else { Power::On };
        Status { power, boot: self.boot }
    }

    pub fn step(&mut self, event: Event) -> Option<Action> {
        use Reset::{ForceOff, ForceRestart, GracefulShutdown, On, PowerCycle};
        let (phase, action) = match (self.phase, event) {
            (Phase::Off, Event::Reset(On | ForceRestart | PowerCycle))
            | (Phase::Restarting, Event::Stopped) => {
                (Phase::Starting, Some(Action::Start(self.boot.order())))
            }
            (Phase::Starting, Event::Started) => {
                if self.boot.enabled == BootEnabled::Once {
                    self.boot = BootOverride::default();
                }
                (Phase::On, None)
            }
            (Phase::Starting, Event::StartFailed) | (Phase::Stopping, Event::Stopped) => (Phase::Off, None),
            (Phase::On, Event::Reset(ForceRestart | PowerCycle) | Event::Rebooted) => {
                (Phase::Restarting, Some(Action::Stop))
            }
            (Phase::On, Event::Reset(ForceOff) | Event::Halted) => (Phase::Stopping, Some(Action::Stop)),
            (Phase::On, Event::Reset(GracefulShutdown)) => (Phase::On, Some(Action::PressPowerButton)),
            (phase, Event::ChangeBoot(change)) => {
                self.boot.target = change.target.unwrap_or(self.boot.target);
                self.boot.enabled = change.enabled.unwrap_or(self.boot.enabled);
                (phase, None)
            }
            (phase, _) => (phase, None),
        };
        self.phase = phase;
        action
    }
}

#[cfg(test)]
mod tests {
    use super::BootDevice::{Disk, Network};
    use super::*;

    const USUAL: Action = Action::Start(&[Disk, Network]);
    const PXE: Action = Action::Start(&[Network, Disk]);
    const RESTARTS: [Event; 3] =
        [Event::Reset(Reset::ForceRestart), Event::Reset(Reset::PowerCycle), Event::Rebooted];

    /// The actions that follow from an event when each of them succeeds.
    fn settle(state: &mut State, event: Event) -> Vec<Action> {
        let first = state.step(event);
        let next = |action: &Action| match action {
            Action::Start(_) => state.step(Event::Started),
            Action::Stop => state.step(Event::Stopped),
            Action::PressPowerButton => None,
        };
        std::iter::successors(first, next).collect()
    }

    fn running() -> State {
        State { phase: Phase::On, ..State::default() }
    }

    fn change(state: &mut State, target: Option<BootTarget>, enabled: Option<BootEnabled>) {
        assert_eq!(state.step(Event::ChangeBoot(BootChange { target, enabled })), None);
    }

    #[test]
    fn each_reset_does_only_what_is_needed_to_reach_its_state() {
        for (reset, when_off, when_on, power) in [
            (Reset::On, &[USUAL][..], &[][..], (Power::On, Power::On)),
            (Reset::ForceOff, &[], &[Action::Stop], (Power::Off, Power::Off)),
            (Reset::ForceRestart, &[USUAL], &[Action::Stop, USUAL], (Power::On, Power::On)),
            (Reset::PowerCycle, &[USUAL], &[Action::Stop, USUAL], (Power::On, Power::On)),
            (Reset::GracefulShutdown, &[], &[Action::PressPowerButton], (Power::Off, Power::On)),
        ] {
            let (mut off, mut on) = (State::default(), running());
            assert_eq!(settle(&mut off, Event::Reset(reset)), when_off, "{reset:?}");
            assert_eq!(settle(&mut on, Event::Reset(reset)), when_on, "{reset:?}");
            assert_eq!((off.status().power, on.status().power), power, "{reset:?}");
        }
    }

    #[test]
    fn a_machine_is_off_only_once_qemu_has_gone() {
        for event in [Event::Reset(Reset::ForceOff), Event::Halted] {
            let mut state = running();
            assert_eq!((state.step(event), state.status().power), (Some(Action::Stop), Power::On));
            assert_eq!((state.step(Event::Stopped), state.status().power), (None, Power::Off));
        }
    }

    #[test]
    fn once_applies_to_the_next_boot_only_whatever_causes_it() {
        for restart in RESTARTS {
            let mut state = running();
            change(&mut state, Some(BootTarget::Pxe), Some(BootEnabled::Once));
            assert_eq!(settle(&mut state, restart), [Action::Stop, PXE]);
            assert_eq!(state.status().boot, BootOverride::default());
            assert_eq!(settle(&mut state, restart), [Action::Stop, USUAL]);
        }
    }

    #[test]
    fn once_outlasts_everything_that_is_not_a_boot() {
        let mut state = running();
        change(&mut state, Some(BootTarget::Pxe), Some(BootEnabled::Once));
        settle(&mut state, Event::Reset(Reset::On));
        settle(&mut state, Event::Reset(Reset::ForceOff));
        assert_eq!(state.step(Event::Reset(Reset::On)), Some(PXE));
        assert_eq!((state.step(Event::StartFailed), state.status().power), (None, Power::Off));
        assert_eq!(settle(&mut state, Event::Reset(Reset::On)), [PXE]);
    }

    #[test]
    fn continuous_applies_to_every_boot_and_partial_changes_merge() {
        let mut state = running();
        change(&mut state, Some(BootTarget::Pxe), Some(BootEnabled::Continuous));
        for restart in RESTARTS {
            assert_eq!(settle(&mut state, restart), [Action::Stop, PXE]);
        }
        change(&mut state, Some(BootTarget::Hdd), None);
        assert_eq!(settle(&mut state, Event::Rebooted), [Action::Stop, Action::Start(&[Disk])]);
        change(&mut state, None, Some(BootEnabled::Disabled));
        assert_eq!(settle(&mut state, Event::Rebooted), [Action::Stop, USUAL]);
        assert_eq!(state.status().boot.target, BootTarget::Hdd);
    }
}
