//! Virtual media. Start at [`drive`], which fetches an image into a [`mod@file`].

mod drive;
mod file;

pub(super) use self::drive::DriveConfig;
pub(crate) use self::drive::{Change, Drive};
pub(super) use self::drive::{HeldDrive, SavedDrive};
