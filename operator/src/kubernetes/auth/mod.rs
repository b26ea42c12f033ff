//! Trust between the operator, the API server and callers. Start at `cluster_auth.rs`.

mod api_service;
mod authorizer;
mod cluster_auth;
mod front_proxy;
mod internal_callers;
mod secrets;
mod tokens;

pub(super) use self::{cluster_auth::ClusterAuth, secrets::Secrets};
