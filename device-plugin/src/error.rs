//! What stops the plugin.

use std::{io, path::PathBuf};

/// Why the plugin cannot go on. A kubelet that is away is no such reason.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Its socket cannot be made.
    #[error("cannot listen at {0:?}: {1}; --plugin-dir must be the kubelet's folder for device plugins")]
    Listen(PathBuf, io::Error),
    /// It cannot see the node's devices.
    #[error("cannot read {0:?}: {1}; --device-dir must be the node's /dev")]
    Devices(PathBuf, io::Error),
}
