//! The requests and the answers of the HTTP API.

pub(crate) mod allocation;
pub(crate) mod body;
pub(crate) mod cause;
pub(crate) mod identity;
pub(crate) mod ipmi;
pub(crate) mod overview;
pub(crate) mod request;
