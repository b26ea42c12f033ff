//! Keeps each note in a ConfigMap.

use futures::{Stream, StreamExt};
use k8s_openapi::{
    api::core::v1::ConfigMap,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::{Api, api::PostParams};

use super::{
    calls::{call_error, swap_error},
    watches,
};
use crate::{
    backend::BackendResult,
    model::{Meta, Note},
};

const KEY: &str = "note.json";

pub(super) struct Notes {
    pub api: Api<ConfigMap>,
    pub owner: OwnerReference,
}

fn note(stored: ConfigMap) -> Option<Note> {
    let text = stored.data.and_then(|mut data| data.remove(KEY)).unwrap_or_default();
    Some(Note { version: Meta::from_stored(&stored.metadata)?.version, text })
}

impl Notes {
    pub async fn get(&self, name: &str) -> BackendResult<Option<Note>> {
        Ok(self.api.get_opt(name).await.map_err(call_error)?.and_then(note))
    }

    pub async fn put(&self, name: &str, read: Option<u64>, text: String) -> BackendResult<()> {
        let metadata = ObjectMeta {
            name: Some(name.into()),
            resource_version: read.map(|version| version.to_string()),
            owner_references: Some(vec![self.owner.clone()]),
            ..ObjectMeta::default()
        };
        let stored = ConfigMap { metadata, data: Some([(KEY.into(), text)].into()), ..ConfigMap::default() };
        match read {
            Some(_) => self.api.replace(name, &PostParams::default(), &stored).await,
            None => self.api.create(&PostParams::default(), &stored).await,
        }
        .map(drop)
        .map_err(swap_error)
    }

    pub fn watch(&self, name: &str) -> impl Stream<Item = Option<Note>> + use<> {
        watches::object(self.api.clone(), name).map(|stored| stored.and_then(note))
    }
}
