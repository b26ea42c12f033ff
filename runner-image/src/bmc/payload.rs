//! The JSON that goes in and out, and the conventions that all resources share.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode, header};
use serde::Serialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::error::Refusal;

/// A resource as it is now. Its ETag is a digest of it, so the two cannot disagree.
pub(super) struct Resource(Value);

impl Resource {
    /// `kind` is its schema, version and type. `properties` must be an object.
    pub fn new(path: &str, kind: &str, mut properties: Value) -> Self {
        properties["@odata.id"] = path.into();
        properties["@odata.type"] = kind.into();
        Self(properties)
    }

    pub fn collection(path: &str, member_kind: &str, name: &str, members: &[impl AsRef<str>]) -> Self {
        let members: Vec<_> = members.iter().map(|member| link(member.as_ref())).collect();
        let properties = json!({"Name": name, "Members@odata.count": members.len(), "Members": members});
        Self::new(path, &format!("#{member_kind}Collection.{member_kind}Collection"), properties)
    }

    pub fn has(&self, property: &str) -> bool {
        self.0.get(property).is_some()
    }

    /// Whether the request's `If-Match` names this version. It is an error if it names only others, and
    /// `false` if the request does not care.
    pub fn is_pinned_by(&self, headers: &HeaderMap) -> Result<bool, Refusal> {
        let lists = headers.get_all(header::IF_MATCH).iter().map(|list| list.to_str().unwrap_or_default());
        let tags: Vec<_> = lists.flat_map(|list| list.split(',')).map(str::trim).collect();
        if tags.iter().all(|tag| tag.is_empty()) || tags.contains(&"*") {
            return Ok(false);
        }
        // Clients weaken ETags and strip their quotes, to suit other BMCs.
        let version = self.version();
        let pinned = tags.iter().any(|tag| tag.trim_start_matches("W/").trim_matches('"') == version);
        pinned.then_some(true).ok_or(Refusal::PreconditionFailed)
    }

    fn version(&self) -> String {
        hex::encode(&Sha256::digest(self.0.to_string())[..8])
    }
}

impl IntoResponse for Resource {
    fn into_response(mut self) -> Response {
        let etag = format!("\"{}\"", self.version());
        self.0["@odata.etag"] = etag.as_str().into();
        ([(header::ETAG, etag)], Json(self.0)).into_response()
    }
}

pub(super) fn link(path: &str) -> Value {
    json!({"@odata.id": path})
}

pub(super) fn healthy() -> Value {
    json!({"State": "Enabled", "Health": "OK"})
}

/// A request's body, whatever its `Content-Type`.
pub(super) struct Object(pub Map<String, Value>);

impl<S: Send + Sync> FromRequest<S> for Object {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let body =
            Bytes::from_request(request, state).await.map_err(|rejection| match rejection.status() {
                StatusCode::PAYLOAD_TOO_LARGE => Refusal::TooLarge,
                _ => Refusal::MalformedJson(rejection.body_text()),
            })?;
        match serde_json::from_slice(&body) {
            Ok(Value::Object(object)) => Ok(Self(object)),
            Ok(_) => Err(Refusal::MalformedJson("it is another kind of value".into())),
            Err(error) => Err(Refusal::MalformedJson(error.to_string())),
        }
    }
}

/// An object's members without its annotations, which clients echo back and which ask for nothing.
///
/// `@Redfish.` annotations of the object itself are kept, to be refused: they do ask, such as for a delay.
pub(super) fn properties(object: &Map<String, Value>) -> impl Iterator<Item = (&str, &Value)> {
    let asks = |name: &str| !name.contains('@') || name.starts_with("@Redfish.");
    object.iter().map(|(name, value)| (name.as_str(), value)).filter(move |(name, _)| asks(name))
}

/// A value that is not among those allowed, and those that are.
pub(super) struct NotAllowed {
    pub value: String,
    pub allowed: String,
}

/// Reads an enumeration from the same list that is advertised as its `AllowableValues`.
pub(super) fn choose<T: Serialize + Copy>(value: &Value, allowed: &[T]) -> Result<T, NotAllowed> {
    allowed.iter().copied().find(|choice| json!(choice) == *value).ok_or_else(|| NotAllowed {
        value: text(value),
        allowed: allowed.iter().map(|choice| text(&json!(choice))).collect::<Vec<_>>().join(", "),
    })
}

/// A value as a message's argument.
pub(super) fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn if_match_is_optional_and_read_leniently_but_never_passes_another_version() {
        let resource = Resource::new("/a", "#A.A", json!({}));
        let version = resource.version();
        let judge = |tags: &str| {
            resource.is_pinned_by(&HeaderMap::from_iter([(header::IF_MATCH, tags.parse().unwrap())]))
        };
        assert_eq!(resource.is_pinned_by(&HeaderMap::new()), Ok(false));
        assert_eq!(judge("*"), Ok(false));
        for tags in [format!("\"{version}\""), format!("\"other\", W/\"{version}\""), version.clone()] {
            assert_eq!(judge(&tags), Ok(true), "{tags}");
        }
        assert_eq!(judge("\"other\""), Err(Refusal::PreconditionFailed));
    }
}
