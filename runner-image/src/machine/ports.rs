//! What joins the guest to its BMC, from one boot to the next.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::console::Console;
use super::media::Streams;
use super::timeline::Timeline;

/// A message that the guest has written to the BMC's system interface, and where its answer goes.
pub(crate) type InBandCall = (Vec<u8>, oneshot::Sender<Vec<u8>>);

#[derive(Clone)]
pub(crate) struct Ports {
    pub console: Arc<Console>,
    /// The guest has one message under way at a time.
    pub in_band: mpsc::Sender<InBandCall>,
    pub streams: Streams,
}

impl Ports {
    /// With the BMC's end of the system interface.
    pub fn new(timeline: Arc<Timeline>) -> (Self, mpsc::Receiver<InBandCall>) {
        let (in_band, calls) = mpsc::channel(1);
        (Self { console: Console::new(timeline), in_band, streams: Streams::default() }, calls)
    }
}
