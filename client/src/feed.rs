//! Follows one machine's [`playpen_api::feed`], and takes it up again where it broke off.

use std::time::Duration;

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use jiff::{SignedDuration, Timestamp};
use playpen_api::feed::{self, News, Piece, Request, Start};
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_tungstenite::tungstenite::Message;
use tokio_util::task::AbortOnDropHandle;

use crate::{LabHandle, Result, bmc::failed, error::printable};

/// A BMC sends something every second.
const SILENCE: Duration = Duration::from_secs(10);

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A BMC's clock that seems to be off by less than this is believed, as the path may have taken that long.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(1);

/// Bounds what waits, in each direction.
const QUEUE: usize = 256;

/// What comes of a feed.
pub(crate) enum Update {
    /// It is open, and knows nothing of earlier requests.
    Opened,
    /// It has broken off, for this reason, and will be tried again.
    Broken(String),
    /// Its times are by this host's clock.
    News(News),
    /// Output, and how many bytes before it were missed.
    Console(u64, Bytes),
    Screen(Bytes),
}

/// Dropping it closes it.
pub(crate) struct Feed {
    pub updates: mpsc::Receiver<Update>,
    pub requests: mpsc::Sender<Request>,
    _task: AbortOnDropHandle<()>,
}

impl Feed {
    pub fn open(lab: LabHandle, machine: usize, mut start: Start) -> Self {
        let (sender, updates) = mpsc::channel(QUEUE);
        let (requests, mut unsent) = mpsc::channel(QUEUE);
        let task = tokio::spawn(async move {
            loop {
                let Err(error) = follow(&lab, machine, &mut start, &sender, &mut unsent).await;
                let _ = sender.send(Update::Broken(error.to_string())).await;
                sleep(RETRY_PAUSE).await;
            }
        });
        Self { updates, requests, _task: AbortOnDropHandle::new(task) }
    }
}

/// `start` follows what has been passed on.
async fn follow(
    lab: &LabHandle,
    machine: usize,
    start: &mut Start,
    updates: &mpsc::Sender<Update>,
    requests: &mut mpsc::Receiver<Request>,
) -> Result<std::convert::Infallible> {
    let bmc = lab.bmc(machine)?;
    let (mut sink, mut stream) = bmc.open_socket(&bmc.below_system(feed::PATH)).await?.0.split();
    sink.send(Message::text(json!(start).to_string())).await.map_err(failed)?;
    // Keys that were typed into the void must not arrive now.
    while requests.try_recv().is_ok() {}
    let send = async {
        while let Some(request) = requests.recv().await {
            sink.send(Message::text(json!(request).to_string())).await.map_err(failed)?;
        }
        Err(failed("nobody listens"))
    };
    let receive = async {
        let mut clock_error = SignedDuration::ZERO;
        loop {
            let silent = |_| failed(format!("it was silent for {SILENCE:?}"));
            let message = timeout(SILENCE, stream.next()).await.map_err(silent)?;
            let update = match message.ok_or_else(|| failed("it closed the connection"))?.map_err(failed)? {
                Message::Text(text) => read_news(&text, start, &mut clock_error),
                Message::Binary(frame) => read_piece(&frame, start),
                _ => None,
            };
            if let Some(update) = update {
                updates.send(update).await.map_err(failed)?;
            }
        }
    };
    tokio::select! {
        end = send => end,
        end = receive => end,
    }
}

/// `None` for what only a later client knows.
fn read_news(text: &str, start: &mut Start, clock_error: &mut SignedDuration) -> Option<Update> {
    let mut news = serde_json::from_str(text).ok()?;
    match &mut news {
        News::Clock(time) => {
            let error = time.duration_since(Timestamp::now());
            *clock_error = if error.abs() > CLOCK_TOLERANCE { error } else { SignedDuration::ZERO };
            return Some(Update::Opened);
        }
        News::Entry(entry) => {
            start.last_entry = entry.id;
            entry.time = entry.time.checked_sub(*clock_error).unwrap_or(entry.time);
            entry.message = printable(&entry.message);
        }
        News::State(state) => state.diagnosis.iter_mut().for_each(|it| it.message = printable(&it.message)),
        _ => {}
    }
    Some(Update::News(news))
}

fn read_piece(frame: &Bytes, start: &mut Start) -> Option<Update> {
    Some(match Piece::parse(frame)? {
        Piece::Screen(png) => Update::Screen(frame.slice_ref(png)),
        Piece::Console(position, output) => {
            let expected = start.console_position.replace(position.checked_add(output.len() as u64)?);
            Update::Console(position.saturating_sub(expected.unwrap_or(position)), frame.slice_ref(output))
        }
    })
}
