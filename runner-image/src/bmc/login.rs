//! Who is calling, by password or by session, what they may do, and the `SessionService`.

use std::time::Instant;

use axum::Extension;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, StatusCode, Uri, header};
use serde_json::json;

use super::accounts::ACCOUNT_SERVICE;
use super::body::{Body, Member};
use super::error::Refusal;
use super::resource::{Resource, find, healthy, link};
use super::sessions::IDLE_TIMEOUT;
use super::users::{HOLDER, Role};
use super::{Bmc, Routes, Shared};

pub(super) const SESSION_SERVICE: &str = "/redfish/v1/SessionService";
pub(super) const SESSIONS: &str = "/redfish/v1/SessionService/Sessions";

const TOKEN: HeaderName = HeaderName::from_static("x-auth-token");

/// Logging in carries its credentials in the body.
pub(super) fn public_routes() -> Routes {
    Routes::new().route(SESSIONS, post(log_in)).route(&format!("{SESSIONS}/Members"), post(log_in))
}

pub(super) fn routes() -> Routes {
    Routes::new()
        .route(SESSION_SERVICE, get(read_service))
        .route(SESSIONS, get(list))
        .route(&format!("{SESSIONS}/{{id}}"), get(read).delete(log_out))
}

/// The user behind a request. [`require`] adds it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Caller {
    user: u64,
    role: Role,
}

impl Caller {
    fn new(bmc: &Bmc, user: Option<u64>) -> Result<Self, Refusal> {
        let caller = user.and_then(|user| Some(Self { user, role: bmc.users.lock().role_of(user)? }));
        caller.ok_or(Refusal::Unauthenticated)
    }

    pub fn must_have(self, role: Role) -> Result<(), Refusal> {
        if self.role >= role {
            Ok(())
        } else {
            Err(Refusal::Forbidden(format!("a user with the role {role:?}")))
        }
    }

    /// Resolves when the user no longer has `role`.
    pub async fn loses(self, role: Role, bmc: &Bmc) {
        loop {
            let changed = bmc.users_changed.notified();
            if bmc.users.lock().role_of(self.user) < Some(role) {
                return;
            }
            changed.await;
        }
    }

    pub fn must_be_or_administer(self, user: u64) -> Result<(), Refusal> {
        if self.user == user { Ok(()) } else { self.must_have(Role::Administrator) }
    }

    pub fn must_be_holder(self) -> Result<(), Refusal> {
        if self.user == HOLDER {
            Ok(())
        } else {
            Err(Refusal::Forbidden("the user in the claim's answer".into()))
        }
    }
}

/// Middleware that lets only users through, and only operators change the machine. A handler may ask for more.
pub(super) async fn require(
    State(bmc): Shared,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let headers = request.headers();
    let by_session = headers
        .get(TOKEN)
        .and_then(|token| bmc.sessions.lock().authenticate(token.as_bytes(), Instant::now()));
    let by_password = || {
        basic_credentials(headers)
            .and_then(|(name, password)| bmc.users.lock().authenticate(&name, &password))
    };
    let caller = Caller::new(&bmc, by_session.or_else(by_password))?;

    // Anybody may log out, and change their own password.
    let is_about_users =
        [SESSION_SERVICE, ACCOUNT_SERVICE].iter().any(|service| request.uri().path().starts_with(service));
    if !request.method().is_safe() && !is_about_users {
        caller.must_have(Role::Operator)?;
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

fn basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (username, password) = decoded.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((username.into(), password.into()))
}

async fn read_service() -> Resource {
    let properties = json!({
        "Id": "SessionService",
        "Name": "Session service",
        "Status": healthy(),
        "ServiceEnabled": true,
        "SessionTimeout": IDLE_TIMEOUT.as_secs(),
        "Sessions": link(SESSIONS),
    });
    Resource::new(SESSION_SERVICE, "SessionService", properties)
}

/// Clients add properties for other vendors' BMCs to a login. None of them asks for anything of the machine.
async fn log_in(State(bmc): Shared, mut body: Body) -> Result<Response, Refusal> {
    let (name, password) = (body.require("UserName", Member::text)?, body.require("Password", Member::text)?);
    let user = bmc.users.lock().authenticate(&name, &password);
    let Caller { user, .. } = Caller::new(&bmc, user)?;
    let (id, token) = bmc.sessions.lock().open(user, Instant::now());
    let headers = [(TOKEN, token.expose().to_owned()), (header::LOCATION, path_of(id))];
    Ok((StatusCode::CREATED, headers, render(&bmc, id, user)).into_response())
}

async fn list(State(bmc): Shared) -> Resource {
    Resource::collection(SESSIONS, "Session", "Sessions", bmc.sessions.lock().users(Instant::now()).keys())
}

async fn read(State(bmc): Shared, uri: Uri) -> Result<Resource, Refusal> {
    session(&bmc, &uri).map(|(id, user)| render(&bmc, id, user))
}

async fn log_out(
    State(bmc): Shared,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> Result<StatusCode, Refusal> {
    let (id, user) = session(&bmc, &uri)?;
    caller.must_be_or_administer(user)?;
    bmc.sessions.lock().close_where(|session| session.id == id);
    Ok(StatusCode::NO_CONTENT)
}

/// Its id and its user's.
fn session(bmc: &Bmc, uri: &Uri) -> Result<(u64, u64), Refusal> {
    find(uri, |id| bmc.sessions.lock().users(Instant::now()).remove(&id))
}

fn path_of(id: u64) -> String {
    format!("{SESSIONS}/{id}")
}

fn render(bmc: &Bmc, id: u64, user: u64) -> Resource {
    let name = bmc.users.lock().by_id.get(&user).map(|user| user.name.clone());
    let properties = json!({"Id": id.to_string(), "Name": "Session", "UserName": name, "Password": null});
    Resource::new(&path_of(id), "Session", properties)
}
