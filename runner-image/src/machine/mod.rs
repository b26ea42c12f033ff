//! The model of one server, free of QEMU and of any protocol.
//!
//! Start at [`server`], whose [`Machine`] is all that a front end such as Redfish holds. A front end keeps no copy of
//! anything here, so what is done through one shows in every other.
//!
//! ```text
//!  front end ──▶ server ──┬─▶ management (accounts, faults, sensors, updates) ─┐
//!                         ├─▶ media (CD and USB) ──────────────────────────────┤
//!                         └────────────────────────────────────────────────────┴─▶ handle ──▶ supervisor ──▶ hypervisor
//!                                                                                                 │
//!                                                                           state, setup, plan, storage, watchdog
//! ```
//!
//! One task, the [`supervisor`], owns the power and the boot settings. It feeds each request to the pure state machine
//! in [`supervisor::state`], and has the [`Hypervisor`] carry out what that decides. [`hardware`] says what the machine is made of,
//! and every part tells [`events`] what has happened. What the BMC fetches or sends goes [`outbound`].
//! [`snapshots`] save and restore all of it. The [`timeline`] has all that was seen of it, and [`evidence`] is what a front
//! end shows of that.

mod assembly;
mod boot;
mod console;
mod error;
mod events;
mod evidence;
pub(crate) mod hardware;
mod hypervisor;
mod management;
pub(crate) mod media;
pub(crate) mod outbound;
mod part;
mod peripherals;
mod ports;
mod server;
mod snapshots;
mod status;
mod storage;
mod supervisor;
#[cfg(test)]
mod tests;
mod timeline;

pub(crate) use self::assembly::{MachineConfig, Workers};
pub(crate) use self::boot::bios::{Addressing, Bios, BootMode, IpVersion, Switch};
pub(crate) use self::boot::boot_order::{BootOption, BootOrder, Slot, Source};
pub(crate) use self::boot::plan::{Attempt, BootPlan};
pub(crate) use self::boot::setup::{
    BootEnabled, BootTarget, Indicator, KeyReset, SecureBoot, Setup, SetupError, UefiFeature,
};
pub(crate) use self::console::{Console, MAX_VIEWERS, Screen, Viewer};
pub(crate) use self::error::MachineError;
pub(crate) use self::events::{Entry, Event, MAX_ENTRIES, Report, Severity, SnapshotEvent};
pub(crate) use self::hardware::{Board, Hardware, Unfit};
pub(crate) use self::hypervisor::{Crash, Exit, Hypervisor, Pause, PreparedFirmware, Startup};
pub(crate) use self::management::accounts::{self, AccountError, Principal, User};
pub(crate) use self::management::clock::Clock;
pub(crate) use self::management::faults::{Delay, FaultChange};
pub(crate) use self::management::quirks::FEW_SESSIONS;
pub(crate) use self::management::role::Role;
pub(crate) use self::management::sensors::{self, Sensor};
pub(crate) use self::management::tasks::{ApplyTime, Task, TaskError};
pub(crate) use self::management::trust::{Certificate, MAX_CERTIFICATES, TrustStore};
pub(crate) use self::management::updates::{Image, MAX_IMAGE, UpdateOptions};
pub(crate) use self::management::version::{Component, Version};
pub(crate) use self::management::watchdog::{TimeoutAction, WatchdogSettings};
pub(crate) use self::part::{Part, Spot};
pub(crate) use self::ports::{InBandCall, Ports};
pub(crate) use self::server::Machine;
pub(crate) use self::snapshots::shelf::ShelfConfig;
pub(crate) use self::snapshots::transaction::Transaction;
pub(crate) use self::status::{Devices, Disc, FailedPart, Power, Status};
pub(crate) use self::storage::bay::Bay;
pub(crate) use self::storage::raid::{Design, Level, Operation, RaidError, Volume};
pub(crate) use self::storage::{StorageChange, StorageOutcome};
pub(crate) use self::supervisor::Supervisor;
pub(crate) use self::supervisor::state::Reset;
