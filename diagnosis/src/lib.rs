//! Reads a machine's cable and console, and says where its boot stopped. It has no socket and no clock.
//!
//! ```text
//!  frames ──▶ CableWatcher ───┐                 ┌─▶ words, for the timeline
//!                             ├─▶ Observation ──┤
//!  output ──▶ ConsoleWatcher ─┘                 └─▶ Fact ──▶ Diagnoser ──▶ Finding
//!                                          the BMC ──▶┘
//! ```
//!
//! Start at [`Fact`], which is all that a diagnosis may rest on, and then read [`Diagnoser`]. The watchers read bytes that
//! a guest has chosen. So they keep a bounded amount, and all their text is one short line.

mod cable;
mod console;
mod diagnoser;
mod fact;
mod finding;
mod observation;

pub use cable::{CableWatcher, Direction};
pub use console::ConsoleWatcher;
pub use diagnoser::Diagnoser;
pub use fact::{Asker, Content, Device, Fact, File, Login, LoginOutcome, Plan, Processor};
pub use finding::Finding;
pub use observation::{Observation, Topic};
