//! The platform of one host: each pod is a child `playpen runner`, and each claim a file. Start at `backend.rs`.

mod backend;
mod claim_files;
pub(crate) mod memory_store;
mod pools_file;
mod process;
mod state_dir;
mod token_auth;
mod tokens;

use std::sync::Arc;

use self::{backend::Local, state_dir::StateDir, token_auth::TokenAuth, tokens::Tokens};
use crate::{Config, Error, LocalConfig, pki::Pki, platform::Platform, runners::RunnerSpecs};

pub(crate) fn platform(config: &Config, host: LocalConfig) -> Result<Platform, Error> {
    let state = Arc::new(StateDir::open(&host.state_dir)?);
    let hosts = token_auth::hosts(config.listen_addr.ip(), &host.public_address);
    let pki = Arc::new(Pki::new(state.authority()?, hosts)?);
    let tokens = Arc::new(Tokens::open(state.clone())?);
    let auth = TokenAuth {
        token: state.token()?,
        tokens: tokens.clone(),
        state: state.clone(),
        pki: pki.clone(),
        public_address: host.public_address.clone(),
    };
    let specs = RunnerSpecs { pki: pki.clone(), settings: config.runner.clone() };
    Ok(Platform {
        issuer: config.identity_issuer.as_ref().map(|url| state.issuer(url)).transpose()?,
        backend: Arc::new(Local::open(state, specs, config.clone(), host)?),
        auth: Arc::new(auth),
        scopes: tokens.clone(),
        routes: tokens.routes(),
        pki,
        probe_addr: None,
        address_types: Vec::new(),
    })
}
