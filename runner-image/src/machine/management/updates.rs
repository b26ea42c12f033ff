//! Firmware updates. An image is never kept or run: it only says which version the BIOS or the BMC is to report.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, TryStreamExt};
use playpen_api::ByteSize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use super::controller::Controller;
use super::faults::FaultInjector;
use crate::machine::error::MachineError;
use crate::machine::events::{Event, EventStream};
use crate::machine::management::tasks::{ApplyTime, Outcome, TaskError, TaskList};
use crate::machine::management::version::{Component, Version};
use crate::machine::outbound::{Download, DownloadError, Source, Uplink};
use crate::machine::supervisor::handle::Handle;

/// Bounds an image. Real ones have a quarter of that.
pub(crate) const MAX_IMAGE: ByteSize = ByteSize::mib(512);

/// Bounds the download of an image, which keeps other updates out.
const FETCH_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// How long the BMC seems to write its own image, since Ironic reads the old version only after it has asked for the
/// update. The BIOS takes no time: Ironic resets the machine as soon as it finds that task running.
const FLASH_TIME: Duration = Duration::from_secs(3);

/// How long the BMC takes to start its new firmware.
const AWAY_TIME: Duration = Duration::from_secs(3);

/// How much of an image is looked at.
const HEAD_BYTES: usize = 64;

/// All that matters of an image.
#[derive(Debug)]
pub(crate) struct Image {
    file_name: String,
    head: Vec<u8>,
}

impl Image {
    /// Reads one to its end.
    pub async fn read(
        file_name: String,
        pieces: impl Stream<Item = Result<impl AsRef<[u8]>, DownloadError>>,
    ) -> Result<Self, DownloadError> {
        let mut pieces = pin!(pieces);
        let mut head = Vec::new();
        let mut size = 0;
        while let Some(piece) = pieces.try_next().await? {
            head.extend(piece.as_ref().iter().take(HEAD_BYTES - head.len()));
            size += piece.as_ref().len() as u64;
            if size > MAX_IMAGE.0 {
                return Err(DownloadError::Unusable(format!("it is larger than {MAX_IMAGE}")));
            }
        }
        if size == 0 {
            Err(DownloadError::Unusable("it is empty".into()))
        } else {
            Ok(Self { file_name, head })
        }
    }

    /// Whose it is, and its version if its first line is such as `bios 2.1`.
    fn label(&self, target: Option<Component>) -> Result<(Component, Option<Version>), String> {
        let head = String::from_utf8_lossy(&self.head).to_lowercase();
        let line = head.trim_start_matches('\u{feff}').lines().next().unwrap_or_default();
        let named = |word| Component::ALL.into_iter().find(|it| it.to_string().eq_ignore_ascii_case(word));
        if let [word, version] = line.split_whitespace().collect::<Vec<_>>()[..]
            && let Some(component) = named(word)
            && let Some(version) =
                Some(version.trim_start_matches('v')).filter(|it| it.starts_with(char::is_numeric))
        {
            return match target {
                Some(target) if target != component => {
                    Err(format!("it is for the {component}, and not the {target}"))
                }
                _ => Ok((component, Some(version.parse()?))),
            };
        }
        let by_name =
            if self.file_name.to_lowercase().contains("bmc") { Component::Bmc } else { Component::Bios };
        Ok((target.unwrap_or(by_name), None))
    }
}

/// What an update is asked for with.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct UpdateOptions {
    pub target: Option<Component>,
    /// With `OnReset`, the BMC does not restart by itself. The BIOS always waits for the next boot.
    pub time: Option<ApplyTime>,
}

/// The right to begin an update.
pub(crate) struct Turn {
    _permit: OwnedSemaphorePermit,
}

struct Job {
    task: u64,
    options: UpdateOptions,
    image: BoxFuture<'static, Result<Image, TaskError>>,
    _turn: Turn,
}

/// Takes one update at a time.
pub(crate) struct Updates {
    jobs: mpsc::UnboundedSender<Job>,
    turn: Arc<Semaphore>,
    tasks: Arc<TaskList>,
    uplink: Uplink,
}

/// What carries them out.
pub(in crate::machine) struct Updater {
    pub supervisor: Handle,
    pub controller: Arc<Controller>,
    pub faults: Arc<FaultInjector>,
    pub tasks: Arc<TaskList>,
    pub events: Arc<EventStream>,
}

impl Updates {
    /// With the task that it needs, which ends when this is dropped.
    pub(in crate::machine) fn new(updater: Updater, uplink: Uplink) -> (Self, impl Future<Output = ()>) {
        let (jobs, mut queue) = mpsc::unbounded_channel();
        let updates =
            Self { jobs, turn: Arc::new(Semaphore::new(1)), tasks: Arc::clone(&updater.tasks), uplink };
        (updates, async move {
            while let Some(job) = queue.recv().await {
                updater.carry_out(job).await;
            }
        })
    }

