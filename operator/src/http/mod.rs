//! The HTTP API: it parses and authenticates, and leaves the rest to the service. Start at `routes.rs`.

mod auth;
mod claims;
mod discovery;
pub(crate) mod github;
pub(crate) mod input;
mod middleware;
mod openapi;
pub(crate) mod public;
mod routes;
pub(crate) mod status;
mod watch;

pub(crate) use self::{
    auth::{Api, Auth},
    routes::{probes, router},
};
