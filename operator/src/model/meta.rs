//! What every stored object has.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};

/// `time + duration`, for times that come from storage and so may be anything.
pub(crate) fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// Which object, and which state of it. Names of claims recur; UIDs do not.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Meta {
    pub name: String,
    pub uid: String,
    /// Grows with every write to any object of its kind.
    pub version: u64,
    pub created_at: Timestamp,
}

impl Meta {
    /// `None` for metadata that no store has filled in.
    pub fn from_stored(stored: &ObjectMeta) -> Option<Self> {
        Some(Self {
            name: stored.name.clone()?,
            uid: stored.uid.clone()?,
            version: stored.resource_version.as_ref()?.parse().ok()?,
            created_at: stored.creation_timestamp.as_ref()?.0,
        })
    }

    pub fn to_stored(&self) -> ObjectMeta {
        ObjectMeta {
            name: Some(self.name.clone()),
            uid: Some(self.uid.clone()),
            resource_version: Some(self.version.to_string()),
            creation_timestamp: Some(Time(self.created_at)),
            ..ObjectMeta::default()
        }
    }
}
