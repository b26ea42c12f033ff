//! What the fuzz targets check. Each public module is one target, and `reference` is their second opinion.
//!
//! The tunnel's packet core is private to its crate, so its source files are compiled in here as they are.

#![allow(dead_code, reason = "the targets use only part of the tunnel")]

pub mod boot;
pub mod coalesce;
pub mod fragments;
pub mod headers;
pub mod link;
mod reference;
pub mod segment;

#[path = "../../tunnel/src/cable.rs"]
mod cable;
#[path = "../../tunnel/src/capture.rs"]
mod capture;
#[path = "../../tunnel/src/config.rs"]
mod config;
#[path = "../../tunnel/src/engine/mod.rs"]
mod engine;
#[path = "../../tunnel/src/error.rs"]
mod error;
#[path = "../../tunnel/src/loss.rs"]
mod loss;
#[path = "../../tunnel/src/mtu.rs"]
mod mtu;
#[path = "../../tunnel/src/outbox.rs"]
mod outbox;
#[path = "../../tunnel/src/packet/mod.rs"]
mod packet;
#[path = "../../tunnel/src/packet/samples.rs"]
mod samples;
#[path = "../../tunnel/src/session/mod.rs"]
mod session;

use capture::Capture;
use config::Config;
use error::{Error, Result};
