//! What can go wrong, in words for the person who has to mend it.

use std::{fmt::Display, net::SocketAddr, path::PathBuf, time::Duration};

use playpen_api::{Cause, text::one_line};

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its text is complete without its sources.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no usable kubeconfig, or its credentials or certificates do not work.
    #[error("{0}")]
    Config(String),
    /// The server gave no answer.
    #[error("cannot reach {server}: {cause}")]
    Unreachable {
        /// Its URL.
        server: String,
        /// What the system said.
        cause: String,
    },
    /// The server said no.
    #[error(transparent)]
    Refused(Refused),
    /// The server's answer cannot be used.
    #[error("cannot use the server's answer: {0}")]
    Answer(String),
    /// The claim is over, though nobody here released it.
    #[error("{0}")]
    Lost(String),
    /// The call was told to stop.
    #[error("it was cancelled")]
    Cancelled,
    /// The machine did not answer WireGuard's handshake.
    #[error(
        "no WireGuard handshake with {endpoint} in {waited:?}: {cause}. If the machine has another address from \
         here, give that with `--endpoint`"
    )]
    #[non_exhaustive]
    Handshake {
        /// Where the datagrams went.
        endpoint: SocketAddr,
        /// For how long.
        waited: Duration,
        /// The likely reason, by what came back.
        cause: String,
    },
    /// What the caller asked for cannot be met.
    #[error("{0}")]
    Option(String),
    /// What an administrator asked for cannot be done as things are.
    #[error("{0}")]
    Administration(String),
    /// The network namespace or a link in it cannot be made.
    #[error(transparent)]
    Network(#[from] playpen_netlink::Error),
    /// The tunnel did not start, or stopped.
    #[error(transparent)]
    Tunnel(#[from] playpen_tunnel::Error),
    /// The BMC said no.
    #[error("the BMC refused: {0}")]
    BmcRefused(Refused),
    /// The BMC gave no usable answer.
    #[error("{0}")]
    Bmc(String),
    /// A control plane's runner refused, or gave no usable answer.
    #[error("the control plane: {0}")]
    ControlPlane(String),
    /// It has only Kubernetes's own API.
    #[error(
        "the control plane takes no settings or snapshots and cannot dial out, as its runner is older than this program; an \
         administrator can rebuild its image"
    )]
    NoControlPlaneApi,
    /// A file cannot be read or written.
    #[error("cannot use {}: {cause}", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// Anything else that the system refused.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was tried.
        action: String,
        /// What the system said.
        cause: std::io::Error,
    },
}

/// An answer that is not a success.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message} (HTTP {code})")]
#[non_exhaustive]
pub struct Refused {
    /// The HTTP status.
    pub code: u16,
    /// The cause and the remedy.
    pub message: String,
    /// More for a program to go by, where the code is not enough.
    pub cause: Option<Cause>,
}

impl Error {
    /// The HTTP status, if the server refused.
    pub fn code(&self) -> Option<u16> {
        self.refused().map(|refused| refused.code)
    }

    /// The cause that the server gave, if any.
    pub fn refusal_cause(&self) -> Option<Cause> {
        self.refused()?.cause
    }

    fn refused(&self) -> Option<&Refused> {
        if let Self::Refused(refused) = self { Some(refused) } else { None }
    }

    pub(crate) fn file<E: Display>(path: impl Into<PathBuf>) -> impl FnOnce(E) -> Self {
        move |cause| Self::File { path: path.into(), cause: cause.to_string() }
    }

    pub(crate) fn system(action: impl Into<String>) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::System { action: action.into(), cause }
    }
}

/// Text from the other side, made safe to print: one line of bounded length.
pub(crate) fn printable(text: &str) -> String {
    one_line(text.trim(), 1000)
}
