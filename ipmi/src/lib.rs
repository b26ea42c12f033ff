//! A BMC's side of IPMI 2.0 over a LAN (RMCP+), without sockets or a clock.
//!
//! Start at [`Lan`]. It is given each datagram and the time. It logs users in, checks and decrypts what they send, and
//! carries serial over LAN. Every other command comes out of it as a [`Call`], once however often it was sent, for the
//! BMC to answer.
//!
//! ```text
//!  datagram ──▶ packet ──┬─▶ handshake ──▶ keys
//!                        └─▶ session ──┬─▶ serial
//!                                      └─▶ message ──┬─▶ channel, or the session's own commands
//!                                                    └─▶ Call
//! ```
//!
//! Section numbers are those of the IPMI specification, version 2.0, revision 1.1.

mod bmc;
pub mod channel;
mod handshake;
mod keys;
mod lan;
mod message;
mod packet;
mod serial;
mod session;
mod session_commands;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;

pub use crate::bmc::{Bmc, LoginStep, Privilege, Rights};
pub use crate::lan::{Call, Lan, Ticket};
pub use crate::message::{Answer, BMC, Code, Request, checksum, netfn};
pub use crate::session::{IDLE_TIMEOUT, MAX_SESSIONS};
