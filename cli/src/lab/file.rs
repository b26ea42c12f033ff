//! `lab check` and `lab schema`, and the reading of a lab file.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use playpen_api::lab::{LabSpec, MAX_FILE_BYTES};
use playpen_client::LabOptions;

use crate::process::output;

/// Check a lab file, or print its schema
#[derive(Args)]
#[command(after_help = "Example:\n  playpen lab check lab.yaml")]
pub struct LabFile {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Check a lab file and its images, and name its machines. It asks no server, so it cannot say whether a pool has room for them
    #[command(after_help = "Example:\n  playpen lab check lab.yaml")]
    Check {
        /// YAML or JSON
        file: PathBuf,
    },
    /// Print the JSON Schema of lab files, for an editor
    #[command(after_help = "Example:\n  playpen lab schema >lab.schema.json")]
    Schema,
}

impl LabFile {
    pub async fn run(self) -> Result<()> {
        match self.action {
            Action::Check { file } => {
                let mut lab = LabOptions::from(read(&file)?);
                lab.take_images()?;
                lab.seed.check(&lab.progress).await?;
                output::result(lab.machine_names().join("\n"))
            }
            Action::Schema => output::json(LabSpec::schema()),
        }
    }
}

/// It may be a pipe, as from `<(envsubst <lab.yaml)`. The images of one are found from the working folder.
pub fn read(path: &Path) -> Result<LabSpec> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        let mut lab = LabSpec::read(&bytes)?;
        let folder =
            path.parent().filter(|_| path.is_file() && !path.starts_with("/dev")).unwrap_or(Path::new(""));
        for disk in lab.machines.iter_mut().flat_map(|machine| machine.disks.iter_mut().flatten()) {
            disk.image = disk.image.take().map(|image| folder.join(image));
        }
        anyhow::Ok(lab)
    };
    read().with_context(|| path.display().to_string())
}
