//! Records the cable's frames as a pcap file, without ever making the tunnel wait for the file.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use parking_lot::{Condvar, Mutex};

/// Bounds the bytes that wait for the writer. As many again may be in its hands.
const QUEUE_BYTES: usize = 8 * 1024 * 1024;
/// Bounds the wait for the writer at the end. A pipe that nobody reads would block it for ever.
const FINISH_DEADLINE: Duration = Duration::from_secs(10);

/// Says that times are in microseconds, and shows the byte order.
const MAGIC: u32 = 0xa1b2_c3d4;
const VERSION: [u16; 2] = [2, 4];
/// More than any frame, so none is cut short.
const SNAPSHOT_LEN: u32 = 256 * 1024;
const LINK_ETHERNET: u32 = 1;
const RECORD_HEADER_LEN: usize = 16;

/// A recording in progress, from [`Cable::capture`](crate::Cable::capture).
///
/// Dropping it is [`Capture::finish`] without the result.
#[derive(Debug)]
#[must_use = "the recording ends when this is dropped"]
pub struct Capture {
    recorder: Recorder,
    queue: Arc<Queue>,
    /// In a mutex only so that a `Capture` is `Sync`.
    outcome: Mutex<Option<mpsc::Receiver<io::Result<()>>>>,
}

/// How many frames a [`Capture`] has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Captured {
    /// Those that are in the file, or on their way there.
    pub frames: u64,
    /// Those that are missing from it, because the writer was too slow. They did cross the cable.
    pub dropped: u64,
}

/// Where the engine shows its frames.
#[derive(Clone, Debug, Default)]
pub(crate) struct Recorder(Arc<Queues>);

#[derive(Debug, Default)]
struct Queues {
    /// Whether there are any, known without the lock.
    any: AtomicBool,
    all: Mutex<Vec<Arc<Queue>>>,
}

#[derive(Debug, Default)]
struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    records: Vec<u8>,
    counts: Captured,
    closed: bool,
}

/// Frames may hold secrets.
impl std::fmt::Debug for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.counts.fmt(f)
    }
}

impl Recorder {
    pub(crate) fn start(&self, writer: impl Write + Send + 'static) -> io::Result<Capture> {
        let queue = Arc::new(Queue::default());
        let (report, outcome) = mpsc::channel();
        let source = Arc::clone(&queue);
        std::thread::Builder::new().name("capture".to_owned()).spawn(move || {
            let _ = report.send(source.drain_into(writer));
        })?;
        self.change(|all| all.push(Arc::clone(&queue)));
        Ok(Capture { recorder: self.clone(), queue, outcome: Mutex::new(Some(outcome)) })
    }

    #[inline]
    pub(crate) fn record(&self, frame: &[u8]) {
        if self.0.any.load(Relaxed) {
            self.0.all.lock().iter().for_each(|queue| queue.push(frame));
        }
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Arc<Queue>>)) {
        let mut all = self.0.all.lock();
        change(&mut all);
        self.0.any.store(!all.is_empty(), Relaxed);
    }
}

impl Queue {
    #[cold]
    fn push(&self, frame: &[u8]) {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let header = [time.as_secs() as u32, time.subsec_micros(), frame.len() as u32, frame.len() as u32];
        let mut state = self.state.lock();
        if state.records.len() + RECORD_HEADER_LEN + frame.len() > QUEUE_BYTES {
            state.counts.dropped += 1;
            return;
        }
        state.records.extend_from_slice(header.map(u32::to_le_bytes).as_flattened());
        state.records.extend_from_slice(frame);
        state.counts.frames += 1;
        self.changed.notify_one();
    }

    /// Flushes whatever it writes, so that the file can be followed live and survives a kill.
    fn drain_into(&self, mut writer: impl Write) -> io::Result<()> {
        let mut bytes = file_header();
        let mut closed = false;
        loop {
            writer.write_all(&bytes)?;
            writer.flush()?;
            if closed {
                return Ok(());
            }
            bytes.clear();
            let mut state = self.state.lock();
            self.changed.wait_while(&mut state, |state| state.records.is_empty() && !state.closed);
            std::mem::swap(&mut state.records, &mut bytes);
            closed = state.closed;
        }
    }
}

fn file_header() -> Vec<u8> {
    let rest = [0, 0, SNAPSHOT_LEN, LINK_ETHERNET].map(u32::to_le_bytes);
    [&MAGIC.to_le_bytes(), VERSION.map(u16::to_le_bytes).as_flattened(), rest.as_flattened()].concat()
}

impl Capture {
    /// The counts so far.
    pub fn counts(&self) -> Captured {
        self.queue.state.lock().counts
    }

    /// Stops recording, and blocks until the rest is written and flushed, for at most 10 seconds.
    ///
    /// The error is the writer's first, after which nothing more was written.
    pub fn finish(mut self) -> io::Result<Captured> {
        self.stop().map(|()| self.counts())
    }

    fn stop(&mut self) -> io::Result<()> {
        let Some(outcome) = self.outcome.get_mut().take() else { return Ok(()) };
        self.recorder.change(|all| all.retain(|queue| !Arc::ptr_eq(queue, &self.queue)));
        self.queue.state.lock().closed = true;
        self.queue.changed.notify_one();
        outcome.recv_timeout(FINISH_DEADLINE).unwrap_or_else(|_| {
            Err(io::Error::new(io::ErrorKind::TimedOut, "the last frames were not taken in time"))
        })
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            tracing::warn!(%error, "the capture is incomplete");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_dropped_capture_leaves_a_whole_file_with_only_its_own_frames() {
        let recorder = Recorder::default();
        let (mut reader, writer) = io::pipe().unwrap();
        recorder.record(b"before");
        let capture = recorder.start(io::BufWriter::new(writer)).unwrap();
        recorder.record(b"frame");
        drop(capture);
        recorder.record(b"after");

        let mut file = Vec::new();
        reader.read_to_end(&mut file).unwrap();
        assert_eq!(file[..24], *b"\xd4\xc3\xb2\xa1\x02\0\x04\0\0\0\0\0\0\0\0\0\0\0\x04\0\x01\0\0\0");
        assert_eq!(file[32..], *b"\x05\0\0\0\x05\0\0\0frame");
    }

    #[test]
    fn a_stuck_writer_costs_frames_and_they_are_counted() {
        let recorder = Recorder::default();
        let (mut reader, writer) = io::pipe().unwrap();
        let capture = recorder.start(writer).unwrap();
        (0..30_000).for_each(|_| recorder.record(&[7; 1000]));

        let reader = std::thread::spawn(move || io::copy(&mut reader, &mut io::sink()).unwrap());
        let Captured { frames, dropped } = capture.finish().unwrap();
        assert!(dropped > 0 && frames + dropped == 30_000, "{frames} and {dropped}");
        assert_eq!(reader.join().unwrap(), 24 + frames * 1016);
    }

    #[test]
    fn a_failing_writer_is_reported_and_harms_no_other() {
        let recorder = Recorder::default();
        let full = io::Cursor::new([0; 30]);
        let failing = recorder.start(full).unwrap();
        let working = recorder.start(io::sink()).unwrap();
        recorder.record(b"frame");
        assert_eq!(failing.finish().unwrap_err().kind(), io::ErrorKind::WriteZero);
        recorder.record(b"frame");
        assert_eq!(working.finish().unwrap().frames, 2);
    }
}
