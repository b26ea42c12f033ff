//! What clients can make the server hold, over real TLS on loopback.

mod floods;
mod rig;
mod sizes;
mod timeouts;
