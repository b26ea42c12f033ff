//! What every command needs of its process. Start at [`output`].

pub mod logging;
pub mod output;
pub mod runtime;
pub mod signals;
mod traces;
