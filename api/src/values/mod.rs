//! Small values that check themselves as they are parsed.

pub(crate) mod byte_size;
pub(crate) mod idempotency_key;
pub(crate) mod kinds;
pub(crate) mod mac;
pub(crate) mod quirk;
pub(crate) mod secret;
pub(crate) mod time_span;
pub(crate) mod version;
pub(crate) mod wireguard;
