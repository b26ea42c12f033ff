//! An error that knows where in a lab it is.

use std::fmt::Display;

use crate::Invalid;

#[derive(Debug)]
pub(super) struct Mistake {
    /// Such as `machines[0].nics[1].network`. It is empty for the lab as a whole.
    pub path: String,
    pub message: String,
}

impl Mistake {
    pub fn new(path: impl Into<String>, message: impl Display) -> Self {
        Self { path: path.into(), message: message.to_string() }
    }

    pub fn unless(holds: bool, path: impl Into<String>, message: impl Display) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::new(path, message)) }
    }
}

impl From<Mistake> for Invalid {
    fn from(Mistake { path, message }: Mistake) -> Self {
        if path.is_empty() { Self::new(message) } else { Self::new(message).at(&path) }
    }
}
