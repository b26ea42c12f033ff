//! The harness of Playpen's end-to-end suites, and the tests that both backends must pass.
//!
//! Everything here drives the built `playpen` program, as a user does. Start at [`contract`], which
//! `tests/local` runs against a [`LocalServer`] and `tests/cluster` against a [`Cluster`].

#![allow(clippy::panic, clippy::unwrap_used, reason = "a harness fails its test by panicking")]

mod caller;
mod claimed;
mod cluster;
pub mod contract;
mod daemons;
mod local_server;
mod paths;
mod program;
mod wait;

pub use caller::{Answer, Caller, pool, request, request_in};
pub use claimed::{
    Claimed, GATEWAY, SYSTEM, Served, Terminal, example_lab, guest_media, guest_node, guest_with_ipmi,
    listen, refusal,
};
pub use cluster::Cluster;
pub use local_server::LocalServer;
pub use paths::{built, python_tool, repository};
pub use program::{Exit, Footprint, Program, Shell};
pub(crate) use wait::DEADLINE;
pub use wait::{eventually, when};
