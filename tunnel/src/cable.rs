//! What can be done to one Ethernet cable while its tunnel runs.

use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::capture::Recorder;
use crate::loss::FrameLoss;
use crate::{Capture, Error, Result};

/// Looks at a frame that is about to enter a cable. If it gives an answer, that goes back in the frame's place.
///
/// The frame's checksums may be unfinished. It is called on the tunnel's thread, and so must be quick.
pub type Responder = Box<dyn Fn(&[u8]) -> Option<Vec<u8>> + Send>;

/// Looks at each frame that enters or leaves a cable at this end. The same holds for it as for a [`Responder`].
///
/// A run of TCP segments may be one frame, which is what makes watching a bulk transfer cheap.
pub type Watcher = Box<dyn FnMut(Way, &[u8]) + Send>;

/// Which way a frame goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// From this end's TAP.
    Out,
    /// To it.
    In,
}

/// One of a tunnel's cables. Clones refer to the same one, and a default one belongs to no tunnel.
#[derive(Clone, Default)]
pub struct Cable {
    /// The means to make it lose frames.
    pub loss: FrameLoss,
    pub(crate) recorder: Recorder,
    responder: Arc<Slot<Responder>>,
    watcher: Arc<Slot<Watcher>>,
}

struct Slot<T> {
    /// Whether it holds one, known without the lock.
    is_set: AtomicBool,
    held: Mutex<Option<T>>,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self { is_set: AtomicBool::new(false), held: Mutex::new(None) }
    }
}

impl<T> Slot<T> {
    fn set(&self, new: Option<T>) {
        let mut held = self.held.lock();
        self.is_set.store(new.is_some(), Relaxed);
        *held = new;
    }

    #[inline]
    fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.is_set.load(Relaxed).then(|| self.held.lock().as_mut().map(work))?
    }
}

impl Cable {
    /// Records its frames, both ways, into `writer` as a pcap file, until the result is dropped.
    ///
    /// They are as a wire would carry them: cut to size, with finished checksums. A thread of its own does
    /// the writing, and frames that it cannot keep up with are left out and counted.
    pub fn capture(&self, writer: impl Write + Send + 'static) -> Result<Capture> {
        self.recorder.start(writer).map_err(|cause| Error::io("start the thread of a capture", cause))
    }

    /// Has this end answer some frames itself, or with `None` no longer.
    pub fn set_responder(&self, responder: Option<Responder>) {
        self.responder.set(responder);
    }

    /// What its responder, if it has one, answers to a frame.
    #[inline]
    pub fn answer(&self, frame: &[u8]) -> Option<Vec<u8>> {
        self.responder.with(|responder| responder(frame))?
    }

    /// Shows its frames to `watcher`, or with `None` no longer.
    pub fn set_watcher(&self, watcher: Option<Watcher>) {
        self.watcher.set(watcher);
    }

    #[inline]
    pub(crate) fn show(&self, way: Way, frame: &[u8]) {
        self.watcher.with(|watcher| watcher(way, frame));
    }
}

impl fmt::Debug for Cable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cable").field("loss", &self.loss).finish_non_exhaustive()
    }
}
