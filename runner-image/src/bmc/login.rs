//! Authentication, by password or by session, and the `SessionService`.

use std::time::Instant;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, StatusCode, Uri, header};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;

use super::error::Refusal;
use super::payload::{Object, Resource, healthy, link};
use super::sessions::IDLE_TIMEOUT;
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

/// Middleware that lets only the BMC's user through.
pub(super) async fn require(State(bmc): Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    let headers = request.headers();
    let has_session = |token: &[u8]| bmc.sessions.lock().authenticate(token, Instant::now());
    if headers.get(TOKEN).is_some_and(|token| has_session(token.as_bytes()))
        || basic_credentials(headers).is_some_and(|(username, password)| is_user(&bmc, &username, &password))
    {
        Ok(next.run(request).await)
    } else {
        Err(Refusal::Unauthenticated)
    }
}

fn basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (username, password) = decoded.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((username.into(), password.into()))
}

fn is_user(bmc: &Bmc, username: &str, password: &str) -> bool {
    let username_matches = bool::from(bmc.settings.redfish_username.as_bytes().ct_eq(username.as_bytes()));
    username_matches & bmc.password.matches(password.as_bytes())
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
    Resource::new(SESSION_SERVICE, "#SessionService.v1_1_8.SessionService", properties)
}

async fn log_in(State(bmc): Shared, Object(body): Object) -> Result<Response, Refusal> {
    let field = |name| body.get(name).and_then(Value::as_str).ok_or(Refusal::MissingProperty(name));
    if !is_user(&bmc, field("UserName")?, field("Password")?) {
        return Err(Refusal::Unauthenticated);
    }
    let (id, token) = bmc.sessions.lock().open(Instant::now());
    let headers = [(TOKEN, token.expose().to_owned()), (header::LOCATION, path_of(id))];
    Ok((StatusCode::CREATED, headers, render(&bmc, id)).into_response())
}

async fn list(State(bmc): Shared) -> Resource {
    let members: Vec<_> = bmc.sessions.lock().ids(Instant::now()).into_iter().map(path_of).collect();
    Resource::collection(SESSIONS, "Session", "Sessions", &members)
}

async fn read(State(bmc): Shared, uri: Uri) -> Result<Resource, Refusal> {
    Ok(render(&bmc, find(&bmc, &uri)?))
}

async fn log_out(State(bmc): Shared, uri: Uri) -> Result<StatusCode, Refusal> {
    let id = find(&bmc, &uri)?;
    bmc.sessions.lock().close(id);
    Ok(StatusCode::NO_CONTENT)
}

fn find(bmc: &Bmc, uri: &Uri) -> Result<u64, Refusal> {
    let ids = bmc.sessions.lock().ids(Instant::now());
    ids.into_iter().find(|id| path_of(*id) == uri.path()).ok_or_else(|| Refusal::NotFound(uri.path().into()))
}

fn path_of(id: u64) -> String {
    format!("{SESSIONS}/{id}")
}

fn render(bmc: &Bmc, id: u64) -> Resource {
    let username = &bmc.settings.redfish_username;
    let properties = json!({"Id": id.to_string(), "Name": "Session", "UserName": username, "Password": null});
    Resource::new(&path_of(id), "#Session.v1_1_0.Session", properties)
}
