//! What runs in a Playpen pod: one QEMU machine, its BMC and its tunnel.

use playpen_api::Architecture;

/// Why a runner could not start or go on. Its `Display` is the complete message.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Runs a runner until it is told to stop. Call it before starting any thread.
pub fn run() -> Result<(), Error> {
    Err(Error("this build has no runner".into()))
}

/// Checks that this host has what a machine of this architecture needs.
pub fn check_host(architecture: Architecture) -> Result<(), Error> {
    Err(Error(format!("this build has no {architecture} runner")))
}
