//! Power and boots, as a state machine without I/O.
//!
//! ```text
//!                                 ┌─────────┐ while the image that it would boot from is being fetched
//!                  ForceOff  ┌─── │ Waiting │
//!                            │    └─────────┘
//!      ┌─────────────────────┘       ▲   │
//!      ▼      On, or any restart     │   ▼
//!   ┌─────┐ ─────────────────────▶ ┌──────────┐   Started (spends Once)   ┌────┐ ──┐ Nmi, the power button,
//!   │ Off │                        │ Starting │ ────────────────────────▶ │ On │   │ a disc or a fault
//!   └─────┘ ◀───────────────────── └──────────┘                           └────┘ ◀─┘
//!      ▲   StartFailed (keeps Once)     ▲ Stopped                          │  │
//!      │                         ┌────────────┐  ForceRestart, PowerCycle, │  │
//!      │                         │ Restarting │ ◀──────────────────────────┘  │
//!      │ Stopped                 └────────────┘  Rebooted, or PoweredOff      │
//!   ┌──────────┐                                 after a GracefulRestart      │
//!   │ Stopping │ ◀────────────────────────────────────────────────────────────┘
//!   └──────────┘   ForceOff, PoweredOff, Crashed
//! ```
//!
//! Any other input changes nothing, which makes `On` and `ForceOff` idempotent. Every boot passes through
//! `Starting`, the guest's own reboots included, so no boot can miss an override. One that waits has begun: it
//! spends `Once` then, and a later override is for the boot after it.

use serde::{Deserialize, Serialize};

use crate::machine::boot::boot_order::{BootOrder, Slot, Source};
use crate::machine::boot::plan::BootPlan;
use crate::machine::boot::setup::{BootEnabled, BootTarget, SecureBoot, Setup};
use crate::machine::console::Mark;
use crate::machine::management::version::Version;
use crate::machine::status::{Devices, Disc, FailedPart, PartFaultChange, PartFaults, Power, Status};
use crate::machine::storage::raid::Raid;

/// What a BMC can do to the power.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) enum Reset {
    On,
    ForceOn,
    ForceOff,
    ForceRestart,
    PowerCycle,
    GracefulShutdown,
    GracefulRestart,
    PushPowerButton,
    Nmi,
}

impl Reset {
    pub const ALL: [Self; 9] = [
        Self::On,
        Self::ForceOn,
        Self::ForceOff,
        Self::ForceRestart,
        Self::PowerCycle,
        Self::GracefulShutdown,
        Self::GracefulRestart,
        Self::PushPowerButton,
        Self::Nmi,
    ];

