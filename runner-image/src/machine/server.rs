//! One server, put together from its parts.

use std::collections::BTreeMap;
use std::sync::Arc;

use playpen_api::lab::bios::Value;
use playpen_api::{ByteSize, Secret};
use playpen_tunnel::Cable;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::bios::Bios;
use super::boot_order::{BootOrder, Slot};
use super::console::Console;
use super::error::MachineError;
use super::events::{Event, EventStream};
use super::handle::Handle;
use super::hardware::Hardware;
use super::hypervisor::Hypervisor;
use super::management::accounts::Accounts;
use super::management::faults::FaultInjector;
use super::management::health::Health;
use super::media::{Drive, DriveConfig, DriveTask, Uplink};
use super::setup::{KeyReset, SecureBoot, Setup, SetupError};
use super::state::{Reset, State, Status};
use super::supervisor::Supervisor;
use super::trust::TrustStore;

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
}

/// What must run for a machine to answer.
pub(crate) struct Tasks<H> {
    pub supervisor: Supervisor<H>,
    pub drives: [DriveTask; 2],
}

pub(crate) struct Machine {
    pub hardware: Hardware,
    pub accounts: Accounts,
    pub faults: FaultInjector,
    /// What a reset of the BIOS restores.
    pub default_bios: Bios,
    drives: [Drive; 2],
    pub console: Arc<Console>,
    pub events: Arc<EventStream>,
    /// The authorities that the firmware trusts when it boots over HTTPS.
    pub boot_trust: Arc<TrustStore>,
    supervisor: Handle,
}

impl Machine {
    /// A machine that is off. `hypervisor` must have been made for the same hardware.
    pub fn new<H: Hypervisor>(
        config: MachineConfig,
        hypervisor: H,
        stop: CancellationToken,
    ) -> (Arc<Self>, Tasks<H>) {
        let MachineConfig {
            hardware,
            username,
            password,
            uplink,
            media_limit,
            cables,
            attributes,
            wants_secure_boot,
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
        let events = Arc::new(EventStream::default());
        let shared = DriveConfig {
            supervisor: handle.clone(),
            events: Arc::clone(&events),
            uplink,
            limit: media_limit,
            last_transfer: Arc::default(),
        };
        let [(cd, cd_task), (usb, usb_task)] =
            Slot::ALL.map(|slot| Drive::new(slot, hypervisor.disc_path(slot), shared.clone()));

        let disks = hardware.disks.len();
        let machine = Self {
            hardware,
            accounts: Accounts::new(username, password, Arc::clone(&events)),
            faults: FaultInjector::new(
                handle.clone(),
                Arc::clone(&events),
                cables.clone(),
                disks,
                stop.clone(),
            ),
            default_bios,
            drives: [cd, usb],
            console: Console::new(),
            events: Arc::clone(&events),
            boot_trust: Arc::new(TrustStore::new("HTTPS boot", Arc::clone(&events))),
            supervisor: handle,
        };
        let supervisor = Supervisor {
            hypervisor,
            state,
            button_pressed: None,
            queue,
            published,
            cables,
            console: Arc::clone(&machine.console),
            events,
            boot_trust: Arc::clone(&machine.boot_trust),
            stop,
        };
        (Arc::new(machine), Tasks { supervisor, drives: [cd_task, usb_task] })
    }

    pub fn drive(&self, slot: Slot) -> &Drive {
        &self.drives[slot as usize]
    }

    /// The state after the last finished request, or end of a boot. So a restart never shows as `Off`.
    pub fn status(&self) -> Status {
        self.supervisor.status()
    }

    pub fn health(&self) -> Health {
        Health::new(self.faults.current(), self.status().failed_part)
    }

    /// Returns once the machine is in the state asked for or, for a graceful reset, has been asked.
    pub async fn reset(&self, reset: Reset) -> Result<(), MachineError> {
        self.supervisor.reset(reset).await
    }

    /// Replaces the setup with what `choose` makes of the status, as one step. It may be called again.
    pub async fn configure<E: From<MachineError>>(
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

    /// As with hardware, the machine goes on running. Sessions are a front end's to close.
    pub fn reset_bmc(&self) {
        self.events.record(Event::BmcReset);
    }

    /// The screen, as a PNG.
    pub async fn screenshot(&self) -> Result<Vec<u8>, MachineError> {
        self.supervisor.capture_screen().await?.into_png().await.map_err(MachineError::Screen)
    }

    /// Tells the machine what its drive holds, without a download.
    #[cfg(test)]
    pub async fn force_disc(&self, disc: super::state::Disc) -> Result<(), MachineError> {
        self.supervisor.change_disc(Slot::Cd, disc).await
    }
}
