//! All that the BMC asks of others. Start at [`mod@exchange`], which sends a request to a [`source`] through the
//! [`uplink`], the only way out. A [`download`] builds on that, and a [`range`] on that.

mod download;
mod encoding;
mod error;
mod exchange;
mod range;
mod source;
mod uplink;

pub(super) use self::download::{Answer, Download};
pub(crate) use self::error::DownloadError;
pub(crate) use self::exchange::exchange;
pub(super) use self::range::Edition;
pub(crate) use self::source::{Login, Protocol, Source};
pub(crate) use self::uplink::Uplink;