    /// What it is to the console of a machine that has this power. Turning on what is on is nothing.
    pub(in crate::machine) fn mark(self, power: Power) -> Option<Mark> {
        match (self, power) {
            (Self::On | Self::ForceOn, Power::On) => None,
            (Self::ForceOff | Self::GracefulShutdown | Self::Nmi, _) | (Self::PushPowerButton, Power::On) => {
                Some(Mark::Action)
            }
            _ => Some(Mark::Boot),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::machine) enum Input {
    Reset(Reset),
    Configure(Setup),
    Disc(Slot, Disc),
    Faults(PartFaultChange),
    Raid(Raid),
    FlashBios(Version),
    /// What the variable store says now. The guest and the firmware write to it.
    BootOrder(BootOrder),
    /// With what the variable store says.
    Started(SecureBoot),
    StartFailed,
    Rebooted,
    PoweredOff,
    Crashed(FailedPart),
    /// The guest has had its time to act on the power button.
    ButtonIgnored,
    /// With what the variable store says now, if it can be read.
    Stopped(Option<SecureBoot>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::machine) enum Action {
    /// Start the machine, and report [`Input::Started`] or [`Input::StartFailed`].
    Start(Box<BootPlan>),
    /// Cut the power, and report [`Input::Stopped`].
    Stop,
    /// The guest decides what follows.
    PressPowerButton,
    Interrupt,
    ChangeDevices,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Off,
    Waiting(Slot),
    Starting { has_waited: bool },
    On { is_to_restart: bool },
    Restarting,
    Stopping,
}

#[derive(Debug)]
pub(in crate::machine) struct State {
    phase: Phase,
    status: Status,
    factory_order: BootOrder,
    /// The order that the BMC's user has chosen since the last boot. It wins over what the guest does meanwhile.
    chosen_order: Option<BootOrder>,
}

/// A state that is `On` or `Off`, as its status says.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) struct SavedState {
    pub status: Status,
    pub is_to_restart: bool,
    chosen_order: Option<BootOrder>,
}

impl State {
    /// `secure_boot` is what the variable store says.
    pub fn new(setup: Setup, factory_order: BootOrder, secure_boot: SecureBoot) -> Self {
        let bios = setup.bios.clone();
        let chosen_order = Some(setup.boot_order.clone());
        let devices = Devices::default();
        let status = Status {
            power: Power::Off,
            setup,
            bios,
            secure_boot,
            devices,
            failed_part: None,
            raid: Raid::default(),
            bios_version: Version::factory(),
            flashed_bios: Version::factory(),
        };
        Self { phase: Phase::Off, status, factory_order, chosen_order }
    }

    pub fn status(&self) -> &Status {
        &self.status
    }

    pub fn save(&self) -> SavedState {
        let is_to_restart = self.phase == Phase::On { is_to_restart: true };
        SavedState { status: self.status.clone(), is_to_restart, chosen_order: self.chosen_order.clone() }
    }

    pub fn restore(&mut self, SavedState { status, is_to_restart, chosen_order }: SavedState) {
        self.phase = if status.power == Power::On { Phase::On { is_to_restart } } else { Phase::Off };
        self.status = status;
        self.chosen_order = chosen_order;
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::On { .. })
    }

    pub fn is_waiting_for_disc(&self) -> bool {
        matches!(self.phase, Phase::Waiting(_))
    }

    pub fn step(&mut self, input: Input) -> Option<Action> {
        use Reset::{
            ForceOff, ForceOn, ForceRestart, GracefulRestart, GracefulShutdown, Nmi, On, PowerCycle,
            PushPowerButton,
        };
        self.update_status(&input);
        let (phase, action) = match (self.phase, input) {
            (
                Phase::Off,
                Input::Reset(On | ForceOn | ForceRestart | PowerCycle | GracefulRestart | PushPowerButton),
            )
            | (Phase::Waiting(_), Input::Reset(ForceRestart | PowerCycle | GracefulRestart))
            | (Phase::Restarting, Input::Stopped(_)) => self.boot(),
            (Phase::Waiting(awaited), Input::Disc(slot, Disc::Present | Disc::Absent)) if slot == awaited => {
                let target = if slot == Slot::Cd { BootTarget::Cd } else { BootTarget::Usb };
                let setup = Setup { target, enabled: BootEnabled::Once, ..self.status.setup.clone() };
                let plan = Box::new(BootPlan::of(&setup, &self.factory_order));
                (Phase::Starting { has_waited: true }, Some(Action::Start(plan)))
            }
            (Phase::Starting { has_waited }, Input::Started(_)) => {
                if !has_waited {
                    self.status.setup.spend_once();
                }
                (Phase::On { is_to_restart: false }, None)
            }
            (Phase::On { .. }, Input::ButtonIgnored) => (Phase::On { is_to_restart: false }, None),
            (Phase::Waiting(_), Input::Reset(ForceOff | GracefulShutdown | PushPowerButton))
            | (Phase::Starting { .. }, Input::StartFailed)
            | (Phase::Stopping, Input::Stopped(_)) => (Phase::Off, None),
            (Phase::On { .. }, Input::Reset(ForceRestart | PowerCycle) | Input::Rebooted)
            | (Phase::On { is_to_restart: true }, Input::PoweredOff) => {
                (Phase::Restarting, Some(Action::Stop))
            }
            (Phase::On { .. }, Input::Reset(ForceOff) | Input::PoweredOff | Input::Crashed(_)) => {
                (Phase::Stopping, Some(Action::Stop))
            }
            (
                Phase::On { .. },
                Input::Reset(reset @ (GracefulShutdown | GracefulRestart | PushPowerButton)),
            ) => (Phase::On { is_to_restart: reset == GracefulRestart }, Some(Action::PressPowerButton)),
            (on @ Phase::On { .. }, Input::Reset(Nmi)) => (on, Some(Action::Interrupt)),
            (on @ Phase::On { .. }, Input::Disc(..) | Input::Faults(_)) => (on, Some(Action::ChangeDevices)),
            (phase, _) => (phase, None),
        };
        self.phase = phase;
        self.status.power = if phase == Phase::Off { Power::Off } else { Power::On };
        action
    }

    fn boot(&mut self) -> (Phase, Option<Action>) {
        let plan = Box::new(BootPlan::of(&self.status.setup, &self.factory_order));
        if let Some(Source::Media(slot)) = plan.first_source()
            && self.status.devices.disc(slot) == Disc::Fetching
        {
            self.status.setup.spend_once();
            return (Phase::Waiting(slot), None);
        }
        (Phase::Starting { has_waited: false }, Some(Action::Start(plan)))
    }

    /// What an input changes apart from the phase.
    fn update_status(&mut self, input: &Input) {
        let Status {
            setup, bios, secure_boot, devices, failed_part, raid, bios_version, flashed_bios, ..
        } = &mut self.status;
        match *input {
            Input::Configure(ref chosen) => {
                let earlier = std::mem::replace(setup, chosen.clone());
                if setup.bios.first_boot_device != earlier.bios.first_boot_device {
                    setup.boot_order = setup.boot_order.led_by(setup.bios.first_boot_device);
                }
                if setup.boot_order != earlier.boot_order {
                    self.chosen_order = Some(setup.boot_order.clone());
                }
                setup.follow_boot_order();
            }
            Input::BootOrder(ref found) => {
                setup.boot_order = self
                    .chosen_order
                    .as_ref()
                    .map_or_else(|| found.clone(), |chosen| found.overruled_by(chosen));
                setup.follow_boot_order();
            }
            Input::Disc(slot, disc) => devices.set_disc(slot, disc),
            Input::Faults(PartFaultChange::Clear) => devices.faults = PartFaults::default(),
            Input::Faults(PartFaultChange::Set { cable_pulled, disk_failed }) => {
                cable_pulled
                    .into_iter()
                    .for_each(|(nic, is_pulled)| devices.faults.cable_pulled[nic] = is_pulled);
                disk_failed
                    .into_iter()
                    .for_each(|(disk, has_failed)| devices.faults.disk_failed[disk] = has_failed);
            }
            Input::Raid(ref changed) => raid.clone_from(changed),
            Input::FlashBios(version) => *flashed_bios = version,
            Input::Crashed(part) => *failed_part = Some(part),
            Input::StartFailed => *failed_part = Some(FailedPart::Machine),
            Input::Started(found) => {
                *failed_part = None;
                setup.declines_secure_boot = false;
                setup.key_resets.clear();
                setup.secure_boot = found;
                *secure_boot = found;
                *bios_version = *flashed_bios;
                bios.clone_from(&setup.bios);
                self.chosen_order = None;
            }
            // The guest may have enrolled keys. What the BMC's user has asked for since the boot comes first.
            Input::Stopped(Some(found))
                if setup.secure_boot == *secure_boot && setup.key_resets.is_empty() =>
            {
                setup.secure_boot = found;
                if setup.check().is_err() || setup.declines_secure_boot && found == SecureBoot::Enabled {
                    setup.secure_boot = SecureBoot::Disabled;
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::boot::bios::{Bios, BootDevice, BootMode};
    use crate::machine::boot::setup::KeyReset;
    use crate::machine::hardware::tests::of_lab;

    const RESTARTS: [Input; 3] =
        [Input::Reset(Reset::ForceRestart), Input::Reset(Reset::PowerCycle), Input::Rebooted];

    fn off() -> State {
        with(SecureBoot::Disabled)
    }

    fn with(secure_boot: SecureBoot) -> State {
        let order =
            BootOrder::factory(1, &of_lab("machines: [{nics: [{mac: '02:00:00:00:00:01'}]}]").unwrap().nics);
        State::new(Setup::new(Bios::factory(2, 1), &order, secure_boot), order, secure_boot)
    }

    fn running() -> State {
        let mut state = off();
        settle(&mut state, Input::Reset(Reset::On));
        state
    }

    /// The actions that follow from an input when each of them succeeds.
    fn settle(state: &mut State, input: Input) -> Vec<Action> {
        let first = state.step(input);
        let next = |action: &Action| match action {
            Action::Start(_) => state.step(Input::Started(state.status.setup.secure_boot)),
            Action::Stop => state.step(Input::Stopped(None)),
            _ => None,
        };
        std::iter::successors(first, next).collect()
    }

    /// Where the boot that follows from an input goes first.
    fn boot_next(state: &mut State, input: Input) -> BootTarget {
        match settle(state, input).pop() {
            Some(Action::Start(plan)) => plan.target,
            other => panic!("{other:?}"),
        }
    }

    fn set(state: &mut State, target: BootTarget, enabled: BootEnabled) {
        assert_eq!(
            state.step(Input::Configure(Setup { target, enabled, ..state.status.setup.clone() })),
            None
        );
    }

    #[test]
    fn each_reset_does_only_what_is_needed_to_reach_its_state() {
        use Action::{Interrupt, PressPowerButton, Stop};
        let start = || Action::Start(Box::new(BootPlan::of(&off().status.setup, &off().factory_order)));
        for (reset, when_off, when_on, power) in [
            (Reset::On, vec![start()], vec![], (Power::On, Power::On)),
            (Reset::ForceOn, vec![start()], vec![], (Power::On, Power::On)),
            (Reset::ForceOff, vec![], vec![Stop], (Power::Off, Power::Off)),
            (Reset::ForceRestart, vec![start()], vec![Stop, start()], (Power::On, Power::On)),
            (Reset::PowerCycle, vec![start()], vec![Stop, start()], (Power::On, Power::On)),
            (Reset::GracefulShutdown, vec![], vec![PressPowerButton], (Power::Off, Power::On)),
            (Reset::GracefulRestart, vec![start()], vec![PressPowerButton], (Power::On, Power::On)),
            (Reset::PushPowerButton, vec![start()], vec![PressPowerButton], (Power::On, Power::On)),
            (Reset::Nmi, vec![], vec![Interrupt], (Power::Off, Power::On)),
        ] {
            let mut off = off();
            let mut on = running();
            assert_eq!(settle(&mut off, Input::Reset(reset)), when_off, "{reset:?}");
            assert_eq!(settle(&mut on, Input::Reset(reset)), when_on, "{reset:?}");
            assert_eq!((off.status.power, on.status.power), power, "{reset:?}");
        }
    }

    #[test]
    fn a_machine_is_off_only_once_it_has_stopped() {
        for input in [Input::Reset(Reset::ForceOff), Input::PoweredOff, Input::Crashed(FailedPart::Tpm)] {
            let mut state = running();
            assert_eq!((state.step(input), state.status.power), (Some(Action::Stop), Power::On));
            assert_eq!((state.step(Input::Stopped(None)), state.status.power), (None, Power::Off));
        }
    }

    #[test]
    fn a_graceful_restart_follows_one_shutdown_unless_it_is_overruled() {
        let restart = Input::Reset(Reset::GracefulRestart);
        let shutdown = Input::Reset(Reset::GracefulShutdown);
        for (inputs, power) in [
            (vec![Input::PoweredOff], Power::On),
            (vec![Input::PoweredOff, Input::PoweredOff], Power::Off),
            (vec![Input::Rebooted, Input::PoweredOff], Power::Off),
            (vec![shutdown, Input::PoweredOff], Power::Off),
            (vec![Input::Crashed(FailedPart::Machine)], Power::Off),
            (vec![Input::ButtonIgnored, Input::PoweredOff], Power::Off),
        ] {
            let mut state = running();
            [&restart].into_iter().chain(&inputs).for_each(|input| _ = settle(&mut state, input.clone()));
            assert_eq!(state.status.power, power, "{inputs:?}");
        }
    }

    #[test]
    fn once_applies_to_the_next_boot_only_whatever_causes_it() {
        for restart in RESTARTS {
            let mut state = running();
            set(&mut state, BootTarget::Pxe, BootEnabled::Once);
            assert_eq!(boot_next(&mut state, restart.clone()), BootTarget::Pxe);
            assert_eq!(state.status.setup, off().status.setup);
            assert_eq!(boot_next(&mut state, restart), BootTarget::None);
        }
    }

    #[test]
    fn once_outlasts_everything_that_is_not_a_boot() {
        let mut state = running();
        set(&mut state, BootTarget::Pxe, BootEnabled::Once);
        settle(&mut state, Input::Reset(Reset::On));
        settle(&mut state, Input::Reset(Reset::ForceOff));
        assert!(state.step(Input::Reset(Reset::On)).is_some());
        assert_eq!((state.step(Input::StartFailed), state.status.power), (None, Power::Off));
        assert_eq!(boot_next(&mut state, Input::Reset(Reset::On)), BootTarget::Pxe);
    }

    #[test]
    fn continuous_applies_to_every_boot_until_it_is_disabled() {
        let mut state = running();
        set(&mut state, BootTarget::Pxe, BootEnabled::Continuous);
        for restart in RESTARTS {
            assert_eq!(boot_next(&mut state, restart), BootTarget::Pxe);
        }
        set(&mut state, BootTarget::Pxe, BootEnabled::Disabled);
        assert_eq!(boot_next(&mut state, Input::Rebooted), BootTarget::None);
    }

    #[test]
    fn only_a_boot_from_the_cd_waits_for_a_disc_that_is_on_its_way() {
        for outcome in [Disc::Present, Disc::Absent] {
            let mut state = off();
            state.step(Input::Disc(Slot::Cd, Disc::Fetching));
            assert_eq!(boot_next(&mut state, Input::Reset(Reset::On)), BootTarget::None);
            set(&mut state, BootTarget::Cd, BootEnabled::Once);
            assert_eq!(
                (settle(&mut state, Input::Rebooted), state.status.power),
                (vec![Action::Stop], Power::On)
            );
            assert_eq!((state.step(Input::Reset(Reset::ForceOff)), state.status.power), (None, Power::Off));
            set(&mut state, BootTarget::Cd, BootEnabled::Once);
            assert_eq!((state.step(Input::Reset(Reset::On)), state.status.power), (None, Power::On));

            // A provisioner that has seen `On` goes on to the boot after this one.
            set(&mut state, BootTarget::Pxe, BootEnabled::Once);
            assert_eq!(state.step(Input::Disc(Slot::Usb, outcome)), None);
            let actions = settle(&mut state, Input::Disc(Slot::Cd, outcome));
            assert!(
                matches!(&actions[..], [Action::Start(plan)] if plan.devices[0] == Source::Media(Slot::Cd))
            );
            assert_eq!(boot_next(&mut state, Input::Rebooted), BootTarget::Pxe);
        }
    }

    #[test]
    fn the_guests_boot_order_counts_unless_the_bmc_has_been_given_one_since_the_boot() {
        let mut state = running();
        let first_device = |state: &State| state.status.setup.bios.first_boot_device;
        let guests = state.factory_order.led_by(BootDevice::Pxe);
        state.step(Input::BootOrder(guests.clone()));
        assert_eq!((&state.status.setup.boot_order, first_device(&state)), (&guests, BootDevice::Pxe));

        let mut setup = state.status.setup.clone();
        setup.bios.first_boot_device = BootDevice::Cd;
        state.step(Input::Configure(setup));
        state.step(Input::BootOrder(guests.clone()));
        assert_eq!(state.status.setup.boot_order, guests.led_by(BootDevice::Cd));

        settle(&mut state, Input::Rebooted);
        state.step(Input::BootOrder(guests));
        assert_eq!(first_device(&state), BootDevice::Pxe);
    }

    #[test]
    fn keys_that_the_guest_enrols_count_unless_the_bmc_has_been_told_otherwise() {
        let after = |edit: fn(&mut Setup)| {
            let mut state = with(SecureBoot::SetupMode);
            settle(&mut state, Input::Reset(Reset::On));
            edit(&mut state.status.setup);
            state.step(Input::Reset(Reset::ForceOff));
            state.step(Input::Stopped(Some(SecureBoot::Enabled)));
            state.status.setup.secure_boot
        };
        assert_eq!(after(|_| {}), SecureBoot::Enabled);
        assert_eq!(after(|setup| setup.declines_secure_boot = true), SecureBoot::Disabled);
        assert_eq!(after(|setup| setup.reset_keys(KeyReset::DeletePK)), SecureBoot::SetupMode);
        assert_eq!(after(|setup| setup.bios.boot_mode = BootMode::LegacyBios), SecureBoot::Disabled);
    }
}
