//! Hosts that pods run on.

use jiff::Timestamp;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Node {
    pub name: String,
    /// Where callers reach its host ports.
    pub address: Option<String>,
    /// `None` while it is ready.
    pub down_since: Option<Timestamp>,
    /// By Playpen or by kubectl.
    pub is_cordoned: bool,
}

impl Node {
    pub fn is_open(&self) -> bool {
        self.down_since.is_none() && !self.is_cordoned
    }
}
