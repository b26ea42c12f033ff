//! Expiring tokens on one host, where there are no ServiceAccounts. Only the hash of each secret is kept.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    extract::{Path, Request, State},
    response::{IntoResponse, Response},
    routing::{delete, get},
};
use http::{StatusCode, header::CACHE_CONTROL};
use jiff::Timestamp;
use parking_lot::RwLock;
use playpen_api::{
    BASE_PATH, Secret,
    administration::{NewToken, Token, TokenRequest},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::state_dir::StateDir;
use crate::{
    Error, Operator, Refusal, RefusalKind,
    http::{
        input::{self, Post},
        status::dry_run_passed,
    },
    model::after,
    tenants::Caller,
};

const FILE: &str = "tokens.json";

/// Bounds the search that each request makes.
const MAX_TOKENS: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    token: Token,
    sha256: String,
}

pub(super) struct Tokens {
    state: Arc<StateDir>,
    records: RwLock<Vec<Record>>,
}

fn digest(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

impl Tokens {
    pub fn open(state: Arc<StateDir>) -> Result<Self, Error> {
        let parse = |text: &str| {
            serde_json::from_str(text).map_err(|error| format!("{error}; delete it to revoke every token"))
        };
        Ok(Self { records: RwLock::new(state.load(FILE, parse)?.unwrap_or_default()), state })
    }

    /// The token that has this secret, whether or not it has expired.
    pub fn find(&self, secret: &str) -> Option<Token> {
        let wanted = digest(secret);
        self.records.read().iter().find(|record| record.sha256 == wanted).map(|record| record.token.clone())
    }

    /// The change takes effect only once it is on disk.
    fn change(&self, edit: impl FnOnce(&mut Vec<Record>) -> Result<(), Refusal>) -> Result<(), Refusal> {
        let mut records = self.records.write();
        let mut next = records.clone();
        edit(&mut next)?;
        let written = self.state.write(FILE, &format!("{:#}\n", json!(next)));
        written
            .map(|()| *records = next)
            .map_err(|error| RefusalKind::ServiceUnavailable.because(error.to_string()))
    }

    pub fn routes(self: Arc<Self>) -> Router<Operator> {
        Router::new()
            .route(&format!("{BASE_PATH}/tokens"), get(list).post(create))
            .route(&format!("{BASE_PATH}/tokens/{{name}}"), delete(revoke))
            .layer(Extension(self))
    }
}

type Shared = Extension<Arc<Tokens>>;
type Answer = Result<Response, Refusal>;

async fn list(State(operator): State<Operator>, Extension(tokens): Shared, caller: Caller) -> Answer {
    operator.0.gate.authorize(&caller, "list", "tokens").await?;
    Ok(Json(Vec::from_iter(tokens.records.read().iter().map(|record| record.token.clone()))).into_response())
}

async fn create(
    State(operator): State<Operator>,
    Extension(tokens): Shared,
    caller: Caller,
    request: Request,
) -> Answer {
    operator.0.gate.authorize(&caller, "create", "tokens").await?;
    let Post { request, dry_run } = input::post(request, |_, body| TokenRequest::parse(body)).await?;
    if dry_run {
        return Ok(dry_run_passed());
    }
    let (name, secret) = (&request.name, Secret::generate());
    let end = after(Timestamp::now(), Duration::from_secs(request.ttl_seconds.into()));
    let token = Token::new(
        &request,
        format!("token:{name}"),
        Timestamp::from_second(end.as_second() + 1).unwrap_or(end),
    );
    tokens.change(|records| match records.binary_search_by(|record| record.token.name.cmp(name)) {
        Ok(_) => {
            Err(RefusalKind::Conflict.because(format!("there is a token called {name}; revoke it first")))
        }
        Err(_) if records.len() >= MAX_TOKENS => {
            Err(RefusalKind::Conflict.because(format!("there are {MAX_TOKENS} tokens; revoke some first")))
        }
        Err(place) => {
            records.insert(place, Record { token: token.clone(), sha256: digest(secret.expose()) });
            Ok(())
        }
    })?;
    Ok(([(CACHE_CONTROL, "no-store")], Json(NewToken::new(token, secret))).into_response())
}

async fn revoke(
    State(operator): State<Operator>,
    Extension(tokens): Shared,
    caller: Caller,
    Path(name): Path<String>,
) -> Answer {
    operator.0.gate.authorize(&caller, "delete", "tokens").await?;
    tokens.change(|records| {
        let revoked = records.extract_if(.., |record| record.token.name == name).next();
        revoked.map(drop).ok_or_else(|| RefusalKind::NotFound.because("there is no token of that name"))
    })?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
