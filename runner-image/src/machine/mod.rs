//! The model of one server, free of QEMU and of any protocol.
//!
//! Start at [`server`], whose [`Machine`] is all that a front end such as Redfish holds. A front end keeps no copy of
//! anything here, so what is done through one shows in every other.
//!
//! ```text
//!  front end ──▶ server ──┬─▶ management (accounts, faults, health) ─┐
//!                         ├─▶ media (CD and USB) ────────────────────┤
//!                         └──────────────────────────────────────────┴─▶ handle ──▶ supervisor ──▶ hypervisor
//!                                                                                       │
//!                                                                                 state, setup, plan
//! ```
//!
//! One task, the [`supervisor`], owns the power and the boot settings. It feeds each request to the pure state machine
//! in [`state`], and has the [`Hypervisor`] carry out what that decides. [`hardware`] says what the machine is made of,
//! and every part tells [`events`] what has happened.

mod bios;
mod boot_order;
mod console;
mod error;
mod events;
mod handle;
pub(crate) mod hardware;
mod hypervisor;
mod management;
pub(crate) mod media;
mod plan;
mod role;
mod server;
mod setup;
mod state;
mod static_address;
mod supervisor;
#[cfg(test)]
mod tests;
mod trust;

pub(crate) use self::bios::{Addressing, Bios, BootMode, IpVersion, Switch};
pub(crate) use self::boot_order::{BootOption, BootOrder, Slot, Source};
pub(crate) use self::console::{Console, MAX_VIEWERS, Screen, Viewer};
pub(crate) use self::error::MachineError;
pub(crate) use self::events::{Entry, MAX_ENTRIES, Severity};
pub(crate) use self::hardware::{Board, Hardware, Unfit};
pub(crate) use self::hypervisor::{Crash, Exit, Hypervisor, PreparedFirmware};
pub(crate) use self::management::accounts::{self, AccountError, Principal, User};
pub(crate) use self::management::faults::{Delay, FaultChange};
pub(crate) use self::plan::{Attempt, BootPlan};
pub(crate) use self::role::Role;
pub(crate) use self::server::{Machine, MachineConfig, Tasks};
pub(crate) use self::setup::{
    BootEnabled, BootTarget, Indicator, KeyReset, SecureBoot, Setup, SetupError, UefiFeature,
};
pub(crate) use self::state::{Devices, Disc, FailedPart, Status};
pub(crate) use self::supervisor::Supervisor;
pub(crate) use self::trust::{Certificate, MAX_CERTIFICATES, TrustStore};
