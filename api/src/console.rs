//! What the console's WebSocket carries for a client that waits for text.
//!
//! Waits may be separate processes, so the BMC keeps the [`Marks`] that they share. A client asks for them with
//! [`MARKS_QUERY`]. If the answer has [`MARKS_HEADER`], binary frames are output and keys as ever, and text frames
//! are JSON: a [`Question`] from the client, and a [`Notice`] from the BMC. Without that header the BMC would type a
//! text frame.
//!
//! A position counts the bytes that the machine has ever printed.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The term of the WebSocket's query that asks for marks.
pub const MARKS_QUERY: &str = "marks=1";

/// The header with which a BMC agrees.
pub const MARKS_HEADER: &str = "playpen-console-marks";

/// Asks for the marks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    /// The answer repeats it.
    pub id: u64,
    /// What a wait has matched, to be recorded first.
    pub matched: Option<Range<u64>>,
}

/// What a BMC says besides the output.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Notice {
    /// The next output is at this position, and not where the last ended.
    Position(u64),
    /// The answer to a question. It may overtake output.
    Answer {
        /// The question's.
        id: u64,
        /// As they are now.
        marks: Marks,
    },
}

/// Which output a wait that begins now may match.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// Nothing before this.
    pub start: u64,
    /// Nor any of these, which other waits have matched.
    pub matched: Vec<Range<u64>>,
    /// How much the machine has printed so far.
    pub end: u64,
    /// Whether nothing would hear what is typed now.
    pub is_off: bool,
}

impl Marks {
    /// Whether text at these positions may match.
    pub fn admits(&self, text: &Range<u64>) -> bool {
        let overlaps = |taken: &Range<u64>| taken.start < text.end && text.start < taken.end;
        text.start >= self.start && !self.matched.iter().any(overlaps)
    }

    /// Where the output begins that is newer than every match.
    pub fn frontier(&self) -> u64 {
        self.matched.iter().map(|taken| taken.end).fold(self.start, u64::max)
    }
}
