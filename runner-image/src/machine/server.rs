//! One server, put together from its parts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, join3};
use jiff::Timestamp;
use jiff::tz::Offset;
use playpen_api::lab::bios::Value;
use playpen_api::{ByteSize, Quirk, Secret};
use playpen_tunnel::Cable;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::bay::Bay;
use super::bios::Bios;
use super::boot_order::{BootOrder, Slot};
use super::clock::Clock;
use super::console::Console;
use super::error::MachineError;
use super::events::{Entry, Event, EventStream, Report};
use super::handle::Handle;
use super::hardware::Hardware;
use super::hypervisor::Hypervisor;
use super::management::accounts::Accounts;
use super::management::controller::Controller;
use super::management::faults::FaultInjector;
use super::management::health::Health;
use super::management::quirks::{self, PowerLag};
use super::management::sensors::Readings;
use super::management::updates::{Updater, Updates};
use super::media::{Drive, DriveConfig};
use super::outbound::Uplink;
use super::plan::Launch;
use super::ports::{InBandCall, Ports};
use super::setup::{BootEnabled, KeyReset, SecureBoot, Setup, SetupError};
use super::snapshots::shelf::{Shelf, ShelfConfig};
use super::state::{Reset, State};
use super::status::{Power, Status};
use super::storage::{Storage, StorageChange, StorageOutcome};
use super::supervisor::Supervisor;
use super::tasks::TaskList;
use super::timeline::Timeline;
use super::trust::TrustStore;
use super::watchdog::Watchdog;

/// Bounds the requests that wait for the supervisor.
const QUEUE: usize = 32;

/// All that a claim settles about its machine.
pub(crate) struct MachineConfig {
    pub hardware: Hardware,
    /// Of the BMC's first user, who is the claim's holder.
    pub username: String,
    pub password: Secret,
    pub uplink: Uplink,
    /// Bounds the size of an image.
    pub media_limit: ByteSize,
    /// One for each NIC.
    pub cables: Vec<Cable>,
    /// The lab's BIOS attributes, which are this machine's defaults.
    pub attributes: BTreeMap<String, Value>,
    /// Whether its first boot is to have it.
    pub wants_secure_boot: bool,
    pub quirks: BTreeSet<Quirk>,
    pub shelf: ShelfConfig,
}

/// What must run for a machine to answer.
pub(crate) struct Workers<H> {
    pub supervisor: Supervisor<H>,
    /// Fetches media, and carries out updates.
    pub transfers: BoxFuture<'static, ()>,
    /// For a front end to answer.
    pub in_band: mpsc::Receiver<InBandCall>,
}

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
    drives: [Drive; 2],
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
    /// A machine that is off. `hypervisor` must have been made for the same hardware.
    pub fn new<H: Hypervisor>(
        config: MachineConfig,
        hypervisor: H,
        stop: CancellationToken,
    ) -> (Arc<Self>, Workers<H>) {
        let MachineConfig {
            hardware,
            username,
            password,
            uplink,
            media_limit,
            cables,
            attributes,
            wants_secure_boot,
            quirks,
            shelf,
        } = config;
        let mut default_bios = Bios::factory(hardware.cores, hardware.nics.len());
        attributes.iter().for_each(|(name, value)| default_bios.set(name, value));
        let order = BootOrder::factory(hardware.disks.len(), &hardware.nics);
        let stored = hypervisor.initial_secure_boot();
        let setup =
            Setup::new(default_bios, &order, if wants_secure_boot { SecureBoot::Enabled } else { stored });
        let default_bios = setup.bios.clone();
        let state = State::new(setup, order, stored);
        let (requests, queue) = mpsc::channel(QUEUE);
        let (published, status) = watch::channel(state.status().clone());
        let handle = Handle::new(requests, status);
        let clock = Arc::<Clock>::default();
        let events = Arc::new(EventStream::new(Arc::clone(&clock)));
        let tasks = Arc::new(TaskList::new(Arc::clone(&clock)));
        let (ports, in_band) = Ports::new(Arc::clone(&events.timeline));
        let shared = DriveConfig {
            streams: ports.streams.clone(),
            supervisor: handle.clone(),
            events: Arc::clone(&events),
            tasks: Arc::clone(&tasks),
            uplink: uplink.clone(),
            limit: media_limit,
        };
        let [(cd, cd_task), (usb, usb_task)] = Slot::ALL
            .map(|slot| Drive::new(slot, shelf.store.live_folder().join(slot.file()), shared.clone()));

        let disks = hardware.disks.len();
        let faults = Arc::new(FaultInjector::new(
            handle.clone(),
            Arc::clone(&events),
            cables.clone(),
            disks,
            quirks,
            stop.clone(),
        ));
        let controller = Arc::new(Controller::new(Arc::clone(&events)));
        let updater = Updater {
            supervisor: handle.clone(),
            controller: Arc::clone(&controller),
            faults: Arc::clone(&faults),
            tasks: Arc::clone(&tasks),
            events: Arc::clone(&events),
        };
        let (updates, update_task) = Updates::new(updater, uplink.clone());
        for (cable, nic) in cables.iter().zip(&hardware.nics) {
            events.timeline.watch(cable, &nic.network);
        }
        let storage = Storage {
            store: shelf.store.clone(),
            drives: hardware.disks.clone(),
            bays: Bay::blank(&shelf.store, &hardware.disks),
            tasks: Arc::clone(&tasks),
            events: Arc::clone(&events),
        };
        let machine = Self {
            hardware,
            accounts: Accounts::new(username, password, Arc::clone(&events)),
            faults,
            controller,
            updates,
            tasks,
            clock,
            watchdog: Arc::default(),
            uplink,
            default_bios,
            drives: [cd, usb],
            console: Arc::clone(&ports.console),
            events: Arc::clone(&events),
            timeline: Arc::clone(&events.timeline),
            typist: Default::default(),
            boot_trust: Arc::new(TrustStore::new("HTTPS boot", Arc::clone(&events))),
            shelf: Shelf::new(shelf, Arc::clone(&events)),
            supervisor: handle,
            power_lag: PowerLag::default(),
        };
        let supervisor = Supervisor {
            architecture: machine.hardware.board.architecture,
            last_screen: None,
            hypervisor,
            state,
            launch: Launch::default(),
            button_pressed: None,
            queue,
            published,
            cables,
            ports,
            storage,
            watchdog: Arc::clone(&machine.watchdog),
            events,
            boot_trust: Arc::clone(&machine.boot_trust),
            stop,
        };
        let transfers = join3(cd_task.run(), usb_task.run(), update_task).map(drop).boxed();
        machine.learn_secrets();
        (Arc::new(machine), Workers { supervisor, transfers, in_band })
    }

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
