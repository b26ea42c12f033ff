//! The Redfish calls that most tests need. For the rest, run a real Redfish client in the namespace.
//!
//! Start at [`Bmc`].

mod boot_options;
mod faults;
mod media;
mod redfish;
mod transfer;
mod transport;

pub(crate) use self::transport::{CALL_TIMEOUT, Socket, failed, silent};
pub use self::{
    faults::{Fault, PartFault},
    media::Drive,
    redfish::{Bmc, BootMode, BootSource, LogEntry, Reset},
};
