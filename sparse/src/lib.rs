//! A stream of named parts, such as disks and memory, that leaves out their holes. Start at [`Writer`] and [`Reader`].
//!
//! It is a list of records. Each has a kind of one byte, a number of eight, a length of four, and that many bytes.
//! Numbers are big-endian.
//!
//! | Kind | Number | Bytes |
//! |---|---|---|
//! | `P` begins a part | its size | its name |
//! | `D` has some of its data | where that goes, past all earlier data | 1 to [`MAX_DATA_BYTES`] |
//! | `E` ends the stream | 0 | none |

mod holes;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use self::{
    holes::{for_each_extent, for_each_piece, without_zeros},
    reader::{Part, Reader},
    writer::Writer,
};

/// Bounds one record.
pub const MAX_DATA_BYTES: usize = 1 << 20;

const PART: u8 = b'P';
const DATA: u8 = b'D';
const END: u8 = b'E';
