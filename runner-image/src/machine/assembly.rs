//! Puts a [`Machine`] together from its parts.

use super::boot::bios::Bios;
use super::boot::boot_order::{BootOrder, Slot};
use super::boot::plan::Launch;
use super::events::EventStream;
use super::hardware::Hardware;
use super::hypervisor::Hypervisor;
use super::management::accounts::Accounts;
use super::management::clock::Clock;
use super::management::controller::Controller;
use super::management::faults::FaultInjector;
use super::management::quirks::PowerLag;
use super::management::updates::{Updater, Updates};
use super::media::{Drive, DriveConfig};
use super::outbound::Uplink;
use super::ports::{InBandCall, Ports};
use super::server::Machine;
use super::storage::bay::Bay;
use super::supervisor::handle::Handle;

/// Bounds the requests that wait for the supervisor.
const QUEUE: usize = 32;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, join3};
use playpen_api::lab::bios::Value;
use playpen_api::{ByteSize, Quirk, Secret};
use playpen_tunnel::Cable;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::boot::setup::{SecureBoot, Setup};
use super::management::tasks::TaskList;
use super::management::trust::TrustStore;
use super::snapshots::shelf::{Shelf, ShelfConfig};
use super::storage::Storage;
use super::supervisor::Supervisor;
use super::supervisor::state::State;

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
}
