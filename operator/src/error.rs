//! Why an operator cannot start or go on.

use std::{io, net::SocketAddr, path::PathBuf};

/// Why an operator cannot start or go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong.
    #[error(transparent)]
    Config(#[from] playpen_api::Invalid),
    /// A port cannot be had.
    #[error("cannot listen on {address}: {cause}; choose another with {flag}")]
    Listen {
        /// The address that was asked for.
        address: SocketAddr,
        /// The setting that holds it.
        flag: &'static str,
        /// What the system said.
        cause: io::Error,
    },
    /// A file that a setting names, or something in the state folder, cannot be used.
    #[error("cannot use {}: {cause}", path.display())]
    State {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The cluster lacks something, or refused.
    #[error("{0}")]
    Cluster(String),
    /// A certificate cannot be made.
    #[error(transparent)]
    Tls(#[from] playpen_https::Error),
}
