//! Faults on demand. [`Faults`] says what each does.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use playpen_api::Quirk;
use playpen_api::oem::{DiskFaults, FANS, Faults, MAX_DELAY_MILLISECONDS, NicFaults, SUPPLIES};
use playpen_tunnel::Cable;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::health::Health;
use crate::machine::error::MachineError;
use crate::machine::events::{Event, EventStream};
use crate::machine::status::PartFaultChange;
use crate::machine::supervisor::handle::Handle;
use crate::machine::supervisor::state::Reset;

/// The faults to set or mend. The rest stay.
#[derive(Debug, Default)]
pub(crate) struct FaultChange {
    /// The index of each part that is meant. The machine must have it, if a fault of its kind is named.
    pub nic: usize,
    pub disk: usize,
    pub fan: usize,
    pub supply: usize,
    pub cable_pulled: Option<bool>,
    pub disk_failed: Option<bool>,
    pub frame_loss_percent: Option<f64>,
    pub fan_failed: Option<bool>,
    pub supply_failed: Option<bool>,
    pub overheated: Option<bool>,
    pub update_fails: Option<bool>,
    pub quirk: Option<(Quirk, bool)>,
    pub bmc_delay: Option<Delay>,
    pub bmc_unavailable_calls: Option<u32>,
}

/// How long the BMC waits before it looks at a call.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Delay {
    pub milliseconds: u32,
    /// How many more calls get it. `None`: all.
    pub calls: Option<u32>,
}

/// The faults that only the BMC knows of, and not the guest.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct BmcFaults {
    delay: Delay,
    unavailable_calls: u32,
    fans_failed: [bool; FANS],
    supplies_failed: [bool; SUPPLIES],
    overheated: bool,
    update_fails: bool,
    quirks: BTreeSet<Quirk>,
}

impl BmcFaults {
    fn change(&mut self, change: &FaultChange) {
        self.delay = change.bmc_delay.unwrap_or(self.delay);
        self.unavailable_calls = change.bmc_unavailable_calls.unwrap_or(self.unavailable_calls);
        for (fault, wanted) in [
            (&mut self.fans_failed[change.fan], change.fan_failed),
            (&mut self.supplies_failed[change.supply], change.supply_failed),
            (&mut self.overheated, change.overheated),
            (&mut self.update_fails, change.update_fails),
        ] {
            *fault = wanted.unwrap_or(*fault);
        }
        match change.quirk {
            Some((quirk, true)) => _ = self.quirks.insert(quirk),
            Some((quirk, false)) => _ = self.quirks.remove(&quirk),
            None => {}
        }
    }

    /// Counts a call. Returns its delay, and whether it is to be refused.
    fn take_call(&mut self) -> (Duration, bool) {
        let delay = Duration::from_millis(self.delay.milliseconds.into());
        match self.delay.calls {
            Some(..=1) => self.delay = Delay::default(),
            Some(calls) => self.delay.calls = Some(calls - 1),
            None => {}
        }
        let is_refused = self.unavailable_calls > 0;
        self.unavailable_calls -= u32::from(is_refused);
        (delay, is_refused)
    }
}

/// The faults that the supervisor does not keep.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) struct SavedFaults {
    bmc: BmcFaults,
    /// For each NIC, from 0 to 1.
    frame_loss: Vec<f64>,
}

impl SavedFaults {
    /// Whether they could have been set.
    pub fn is_sound(&self) -> bool {
        self.bmc.delay.milliseconds <= MAX_DELAY_MILLISECONDS
            && self.frame_loss.iter().all(|share| (0.0..=1.0).contains(share))
    }
}

pub(crate) struct FaultInjector {
    supervisor: Handle,
    events: Arc<EventStream>,
    /// One for each NIC.
    cables: Vec<Cable>,
    disks: usize,
    bmc: Mutex<BmcFaults>,
    /// Those that clearing the faults leaves.
    quirks_of_lab: BTreeSet<Quirk>,
    /// Cuts a delay short.
    stop: CancellationToken,
}

impl FaultInjector {
    pub(in crate::machine) fn new(
        supervisor: Handle,
        events: Arc<EventStream>,
        cables: Vec<Cable>,
        disks: usize,
        quirks_of_lab: BTreeSet<Quirk>,
        stop: CancellationToken,
    ) -> Self {
        let bmc = Mutex::new(BmcFaults { quirks: quirks_of_lab.clone(), ..BmcFaults::default() });
        Self { supervisor, events, cables, disks, bmc, quirks_of_lab, stop }
    }

