//! Refusals, in Redfish's error format and under the ids of its Base message registry.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use playpen_api::Invalid;
use serde_json::{Value, json};

use crate::media::{Failure, Source};
use crate::vm::{self, NeedsUefi};

const REGISTRY: &str = "Base.1.16";

const RETRY_AFTER_SECONDS: &str = "2";

/// A property of a resource, or a parameter of an action.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Place {
    pub name: String,
    pub action: Option<&'static str>,
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.action {
            Some(action) => write!(f, "parameter {} of {action}", Invalid::quote(&self.name)),
            None => write!(f, "property {}", Invalid::quote(&self.name)),
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("The username, password or session token is missing, wrong or expired.")]
    Unauthenticated,
    #[error("Only {0} may do this.")]
    Forbidden(String),
    #[error("There is no resource at {}.", Invalid::quote(.0))]
    NotFound(String),
    #[error("This resource does not support that method; the Allow header lists those that it does.")]
    MethodNotAllowed,
    #[error("The query parameter {} is not supported.", Invalid::quote(.0))]
    Query(String),
    #[error("The header OData-Version must be 4.0.")]
    ODataVersion,
    #[error("The body is not a JSON object: {0}.")]
    MalformedJson(String),
    #[error("The body is larger than {} bytes.", super::MAX_BODY_BYTES)]
    TooLarge,
    #[error("The body changes nothing.")]
    EmptyPatch,
    #[error("The {0} is not supported.")]
    Unknown(Place),
    #[error("The {0} is read-only.")]
    ReadOnly(Place),
    #[error("The {0} is required.")]
    Missing(Place),
    #[error("The {place} must be {must}.")]
    WrongType { place: Place, value: String, must: &'static str },
    #[error("The {place} cannot be {}; use one of {allowed}.", Invalid::quote(value))]
    NotInList { place: Place, value: String, allowed: String },
    /// Without the value, which may hold a password.
    #[error("The {place} must be {must}.")]
    Invalid { place: Place, must: String },
    #[error("The settings conflict: {0}.")]
    NeedsUefi(NeedsUefi),
    /// The request is sound, but not in the state that the machine is in.
    #[error("{0}")]
    Conflict(&'static str),
    #[error("There are {0} already; delete one first.")]
    Full(String),
    #[error("The resource has changed since the ETag in If-Match was read; read it again.")]
    PreconditionFailed,
    #[error("This resource is a WebSocket: {0}.")]
    NotWebSocket(String),
    #[error("Cannot insert {url}: {failure}.")]
    Media { url: String, failure: Failure },
    /// Never a 4xx or a 501, which some provisioners remember as "unsupported" for good.
    #[error("The request cannot be served now: {0}.")]
    Unavailable(String),
}

/// A status, a message's id in the registry, and the arguments that the registry gives it.
type Class<'a> = (StatusCode, &'static str, Vec<&'a str>);

const BAD: StatusCode = StatusCode::BAD_REQUEST;
const PASSING: StatusCode = StatusCode::SERVICE_UNAVAILABLE;

impl Refusal {
    pub fn media(source: &Source, failure: Failure) -> Self {
        Self::Media { url: source.to_string(), failure }
    }

    fn classify(&self) -> Class<'_> {
        match self {
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, "NoValidSession", vec![]),
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, "InsufficientPrivilege", vec![]),
            Self::NotFound(path) => (StatusCode::NOT_FOUND, "ResourceMissingAtURI", vec![path]),
            Self::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "OperationNotAllowed", vec![]),
            Self::Query(_) => (StatusCode::NOT_IMPLEMENTED, "QueryNotSupported", vec![]),
            Self::ODataVersion => (StatusCode::PRECONDITION_FAILED, "HeaderInvalid", vec!["OData-Version"]),
            Self::MalformedJson(_) => (BAD, "MalformedJSON", vec![]),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "PayloadTooLarge", vec![]),
            Self::EmptyPatch => (BAD, "NoOperation", vec![]),
            Self::Unknown(Place { name, action: None }) => (BAD, "PropertyUnknown", vec![name]),
            Self::Unknown(Place { name, action: Some(action) }) => {
                (BAD, "ActionParameterUnknown", vec![action, name])
            }
            Self::ReadOnly(place) => (BAD, "PropertyNotWritable", vec![&place.name]),
            Self::Missing(Place { name, action: None }) => (BAD, "PropertyMissing", vec![name]),
            Self::Missing(Place { name, action: Some(action) }) => {
                (BAD, "ActionParameterMissing", vec![action, name])
            }
            Self::WrongType { place, value, .. } => {
                place.classify(Some(value), "PropertyValueTypeError", "ActionParameterValueTypeError")
            }
            Self::NotInList { place, value, .. } => {
                place.classify(Some(value), "PropertyValueNotInList", "ActionParameterValueNotInList")
            }
            Self::Invalid { place, .. } => {
                place.classify(None, "PropertyValueError", "ActionParameterValueError")
            }
            Self::NeedsUefi(conflict) => {
                (BAD, "PropertyValueConflict", vec![conflict.setting, "BootSourceOverrideMode"])
            }
            Self::Conflict(_) => (StatusCode::CONFLICT, "OperationFailed", vec![]),
            Self::Full(_) => (BAD, "CreateLimitReachedForResource", vec![]),
            Self::PreconditionFailed => (StatusCode::PRECONDITION_FAILED, "PreconditionFailed", vec![]),
            Self::NotWebSocket(_) => (BAD, "HeaderMissing", vec!["Upgrade"]),
            Self::Media { url, failure } => classify_media(url, failure),
            Self::Unavailable(_) => (PASSING, "ServiceTemporarilyUnavailable", vec![RETRY_AFTER_SECONDS]),
        }
    }

    /// As a Redfish `Message`.
    pub fn message(&self) -> Value {
        let (_, id, arguments) = self.classify();
        json!({
            "@odata.type": format!("#{}.Message", super::schemas::namespace("Message")),
            "MessageId": format!("{REGISTRY}.{id}"),
            "Message": self.to_string(),
            "MessageArgs": arguments,
        })
    }
}

