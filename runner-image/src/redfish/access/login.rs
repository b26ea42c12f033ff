//! Who is calling, by password or by session, what they may do, and the `SessionService`.

use std::time::Instant;

use axum::Extension;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use playpen_api::Quirk;
use playpen_diagnosis::LoginOutcome;
use serde_json::json;

use crate::machine::{FEW_SESSIONS, Principal, Role};
use crate::redfish::paths::{ACCOUNT_SERVICE, SESSION_SERVICE, SESSIONS};
use crate::redfish::protocol::body::{Body, Member};
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, find, healthy, link};
use crate::redfish::service::{Routes, Service, Shared};
use crate::redfish::sessions::IDLE_TIMEOUT;

const TOKEN: HeaderName = HeaderName::from_static("x-auth-token");

/// Logging in carries its credentials in the body.
pub(crate) fn public_routes() -> Routes {
    Routes::new().route(SESSIONS, post(log_in)).route(&format!("{SESSIONS}/Members"), post(log_in))
}

pub(crate) fn routes() -> Routes {
    Routes::new()
        .route(SESSION_SERVICE, get(read_service))
        .route(SESSIONS, get(list))
        .route(&format!("{SESSIONS}/{{id}}"), get(read).delete(log_out))
}

/// Middleware that lets only users through, and only operators change the machine. A handler may ask more
/// of the [`Principal`] that it adds.
pub(crate) async fn require(
    State(service): Shared,
    mut request: Request,
    next: Next,
) -> Result<Response, RedfishError> {
    let headers = request.headers();
    let by_session = headers
        .get(TOKEN)
        .and_then(|token| service.sessions().authenticate(token.as_bytes(), Instant::now()));
    let principal = match by_session {
        Some(user) => service.machine.accounts.principal(user),
        None => basic_credentials(headers)
            .and_then(|(name, password)| check_password(&service, headers, &name, &password)),
    };
    let principal = principal.ok_or(RedfishError::Unauthenticated)?;

    // Anybody may log out, and change their own password.
    let is_about_users =
        [SESSION_SERVICE, ACCOUNT_SERVICE].iter().any(|service| request.uri().path().starts_with(service));
    if !request.method().is_safe() && !is_about_users {
        principal.must_have(Role::Operator)?;
    }
    let lacks_etag = request.method() == Method::PATCH && !request.headers().contains_key(header::IF_MATCH);
    if lacks_etag && service.machine.faults.has(Quirk::EtagRequired) {
        return Err(RedfishError::PreconditionRequired);
    }
    request.extensions_mut().insert(principal);
    Ok(next.run(request).await)
}

fn check_password(service: &Service, headers: &HeaderMap, name: &str, password: &str) -> Option<Principal> {
    let principal = service.machine.accounts.authenticate(name, password);
    let client = String::from_utf8_lossy(headers.get(header::USER_AGENT).map_or(&[], HeaderValue::as_bytes));
    let outcome = if principal.is_some() { LoginOutcome::Accepted } else { LoginOutcome::Refused };
    service.machine.timeline.note_login("Redfish", &client, name, outcome);
    principal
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
async fn log_in(
    State(service): Shared,
    headers: HeaderMap,
    mut body: Body,
) -> Result<Response, RedfishError> {
    let name = body.require("UserName", Member::text)?;
    let password = body.require("Password", Member::text)?;
    let user =
        check_password(&service, &headers, &name, &password).ok_or(RedfishError::Unauthenticated)?.user;
    if service.machine.faults.has(Quirk::FewSessions)
        && service.sessions().users(Instant::now()).len() >= FEW_SESSIONS
    {
        return Err(RedfishError::TooManySessions);
    }
    let (id, token) = service.sessions().open(user, Instant::now());
    service.machine.timeline.hide(token.expose());
    let headers = [(TOKEN, token.expose().to_owned()), (header::LOCATION, path_of(id))];
    Ok((StatusCode::CREATED, headers, render(&service, id, user)).into_response())
}

async fn list(State(service): Shared) -> Resource {
    Resource::collection(SESSIONS, "Session", "Sessions", service.sessions().users(Instant::now()).keys())
}

async fn read(State(service): Shared, uri: Uri) -> Result<Resource, RedfishError> {
    session(&service, &uri).map(|(id, user)| render(&service, id, user))
}

async fn log_out(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    uri: Uri,
) -> Result<StatusCode, RedfishError> {
    let (id, user) = session(&service, &uri)?;
    principal.must_be_or_administer(user)?;
    service.sessions().close_where(|session| session.id == id);
    Ok(StatusCode::NO_CONTENT)
}

/// Its id and its user's.
fn session(service: &Service, uri: &Uri) -> Result<(u64, u64), RedfishError> {
    find(uri, |id| service.sessions().users(Instant::now()).remove(&id))
}

fn path_of(id: u64) -> String {
    format!("{SESSIONS}/{id}")
}

fn render(service: &Service, id: u64, user: u64) -> Resource {
    let name = service.machine.accounts.get(user).map(|user| user.name);
    let properties = json!({"Id": id.to_string(), "Name": "Session", "UserName": name, "Password": null});
    Resource::new(&path_of(id), "Session", properties)
}
