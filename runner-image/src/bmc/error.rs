//! Refusals, in Redfish's error format and the words of its Base message registry.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use playpen_api::Invalid;
use serde_json::json;

use crate::vm;

const REGISTRY: &str = "Base.1.16";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("The username, password or session token is missing, wrong or expired.")]
    Unauthenticated,
    #[error("There is no resource at {}.", Invalid::quote(.0))]
    NotFound(String),
    #[error("This resource does not support that method; the Allow header lists those that it does.")]
    MethodNotAllowed,
    #[error("The body is not a JSON object: {0}.")]
    MalformedJson(String),
    #[error("The body is larger than {} bytes.", super::MAX_BODY_BYTES)]
    TooLarge,
    #[error("The body changes nothing.")]
    EmptyPatch,
    #[error("The property {} is not supported.", Invalid::quote(.0))]
    UnknownProperty(String),
    #[error("The property {0} is read-only.")]
    ReadOnlyProperty(String),
    #[error("The property {0} is required, as a string.")]
    MissingProperty(&'static str),
    #[error("The property {name} must be an object.")]
    NotAnObject { name: &'static str, value: String },
    #[error("The property {name} cannot be {}; use one of {allowed}.", Invalid::quote(value))]
    PropertyValue { name: String, value: String, allowed: String },
    #[error("The action {action} has no parameter {}.", Invalid::quote(name))]
    UnknownParameter { action: &'static str, name: String },
    #[error("The action {action} requires the parameter {name}.")]
    MissingParameter { action: &'static str, name: &'static str },
    #[error("The parameter {name} of {action} cannot be {}; use one of {allowed}.", Invalid::quote(value))]
    ParameterValue { action: &'static str, name: &'static str, value: String, allowed: String },
    #[error("The resource has changed since the ETag in If-Match was read; read it again.")]
    PreconditionFailed,
    #[error("This resource is a WebSocket: {0}.")]
    NotWebSocket(String),
    /// Never a 4xx or a 501, which some provisioners remember as "unsupported" for good.
    #[error("The request cannot be served now: {0}.")]
    Unavailable(String),
}

const RETRY_AFTER_SECONDS: &str = "2";

impl Refusal {
    /// The status, the message's id in the registry, and the arguments that the registry gives it.
    fn classify(&self) -> (StatusCode, &'static str, Vec<&str>) {
        const BAD: StatusCode = StatusCode::BAD_REQUEST;
        match self {
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, "NoValidSession", vec![]),
            Self::NotFound(path) => (StatusCode::NOT_FOUND, "ResourceMissingAtURI", vec![path]),
            Self::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "OperationNotAllowed", vec![]),
            Self::MalformedJson(_) => (BAD, "MalformedJSON", vec![]),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "PayloadTooLarge", vec![]),
            Self::EmptyPatch => (BAD, "NoOperation", vec![]),
            Self::UnknownProperty(name) => (BAD, "PropertyUnknown", vec![name]),
            Self::ReadOnlyProperty(name) => (BAD, "PropertyNotWritable", vec![name]),
            Self::MissingProperty(name) => (BAD, "PropertyMissing", vec![name]),
            Self::NotAnObject { name, value } => (BAD, "PropertyValueTypeError", vec![value, name]),
            Self::PropertyValue { name, value, .. } => (BAD, "PropertyValueNotInList", vec![value, name]),
            Self::UnknownParameter { action, name } => (BAD, "ActionParameterUnknown", vec![action, name]),
            Self::MissingParameter { action, name } => (BAD, "ActionParameterMissing", vec![action, name]),
            Self::ParameterValue { action, name, value, .. } => {
                (BAD, "ActionParameterValueNotInList", vec![value, name, action])
            }
            Self::PreconditionFailed => (StatusCode::PRECONDITION_FAILED, "PreconditionFailed", vec![]),
            Self::NotWebSocket(_) => (BAD, "HeaderMissing", vec!["Upgrade"]),
            Self::Unavailable(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, "ServiceTemporarilyUnavailable", vec![RETRY_AFTER_SECONDS])
            }
        }
    }
}

impl From<vm::Error> for Refusal {
    fn from(error: vm::Error) -> Self {
        match error {
            vm::Error::Changed => Self::PreconditionFailed,
            other => Self::Unavailable(other.to_string()),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, id, arguments) = self.classify();
        let (id, message) = (format!("{REGISTRY}.{id}"), self.to_string());
        let details = json!({
            "@odata.type": "#Message.v1_1_2.Message",
            "MessageId": id,
            "Message": message,
            "MessageArgs": arguments,
        });
        let body = json!({"error": {"code": id, "message": message, "@Message.ExtendedInfo": [details]}});
        let mut response = (status, Json(body)).into_response();
        let advice = match self {
            Self::Unauthenticated => Some((header::WWW_AUTHENTICATE, r#"Basic realm="Playpen BMC""#)),
            Self::Unavailable(_) => Some((header::RETRY_AFTER, RETRY_AFTER_SECONDS)),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
