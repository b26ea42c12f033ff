//! Snapshots, and the contents of disks.
//!
//! Start at [`transaction`], which saves or restores one. What it has is in [`contents`], and the [`shelf`] keeps them
//! all. [`transfer`] sends them, and disks, to the holder and back, in the [`format`](mod@format) of a stream.

pub(super) mod contents;
mod format;
pub(super) mod shelf;
mod signature;
pub(super) mod transaction;
mod transfer;