impl Place {
    fn classify<'a>(
        &'a self,
        value: Option<&'a str>,
        of_property: &'static str,
        of_parameter: &'static str,
    ) -> Class<'a> {
        let arguments = [value, Some(&self.name), self.action].into_iter().flatten().collect();
        (BAD, if self.action.is_some() { of_parameter } else { of_property }, arguments)
    }
}

fn classify_media<'a>(url: &'a str, failure: &'a Failure) -> Class<'a> {
    match failure {
        Failure::Answer(status) => match status.as_u16() {
            404 | 410 => (BAD, "ResourceMissingAtURI", vec![url]),
            401 | 403 => (BAD, "ResourceAtUriUnauthorized", vec![url, status.as_str()]),
            408 | 429 | 500.. => (PASSING, "CouldNotEstablishConnection", vec![url]),
            _ => (BAD, "ResourceAtUriInUnknownFormat", vec![url]),
        },
        Failure::Unusable(_) | Failure::TooLarge(_) => {
            (BAD, "ActionParameterValueError", vec!["Image", "VirtualMedia.InsertMedia"])
        }
        Failure::Unreachable(_) | Failure::Cut { .. } => (PASSING, "CouldNotEstablishConnection", vec![url]),
        Failure::DiskFull => (PASSING, "InsufficientStorage", vec![]),
        Failure::Local(_) => (PASSING, "OperationFailed", vec![]),
        Failure::Cancelled => (StatusCode::CONFLICT, "OperationFailed", vec![]),
    }
}

impl From<vm::Error> for Refusal {
    fn from(error: vm::Error) -> Self {
        match error {
            vm::Error::NeedsUefi(conflict) => Self::NeedsUefi(conflict),
            vm::Error::NotRunning => Self::Conflict("The machine is not running; power it on first."),
            other => Self::Unavailable(other.to_string()),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let details = self.message();
        let error = json!({"code": details["MessageId"], "message": details["Message"], "@Message.ExtendedInfo": [details]});
        let mut response = (self.classify().0, Json(json!({"error": error}))).into_response();
        let advice = match self {
            Self::Unauthenticated => Some((header::WWW_AUTHENTICATE, r#"Basic realm="Playpen BMC""#)),
            Self::Unavailable(_) => Some((header::RETRY_AFTER, RETRY_AFTER_SECONDS)),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
