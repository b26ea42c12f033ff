//! What a request that has failed means, in words for its caller.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use playpen_api::Cause;
use playpen_https::causes;
use tokio::time::error::Elapsed;

use super::Client;
use crate::{Error, Refused, error::printable, kubeconfig};

impl Client {
    /// The server took a request and did not answer, so its address is right. An API server does that
    /// for most of a minute when it passes requests to a replica whose node has just been cut off.
    pub(super) fn silent(&self, limit: Duration) -> Error {
        self.reached.store(true, Relaxed);
        self.unreachable(format!("no answer in {limit:?}"))
    }

    pub(super) fn failed(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        if causes(error).any(is_connect_timeout) {
            return self.unreachable("the connection timed out".into());
        }
        if let Some(login) = causes(error).find_map(|error| error.downcast_ref::<kubeconfig::LoginError>()) {
            return match login {
                kubeconfig::LoginError::Outage(cause) => self.unreachable(cause.clone()),
                kubeconfig::LoginError::Refused(cause) => Error::Config(cause.clone()),
            };
        }
        let cause = causes(error).last().map(ToString::to_string).unwrap_or_default();
        if causes(error).any(|error| matches!(error.downcast_ref(), Some(kube::Error::Auth(_))))
            || causes(error).any(is_tls_verdict)
        {
            return Error::Config(format!("cannot talk to {}: {cause}; check the kubeconfig", self.server));
        }
        self.unreachable(cause)
    }

    fn unreachable(&self, cause: String) -> Error {
        Error::Unreachable { server: self.server.clone(), cause }
    }
}

fn is_connect_timeout(error: &(dyn std::error::Error + 'static)) -> bool {
    let inner = error.downcast_ref().and_then(std::io::Error::get_ref);
    inner.is_some_and(|inner| inner.is::<Elapsed>())
}

/// rustls reports a bad certificate as invalid data, which may be wrapped in further I/O errors.
fn is_tls_verdict(error: &(dyn std::error::Error + 'static)) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| {
        error.kind() == std::io::ErrorKind::InvalidData
            || error.get_ref().is_some_and(|inner| is_tls_verdict(inner))
    })
}

pub(super) fn refusal(resource: &str, code: StatusCode, body: &[u8]) -> Error {
    let status: Status = serde_json::from_slice(body).unwrap_or_default();
    let causes = status.details.and_then(|details| details.causes).unwrap_or_default();
    let cause = causes.iter().find_map(Cause::from_status);
    let said = printable(&status.message.unwrap_or_else(|| String::from_utf8_lossy(body).into()));
    let message = match code {
        // Only `playpen serve` has this path.
        _ if resource.starts_with("tokens") => said,
        StatusCode::NOT_FOUND if cause.is_none() => format!("{said}; is Playpen installed on this cluster?"),
        StatusCode::FORBIDDEN if cause.is_none() && said.contains(" is forbidden") => {
            let role = if resource == "revocations" { "playpen-admin" } else { "playpen-user" };
            format!("{said}; an administrator can bind the ClusterRole {role} to you")
        }
        // The API server's own, in plain text, when it has nowhere to send the request.
        StatusCode::SERVICE_UNAVAILABLE if status.code.is_none() => {
            format!("Playpen's operator is not up: {said}")
        }
        _ => said,
    };
    Error::Refused(Refused { code: code.as_u16(), message, cause })
}
