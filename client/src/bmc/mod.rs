//! The Redfish calls that most tests need. For the rest, run a real Redfish client in the namespace.
//!
//! Start at [`Bmc`].

mod boot_options;
mod faults;
mod media;
mod redfish;
mod transfer;

pub use self::{
    faults::{Fault, PartFault},
    media::Drive,
    redfish::{Bmc, BootMode, BootSource, LogEntry, Reset},
};
pub(crate) use self::{
    redfish::{CALL_TIMEOUT, Socket, failed, silent},
    transfer::in_background,
};
