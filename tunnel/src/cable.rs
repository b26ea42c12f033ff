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

/// One of a tunnel's cables. Clones refer to the same one, and a default one belongs to no tunnel.
#[derive(Clone, Default)]
pub struct Cable {
    /// The means to make it lose frames.
    pub loss: FrameLoss,
    pub(crate) recorder: Recorder,
    responder: Arc<ResponderSlot>,
}

#[derive(Default)]
struct ResponderSlot {
    /// Whether there is one, known without the lock.
    is_set: AtomicBool,
    responder: Mutex<Option<Responder>>,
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
        let mut slot = self.responder.responder.lock();
        self.responder.is_set.store(responder.is_some(), Relaxed);
        *slot = responder;
    }

    /// What its responder, if it has one, answers to a frame.
    #[inline]
    pub fn answer(&self, frame: &[u8]) -> Option<Vec<u8>> {
        self.responder.is_set.load(Relaxed).then(|| self.responder.responder.lock().as_ref()?(frame))?
    }
}

impl fmt::Debug for Cable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cable").field("loss", &self.loss).finish_non_exhaustive()
    }
}
