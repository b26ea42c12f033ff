//! What `run` shows and keeps of its lab: the page, the diagnosis and the artifacts.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::Args;
use playpen_client::{Artifacts, Lab, LabHandle, ListenAddress, Page, Recorder, Subject};
use tokio::time::timeout;

use crate::process::output::{progress, warn};

/// How long a job that has failed waits for its diagnosis.
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Args)]
#[command(next_help_heading = "Evidence")]
pub struct EvidenceFlags {
    /// Write report.html, the timeline, and each machine's console, BMC log and last screen here, however the job ends
    #[arg(long, value_name = "DIR")]
    artifacts: Option<PathBuf>,
    /// Serve a live page of the lab on this host's loopback, and print its URL to stderr
    #[arg(long)]
    ui: bool,
}

/// The evidence of a job, from before its claim to its end.
pub struct Evidence {
    /// Until the artifacts have been written.
    folder: Option<PathBuf>,
    wants_page: bool,
    recorder: Option<Recorder>,
    page: Option<Page>,
    lab: Option<LabHandle>,
}

impl Evidence {
    pub fn prepare(flags: &EvidenceFlags) -> Result<Self> {
        flags.artifacts.as_deref().map(Artifacts::prepare).transpose().context("--artifacts")?;
        Ok(Self {
            folder: flags.artifacts.clone(),
            wants_page: flags.ui,
            recorder: None,
            page: None,
            lab: None,
        })
    }

    pub async fn watch(&mut self, lab: &Lab) -> Result<()> {
        let handle = self.lab.insert(lab.connection().handle()).clone();
        self.recorder = self.folder.is_some().then(|| lab.record());
        if self.wants_page {
            let page = Page::serve(ListenAddress::default().listen().await?, Subject::Lab(handle))?;
            warn(format_args!("the live page is at {}", self.page.insert(page).url()));
        }
        Ok(())
    }

    /// Call it before the lab is released. A second call does nothing. A job whose artifacts are lost has failed.
    pub async fn finish(&mut self, outcome: Result<ExitCode>) -> Result<ExitCode> {
        let words = describe(&outcome);
        let has_failed = !matches!(outcome, Ok(ExitCode::SUCCESS));
        if let Some(page) = self.page.take() {
            page.close(&words).await;
        }
        let lab = self.lab.take();
        let Some(folder) = self.folder.take() else {
            if let Some(lab) = lab.filter(|_| has_failed) {
                let answers = timeout(DIAGNOSIS_TIMEOUT, lab.diagnoses()).await.unwrap_or_default();
                answers
                    .into_iter()
                    .filter_map(|(_, answer)| answer.ok()?)
                    .for_each(|found| warn(found.message));
            }
            return outcome;
        };
        let artifacts = match self.recorder.take() {
            Some(recorder) => recorder.finish(&words).await,
            None => Ok(Artifacts::without_machines(&words)),
        };
        let written = artifacts.map_err(Into::into).and_then(|artifacts| {
            artifacts.diagnoses().into_iter().filter(|_| has_failed).for_each(warn);
            write(&artifacts, &folder)
        });
        match written {
            Err(error) if has_failed => warn(format_args!("{error:#}")),
            written => written?,
        }
        outcome
    }
}

fn describe(outcome: &Result<ExitCode>) -> String {
    match outcome {
        Ok(ExitCode::SUCCESS) => "The job succeeded.".into(),
        // The type does not give its number away.
        Ok(code) => format!(
            "The job ended with exit code {}.",
            (1..=u8::MAX).find(|it| ExitCode::from(*it) == *code).unwrap_or(1)
        ),
        Err(error) => format!("The job failed: {error:#}."),
    }
}

pub fn write(artifacts: &Artifacts, folder: &Path) -> Result<()> {
    for path in artifacts.write(folder).context("cannot write the artifacts")? {
        warn(format_args!("wrote {path:?}, since a file that is not Playpen's has the usual name"));
    }
    progress(format_args!("the artifacts are in {folder:?}"));
    Ok(())
}