    pub(in crate::machine) fn save(&self) -> SavedFaults {
        let frame_loss = self.cables.iter().map(|cable| cable.loss.get()).collect();
        SavedFaults { bmc: self.bmc.lock().clone(), frame_loss }
    }

    pub(in crate::machine) fn restore(&self, saved: &SavedFaults) {
        self.bmc.lock().clone_from(&saved.bmc);
        self.cables.iter().zip(&saved.frame_loss).for_each(|(cable, share)| cable.loss.set(*share));
    }

    pub fn has(&self, quirk: Quirk) -> bool {
        self.bmc.lock().quirks.contains(&quirk)
    }

    pub fn health(&self) -> Health {
        Health::new(self.current(), self.supervisor.status())
    }

    pub fn current(&self) -> Faults {
        let parts = self.supervisor.status().devices.faults;
        let bmc = self.bmc.lock().clone();
        let nics = self.cables.iter().zip(parts.cable_pulled).map(|(cable, is_pulled)| {
            // To a millionth of a percent, so that it reads back as it was written.
            NicFaults::new(is_pulled, (cable.loss.get() * 1e8).round() / 1e6)
        });
        let disks = parts.disk_failed.into_iter().take(self.disks).map(DiskFaults::new);
        let mut faults = Faults::of_parts(nics.collect(), disks.collect());
        faults.bmc_delay_milliseconds = bmc.delay.milliseconds;
        faults.bmc_delayed_calls = bmc.delay.calls;
        faults.bmc_unavailable_calls = bmc.unavailable_calls;
        faults.fans_failed = bmc.fans_failed;
        faults.supplies_failed = bmc.supplies_failed;
        faults.overheated = bmc.overheated;
        faults.update_fails = bmc.update_fails;
        faults.quirks = bmc.quirks.into_iter().collect();
        faults
    }

    pub async fn set(&self, change: FaultChange) -> Result<(), MachineError> {
        let before = self.health();
        let cable_pulled = change.cable_pulled.map(|is_pulled| (change.nic, is_pulled));
        let disk_failed = change.disk_failed.map(|has_failed| (change.disk, has_failed));
        self.supervisor.change_faults(PartFaultChange::Set { cable_pulled, disk_failed }).await?;
        if let Some(percent) = change.frame_loss_percent {
            self.cables[change.nic].loss.set(percent / 100.0);
        }
        self.bmc.lock().change(&change);
        let faults = self.current();
        self.events.record(Event::FaultsSet(faults.clone()));
        self.record_changes_since(&before);
        if change.supply_failed == Some(true) && !faults.supplies_failed.contains(&false) {
            self.supervisor.reset(Reset::ForceOff).await?;
        }
        Ok(())
    }

    pub async fn clear(&self) -> Result<(), MachineError> {
        let before = self.health();
        self.supervisor.change_faults(PartFaultChange::Clear).await?;
        self.cables.iter().for_each(|cable| cable.loss.set(0.0));
        *self.bmc.lock() = BmcFaults { quirks: self.quirks_of_lab.clone(), ..BmcFaults::default() };
        self.events.record(Event::FaultsCleared);
        self.record_changes_since(&before);
        Ok(())
    }

    fn record_changes_since(&self, before: &Health) {
        let now = self.health();
        for part in now.parts().filter(|part| now.of(*part) != before.of(*part)) {
            self.events.record(Event::HealthChanged { part, health: now.of(part) });
        }
    }

    /// Delays or fails a call to the BMC, as has been ordered. A front end awaits it before each.
    pub async fn before_call(&self) -> Result<(), MachineError> {
        let (delay, is_refused) = self.bmc.lock().take_call();
        if !delay.is_zero() {
            self.stop.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
        if is_refused { Err(MachineError::InjectedFault) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_lasts_for_exactly_its_calls() {
        let three_calls = |calls| {
            let mut faults = BmcFaults {
                delay: Delay { milliseconds: 5, calls },
                unavailable_calls: 1,
                ..BmcFaults::default()
            };
            [(); 3].map(|()| faults.take_call()).map(|(delay, is_refused)| (delay.as_millis(), is_refused))
        };
        assert_eq!(three_calls(Some(2)), [(5, true), (5, false), (0, false)]);
        assert_eq!(three_calls(None), [(5, true), (5, false), (5, false)]);
    }
}
