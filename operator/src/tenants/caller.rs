//! Who is asking.

use std::collections::BTreeMap;

/// The user that the administrator of `playpen serve` is.
pub(crate) const LOCAL_USER: &str = "local";

/// What comes before a token's name in its user, there.
pub(crate) const TOKEN_USER_PREFIX: &str = "token:";

/// Who is asking.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Caller {
    pub name: String,
    pub uid: Option<String>,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
    /// For a token: its name.
    pub token: Option<String>,
}

impl Caller {
    /// A user who is in no group.
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }
}
