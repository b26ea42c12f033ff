//! Who gets in, which each platform decides in its own way.

use std::{net::SocketAddr, sync::Arc};

use async_trait::async_trait;
use http::request::Parts;
use playpen_api::Allocation;
use playpen_https::ClientAuth;

use crate::{Error, Refusal, service::Service, tenants::Caller};

/// What every handler has.
#[derive(Clone)]
pub(crate) struct Api {
    pub service: Arc<Service>,
    pub auth: Arc<dyn Auth>,
}

#[async_trait]
pub(crate) trait Auth: Send + Sync {
    fn client_auth(&self) -> ClientAuth;

    fn authenticate(&self, request: &Parts) -> Result<Caller, Refusal>;

    async fn authorize(
        &self,
        caller: &Caller,
        verb: &'static str,
        resource: &'static str,
    ) -> Result<(), Refusal>;

    /// Fits the addresses of an answer to where the caller is.
    fn adjust_addresses(&self, _caller: &Caller, _allocation: &mut Allocation) {}

    /// Whether it knows whom to trust yet.
    fn is_ready(&self) -> bool {
        true
    }

    /// Tells callers where the API is, if they have no other way to know.
    fn listening(&self, _address: SocketAddr) -> Result<(), Error> {
        Ok(())
    }

    /// Keeps trust up to date, and tells `service` of tokens that end. It returns only if the operator cannot go on.
    async fn maintain(&self, service: &Service) -> Error;
}
