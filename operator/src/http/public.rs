//! The listener that may face the internet. It has only what carries its own proof or holds no secret, so it is
//! plain HTTP, for an Ingress to put TLS in front of.

use std::collections::BTreeSet;

use axum::{Json, Router, routing::get};
use http::header::CACHE_CONTROL;

use super::github;
use crate::{
    RefusalKind,
    identity::{DISCOVERY_PATH, KEYS_PATH},
    service::Service,
};

pub(crate) fn router(service: &Service) -> Router {
    let mut router = Router::new();
    if let Some(secret_file) = &service.config.github_webhook_secret_file {
        router = router.merge(github::router(service.store.clone(), secret_file.clone()));
    }
    if let Ok(issuer) = service.issuer() {
        // An Ingress may or may not take the issuer's path off.
        for prefix in BTreeSet::from([String::new(), issuer.path()]) {
            for (path, document) in [(DISCOVERY_PATH, issuer.discovery()), (KEYS_PATH, issuer.keys())] {
                let answer = ([(CACHE_CONTROL, "public, max-age=300")], Json(document));
                router = router.route(&format!("{prefix}{path}"), get(move || std::future::ready(answer)));
            }
        }
    }
    router.fallback(async || {
        RefusalKind::NotFound.because(format!(
            "this port has only {} and an issuer's documents, if they are configured",
            github::PATH
        ))
    })
}
