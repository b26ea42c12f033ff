//! What each of `kubernetes/` and `local/` provides.

use std::{net::SocketAddr, sync::Arc};

use axum::Router;

use crate::{
    admission::TokenScopes,
    backend::Backend,
    http::{Api, Auth},
    identity::Issuer,
    pki::Pki,
};

pub(crate) struct Platform {
    pub backend: Arc<dyn Backend>,
    pub auth: Arc<dyn Auth>,
    pub scopes: Arc<dyn TokenScopes>,
    /// Those that only this platform has.
    pub routes: Router<Api>,
    pub pki: Arc<Pki>,
    pub issuer: Option<Issuer>,
    pub probe_addr: Option<SocketAddr>,
    pub address_types: Vec<String>,
}
