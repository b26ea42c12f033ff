//! Virtual media. Start at [`drive`], which fetches an image from its [`source`] by a [`download`] through the
//! [`uplink`].

mod download;
mod drive;
mod encoding;
mod source;
mod uplink;

pub(crate) use self::download::DownloadError;
pub(super) use self::drive::DriveConfig;
pub(crate) use self::drive::{Change, Drive, DriveTask, Transfer};
pub(crate) use self::source::{Login, Protocol, Source};
pub(crate) use self::uplink::Uplink;
