//! Errors, in Redfish's error format and under the ids of its Base message registry.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use playpen_api::Invalid;
use serde_json::{Value, json};

use super::schemas;
use crate::machine::UefiFeature;
use crate::machine::outbound::DownloadError;

/// Bounds a request's body.
pub(crate) const MAX_BODY_BYTES: usize = 64 << 10;

const REGISTRY: &str = "Base.1.16";

const RETRY_AFTER_SECONDS: &str = "2";

/// A property of a resource, or a parameter of an action.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Field {
    pub name: String,
    pub action: Option<&'static str>,
}

impl std::fmt::Display for Field {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.action {
            Some(action) => write!(f, "parameter {} of {action}", Invalid::quote(&self.name)),
            None => write!(f, "property {}", Invalid::quote(&self.name)),
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RedfishError {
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
    #[error("The query parameter {name} must be {must}.")]
    BadQuery { name: &'static str, value: String, must: String },
    #[error("A query is only for a GET of a resource.")]
    QueryElsewhere,
    #[error("The header OData-Version must be 4.0.")]
    ODataVersion,
    #[error("The body is not a JSON object: {0}.")]
    MalformedJson(String),
    #[error("The body is larger than {} bytes.", MAX_BODY_BYTES)]
    TooLarge,
    #[error("The body is not an update: {0}.")]
    NotAnUpdate(String),
    #[error("The body changes nothing.")]
    EmptyPatch,
    #[error("The {0} is not supported.")]
    Unknown(Field),
    #[error("The {0} is read-only.")]
    ReadOnly(Field),
    #[error("The {0} is required.")]
    Missing(Field),
    #[error("The {field} must be {must}.")]
    WrongType { field: Field, value: String, must: &'static str },
    #[error("The {field} cannot be {}; use one of {allowed}.", Invalid::quote(value))]
    NotInList { field: Field, value: String, allowed: String },
    /// Without the value, which may hold a password.
    #[error("The {field} must be {must}.")]
    Invalid { field: Field, must: String },
    #[error("The settings conflict: {}; change {} or the boot mode.", .0, property_of(*.0))]
    NeedsUefi(UefiFeature),
    /// The request is sound, but not in the state that the machine is in.
    #[error("{0}")]
    Conflict(&'static str),
    /// The same, in the model's words.
    #[error("That cannot be done: {0}.")]
    Refused(String),
    #[error("There are {0} already; delete one first.")]
    Full(String),
    #[error("The resource has changed since the ETag in If-Match was read; read it again.")]
    PreconditionFailed,
    #[error("A PATCH must have the header If-Match (the quirk etag-required).")]
    PreconditionRequired,
    #[error("There is no room for another session (the quirk few-sessions).")]
    TooManySessions,
    #[error("This resource is a stream; accept text/event-stream.")]
    NotAcceptable,
    #[error("The task has failed: {0}.")]
    TaskFailed(String),
    #[error("This resource is a WebSocket: {0}.")]
    NotWebSocket(String),
    #[error("Cannot insert {url}: {cause}.")]
    Media { url: String, cause: DownloadError },
    #[error("Cannot fetch {url}: {cause}.")]
    Firmware { url: String, cause: DownloadError },
    /// Never a 4xx or a 501, which some provisioners remember as "unsupported" for good.
    #[error("The request cannot be served now: {0}.")]
    Unavailable(String),
    /// The same, but with no reason to think that another try would fare better.
    #[error("The request has failed: {0}.")]
    Failed(String),
}

/// A status, a message's id in the registry, and the arguments that the registry gives it.
type Class<'a> = (StatusCode, &'static str, Vec<&'a str>);

const BAD: StatusCode = StatusCode::BAD_REQUEST;
const UNAVAILABLE: StatusCode = StatusCode::SERVICE_UNAVAILABLE;

impl RedfishError {
    fn classify(&self) -> Class<'_> {
        match self {
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, "NoValidSession", vec![]),
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, "InsufficientPrivilege", vec![]),
            Self::NotFound(path) => (StatusCode::NOT_FOUND, "ResourceMissingAtURI", vec![path]),
            Self::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "OperationNotAllowed", vec![]),
            Self::Query(_) => (StatusCode::NOT_IMPLEMENTED, "QueryNotSupported", vec![]),
            Self::BadQuery { name, value, .. } => (BAD, "QueryParameterValueFormatError", vec![value, name]),
            Self::QueryElsewhere => (BAD, "QueryNotSupportedOnOperation", vec![]),
            Self::NotAnUpdate(_) => (BAD, "MissingOrMalformedPart", vec![]),
            Self::PreconditionRequired => (StatusCode::PRECONDITION_REQUIRED, "PreconditionRequired", vec![]),
            Self::TooManySessions => (UNAVAILABLE, "SessionLimitExceeded", vec![]),
            Self::NotAcceptable => (StatusCode::NOT_ACCEPTABLE, "HeaderInvalid", vec!["Accept"]),
            Self::TaskFailed(_) => (StatusCode::INTERNAL_SERVER_ERROR, "OperationFailed", vec![]),
            Self::ODataVersion => (StatusCode::PRECONDITION_FAILED, "HeaderInvalid", vec!["OData-Version"]),
            Self::MalformedJson(_) => (BAD, "MalformedJSON", vec![]),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "PayloadTooLarge", vec![]),
            Self::EmptyPatch => (BAD, "NoOperation", vec![]),
            Self::Unknown(Field { name, action: None }) => (BAD, "PropertyUnknown", vec![name]),
            Self::Unknown(Field { name, action: Some(action) }) => {
                (BAD, "ActionParameterUnknown", vec![action, name])
            }
            Self::ReadOnly(field) => (BAD, "PropertyNotWritable", vec![&field.name]),
            Self::Missing(Field { name, action: None }) => (BAD, "PropertyMissing", vec![name]),
            Self::Missing(Field { name, action: Some(action) }) => {
                (BAD, "ActionParameterMissing", vec![action, name])
            }
            Self::WrongType { field, value, .. } => {
                field.classify(Some(value), "PropertyValueTypeError", "ActionParameterValueTypeError")
            }
            Self::NotInList { field, value, .. } => {
                field.classify(Some(value), "PropertyValueNotInList", "ActionParameterValueNotInList")
            }
            Self::Invalid { field, .. } => {
                field.classify(None, "PropertyValueError", "ActionParameterValueError")
            }
            Self::NeedsUefi(feature) => {
                (BAD, "PropertyValueConflict", vec![property_of(*feature), "BootSourceOverrideMode"])
            }
            Self::Conflict(_) | Self::Refused(_) => (StatusCode::CONFLICT, "OperationFailed", vec![]),
            Self::Full(_) => (BAD, "CreateLimitReachedForResource", vec![]),
            Self::PreconditionFailed => (StatusCode::PRECONDITION_FAILED, "PreconditionFailed", vec![]),
            Self::NotWebSocket(_) => (BAD, "HeaderMissing", vec!["Upgrade"]),
            Self::Media { url, cause } => {
                classify_download(url, cause, ["Image", "VirtualMedia.InsertMedia"])
            }
            Self::Firmware { url, cause } => {
                classify_download(url, cause, ["ImageURI", "UpdateService.SimpleUpdate"])
            }
            Self::Failed(_) => (UNAVAILABLE, "OperationFailed", vec![]),
            Self::Unavailable(_) => (UNAVAILABLE, "ServiceTemporarilyUnavailable", vec![RETRY_AFTER_SECONDS]),
        }
    }

