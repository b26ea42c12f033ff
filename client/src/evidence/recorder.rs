//! Copies the evidence of a lab's machines as it comes.

use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use playpen_api::{
    Secret,
    feed::{News, Request, Start},
};
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{files, folder::Artifacts, programs::ProgramLogs, record::Recording, secrets::Mask};
use crate::{
    ControlPlaneApi, LabHandle, Result,
    background::in_background,
    feed::{Feed, Update},
};

/// How old the last screen of a machine that is lost may be.
const SCREEN_PERIOD_MILLISECONDS: u32 = 5000;

/// How long a BMC may be silent at the end. A CI system kills a job about 10 s after it has told it to stop.
const PATIENCE: Duration = Duration::from_secs(3);

/// Bounds the end, however much is still coming.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(30);

/// Keeps each machine's console, timeline, screen and diagnosis, in memory. [`Lab::record`](crate::Lab::record) starts one.
///
/// ```no_run
/// # async fn example(lab: playpen_client::Lab) -> playpen_client::Result<()> {
/// let recorder = lab.record();
/// // The test runs.
/// recorder.finish("The test failed.").await?.write("artifacts".as_ref())?;
/// lab.release().await
/// # }
/// ```
pub struct Recorder {
    machines: Vec<(String, AbortOnDropHandle<Recording>)>,
    control_plane: Option<AbortOnDropHandle<ProgramLogs>>,
    secrets: Vec<Secret>,
    end: CancellationToken,
}

impl Recorder {
    pub(crate) fn start(
        lab: &LabHandle,
        plane: Option<&ControlPlaneApi<'static>>,
        secrets: Vec<Secret>,
    ) -> Self {
        let end = CancellationToken::new();
        let start = Start { console_position: Some(0), wants_secrets: true, ..Start::default() };
        let spawn = |(index, name)| {
            (
                name,
                AbortOnDropHandle::new(tokio::spawn(record(
                    Feed::open(lab.clone(), index, start),
                    end.clone(),
                ))),
            )
        };
        let control_plane = plane.map(|plane| {
            AbortOnDropHandle::new(tokio::spawn(ProgramLogs::record(plane.clone(), end.clone())))
        });
        Self {
            control_plane,
            machines: lab.machine_names().into_iter().enumerate().map(spawn).collect(),
            secrets,
            end,
        }
    }

    /// Takes the machines' last moments, from those that still answer. `outcome` says how the job has ended.
    ///
    /// Call it before the lab is released. No secret that Playpen knows is in the result, unless a screen shows it.
    pub async fn finish(self, outcome: &str) -> Result<Artifacts> {
        let Self { machines, control_plane, mut secrets, end } = self;
        end.cancel();
        let mut recordings =
            join_all(machines.into_iter().map(async |(name, task)| (name, task.await.unwrap_or_default())))
                .await;
        secrets.extend(recordings.iter_mut().flat_map(|(_, recording)| recording.take_secrets()));
        let mut programs = OptionFuture::from(control_plane).await.and_then(Result::ok).unwrap_or_default();
        secrets.append(&mut programs.secrets);
        let outcome = outcome.to_owned();
        in_background(move || {
            let mask = Mask::new(&secrets)?;
            let records =
                Vec::from_iter(recordings.into_iter().map(|(name, recording)| recording.finish(name, &mask)));
            Ok(files::of(&records, programs.finish(&mask), &mask.text(&outcome)))
        })
        .await
    }
}

async fn record(mut feed: Feed, end: CancellationToken) -> Recording {
    let mut recording = Recording::default();
    while let Some(Some(update)) = end.run_until_cancelled(feed.updates.recv()).await {
        if matches!(update, Update::Opened) {
            let _ = feed.requests.try_send(Request::ScreenEvery(SCREEN_PERIOD_MILLISECONDS));
        }
        recording.add(update);
    }
    if timeout(CATCH_UP_TIMEOUT, catch_up(&mut feed, &mut recording)).await != Ok(Some(())) {
        recording.flaw.get_or_insert("the BMC did not answer in time".into());
    }
    recording
}

async fn catch_up(feed: &mut Feed, recording: &mut Recording) -> Option<()> {
    let _ = feed.requests.try_send(Request::CatchUp);
    loop {
        let update = timeout(PATIENCE, feed.updates.recv()).await.ok()??;
        match update {
            Update::News(News::CaughtUp) => return Some(()),
            Update::Opened => _ = feed.requests.try_send(Request::CatchUp),
            Update::Broken(_) if recording.flaw.is_some() => return None,
            _ => {}
        }
        recording.add(update);
    }
}
