//! Why a request was not granted.

use playpen_api::{Cause, Invalid};

use crate::backend::{BackendError, BackendResult};

/// A decision that took calls to the backend. A fault may be worth another try, and a refusal is the answer.
pub(crate) type Decision<T = ()> = BackendResult<Result<T, Refusal>>;

/// A request's failure. The message names the cause and the remedy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Refusal {
    /// What kind of failure it is.
    pub kind: RefusalKind,
    /// The text for the caller.
    pub message: String,
    /// More for a program to go by, where the kind is not enough.
    pub cause: Option<Cause>,
}

impl Refusal {
    pub(crate) fn starting() -> Self {
        RefusalKind::ServiceUnavailable.because("the operator is starting; repeat the request")
    }

    pub(crate) fn with(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }
}

/// The kinds of [`Refusal`]. Each is an HTTP status, and is named as Kubernetes names that reason.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RefusalKind {
    /// The request is wrong, and repeating it will not help.
    BadRequest = 400,
    /// The caller is not authenticated.
    Unauthorized = 401,
    /// The caller may not do this.
    Forbidden = 403,
    /// There is no such path or claim.
    NotFound = 404,
    /// The path does not take this method.
    MethodNotAllowed = 405,
    /// The body came too slowly.
    Timeout = 408,
    /// The key was used with a different request.
    Conflict = 409,
    /// The claim expired, or its machine was lost.
    Gone = 410,
    /// The body is too large.
    RequestEntityTooLarge = 413,
    /// The queue is full. Try again.
    TooManyRequests = 429,
    /// No machine is ready, or something failed on the way. Try again.
    ServiceUnavailable = 503,
}

impl RefusalKind {
    pub(crate) fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { kind: self, message: message.into(), cause: None }
    }

    /// Whether the same request may succeed later.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::TooManyRequests | Self::ServiceUnavailable)
    }
}

impl From<Invalid> for Refusal {
    fn from(error: Invalid) -> Self {
        RefusalKind::BadRequest.because(error.to_string())
    }
}

impl From<BackendError> for Refusal {
    fn from(fault: BackendError) -> Self {
        RefusalKind::ServiceUnavailable.because(match fault {
            BackendError::Conflict => {
                "other requests keep changing the claim or its pod; repeat the request".into()
            }
            BackendError::Impossible(cause) => return RefusalKind::BadRequest.because(cause),
            BackendError::Failed(cause) => format!("{cause}; repeat the request"),
        })
    }
}