    /// Fails while another update is at work.
    pub fn take_turn(&self) -> Result<Turn, MachineError> {
        Ok(Turn { _permit: Arc::clone(&self.turn).try_acquire_owned().map_err(|_| MachineError::Updating)? })
    }

    /// Begins an update from an image that the BMC fetches, and returns its task.
    pub fn pull(&self, turn: Turn, source: Source, options: UpdateOptions) -> Result<u64, MachineError> {
        let url = source.to_string();
        let name = source.file_name();
        let download = Download { source, uplink: self.uplink.clone(), trusted: None };
        let fetch =
            async move { Image::read(name, download.ask(None).await?.into_image(|_| {})?.pieces).await };
        let title = format!("Update from {url}");
        let image = fetch.map(|image| image.map_err(|cause| TaskError::Firmware { url, cause }));
        self.begin(turn, title, options, image.boxed())
    }

    /// The same, from an image that it has been given.
    pub fn push(&self, turn: Turn, image: Image, options: UpdateOptions) -> Result<u64, MachineError> {
        self.begin(turn, "Update from a pushed image".into(), options, std::future::ready(Ok(image)).boxed())
    }

    fn begin(
        &self,
        turn: Turn,
        name: String,
        options: UpdateOptions,
        image: BoxFuture<'static, Result<Image, TaskError>>,
    ) -> Result<u64, MachineError> {
        let task = self.tasks.begin(name, false);
        self.jobs.send(Job { task, options, image, _turn: turn }).map_err(|_| MachineError::Stopping)?;
        Ok(task)
    }
}

impl Updater {
    async fn carry_out(&self, job: Job) {
        let late = |_| Err(TaskError::Failed(format!("the image has not arrived in {FETCH_TIMEOUT:?}")));
        let image = tokio::select! {
            image = timeout(FETCH_TIMEOUT, job.image) => image.unwrap_or_else(late),
            () = self.controller.restarted_since(self.controller.restarts()) => Err(TaskError::Failed("the BMC was reset".into())),
        };
        let outcome = async { self.flash(job.task, &image?, job.options).await }.await;
        if let Err(error) = &outcome {
            let cause = match error {
                TaskError::Firmware { url, cause } | TaskError::Media { url, cause } => {
                    format!("cannot fetch {url}: {cause}")
                }
                TaskError::Failed(cause) => cause.clone(),
            };
            self.events.record(Event::UpdateFailed { cause });
        }
        self.tasks.end(job.task, outcome);
    }

    async fn flash(&self, task: u64, image: &Image, options: UpdateOptions) -> Outcome {
        let unfit = |cause| TaskError::Failed(format!("the image is refused: {cause}"));
        let (component, version) = image.label(options.target).map_err(unfit)?;
        self.tasks.advance(task, 50);
        if component == Component::Bmc {
            sleep(FLASH_TIME).await;
        }
        if self.faults.current().update_fails {
            return Err(TaskError::Failed(format!("the {component} was told to fail its update")));
        }
        match component {
            Component::Bios => {
                let version = version.unwrap_or(self.supervisor.status().flashed_bios.next());
                self.supervisor
                    .flash_bios(version)
                    .await
                    .map_err(|error| TaskError::Failed(error.to_string()))?;
                self.events.record(Event::FirmwareFlashed { component, version });
            }
            Component::Bmc => {
                let version = version.unwrap_or(self.controller.flashed().next());
                self.controller.flash(version);
                self.events.record(Event::FirmwareFlashed { component, version });
                if options.time != Some(ApplyTime::OnReset) {
                    self.controller.set_away(true);
                    self.controller.restart();
                    sleep(AWAY_TIME).await;
                    self.controller.set_away(false);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_for_its_target_or_else_for_what_its_first_line_or_its_name_says() {
        use Component::{Bios, Bmc};
        let label = |file_name: &str, head: &str, target| {
            let (component, version) =
                Image { file_name: file_name.into(), head: head.into() }.label(target)?;
            Ok::<_, String>((component, version.map(|version| version.to_string())))
        };
        assert_eq!(label("a.bin", "\0\x01", None), Ok((Bios, None)));
        assert_eq!(label("new-BMC.bin", "bios update", None), Ok((Bmc, None)));
        assert_eq!(label("bmc.bin", "anything", Some(Bios)), Ok((Bios, None)));
        assert_eq!(label("a.bin", "\u{feff} BMC\tv2.10 \r\nrest", None), Ok((Bmc, Some("2.10.0".into()))));
        assert!(label("a.bin", "bmc 2.1", Some(Bios)).unwrap_err().contains("for the BMC"));
        assert!(label("a.bin", "bios 2.100", None).unwrap_err().contains("127.99.255"));
    }
}
