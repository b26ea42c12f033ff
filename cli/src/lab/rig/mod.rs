//! A lab that outlives the command. Start at [`up`].
//!
//! `up` writes down what was asked for, and starts a holder. Any later command enters the holder's namespace, or starts a new
//! holder from that record. With `--local` the server is a second process, so that the machines outlast a holder.

pub mod down;
mod entry;
pub mod exec;
pub mod hold;
mod listing;
mod record;
pub mod up;

pub use self::{
    entry::{Outside, is_inside},
    listing::Listing,
};
