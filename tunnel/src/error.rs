//! Why a tunnel would not start, or stopped.

use std::io;
use std::sync::Arc;

/// The result of starting a tunnel.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a tunnel would not start, or stopped. A bad packet or an unreachable peer is never an error.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The [`Config`](crate::Config) cannot work, alone or with the socket and devices given.
    #[error("cannot start the tunnel: {0}")]
    Config(String),

    /// An interface was deleted from under the tunnel.
    #[error("the tunnel's interface {0} was deleted: leave it in place while the tunnel is in use")]
    InterfaceDeleted(String),

    /// A system call failed.
    #[error("the tunnel cannot {operation}: {cause}")]
    Io {
        /// What was being done, and to what.
        operation: String,
        /// What the kernel said.
        cause: Arc<io::Error>,
    },

    /// The tunnel's thread panicked.
    #[error("the tunnel's thread crashed: this is a bug, please report it with the message printed above")]
    Crashed,
}

impl Error {
    pub(crate) fn io(operation: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        Self::Io { operation: operation.into(), cause: Arc::new(cause.into()) }
    }
}
