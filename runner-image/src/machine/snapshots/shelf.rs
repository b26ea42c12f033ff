//! The snapshots that a machine keeps, and their limits.

use std::sync::Arc;

use parking_lot::Mutex;
use playpen_api::ByteSize;
use playpen_api::lab::MachineSpec;
use playpen_api::snapshot::{self, MAX_SNAPSHOTS, SnapshotInfo};
use playpen_protocol::SnapshotTrust;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::contents::Snapshot;
use crate::machine::error::MachineError;
use crate::machine::events::{Event, EventStream, SnapshotEvent};
use crate::store::{Room, Store, Usage, footprint, in_background};

/// Bounds the exports at any one time. Each keeps what it sends from being given back.
const MAX_EXPORTS: usize = 4;

pub(crate) struct ShelfConfig {
    pub store: Store,
    /// Bounds what its snapshots take together.
    pub limit: ByteSize,
    pub trust: Option<SnapshotTrust>,
    /// What makes the machine again.
    pub entry: MachineSpec,
}

pub(crate) struct Shelf {
    pub(super) config: ShelfConfig,
    /// Oldest first.
    snapshots: Mutex<Vec<Arc<Snapshot>>>,
    seed: Mutex<Option<String>>,
    changes: Arc<Semaphore>,
    exports: Arc<Semaphore>,
    events: Arc<EventStream>,
}

impl Shelf {
    pub(in crate::machine) fn new(config: ShelfConfig, events: Arc<EventStream>) -> Self {
        Self {
            config,
            snapshots: Mutex::default(),
            seed: Mutex::default(),
            changes: Semaphore::new(1).into(),
            exports: Semaphore::new(MAX_EXPORTS).into(),
            events,
        }
    }

    pub async fn list(&self) -> Result<snapshot::Shelf, MachineError> {
        let all = self.snapshots.lock().clone();
        let measure = move || {
            let info = |snapshot: &Arc<Snapshot>| SnapshotInfo {
                name: snapshot.name.clone(),
                created: snapshot.description.created,
                is_on: snapshot.description.machine.is_on(),
                bytes: footprint(&[snapshot.frozen.usage()]),
            };
            Ok((
                all.iter().map(info).collect(),
                footprint(&Vec::from_iter(all.iter().map(|snapshot| snapshot.frozen.usage()))),
            ))
        };
        let (snapshots, used_bytes) = in_background(measure).await?;
        Ok(snapshot::Shelf {
            snapshots,
            used_bytes,
            limit_bytes: self.config.limit.0,
            machine: self.config.entry.clone(),
            seed: self.seed.lock().clone(),
        })
    }

    pub fn names(&self) -> Vec<String> {
        self.snapshots.lock().iter().map(|snapshot| snapshot.name.clone()).collect()
    }

    pub fn mark_seeded(&self, seed: String) {
        *self.seed.lock() = Some(seed);
    }

    /// Returns once its room is free, unless it is being exported or restored.
    pub async fn delete(&self, name: &str) -> Result<(), MachineError> {
        let snapshot = self.find(name)?;
        self.snapshots.lock().retain(|other| other.name != name);
        self.events.record(Event::Snapshot(SnapshotEvent::Deleted, name.into()));
        let _ = tokio::task::spawn_blocking(|| drop(snapshot)).await;
        Ok(())
    }

    /// The right to save, restore or import, which one has at a time.
    pub(super) fn take_turn(&self) -> Result<OwnedSemaphorePermit, MachineError> {
        Arc::clone(&self.changes).try_acquire_owned().map_err(|_| MachineError::Occupied)
    }

    pub(super) fn take_export_turn(&self) -> Result<OwnedSemaphorePermit, MachineError> {
        Arc::clone(&self.exports).try_acquire_owned().map_err(|_| MachineError::Occupied)
    }

    pub(super) fn find(&self, name: &str) -> Result<Arc<Snapshot>, MachineError> {
        let all = self.snapshots.lock();
        all.iter().find(|snapshot| snapshot.name == name).cloned().ok_or_else(|| {
            let names = Vec::from_iter(all.iter().map(|snapshot| snapshot.name.as_str())).join(", ");
            let names = if names.is_empty() { "none" } else { &names };
            MachineError::Snapshot(format!("the machine has no snapshot {name}; it has {names}"))
        })
    }

    /// What is left beside `new`, if that is to have this name. One that it would replace does not count.
    pub(super) async fn room_for(&self, name: &str, new: Option<Usage>) -> Result<Room, MachineError> {
        let all = self.snapshots.lock().clone();
        let mut others =
            Vec::from_iter(all.iter().filter(|other| other.name != name).map(|other| other.frozen.usage()));
        if others.len() >= MAX_SNAPSHOTS {
            return Err(MachineError::Snapshot(format!(
                "the machine has {MAX_SNAPSHOTS} snapshots; delete one"
            )));
        }
        others.extend(new);
        let mut room = Room::new(self.config.limit);
        Ok(in_background(move || room.spend(footprint(&others)).map(|()| room)).await?)
    }

    pub(super) fn put(&self, snapshot: Snapshot, how: SnapshotEvent) {
        self.events.record(Event::Snapshot(how, snapshot.name.clone()));
        let mut all = self.snapshots.lock();
        let replaced = Vec::from_iter(all.extract_if(.., |other| other.name == snapshot.name));
        all.push(snapshot.into());
        tokio::task::spawn_blocking(|| drop(replaced));
    }
}
