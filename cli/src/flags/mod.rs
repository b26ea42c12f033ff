//! The flags that several kinds of command share. Start at [`values`], which reads their values.

mod log;
mod server;
pub mod values;

pub use self::{log::LogFlags, server::ServerFlags};
