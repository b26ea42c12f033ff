//! What runs in a Playpen pod: one QEMU machine, its BMC, and the tunnel that leads to both. Or else a Kubernetes
//! control plane.
//!
//! A runner starts, proves that its machine can be powered on, and waits. The operator gives it to one claim
//! through the control API, and it serves that claim until it is ended. It holds no Kubernetes credentials,
//! and makes its own keys and password. `playpen serve` runs the same code as a child process.
//!
//! ```text
//!  operator ── mTLS ──▶ control API      ┌─ wg0 ──── BMC ───────────────────┐ QMP, serial
//!  kubelet ──────────▶ probes            │                                  ▼
//!  holder ─── UDP ───▶ tunnel ───────────┴─ cable+0 ── br+0 ── tap+0 ───── QEMU ── swtpm
//! ```
//!
//! To use it, call [`run`]. To read it, start at `runner.rs`, which is a runner's life from start to end:
//!
//! - `launch.rs` reads the environment, and starts and ends a pod or a child process.
//! - `control.rs` is the operator's API, `order.rs` what a bind asks for, and `network.rs` the links and the tunnel.
//! - `machine/` is the model of the server. `redfish/` and `ipmi/` are front ends to it, and `qemu/` makes it real.
//!   The model imports none of them.
//! - `store/` keeps its disks, its files and their snapshots.
//! - `host/` finds QEMU and its firmware, and `process.rs` confines a child.
//! - `trial.rs` starts a machine once for `playpen doctor`, and `memory.rs` says who goes when memory runs out.
//! - `control_plane/` is the other kind of runner, and `services.rs` what the two share.

mod control;
mod control_plane;
mod error;
mod host;
mod ipmi;
mod launch;
mod machine;
mod memory;
mod network;
mod order;
mod process;
mod qemu;
mod redfish;
mod runner;
mod services;
mod store;
mod trial;

use playpen_api::{Architecture, KubernetesVersion};

use crate::launch::Launch;
pub use crate::{
    error::Error,
    host::Survey,
    trial::{Speed, try_machine},
};

/// Runs a runner, as its environment describes it (see [`playpen_protocol`]), and blocks until it ends.
///
/// SIGTERM and SIGINT end it, and so does the end of stdin if it is a child process. Its own children are
/// gone when this returns. Call it on the main thread, before starting any other.
///
/// # Errors
///
/// If it cannot start, or if its tunnel or one of its servers stops.
pub fn run() -> Result<(), Error> {
    let launch = Launch::from_environment().map_err(Error)?;
    let is_control_plane = std::env::var_os(playpen_protocol::control_plane::SPEC_VARIABLE).is_some();
    let outcome = if is_control_plane { control_plane::run(&launch) } else { runner::run(&launch) };
    launch.finish(outcome).map_err(Error)
}

/// Checks that this host has what a machine of this architecture needs: QEMU, UEFI firmware, swtpm and
/// `/dev/net/tun`. It starts nothing.
///
/// Firmware is found by QEMU's firmware descriptors, or else only in the folder that `PLAYPEN_FIRMWARE_DIR` names.
///
/// # Errors
///
/// Everything that is missing, each with its package or its fix.
pub fn check_host(architecture: Architecture) -> Result<(), Error> {
    host::Host::find(architecture).map(drop).map_err(|error| Error(error.into()))
}

/// The version of Kubernetes that this host would run for a request of `wanted`, such as `1.34`, or for any.
///
/// Each folder on `PATH` may hold the kube-apiserver, kube-controller-manager and kube-scheduler of one version.
///
/// # Errors
///
/// If none has a version that suits, or etcd is missing.
pub fn find_control_plane(wanted: Option<&str>) -> Result<KubernetesVersion, Error> {
    control_plane::Programs::find(wanted).map(|programs| programs.version).map_err(Error)
}
