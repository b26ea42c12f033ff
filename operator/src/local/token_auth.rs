//! Lets in whoever has the state folder's bearer token, who is the administrator, or a token that they have made.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{header::AUTHORIZATION, request::Parts};
use jiff::Timestamp;
use playpen_api::{Secret, urls::server_url};
use playpen_https::ClientAuth;
use serde_json::json;

use super::{state_dir::StateDir, tokens::Tokens};
use crate::{
    Error, Refusal, RefusalKind,
    http::Auth,
    pki::Pki,
    service::Service,
    tenants::{Caller, LOCAL_USER},
};

/// How long a watch may outlast its token's time.
const EXPIRY_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct TokenAuth {
    pub token: Secret,
    pub tokens: Arc<Tokens>,
    pub state: Arc<StateDir>,
    pub pki: Arc<Pki>,
    pub public_address: String,
}

#[async_trait]
impl Auth for TokenAuth {
    fn client_auth(&self) -> ClientAuth {
        ClientAuth::None
    }

    fn authenticate(&self, request: &Parts) -> Result<Caller, Refusal> {
        let header = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let bearer = header.and_then(|header| header.trim().split_once(' '));
        let secret = bearer
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map_or("", |(_, secret)| secret.trim());
        if self.token.matches(secret.as_bytes()) {
            return Ok(Caller::named(LOCAL_USER));
        }
        match self.tokens.find(secret) {
            Some(token) if Timestamp::now() < token.expires_at => {
                Ok(Caller { token: Some(token.name), ..Caller::named(&token.user) })
            }
            Some(token) => Err(RefusalKind::Unauthorized
                .because(format!("token {} expired at {}; ask for a new one", token.name, token.expires_at))),
            None => Err(RefusalKind::Unauthorized.because(
                "the bearer token is missing, wrong or revoked; send the file `token` of the server's state folder as \
                 `Authorization: Bearer …`, or use the `kubeconfig` beside it",
            )),
        }
    }

    async fn authorize(
        &self,
        caller: &Caller,
        verb: &'static str,
        resource: &'static str,
    ) -> Result<(), Refusal> {
        // By now the request is among the open ones, so a later revocation ends it.
        if caller.token.as_ref().is_some_and(|name| !self.tokens.exists(name)) {
            return Err(RefusalKind::Unauthorized.because("the token has been revoked"));
        }
        if caller.name == LOCAL_USER || !matches!(resource, "tokens" | "revocations") {
            return Ok(());
        }
        Err(RefusalKind::Forbidden.because(format!(
            "a token may not {verb} {resource}; use the kubeconfig in the server's state folder"
        )))
    }

    async fn maintain(&self, service: &Service) -> Error {
        loop {
            tokio::time::sleep(EXPIRY_PERIOD).await;
            self.tokens.expired(Timestamp::now()).iter().for_each(|user| service.open_requests.end(user));
        }
    }

    fn listening(&self, address: SocketAddr) -> Result<(), Error> {
        let host = if address.ip().is_unspecified() {
            self.public_address.clone()
        } else {
            address.ip().to_string()
        };
        let server = server_url(&host, address.port());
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
