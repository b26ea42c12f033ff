//! Faults on demand. [`Faults`] says what each does.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use playpen_api::oem::{DiskFaults, Faults, NicFaults};
use playpen_tunnel::Cable;
use tokio_util::sync::CancellationToken;

use crate::machine::error::MachineError;
use crate::machine::events::{Event, EventStream};
use crate::machine::handle::Handle;
use crate::machine::state::PartFaultChange;

/// The faults to set or mend. The rest stay.
#[derive(Debug, Default)]
pub(crate) struct FaultChange {
    /// The index of the NIC and of the disk that are meant. The machine must have them, if a fault of theirs is named.
    pub nic: usize,
    pub disk: usize,
    pub cable_pulled: Option<bool>,
    pub disk_failed: Option<bool>,
    pub frame_loss_percent: Option<f64>,
    pub bmc_delay: Option<Delay>,
    pub bmc_unavailable_calls: Option<u32>,
}

/// How long the BMC waits before it looks at a call.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Delay {
    pub milliseconds: u32,
    /// How many more calls get it. `None`: all.
    pub calls: Option<u32>,
}

/// The faults of the BMC itself.
#[derive(Debug, Clone, Copy, Default)]
struct BmcFaults {
    delay: Delay,
    unavailable_calls: u32,
}

impl BmcFaults {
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

pub(crate) struct FaultInjector {
    supervisor: Handle,
    events: Arc<EventStream>,
    /// One for each NIC.
    cables: Vec<Cable>,
    disks: usize,
    bmc: Mutex<BmcFaults>,
    /// Cuts a delay short.
    stop: CancellationToken,
}

impl FaultInjector {
    pub(in crate::machine) fn new(
        supervisor: Handle,
        events: Arc<EventStream>,
        cables: Vec<Cable>,
        disks: usize,
        stop: CancellationToken,
    ) -> Self {
        Self { supervisor, events, cables, disks, bmc: Mutex::default(), stop }
    }

    pub fn current(&self) -> Faults {
        let parts = self.supervisor.status().devices.faults;
        let bmc = *self.bmc.lock();
        let nics = self.cables.iter().zip(parts.cable_pulled).map(|(cable, is_pulled)| {
            // To a millionth of a percent, so that it reads back as it was written.
            NicFaults::new(is_pulled, (cable.loss.get() * 1e8).round() / 1e6)
        });
        let disks = parts.disk_failed.into_iter().take(self.disks).map(DiskFaults::new);
        let mut faults = Faults::of_parts(nics.collect(), disks.collect());
        faults.bmc_delay_milliseconds = bmc.delay.milliseconds;
        faults.bmc_delayed_calls = bmc.delay.calls;
        faults.bmc_unavailable_calls = bmc.unavailable_calls;
        faults
    }

    pub async fn set(&self, change: FaultChange) -> Result<(), MachineError> {
        let cable_pulled = change.cable_pulled.map(|is_pulled| (change.nic, is_pulled));
        let disk_failed = change.disk_failed.map(|has_failed| (change.disk, has_failed));
        self.supervisor.change_faults(PartFaultChange::Set { cable_pulled, disk_failed }).await?;
        if let Some(percent) = change.frame_loss_percent {
            self.cables[change.nic].loss.set(percent / 100.0);
        }
        if let Some(delay) = change.bmc_delay {
            self.bmc.lock().delay = delay;
        }
        if let Some(calls) = change.bmc_unavailable_calls {
            self.bmc.lock().unavailable_calls = calls;
        }
        self.events.record(Event::FaultsSet(self.current()));
        Ok(())
    }

    pub async fn clear(&self) -> Result<(), MachineError> {
        self.supervisor.change_faults(PartFaultChange::Clear).await?;
        self.cables.iter().for_each(|cable| cable.loss.set(0.0));
        *self.bmc.lock() = BmcFaults::default();
        self.events.record(Event::FaultsCleared);
        Ok(())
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
            let mut faults = BmcFaults { delay: Delay { milliseconds: 5, calls }, unavailable_calls: 1 };
            [(); 3].map(|()| faults.take_call()).map(|(delay, is_refused)| (delay.as_millis(), is_refused))
        };
        assert_eq!(three_calls(Some(2)), [(5, true), (5, false), (0, false)]);
        assert_eq!(three_calls(None), [(5, true), (5, false), (5, false)]);
    }
}
