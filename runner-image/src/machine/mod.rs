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
//! in [`state`], and has the [`Hypervisor`] carry out what that decides. [`hardware`] says what the machine is made of,
//! and every part tells [`events`] what has happened. What the BMC fetches or sends goes [`outbound`].
//! [`snapshots`] save and restore all of it. The [`timeline`] has all that was seen of it, and [`evidence`] is what a front
//! end shows of that.

mod bay;
mod bios;
mod boot_order;
mod clock;
mod console;
mod error;
mod events;
mod evidence;
mod handle;
pub(crate) mod hardware;
mod hypervisor;
mod management;
pub(crate) mod media;
pub(crate) mod outbound;
mod part;
mod peripherals;
mod plan;
mod ports;
mod raid;
mod request;
mod role;
mod server;
mod setup;
mod snapshots;
mod state;
mod static_address;
mod status;
mod storage;
mod supervisor;
mod tasks;
#[cfg(test)]
mod tests;
mod timeline;
mod trust;
mod version;
mod watchdog;

pub(crate) use self::bay::Bay;
pub(crate) use self::bios::{Addressing, Bios, BootMode, IpVersion, Switch};
pub(crate) use self::boot_order::{BootOption, BootOrder, Slot, Source};
pub(crate) use self::clock::Clock;
pub(crate) use self::console::{Console, MAX_VIEWERS, Screen, Viewer};
pub(crate) use self::error::MachineError;
pub(crate) use self::events::{Entry, Event, MAX_ENTRIES, Report, Severity, SnapshotEvent};
pub(crate) use self::hardware::{Board, Hardware, Unfit};
pub(crate) use self::hypervisor::{Crash, Exit, Hypervisor, Pause, PreparedFirmware, Startup};
pub(crate) use self::management::accounts::{self, AccountError, Principal, User};
pub(crate) use self::management::faults::{Delay, FaultChange};
pub(crate) use self::management::quirks::FEW_SESSIONS;
pub(crate) use self::management::sensors::{self, Sensor};
pub(crate) use self::management::updates::{Image, MAX_IMAGE, UpdateOptions};
pub(crate) use self::part::{Part, Spot};
pub(crate) use self::plan::{Attempt, BootPlan};
pub(crate) use self::ports::{InBandCall, Ports};
pub(crate) use self::raid::{Design, Level, Operation, RaidError, Volume};
pub(crate) use self::role::Role;
pub(crate) use self::server::{Machine, MachineConfig, Workers};
pub(crate) use self::setup::{
    BootEnabled, BootTarget, Indicator, KeyReset, SecureBoot, Setup, SetupError, UefiFeature,
};
pub(crate) use self::snapshots::shelf::ShelfConfig;
pub(crate) use self::snapshots::transaction::Transaction;
pub(crate) use self::state::Reset;
pub(crate) use self::status::{Devices, Disc, FailedPart, Power, Status};
pub(crate) use self::storage::{StorageChange, StorageOutcome};
pub(crate) use self::supervisor::Supervisor;
pub(crate) use self::tasks::{ApplyTime, Task, TaskError};
pub(crate) use self::trust::{Certificate, MAX_CERTIFICATES, TrustStore};
pub(crate) use self::version::{Component, Version};
pub(crate) use self::watchdog::{TimeoutAction, WatchdogSettings};
