//! Saves a lab, and rewinds it. Start at [`Snapshots`].

mod file;
mod networks;
mod seed;
mod together;

use std::path::Path;

use futures::future::try_join_all;
use http::Method;
use jiff::Timestamp;
use playpen_api::{
    Allocation,
    lab::NetworkSpec,
    snapshot::{SNAPSHOTS, Shelf},
};
use playpen_netlink::Namespace;
use serde::Serialize;

pub(crate) use self::networks::{BRIDGES_VARIABLE, list_bridges};
use self::together::{blame, path_of, while_busy};
pub use self::{
    file::SnapshotFile,
    seed::{DiskImage, Seed},
};
use crate::{
    Bmc, ControlPlaneApi, Error, Progress, Result, answer::find_machine, connection::environment::Briefing,
    control_plane::KUBECONFIG_VARIABLE,
};

/// The snapshots of a lab, or of [one](Self::of) of its machines. Their runners keep them until the claim ends.
///
/// ```no_run
/// # async fn example(lab: playpen_client::Lab) -> playpen_client::Result<()> {
/// let snapshots = lab.connection().snapshots()?;
/// snapshots.save("installed").await?;
/// // A test changes the machines.
/// snapshots.restore("installed").await?;
/// # Ok(()) }
/// ```
pub struct Snapshots<'a> {
    machines: Vec<Bmc<'a>>,
    networks: Vec<NetworkSpec>,
    control_plane: Option<ControlPlaneApi<'a>>,
}

/// A name, and what the machines keep under it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Snapshot {
    /// As it was saved.
    pub name: String,
    /// When the first of them saved it.
    pub created: Timestamp,
    /// The names of those that have it.
    pub machines: Vec<String>,
    /// The names of those among them that were on.
    pub machines_on: Vec<String>,
    /// What it would take if it shared nothing with the others.
    pub bytes: u64,
}

impl<'a> Snapshots<'a> {
    pub(crate) fn new(
        answer: &Allocation,
        namespace: Option<&'a Namespace>,
        briefing: &Briefing,
    ) -> Result<Self> {
        Ok(Self {
            machines: Bmc::all(answer, namespace)?,
            networks: networks::of(answer, briefing.get(BRIDGES_VARIABLE)),
            control_plane: ControlPlaneApi::inside(briefing.get(KUBECONFIG_VARIABLE), namespace)?,
        })
    }

    /// Those of one machine alone, by its name or counting from 0, without the control plane.
    pub fn of(mut self, machine: impl ToString) -> Result<Self> {
        let names = Vec::from_iter(self.machines.iter().map(|bmc| bmc.hardware().name.clone()));
        self.machines = vec![self.machines.swap_remove(find_machine(&names, &machine.to_string())?)];
        self.control_plane = None;
        Ok(self)
    }

    /// Saves every machine and the control plane at one instant, on or off, and lets them go on. It replaces a snapshot of the same name.
    ///
    /// If any fails, none has changed.
    pub async fn save(&self, name: &str) -> Result<()> {
        together::run(&self.machines, self.control_plane.as_ref(), &format!("{}/Save", path_of(name)?)).await
    }

    /// Rewinds every machine. None runs until all are back. Connections to BMCs and consoles stay open.
    ///
    /// If any fails, all go on as they were.
    pub async fn restore(&self, name: &str) -> Result<()> {
        together::run(&self.machines, self.control_plane.as_ref(), &format!("{}/Restore", path_of(name)?))
            .await
    }

    /// Oldest first.
    pub async fn list(&self) -> Result<Vec<Snapshot>> {
        let mut all: Vec<Snapshot> = Vec::new();
        for (bmc, shelf) in self.machines.iter().zip(self.shelves().await?) {
            for info in shelf.snapshots {
                let index = all.iter().position(|known| known.name == info.name).unwrap_or(all.len());
                if index == all.len() {
                    let (name, created) = (crate::error::printable(&info.name), info.created);
                    all.push(Snapshot {
                        name,
                        created,
                        machines: Vec::new(),
                        machines_on: Vec::new(),
                        bytes: 0,
                    });
                }
                let snapshot = &mut all[index];
                snapshot.created = snapshot.created.min(info.created);
                snapshot.machines.push(bmc.hardware().name.clone());
                snapshot.machines_on.extend(info.is_on.then(|| bmc.hardware().name.clone()));
                snapshot.bytes = snapshot.bytes.saturating_add(info.bytes);
            }
        }
        all.sort_by_key(|snapshot| snapshot.created);
        Ok(all)
    }

    /// Deletes it from each machine that has it, and fails if none has.
    pub async fn delete(&self, name: &str) -> Result<()> {
        let path = path_of(name)?;
        let has_it = |shelf: &Shelf| shelf.snapshots.iter().any(|info| info.name == name);
        let shelves = self.shelves().await?;
        let is_anywhere = shelves.iter().any(has_it);
        // Where none has it, a BMC says what there is.
        for (bmc, _) in self.machines.iter().zip(shelves).filter(|(_, shelf)| has_it(shelf) || !is_anywhere) {
            bmc.request(Method::DELETE, &bmc.below_system(&path), None)
                .await
                .map_err(|error| blame(bmc, error))?;
        }
        match &self.control_plane {
            Some(plane) => plane.call(Method::DELETE, &path, serde_json::Value::Null).await,
            None => Ok(()),
        }
    }

    /// Writes it to one file, with the machines' hardware, for [`LabOptions::from_snapshot`](crate::LabOptions::from_snapshot).
    ///
    /// The file appears once it is whole. It has the guests' secrets, so only its owner can read it. It has no
    /// control plane.
    pub async fn export(&self, name: &str, path: &Path, progress: &Progress) -> Result<()> {
        if self.control_plane.is_some() {
            tracing::warn!(
                "the file will have only the machines: a claim that starts from it has a new cluster, or none"
            );
        }
        file::export(&self.machines, self.shelves().await?, &self.networks, name, path, progress).await
    }

    /// Gives the machines what a new claim is to start from, unless they have been given it before. It fails if they
    /// have been given files of other names.
    ///
    /// [`Client::claim_lab`](crate::Client::claim_lab) does this itself.
    pub async fn seed(&self, seed: &Seed, progress: &Progress) -> Result<()> {
        let Some(summary) = seed.summary() else { return Ok(()) };
        let attempt = || async {
            // The machines are marked only when all is done, so one mark stands for all.
            match self.shelves().await?.into_iter().find_map(|shelf| shelf.seed) {
                Some(earlier) if earlier == summary => Ok(()),
                Some(earlier) => Err(Error::Option(format!(
                    "this claim started from {}, and cannot start again from {summary}; release it, or use another key",
                    crate::error::printable(&earlier)
                ))),
                None => seed.plant(&self.machines, self.control_plane.as_ref(), &summary, progress).await,
            }
        };
        // A runner may still be waiting for the rest of what an earlier try was sending.
        while_busy(attempt, || 1000).await
    }

    async fn shelves(&self) -> Result<Vec<Shelf>> {
        try_join_all(
            self.machines
                .iter()
                .map(async |bmc| bmc.read(SNAPSHOTS).await.map_err(|error| blame(bmc, error))),
        )
        .await
    }
}
