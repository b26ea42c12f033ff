//! The serial console, which outlives each boot.
//!
//! Output goes into one bounded history, and a viewer is only a position in it. So the guest never waits
//! for a viewer, and replaying to a latecomer is no different from following live. A viewer that falls more
//! than the whole history behind misses the part that was dropped.
//!
//! Clients look for text themselves. The [`window`] tells them where they may.
//!
//! The other console, the [`screen`], keeps no history.

mod screen;
mod window;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use playpen_api::console::Marks;
use playpen_diagnosis::ConsoleWatcher;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};

pub(crate) use self::screen::Screen;
pub(crate) use self::window::Mark;
use self::window::MatchWindow;
use super::timeline::Timeline;

/// Bounds the output that is kept, and so how late a wait may begin. It is 24 minutes of a line at 115,200 baud.
const HISTORY_BYTES: usize = 16 << 20;

/// Bounds the replay to a viewer that only watches: enough for several boots of Linux.
const REPLAY_BYTES: u64 = 1 << 20;

/// Bounds the viewers at any one time.
pub(crate) const MAX_VIEWERS: usize = 16;

/// Bounds each piece of output, as it is read and as it is handed to a viewer.
const CHUNK_BYTES: usize = 16 << 10;

/// Bounds the messages that wait for the guest to read them.
const INPUT_QUEUE: usize = 16;

/// How long input waits for room in that queue. Then it is lost, as it would be on a wire.
const INPUT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Console {
    history: watch::Sender<History>,
    slots: Arc<Semaphore>,
    /// Leads to the latest boot. It is closed while the machine is off.
    keyboard: Mutex<Option<mpsc::Sender<Bytes>>>,
    watcher: Mutex<ConsoleWatcher>,
    timeline: Arc<Timeline>,
}

impl Console {
    pub fn new(timeline: Arc<Timeline>) -> Arc<Self> {
        Arc::new(Self {
            history: watch::Sender::default(),
            slots: Arc::new(Semaphore::new(MAX_VIEWERS)),
            keyboard: Mutex::default(),
            watcher: Mutex::default(),
            timeline,
        })
    }

    /// Connects a serial port. The future carries both directions, and ends once `output` has.
    pub fn attach<O, I>(self: Arc<Self>, mut output: O, mut input: I) -> impl Future<Output = ()>
    where
        O: AsyncRead + Unpin,
        I: AsyncWrite + Unpin,
    {
        let (keyboard, mut keys) = mpsc::channel::<Bytes>(INPUT_QUEUE);
        *self.keyboard.lock() = Some(keyboard);
        *self.watcher.lock() = ConsoleWatcher::default();
        let send_keys = async move {
            while let Some(keys) = keys.recv().await
                && input.write_all(&keys).await.is_ok()
            {}
            // The guest's last output may still be on its way.
            std::future::pending().await
        };
        let record = async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            while let Ok(length @ 1..) = output.read(&mut buffer).await {
                self.record(&buffer[..length]);
            }
        };
        async move {
            tokio::select! {
                () = record => {}
                () = send_keys => {}
            }
        }
    }

    fn record(&self, output: &[u8]) {
        self.watcher.lock().see(output).into_iter().for_each(|step| self.timeline.observe(step));
        self.history.send_modify(|history| history.push(output));
    }

    /// Notes what has happened between the output so far and that to come.
    pub fn mark(&self, mark: Mark) {
        self.history.send_modify(|history| history.window.mark(mark, history.end()));
    }

    /// Notes that a wait has matched this output.
    pub fn record_match(&self, text: Range<u64>) {
        self.history.send_modify(|history| {
            if text.start <= text.end && text.end <= history.end() {
                history.window.record(text);
            }
        });
    }

    /// What a wait that begins now may match.
    pub fn marks(&self) -> Marks {
        let history = self.history.borrow();
        let is_off = self.keyboard.lock().as_ref().is_none_or(mpsc::Sender::is_closed);
        Marks { is_off, ..history.window.marks(history.end()) }
    }

    /// Types on the console. Nothing is kept for later if the machine is off.
    pub async fn send_input(&self, keys: Bytes) {
        self.mark(Mark::Turn);
        let keyboard = self.keyboard.lock().clone();
        if let Some(keyboard) = keyboard
            && let Err(error) = keyboard.send_timeout(keys, INPUT_TIMEOUT).await
        {
            tracing::debug!(%error, "console input was dropped");
        }
    }

    /// Waits until the machine has said anything at all.
    pub async fn first_output(&self) {
        // This fails only without a sender, and `self` is one.
        let _ = self.history.subscribe().wait_for(|history| !history.bytes.is_empty()).await;
    }

    /// A viewer that starts at the oldest output kept, or `None` if there are [`MAX_VIEWERS`] already.
    pub fn view(&self) -> Option<Viewer> {
        let slot = Arc::clone(&self.slots).try_acquire_owned().ok()?;
        Some(self.view_in(slot))
    }

    /// The same, for one who has a place that is counted elsewhere.
    pub fn view_in(&self, slot: OwnedSemaphorePermit) -> Viewer {
        Viewer { history: self.history.subscribe(), position: 0, _slot: slot }
    }
}

