//! Keeps other users of this host, and other sites in the same browser, from the page.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{
    Method, StatusCode,
    header::{HOST, ORIGIN, UPGRADE},
    uri::Authority,
};
use playpen_api::Secret;

use super::Site;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // With none at all, a browser would send no origin either.
    ("referrer-policy", "strict-origin"),
    ("x-content-type-options", "nosniff"),
];

/// Middleware for every request.
pub(super) async fn check(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    match refusal(&request, &site.token) {
        Some(reason) => (StatusCode::FORBIDDEN, HEADERS, format!("{reason}\n")).into_response(),
        None => (HEADERS, next.run(request).await).into_response(),
    }
}

fn refusal(request: &Request, token: &Secret) -> Option<&'static str> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    // Any other name is that of a site which has pointed its DNS here. The port may be a forwarded one.
    let Some(host) = header(HOST).filter(|host| is_loopback(host)) else {
        return Some("This page answers only to localhost and to addresses of loopback.");
    };
    let is_plain_read = matches!(*request.method(), Method::GET | Method::HEAD) && header(UPGRADE).is_none();
    if !header(ORIGIN).map_or(is_plain_read, |origin| origin.strip_prefix("http://") == Some(host)) {
        return Some("This request does not come from the page itself.");
    }
    let uri = request.uri();
    let in_query = uri.query().unwrap_or_default().split('&').filter_map(|term| term.strip_prefix("token="));
    let has_token =
        in_query.chain(uri.path().split('/').nth(1)).any(|offered| token.matches(offered.as_bytes()));
    (!has_token).then_some("This page needs its token. Open the whole URL that `playpen ui` printed.")
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| playpen_api::names::is_loopback(authority.host()))
}
