//! Virtual media. Start at [`drive`], which fetches an image into a [`mod@file`], or opens a [`stream`] of it.

mod drive;
mod file;
mod stream;

pub(crate) use self::drive::{Change, Drive, Method};
pub(super) use self::drive::{DriveConfig, HeldDrive, SavedDrive};
pub(crate) use self::stream::{Stream, Streams};
