//! What a new claim's machines start with.

use std::path::PathBuf;

use http::Method;
use playpen_api::{ByteSize, lab::MachineSpec, snapshot::MARK_SEEDED};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    file::SnapshotFile,
    together::{self, blame, path_of},
};
use crate::{Bmc, ControlPlaneApi, Error, Progress, Reset, Result, answer::pick, disks::Image};

/// What the machines of a new claim are given, once, before anybody uses them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Seed {
    /// Nothing.
    #[default]
    Blank,
    /// The images that a lab file names.
    Images(Vec<DiskImage>),
    /// A snapshot file.
    Snapshot {
        /// Where it is.
        path: PathBuf,
        /// Whether to leave its memory out, and to boot the machines that were on.
        is_cold: bool,
    },
}

/// The image of one disk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DiskImage {
    /// The machine's index.
    pub machine: usize,
    /// The disk's.
    pub disk: usize,
    /// The file.
    pub path: PathBuf,
    /// The disk's size, if the lab gives one.
    pub room: Option<ByteSize>,
}

impl Seed {
    /// Takes each disk's `image` out of `machines`, which no server is told of.
    pub(crate) fn take_images(&mut self, machines: &mut [MachineSpec]) -> Result<()> {
        let mut images = Vec::new();
        let mut first = 0;
        for entry in machines {
            let copies = first..first + usize::from(entry.count.unwrap_or(1));
            first = copies.end;
            for (disk, spec) in entry.disks.iter_mut().flatten().enumerate() {
                let Some(path) = spec.image.take() else { continue };
                let path = std::path::absolute(&path).map_err(Error::file(&path))?;
                images.extend(copies.clone().map(|machine| DiskImage {
                    machine,
                    disk,
                    path: path.clone(),
                    room: spec.size,
                }));
            }
        }
        match self {
            _ if images.is_empty() => {}
            Self::Blank => *self = Self::Images(images),
            Self::Images(others) => others.extend(images),
            Self::Snapshot { .. } => {
                return Err(Error::Option("a lab that starts from a snapshot takes no image".into()));
            }
        }
        Ok(())
    }

    /// Fails if a file cannot be used, as far as that can be known without a claim.
    pub async fn check(&self, progress: &Progress) -> Result<()> {
        match self {
            Self::Blank => Ok(()),
            Self::Images(images) => images.iter().try_for_each(|DiskImage { path, room, .. }| {
                let size = ByteSize(Image::open(path)?.size());
                match room {
                    Some(room) if *room < size => {
                        Err(Error::file(path)(format!("it is of {size}, and its disk has only {room}")))
                    }
                    _ => Ok(()),
                }
            }),
            Self::Snapshot { path, .. } => SnapshotFile::open(path)?.verify(progress).await,
        }
    }

    /// Tells it from another by the names of its files, since a job that is tried again may have them in another folder.
    pub(super) fn summary(&self) -> Option<String> {
        let name = |path: &PathBuf| path.file_name().unwrap_or_default().display().to_string();
        match self {
            Self::Blank => None,
            Self::Images(images) => {
                let each = images
                    .iter()
                    .map(|it| format!("{} (machine {}, disk {})", name(&it.path), it.machine, it.disk));
                Some(Vec::from_iter(each).join(", "))
            }
            Self::Snapshot { path, is_cold } => Some(name(path) + if *is_cold { " (cold)" } else { "" }),
        }
    }

    pub(super) async fn plant(
        &self,
        machines: &[Bmc<'_>],
        control_plane: Option<&ControlPlaneApi<'_>>,
        summary: &str,
        progress: &Progress,
    ) -> Result<()> {
        match self {
            Self::Blank => {}
            Self::Images(images) => {
                for DiskImage { machine, disk, path, .. } in images {
                    let bmc = pick(machines, *machine)?;
                    bmc.import_disk(*disk, path, progress).await.map_err(|error| blame(bmc, error))?;
                }
            }
            Self::Snapshot { path, is_cold } => {
                let file = SnapshotFile::open(path)?;
                let path = path_of(&file.name)?;
                let to_boot = if *is_cold { file.machines_on.clone() } else { Vec::new() };
                file.import(machines, *is_cold, progress).await?;
                // The file has no cluster, so a later restore of it goes back to the new one.
                together::run(&[], control_plane, &format!("{path}/Save")).await?;
                together::run(machines, None, &format!("{path}/Restore")).await?;
                for bmc in machines.iter().filter(|bmc| to_boot.contains(&bmc.hardware().name)) {
                    bmc.reset(Reset::On).await.map_err(|error| blame(bmc, error))?;
                }
            }
        }
        for bmc in machines {
            bmc.write(Method::POST, MARK_SEEDED, json!({"Seed": summary})).await?;
        }
        Ok(())
    }
}
