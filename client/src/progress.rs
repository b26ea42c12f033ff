//! How far a long transfer has got.

use std::{fmt, sync::Arc};

/// One moment of a transfer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer<'a> {
    /// Such as `exporting disk 0 of node-1`.
    pub what: &'a str,
    /// How far it has got, in bytes.
    pub done: u64,
    /// About how far it has to go.
    pub total: u64,
}

/// Who is told of transfers, often and from any thread. The default is nobody.
#[derive(Clone)]
pub struct Progress(Arc<dyn Fn(Transfer<'_>) + Send + Sync>);

impl Progress {
    /// `tell` should be quick.
    pub fn new(tell: impl Fn(Transfer<'_>) + Send + Sync + 'static) -> Self {
        Self(Arc::new(tell))
    }

    /// What tells of one transfer, given what is done of its total.
    pub(crate) fn of(&self, what: String) -> impl Fn(u64, u64) + Send + use<> {
        let tell = Arc::clone(&self.0);
        move |done, total| tell(Transfer { what: &what, done: done.min(total), total })
    }
}

impl Default for Progress {
    fn default() -> Self {
        Self::new(|_| {})
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Progress")
    }
}
