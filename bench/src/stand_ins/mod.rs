//! What takes the place of a fleet: [`nodes`] that exist only in the API, a [`kubelet`] that runs nothing,
//! and [`runners`] without machines.

pub mod kubelet;
pub mod nodes;
pub mod runners;
