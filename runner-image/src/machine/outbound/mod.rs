//! All that the BMC asks of others. Start at [`mod@exchange`], which sends a request to a [`source`] through the
//! [`uplink`], the only way out. A [`download`] builds on that.

mod download;
mod encoding;
mod error;
mod exchange;
mod source;
mod uplink;

pub(super) use self::download::Download;
pub(crate) use self::error::DownloadError;
pub(crate) use self::exchange::exchange;
pub(crate) use self::source::{Login, Protocol, Source};
pub(crate) use self::uplink::Uplink;
