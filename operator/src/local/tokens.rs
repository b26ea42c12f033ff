//! Expiring tokens on one host, where there are no ServiceAccounts. Only the hash of each secret is kept.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use axum::{
    Extension, Json, Router,
    extract::{Path, Request, State},
    response::{IntoResponse, Response},
    routing::{delete, get},
};
use futures::future::try_join_all;
use http::{StatusCode, header::CACHE_CONTROL};
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use playpen_api::{
    BASE_PATH, Secret,
    administration::{NewToken, Token, TokenRequest},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;

use super::state_dir::StateDir;
use crate::{
    Error, Refusal, RefusalKind,
    admission::TokenScopes,
    http::{
        Api,
        input::{self, Post},
        status::dry_run_passed,
    },
    model::after,
    tenants::{Caller, TOKEN_USER_PREFIX},
};

const FILE: &str = "tokens.json";

/// Bounds the search that each request makes.
const MAX_TOKENS: usize = 1024;

/// What a revoked token's hash is overwritten with, which a full disk cannot prevent. The next write drops its record.
const REVOKED: char = '-';

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    token: Token,
    sha256: String,
}

pub(super) struct Tokens {
    state: Arc<StateDir>,
    records: RwLock<Vec<Record>>,
    /// Held while the file changes, which requests need not wait for.
    writing: Mutex<()>,
}

fn digest(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

fn unavailable(cause: impl ToString) -> Refusal {
    RefusalKind::ServiceUnavailable.because(cause.to_string())
}

impl Tokens {
    pub fn open(state: Arc<StateDir>) -> Result<Self, Error> {
        let parse = |text: &str| {
            serde_json::from_str(text).map_err(|error| format!("{error}; delete it to revoke every token"))
        };
        let mut records: Vec<Record> = state.load(FILE, parse)?.unwrap_or_default();
        records.retain(|record| !record.sha256.contains(REVOKED));
        Ok(Self { records: RwLock::new(records), state, writing: Mutex::new(()) })
    }

    /// The token that has this secret, whether or not it has expired.
    pub fn find(&self, secret: &str) -> Option<Token> {
        let wanted = digest(secret);
        self.records.read().iter().find(|record| record.sha256 == wanted).map(|record| record.token.clone())
    }

    pub fn exists(&self, name: &str) -> bool {
        self.records.read().iter().any(|record| record.token.name == name)
    }

    /// The users of the tokens whose time has run out.
    pub fn expired(&self, now: Timestamp) -> Vec<String> {
        let records = self.records.read();
        records
            .iter()
            .filter(|record| record.token.expires_at <= now)
            .map(|record| record.token.user.clone())
            .collect()
    }

    /// It blocks, and takes effect only once it is on disk.
    fn add(&self, record: Record) -> Result<(), Refusal> {
        let _writing = self.writing.lock();
        let mut records = self.records.read().clone();
        let name = &record.token.name;
        let Err(place) = records.binary_search_by(|other| other.token.name.cmp(name)) else {
            return Err(
                RefusalKind::Conflict.because(format!("there is a token called {name}; revoke it first"))
            );
        };
        if records.len() >= MAX_TOKENS {
            return Err(
                RefusalKind::Conflict.because(format!("there are {MAX_TOKENS} tokens; revoke some first"))
            );
        }
        records.insert(place, record);
        self.state.write(FILE, &format!("{:#}\n", json!(records))).map_err(unavailable)?;
        *self.records.write() = records;
        Ok(())
    }

    /// Likewise.
    fn remove(&self, name: &str) -> Result<Token, Refusal> {
        let _writing = self.writing.lock();
        let found = self.records.read().iter().find(|record| record.token.name == name).cloned();
        let record = found.ok_or_else(|| RefusalKind::NotFound.because("there is no token of that name"))?;
        self.state.blot_out(FILE, &record.sha256, REVOKED).map_err(unavailable)?;
        self.records.write().retain(|record| record.token.name != name);
        Ok(record.token)
    }

    pub fn routes(self: Arc<Self>) -> Router<Api> {
        Router::new()
            .route(&format!("{BASE_PATH}/tokens"), get(list).post(create))
            .route(&format!("{BASE_PATH}/tokens/{{name}}"), delete(revoke))
            .layer(Extension(self))
    }
}

#[async_trait]
impl TokenScopes for Tokens {
    async fn includes(&self, token: &Caller, pool: &str) -> Result<bool, Refusal> {
        let records = self.records.read();
        Ok(records.iter().any(|record| {
            record.token.user == token.name && record.token.pools.iter().any(|own| own == pool)
        }))
    }
}

type Shared = Extension<Arc<Tokens>>;
type Answer = Result<Response, Refusal>;

async fn list(State(api): State<Api>, Extension(tokens): Shared, caller: Caller) -> Answer {
    api.auth.authorize(&caller, "list", "tokens").await?;
    Ok(Json(Vec::from_iter(tokens.records.read().iter().map(|record| record.token.clone()))).into_response())
}

async fn create(
    State(api): State<Api>,
    Extension(tokens): Shared,
    caller: Caller,
    request: Request,
) -> Answer {
    api.auth.authorize(&caller, "create", "tokens").await?;
    let Post { request, dry_run } = input::post(request, |_, body| TokenRequest::parse(body)).await?;
    if dry_run {
        return Ok(dry_run_passed());
    }
    let name = &request.name;
    let secret = Secret::generate();
    let end = after(Timestamp::now(), Duration::from_secs(request.ttl_seconds.into()));
    let token = Token::new(
        &request,
        format!("{TOKEN_USER_PREFIX}{name}"),
        Timestamp::from_second(end.as_second() + 1).unwrap_or(end),
    );
    let record = Record { token: token.clone(), sha256: digest(secret.expose()) };
    spawn_blocking(move || tokens.add(record)).await.map_err(unavailable)??;
    Ok(([(CACHE_CONTROL, "no-store")], Json(NewToken::new(token, secret))).into_response())
}

async fn revoke(
    State(api): State<Api>,
    Extension(tokens): Shared,
    caller: Caller,
    Path(name): Path<String>,
    request: Request,
) -> Answer {
    api.auth.authorize(&caller, "delete", "tokens").await?;
    if input::post(request, |_, _| Ok(())).await?.dry_run {
        return Ok(dry_run_passed());
    }
    let revoke = async move {
        let token = spawn_blocking(move || tokens.remove(&name)).await.map_err(unavailable)??;
        api.service.open_requests.end(&token.user);
        let claims = api.service.store.indexes.inventory.claims_of(&token.user);
        try_join_all(claims.iter().map(|claim| api.service.release_revoked(claim))).await
    };
    // It must finish even if the administrator hangs up: a repeat would find no token.
    tokio::spawn(revoke).await.map_err(unavailable)??;
    Ok(StatusCode::NO_CONTENT.into_response())
}
