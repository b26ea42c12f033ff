//! A cable that loses frames on purpose.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Sets the share of Ethernet frames that one end of a tunnel drops, in each direction. Plain IP is spared.
///
/// It works on frames as a wire would carry them, so a large TCP frame can lose a part.
#[derive(Debug, Clone, Default)]
pub struct FrameLoss(Arc<AtomicU64>);

impl FrameLoss {
    /// From 0, for none, to 1, for all.
    pub fn set(&self, share: f64) {
        self.0.store(share.to_bits(), Relaxed);
    }

    /// The share that was last set.
    pub fn get(&self) -> f64 {
        f64::from_bits(self.0.load(Relaxed))
    }

    /// Whether the next frame is lost.
    pub(crate) fn drops_next(&self) -> bool {
        let share = self.get();
        share > 0.0 && rand::random::<f64>() < share
    }
}
