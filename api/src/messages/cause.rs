//! What a program needs to know about a refusal, beyond its code.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::StatusCause;

/// Tells refusals with one code apart. It travels in the `details.causes` of a `Status`.
///
/// An API server answers 404 and 503 of its own accord while the operator is away, and never with these.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The pool is empty, and the request is not in its queue.
    NoMachineReady,
    /// The request is in the queue.
    Queued {
        /// Its place, counting from 1.
        position: usize,
    },
    /// The key holds no machine.
    NoSuchClaim,
    /// The lifetime that was asked for is too long.
    TtlOverLimit {
        /// The longest that the server allows, in seconds.
        limit: u32,
    },
    /// The caller, or one of its groups, would hold too many machines.
    OverQuota {
        /// The most that it may hold.
        limit: usize,
    },
    /// The pool is for other callers.
    PoolNotAllowed,
    /// The server was not started with what the request needs.
    NotConfigured,
}

impl Cause {
    /// The cause as Kubernetes carries it: a reason, and its number as the message.
    pub fn to_status(self) -> StatusCause {
        let (reason, message) = match self {
            Self::NoMachineReady => ("NoMachineReady", None),
            Self::Queued { position } => ("Queued", Some(position.to_string())),
            Self::NoSuchClaim => ("NoSuchClaim", None),
            Self::TtlOverLimit { limit } => ("TTLOverLimit", Some(limit.to_string())),
            Self::OverQuota { limit } => ("OverQuota", Some(limit.to_string())),
            Self::PoolNotAllowed => ("PoolNotAllowed", None),
            Self::NotConfigured => ("NotConfigured", None),
        };
        StatusCause { reason: Some(reason.into()), message, field: None }
    }

    /// `None` for a cause that is not one of these.
    pub fn from_status(cause: &StatusCause) -> Option<Self> {
        let message = cause.message.as_deref().unwrap_or_default();
        match cause.reason.as_deref()? {
            "NoMachineReady" => Some(Self::NoMachineReady),
            "Queued" => Some(Self::Queued { position: message.parse().ok()? }),
            "NoSuchClaim" => Some(Self::NoSuchClaim),
            "TTLOverLimit" => Some(Self::TtlOverLimit { limit: message.parse().ok()? }),
            "OverQuota" => Some(Self::OverQuota { limit: message.parse().ok()? }),
            "PoolNotAllowed" => Some(Self::PoolNotAllowed),
            "NotConfigured" => Some(Self::NotConfigured),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cause_survives_a_status() {
        let numbered =
            [Cause::Queued { position: 3 }, Cause::TtlOverLimit { limit: 60 }, Cause::OverQuota { limit: 3 }];
        for cause in numbered.into_iter().chain([
            Cause::NoMachineReady,
            Cause::NoSuchClaim,
            Cause::PoolNotAllowed,
            Cause::NotConfigured,
        ]) {
            assert_eq!(Cause::from_status(&cause.to_status()), Some(cause));
        }
    }
}
