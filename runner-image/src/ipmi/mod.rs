//! IPMI, as a front end to the [`Machine`](crate::machine::Machine). It only translates: all that it keeps of its own
//! is its sessions, how far its log has been cleared, and a few bytes that tools expect to read back.
//!
//! Start at [`commands`], which lists every command with the privilege that it needs. They come from the [`lan`], where
//! [`playpen_ipmi`] deals with sessions, or [`in_band`] from the guest. Each other module answers one family of them.
//! Section numbers are those of the IPMI specification, version 2.0, revision 1.1.

mod boot;
mod chassis;
mod commands;
mod dcmi;
mod device;
mod fru;
mod in_band;
mod lan;
mod network;
mod sdr;
mod sel;
mod sensors;
mod service;
mod users;
mod watchdog;

pub(crate) use self::in_band::serve_in_band;
pub(crate) use self::lan::serve_lan;
pub(crate) use self::service::{Address, Service};
