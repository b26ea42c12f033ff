//! What Redfish asks of every resource. A handler reads a [`body`], and answers with a [`resource`] or an [`error`].

pub(super) mod body;
pub(super) mod error;
pub(super) mod middleware;
pub(super) mod query;
mod refusals;
pub(super) mod resource;
pub(super) mod schemas;