#[derive(Debug)]
pub(crate) struct Viewer {
    history: watch::Receiver<History>,
    /// Counted from the first byte that the machine ever wrote.
    position: u64,
    _slot: OwnedSemaphorePermit,
}

impl Viewer {
    /// Passes over what came before the BMC last started the machine.
    pub fn skip_to_reset(&mut self) {
        self.position = self.position.max(self.history.borrow().window.boot);
    }

    /// Passes over all but the last [`REPLAY_BYTES`].
    pub fn skip_to_recent(&mut self) {
        self.position = self.position.max(self.history.borrow().end().saturating_sub(REPLAY_BYTES));
    }

    /// Passes over the first `position` bytes, or all if there are fewer.
    pub fn skip_to(&mut self, position: u64) {
        self.position = position.min(self.history.borrow().end());
    }

    /// Passes over all that has been printed so far.
    pub fn skip_to_end(&mut self) {
        self.position = self.history.borrow().end();
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// The next output and its position, or `None` once the console is gone. It is cancel-safe.
    pub async fn next(&mut self) -> Option<(u64, Bytes)> {
        let history = self.history.wait_for(|history| history.end() > self.position).await.ok()?;
        let start = self.position.max(history.dropped);
        let unread = history.bytes.range((start - history.dropped) as usize..);
        let chunk: Vec<u8> = unread.take(CHUNK_BYTES).copied().collect();
        self.position = start + chunk.len() as u64;
        Some((start, chunk.into()))
    }
}

#[derive(Debug, Default)]
struct History {
    /// How many bytes came before `bytes`.
    dropped: u64,
    bytes: VecDeque<u8>,
    window: MatchWindow,
}

impl History {
    fn push(&mut self, output: &[u8]) {
        // Room is made first, or the buffer would grow to twice the bound.
        let excess = (self.bytes.len() + output.len()).saturating_sub(HISTORY_BYTES).min(self.bytes.len());
        self.bytes.drain(..excess);
        self.dropped += excess as u64;
        self.bytes.reserve_exact((self.bytes.len() + output.len()).next_power_of_two() - self.bytes.len());
        self.bytes.extend(output);
    }

    fn end(&self) -> u64 {
        self.dropped + self.bytes.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn unread(viewer: &mut Viewer) -> Vec<u8> {
        let pieces = std::iter::from_fn(|| viewer.next().now_or_never().flatten());
        pieces.map(|(_, output)| output).collect::<Vec<_>>().concat()
    }

    #[test]
    fn a_latecomer_gets_the_history_and_then_the_rest_exactly_once() {
        let console = Console::new(Arc::default());
        let mut early = console.view().unwrap();
        console.record(b"one ");
        assert_eq!(unread(&mut early), b"one ");

        let mut late = console.view().unwrap();
        console.record(b"two");
        assert_eq!(unread(&mut early), b"two");
        assert_eq!(unread(&mut late), b"one two");
        assert_eq!(unread(&mut late), b"");
    }

    #[test]
    fn a_stalled_viewer_misses_the_oldest_output_and_holds_nobody_up() {
        let console = Console::new(Arc::default());
        let mut stalled = console.view().unwrap();
        let mut live = console.view().unwrap();
        let output: Vec<u8> = (0..HISTORY_BYTES + 50_000).map(|index| (index % 251) as u8).collect();
        for piece in output.chunks(30_000) {
            console.record(piece);
            assert!(unread(&mut live) == piece);
        }
        assert!(unread(&mut stalled) == output[50_000..]);

        let mut watcher = console.view().unwrap();
        watcher.skip_to_recent();
        assert!(unread(&mut watcher) == output[output.len() - REPLAY_BYTES as usize..]);
    }

    #[test]
    fn the_history_takes_no_more_memory_than_its_bound() {
        let mut history = History::default();
        (0..2 * HISTORY_BYTES / 30_000).for_each(|_| history.push(&[0; 30_000]));
        assert_eq!(history.bytes.capacity(), HISTORY_BYTES);
    }

    #[test]
    fn a_viewer_that_leaves_makes_room_for_another() {
        let console = Console::new(Arc::default());
        let mut viewers: Vec<_> = (0..MAX_VIEWERS).map(|_| console.view().unwrap()).collect();
        assert!(console.view().is_none());
        viewers.pop();
        assert!(console.view().is_some());
    }

    #[tokio::test]
    async fn input_reaches_only_the_run_during_which_it_was_typed() {
        let console = Console::new(Arc::default());
        for typed in ["first run", "second run"] {
            console.send_input("while off".into()).await;
            let (mut guest, port) = tokio::io::duplex(64);
            let (output, input) = tokio::io::split(port);
            let attached = tokio::spawn(Arc::clone(&console).attach(output, input));

            console.send_input(typed.into()).await;
            let mut heard = vec![0; typed.len()];
            guest.read_exact(&mut heard).await.unwrap();
            assert_eq!(heard, typed.as_bytes());
            drop(guest);
            attached.await.unwrap();
        }
    }
}
