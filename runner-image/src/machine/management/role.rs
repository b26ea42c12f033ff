//! What a user of the BMC may do.

use serde::{Deserialize, Serialize};

/// Each may do all that those before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Role {
    ReadOnly,
    Operator,
    Administrator,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Administrator, Self::Operator, Self::ReadOnly];
}