    /// As a Redfish `Message`.
    pub fn message(&self) -> Value {
        let (_, id, arguments) = self.classify();
        let mut message = json!({
            "@odata.type": format!("#{}.Message", schemas::namespace("Message")),
            "MessageId": format!("{REGISTRY}.{id}"),
            "Message": self.to_string(),
            "MessageArgs": arguments,
        });
        // sushy learns from this what to add.
        if let Self::Missing(Field { name, .. }) = self {
            message["RelatedProperties"] = json!([format!("#/{name}")]);
        }
        message
    }
}

impl Field {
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

/// `parameter` is the one that had the URL, and its action.
fn classify_download<'a>(url: &'a str, cause: &'a DownloadError, parameter: [&'a str; 2]) -> Class<'a> {
    match cause {
        DownloadError::Answer(status) => match status.as_u16() {
            404 | 410 => (BAD, "ResourceMissingAtURI", vec![url]),
            401 | 403 => (BAD, "ResourceAtUriUnauthorized", vec![url, status.as_str()]),
            _ if cause.may_pass() => (UNAVAILABLE, "CouldNotEstablishConnection", vec![url]),
            _ => (BAD, "ResourceAtUriInUnknownFormat", vec![url]),
        },
        DownloadError::Unusable(_) | DownloadError::TooLarge(_) => {
            (BAD, "ActionParameterValueError", parameter.into())
        }
        DownloadError::Unreachable(_) | DownloadError::Cut { .. } => {
            (UNAVAILABLE, "CouldNotEstablishConnection", vec![url])
        }
        DownloadError::DiskFull => (UNAVAILABLE, "InsufficientStorage", vec![]),
        DownloadError::Local(_) => (UNAVAILABLE, "OperationFailed", vec![]),
        DownloadError::Cancelled => (StatusCode::CONFLICT, "OperationFailed", vec![]),
    }
}

/// The property that asks for a feature.
fn property_of(feature: UefiFeature) -> &'static str {
    match feature {
        UefiFeature::HttpBoot | UefiFeature::SetupMenu => "BootSourceOverrideTarget",
        UefiFeature::SecureBoot => "SecureBootEnable",
        UefiFeature::Ipv6Boot => "NetworkBootProtocol",
    }
}

impl IntoResponse for RedfishError {
    fn into_response(self) -> Response {
        let details = self.message();
        let error = json!({
            "code": details["MessageId"],
            "message": details["Message"],
            "@Message.ExtendedInfo": [details],
        });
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
