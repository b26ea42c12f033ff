//! Redfish, as a front end to the [`Machine`](crate::machine::Machine). It only translates: all that it keeps of its
//! own is its sessions, its subscriptions, and how far its log has been cleared.
//!
//! Start at [`mod@router`], which lists every resource and the middleware before them. The resources are in [`system`],
//! [`chassis`], [`manager`], [`events`] and [`access`], and [`protocol`] has what they share. Whatever a request asks for is done or refused,
//! never ignored: [`protocol::body`] sees to that.

mod access;
mod chassis;
mod events;
mod manager;
mod paths;
mod protocol;
mod request_log;
mod root;
mod router;
mod service;
mod sessions;
mod subscriptions;
mod system;
#[cfg(test)]
mod tests;

pub(crate) use self::router::router;
