//! Lets in whoever has the state folder's bearer token.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{header::AUTHORIZATION, request::Parts};
use playpen_api::Secret;
use playpen_https::ClientAuth;
use serde_json::json;

use super::state_dir::StateDir;
use crate::{
    Error, Refusal, RefusalKind,
    http::{Caller, Gate},
    pki::Pki,
};

/// The name under which the token's holder owns claims.
const CALLER: &str = "local";

pub(super) struct TokenGate {
    pub token: Secret,
    pub state: Arc<StateDir>,
    pub pki: Arc<Pki>,
    pub public_address: String,
}

#[async_trait]
impl Gate for TokenGate {
    fn client_auth(&self) -> ClientAuth {
        ClientAuth::None
    }

    fn authenticate(&self, request: &Parts) -> Result<Caller, Refusal> {
        let header = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        match header.and_then(|header| header.trim().split_once(' ')) {
            Some((scheme, token))
                if scheme.eq_ignore_ascii_case("bearer") && self.token.matches(token.trim().as_bytes()) =>
            {
                Ok(Caller { name: CALLER.into(), ..Caller::default() })
            }
            _ => Err(RefusalKind::Unauthorized.because(
                "the bearer token is missing or wrong; send the file `token` of the server's state folder as \
                 `Authorization: Bearer …`, or use the `kubeconfig` beside it",
            )),
        }
    }

    async fn authorize(&self, _: &Caller, _: &'static str, _: &'static str) -> Result<(), Refusal> {
        Ok(())
    }

    fn listening(&self, address: SocketAddr) -> Result<(), Error> {
        let host = if address.ip().is_unspecified() { self.public_address.parse() } else { Ok(address.ip()) };
        let server = match host {
            Ok(ip) => format!("https://{}", SocketAddr::new(ip, address.port())),
            Err(_) => format!("https://{}:{}", self.public_address, address.port()),
        };
        let authority = BASE64_STANDARD.encode(self.pki.authority().certificate_pem());
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "playpen",
            "contexts": [{"name": "playpen", "context": {"cluster": "playpen", "user": "playpen"}}],
            "clusters": [{"name": "playpen", "cluster": {"server": server, "certificate-authority-data": authority}}],
            "users": [{"name": "playpen", "user": {"token": self.token.expose()}}],
        });
        self.state.write("kubeconfig", &format!("{kubeconfig:#}\n"))
    }
}

/// The names and addresses that the server's certificate must have.
pub(super) fn hosts(listen: IpAddr, public_address: &str) -> Vec<String> {
    let mut hosts =
        vec!["localhost".into(), Ipv4Addr::LOCALHOST.to_string(), "::1".into(), public_address.into()];
    hosts.extend((!listen.is_unspecified()).then(|| listen.to_string()));
    hosts.sort();
    hosts.dedup();
    hosts
}
