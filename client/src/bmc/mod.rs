//! The Redfish calls that most tests need. For the rest, run a real Redfish client in the namespace.
//!
//! Start at [`Bmc`].

mod faults;
mod media;
mod redfish;

pub use self::{
    faults::Fault,
    redfish::{Bmc, BootMode, BootSource, LogEntry, Reset},
};
