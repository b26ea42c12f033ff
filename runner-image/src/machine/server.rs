//! One server, put together from its parts.

use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::Offset;
use playpen_api::Quirk;

use super::boot::bios::Bios;
use super::boot::boot_order::Slot;
use super::boot::setup::{BootEnabled, KeyReset, Setup, SetupError};
use super::console::Console;
use super::error::MachineError;
use super::events::{Entry, Event, EventStream, Report};
use super::hardware::Hardware;
use super::management::accounts::Accounts;
use super::management::clock::Clock;
use super::management::controller::Controller;
use super::management::faults::FaultInjector;
use super::management::health::Health;
use super::management::quirks::{self, PowerLag};
use super::management::sensors::Readings;
use super::management::tasks::TaskList;
use super::management::trust::TrustStore;
use super::management::updates::Updates;
use super::management::watchdog::Watchdog;
use super::media::Drive;
use super::outbound::Uplink;
use super::snapshots::shelf::Shelf;
use super::status::{Power, Status};
use super::storage::{StorageChange, StorageOutcome};
use super::supervisor::handle::Handle;
use super::supervisor::state::Reset;
use super::timeline::Timeline;

pub(crate) struct Machine {
    pub hardware: Hardware,
    pub accounts: Accounts,
    pub faults: Arc<FaultInjector>,
    pub controller: Arc<Controller>,
    pub updates: Updates,
    pub tasks: Arc<TaskList>,
    pub clock: Arc<Clock>,
    pub watchdog: Arc<Watchdog>,
    pub uplink: Uplink,
    /// What a reset of the BIOS restores.
    pub default_bios: Bios,
    pub(super) drives: [Drive; 2],
    pub console: Arc<Console>,
    pub events: Arc<EventStream>,
    pub timeline: Arc<Timeline>,
    /// Whoever types a text has it, so that no other gets in between.
    pub(super) typist: tokio::sync::Mutex<()>,
    /// The authorities that the firmware trusts when it boots over HTTPS.
    pub boot_trust: Arc<TrustStore>,
    pub shelf: Shelf,
    pub(super) supervisor: Handle,
    pub(super) power_lag: PowerLag,
}

impl Machine {
    pub fn drive(&self, slot: Slot) -> &Drive {
        &self.drives[slot as usize]
    }

    /// The state after the last finished request, or end of a boot. So a restart never shows as `Off`.
    pub fn status(&self) -> Status {
        self.supervisor.status()
    }

    /// As the BMC reports it, which a quirk may hold back.
    pub fn power(&self) -> Power {
        let held = self.power_lag.held().filter(|_| self.faults.has(Quirk::SlowPower));
        held.unwrap_or_else(|| self.supervisor.power())
    }

    pub fn health(&self) -> Health {
        self.faults.health()
    }

    pub fn readings(&self) -> Readings {
        Readings::new(&self.hardware, self.status().bios.active_cores, self.power(), &self.faults.current())
    }

    /// Returns once the machine is in the state asked for or, for a graceful reset, has been asked.
    pub async fn reset(&self, reset: Reset) -> Result<(), MachineError> {
        let faults = self.faults.current();
        quirks::check_reset(&faults.quirks, reset, self.supervisor.power())?;
        if !faults.supplies_failed.contains(&false)
            && !matches!(reset, Reset::ForceOff | Reset::GracefulShutdown)
        {
            return Err(MachineError::NoPower);
        }
        if faults.quirks.contains(&Quirk::ForgetsOnce) && self.status().setup.enabled == BootEnabled::Once {
            self.replace_setup(|status| {
                let mut setup = status.setup.clone();
                setup.spend_once();
                Ok::<_, MachineError>(setup)
            })
            .await?;
        }
        let before = self.power();
        let outcome = self.supervisor.reset(reset).await;
        if faults.quirks.contains(&Quirk::SlowPower) {
            self.power_lag.hold(before);
        }
        outcome
    }

    /// Replaces the setup with what `choose` makes of the status, as one step. It may be called again.
    pub async fn configure<E: From<MachineError>>(
        &self,
        choose: impl Fn(&Status) -> Result<Setup, E>,
    ) -> Result<(), E> {
        let is_boot = |event: &Event| matches!(event, Event::PoweredOn(_) | Event::Restarted(_));
        self.replace_setup(|status| {
            let setup = choose(status)?;
            let booted = self.events.latest(|entry| is_boot(&entry.event).then_some(entry.at));
            let is_in_post =
                status.power == Power::On && booted.is_some_and(|at| at.elapsed() < quirks::POST);
            quirks::check_setup(&self.faults.current().quirks, &status.setup, &setup, is_in_post)?;
            Ok(setup)
        })
        .await
    }

    async fn replace_setup<E: From<MachineError>>(
        &self,
        choose: impl Fn(&Status) -> Result<Setup, E>,
    ) -> Result<(), E> {
        loop {
            let status = self.status();
            let setup = choose(&status)?;
            setup.check().map_err(MachineError::from)?;
            match self.supervisor.replace_setup(setup, status).await {
                Err(MachineError::Changed) => {}
                outcome => return Ok(outcome?),
            }
        }
    }

    /// Gives the next boot the default firmware settings.
    pub async fn reset_bios(&self) -> Result<(), MachineError> {
        self.configure(|status| Ok(Setup { bios: self.default_bios.clone(), ..status.setup.clone() })).await
    }

    /// Changes the Secure Boot keys before the next boot.
    pub async fn reset_keys(&self, reset: KeyReset) -> Result<(), MachineError> {
        if !self.hardware.board.has_secure_boot {
            return Err(SetupError::NoSecureBoot.into());
        }
        self.configure(|status| {
            let mut setup = status.setup.clone();
            setup.reset_keys(reset);
            Ok(setup)
        })
        .await
    }

    /// The indexes that it names must be those of drives.
    pub async fn change_storage(&self, change: StorageChange) -> Result<StorageOutcome, MachineError> {
        self.supervisor.change_storage(change).await
    }

    /// Leaves as it is what is not given.
    pub fn set_clock(&self, time: Option<Timestamp>, zone: Option<Offset>) {
        self.clock.set(time, zone);
        time.into_iter().for_each(|time| self.events.record(Event::ClockSet(time)));
    }

    /// Waits for the entry that follows `id`, and until the status has caught up with it.
    pub async fn next_event(&self, id: u64) -> Entry {
        let entry = self.events.next_after(id).await;
        self.supervisor.caught_up().await;
        entry
    }

    /// Returns the id of its entry.
    pub fn report(&self, report: Report) -> u64 {
        self.events.record(Event::Reported(report));
        self.events.last_id()
    }

    /// On the serial line.
    pub async fn send_break(&self) -> Result<(), MachineError> {
        self.supervisor.send_break().await
    }

    /// Tells the machine what its drive holds, without a download.
    #[cfg(test)]
    pub async fn force_disc(&self, slot: Slot, disc: super::status::Disc) -> Result<(), MachineError> {
        self.supervisor.change_disc(slot, disc).await
    }
}
