//! The supervisor's part in saving and restoring a snapshot. It takes no other request meanwhile.

use std::sync::Arc;

use playpen_diagnosis::Fact;
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Supervisor;
use crate::machine::console::Mark;
use crate::machine::error::MachineError;
use crate::machine::hypervisor::{Hypervisor, Pause, Startup};
use crate::machine::management::watchdog::SavedWatchdog;
use crate::machine::snapshots::contents::{SavedMachine, Snapshot};
use crate::machine::storage::bay::Bay;
use crate::machine::supervisor::request::Order;
use crate::machine::supervisor::state::Input;
use crate::store::{Frozen, Room, files, in_background};

/// A machine that is ready to take the place of the one that is paused.
struct Staged {
    machine: SavedMachine,
    folder: TempDir,
    bays: Vec<Bay>,
}

impl<H: Hypervisor> Supervisor<H> {
    pub(super) async fn hold(&mut self, mut orders: mpsc::Receiver<Order>) {
        // While the guest is paused: the watchdog that it is to go on with, unless the status is no longer this.
        let mut watchdog = None;
        let mut staged = None;
        let mut last = None;
        while let Some(Some(order)) = self.stop.clone().run_until_cancelled(orders.recv()).await {
            match order {
                Order::CheckSaving(reply) if !self.state.is_running() => _ = reply.send(Ok(())),
                Order::CheckSaving(reply) => _ = reply.send(self.hypervisor.check_saving().await),
                Order::Pause(purpose, reply) => {
                    let paused = self.pause(purpose).await;
                    watchdog = Some((self.watchdog.save(), self.watchdog.status()));
                    let _ = reply.send(paused);
                }
                Order::Freeze(reply) => _ = reply.send(self.freeze(watchdog.map(|(saved, _)| saved)).await),
                Order::SaveMemory(frozen, room, reply) => {
                    _ = reply.send(self.save_memory(frozen, room).await)
                }
                Order::Stage(snapshot, reply) => {
                    let _ = reply.send(self.stage(snapshot).await.map(|ready| staged = Some(ready)));
                }
                Order::Switch(reply) => {
                    let Some(ready) = staged.take() else { continue };
                    let saved = ready.machine.watchdog;
                    let switched = self.switch(ready).await;
                    let _ = reply.send(switched.map(|()| watchdog = Some((saved, self.watchdog.status()))));
                }
                Order::Resume(reply) => {
                    last = Some(reply);
                    break;
                }
            }
        }
        // A failure shows as a crash, too.
        let resumed = self.hypervisor.resume().await;
        if let Some((saved, _)) = watchdog.filter(|(_, seen)| *seen == self.watchdog.status()) {
            self.watchdog.restore(saved);
        }
        if let Some(reply) = last {
            let _ = reply.send(resumed);
        }
    }

    async fn pause(&mut self, purpose: Pause) -> Result<(), MachineError> {
        while self.state.is_running() && !self.hypervisor.pause(purpose).await? {
            let exit = self.hypervisor.exit().await;
            self.handle_exit(exit).await;
        }
        Ok(())
    }

    async fn freeze(&self, watchdog: Option<SavedWatchdog>) -> Result<(SavedMachine, Frozen), MachineError> {
        let machine = SavedMachine {
            state: self.state.save(),
            launch: self.launch.clone(),
            watchdog: watchdog.unwrap_or_else(|| self.watchdog.save()),
            was_cut: false,
        };
        let disks = self.storage.bays.iter().map(|bay| (bay.slot, bay.disk.lock().clone())).collect();
        let store = self.storage.store.clone();
        let folder = in_background(move || store.copy_folder(&store.live_folder())).await?;
        Ok((machine, Frozen { folder, disks }))
    }

    async fn save_memory(&mut self, frozen: Frozen, room: Room) -> Result<Frozen, MachineError> {
        if self.state.is_running()
            && let Err(error) = self.hypervisor.save(frozen.folder.path(), room).await
        {
            // The guest must have its room back before it runs.
            in_background(|| frozen.folder.close()).await?;
            return Err(error);
        }
        Ok(frozen)
    }

    async fn stage(&mut self, snapshot: Arc<Snapshot>) -> Result<Staged, MachineError> {
        let machine = snapshot.description.machine.clone();
        let status = &machine.state.status;
        let bay = |(slot, info): (usize, &_)| match snapshot.frozen.disks.get(&slot) {
            Some(disk) => Bay { disk: disk.clone().share(), ..Bay::new(&self.storage.store, slot, info) },
            None => Bay::new(&self.storage.store, slot, info),
        };
        let bays = Vec::from_iter(status.raid.disks_of_guest(&self.storage.drives).map(bay));
        let store = self.storage.store.clone();
        let folder = in_background(move || store.copy_folder(snapshot.frozen.folder.path())).await?;

        let startup = machine.is_on().then(|| Startup {
            bios: &status.bios,
            bios_version: status.bios_version,
            secure_boot: status.secure_boot,
            launch: &machine.launch,
            devices: status.devices_of_guest(),
            bays: &bays,
        });
        self.hypervisor.stage(folder.path(), startup, &self.ports).await?;
        if machine.is_on() {
            files::LIVE.into_iter().try_for_each(|name| std::fs::remove_file(folder.path().join(name)))?;
        }
        Ok(Staged { machine, folder, bays })
    }

    async fn switch(&mut self, staged: Staged) -> Result<(), MachineError> {
        let Staged { mut machine, folder, bays } = staged;
        let earlier = (self.storage.store.swap_in(folder)?, std::mem::replace(&mut self.storage.bays, bays));
        self.hypervisor.switch(&self.ports);
        self.mark_console(Some(Mark::Boot));
        tokio::task::spawn_blocking(|| drop(earlier));

        self.storage.replace_tasks(&self.state.status().raid, &mut machine.state.status.raid);
        self.button_pressed = machine.state.is_to_restart.then(Instant::now);
        self.launch = machine.launch;
        self.last_screen = None;
        self.answer_for_static_addresses(&machine.state.status.bios);
        self.state.restore(machine.state);
        if machine.was_cut {
            let secure_boot = self.hypervisor.stop().await;
            self.read_boot_order().await;
            self.state.step(Input::Stopped(secure_boot));
        }
        self.events.timeline.note(Fact::Restored { is_on: self.state.is_running() });
        self.published.send_replace(self.state.status().clone());
        Ok(())
    }
}
