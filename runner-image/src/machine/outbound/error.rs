//! Why the BMC got nothing from a server.

use std::io;

use http::StatusCode;
use playpen_api::ByteSize;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DownloadError {
    /// Asking again would not help.
    #[error("{0}")]
    Unusable(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("the server answered {0}")]
    Answer(StatusCode),
    #[error("the download was cut after {received} bytes: {cause}")]
    Cut { received: u64, cause: String },
    #[error("it is larger than the limit of {0}, which --runner-media-limit sets")]
    TooLarge(ByteSize),
    #[error("the runner's disk is full")]
    DiskFull,
    #[error("{0}")]
    Local(String),
    #[error("it was ejected or replaced before it had arrived")]
    Cancelled,
}

impl DownloadError {
    /// Whether the same request may fare better later.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::Cut { .. } => true,
            Self::Answer(status) => {
                status.is_server_error()
                    || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(status)
            }
            _ => false,
        }
    }
}

impl From<io::Error> for DownloadError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Local(format!("the runner cannot store it: {error}")),
        }
    }
}
