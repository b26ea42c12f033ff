//! The JSON that goes out, and the conventions that all resources share.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, HeaderName, Uri, header};
use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::error::RedfishError;
use super::schemas;
use crate::machine::Severity;

/// A resource as it is now. Its ETag is a digest of it, so the two cannot disagree.
pub(crate) struct Resource {
    pub json: Value,
    schema: String,
    revision: u64,
}

impl Resource {
    /// `kind` must be among the [`schemas`], and `properties` an object.
    pub fn new(path: &str, kind: &str, mut properties: Value) -> Self {
        let schema = schemas::namespace(kind);
        properties["@odata.id"] = path.into();
        properties["@odata.type"] = format!("#{schema}.{kind}").into();
        Self { json: properties, schema, revision: 0 }
    }

    /// For a resource that can change in ways that it does not show.
    pub fn at_revision(self, revision: u64) -> Self {
        Self { revision, ..self }
    }

    pub fn collection(
        path: &str,
        member_kind: &str,
        name: &str,
        ids: impl IntoIterator<Item: std::fmt::Display>,
    ) -> Self {
        let members: Vec<_> = ids.into_iter().map(|id| link(&format!("{path}/{id}"))).collect();
        let properties = json!({"Name": name, "Members@odata.count": members.len(), "Members": members});
        Self::new(path, &format!("{member_kind}Collection"), properties)
    }

    /// Refuses a request whose `If-Match` names only other versions.
    pub fn check_if_match(&self, headers: &HeaderMap) -> Result<(), RedfishError> {
        match names_version(headers, header::IF_MATCH, &self.version()) {
            Some(false) => Err(RedfishError::PreconditionFailed),
            _ => Ok(()),
        }
    }

    fn version(&self) -> String {
        // A clock that ticks is no change, or no `If-Match` could ever hold.
        let lasting = self.json.as_object().into_iter().flatten().filter(|(name, _)| *name != "DateTime");
        hex::encode(
            &Sha256::digest(
                serde_json::to_vec(&(self.revision, Vec::from_iter(lasting))).unwrap_or_default(),
            )[..8],
        )
    }
}

impl IntoResponse for Resource {
    fn into_response(mut self) -> Response {
        let etag = format!("\"{}\"", self.version());
        self.json["@odata.etag"] = etag.as_str().into();
        let described_by = format!("<{}/{}.json>; rel=describedby", schemas::HOME, self.schema);
        ([(header::ETAG, etag), (header::LINK, described_by)], Json(self.json)).into_response()
    }
}

/// Whether a header's list of ETags has `version`, or `None` if there is no such list.
pub(crate) fn names_version(headers: &HeaderMap, name: HeaderName, version: &str) -> Option<bool> {
    // Clients weaken ETags and strip their quotes, to suit other BMCs.
    fn bare(tag: &str) -> &str {
        tag.trim_start_matches("W/").trim_matches('"')
    }
    let lists = headers.get_all(name).iter().map(|list| list.to_str().unwrap_or_default());
    let tags = lists.flat_map(|list| list.split(',')).map(str::trim).filter(|tag| !tag.is_empty());
    tags.map(|tag| tag == "*" || bare(tag) == bare(version)).max()
}

pub(crate) fn link(path: &str) -> Value {
    json!({"@odata.id": path})
}

pub(crate) fn healthy() -> Value {
    status(Severity::Ok)
}

pub(crate) fn status(health: Severity) -> Value {
    json!({"State": "Enabled", "Health": health})
}

/// For a resource that holds others. Their faults are in its `Health` too, since most clients read only that.
pub(crate) fn status_with_rollup(health: Severity) -> Value {
    json!({"State": "Enabled", "Health": health, "HealthRollup": health})
}

pub(crate) fn time(moment: Timestamp) -> String {
    time_in(Offset::UTC, moment)
}

pub(crate) fn time_in(zone: Offset, moment: Timestamp) -> String {
    moment.to_zoned(zone.to_time_zone()).strftime("%FT%T%:z").to_string()
}

/// The place in a list of the member that has this number. Members count from 1.
pub(crate) fn index_of(id: u64) -> Option<usize> {
    id.checked_sub(1)?.try_into().ok()
}

/// The member of a collection that a path names, by its number.
pub(crate) fn find<T>(uri: &Uri, get: impl FnOnce(u64) -> Option<T>) -> Result<(u64, T), RedfishError> {
    let last = uri.path().rsplit('/').next().unwrap_or_default();
    let id = last.parse().ok().filter(|id: &u64| id.to_string() == last);
    id.and_then(|id| Some((id, get(id)?))).ok_or_else(|| RedfishError::NotFound(uri.path().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn if_match_is_optional_and_read_leniently_but_never_passes_another_version() {
        let resource = Resource::new("/a", "A", json!({}));
        let version = resource.version();
        let judge = |tags: &str| {
            resource.check_if_match(&HeaderMap::from_iter([(header::IF_MATCH, tags.parse().unwrap())]))
        };
        assert_eq!(resource.check_if_match(&HeaderMap::new()), Ok(()));
        assert_eq!(judge("*"), Ok(()));
        for tags in [format!("\"{version}\""), format!("\"other\", W/\"{version}\""), version.clone()] {
            assert_eq!(judge(&tags), Ok(()), "{tags}");
        }
        assert_eq!(judge("\"other\""), Err(RedfishError::PreconditionFailed));
    }
}
