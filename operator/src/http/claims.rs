//! The routes that make, list, renew, vouch for and end claims. Each authorises before it reads a body.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode, Uri, header::CACHE_CONTROL};
use playpen_api::{
    AllocList, AllocRequest, DeallocRequest, IdentityRequest, Invalid, RenewRequest,
    administration::RevokeRequest,
};

use super::{
    Api,
    input::{self, Post},
    status::dry_run_passed,
    watch,
};
use crate::{
    Refusal,
    tenants::{Caller, OpenRequest},
};

type Answer = Result<Response, Refusal>;

pub(super) async fn alloc(
    State(api): State<Api>,
    Extension(open): Extension<Arc<OpenRequest>>,
    caller: Caller,
    request: Request,
) -> Answer {
    api.auth.authorize(&caller, "create", "allocs").await?;
    let Post { request, dry_run } = input::post(request, AllocRequest::parse).await?;
    if dry_run {
        return api.service.dry_run(&caller, &request).await.map(|()| dry_run_passed());
    }
    let mut allocation = api.service.alloc(&caller, &request, &|| open.prolong().is_ok()).await?;
    api.auth.adjust_addresses(&caller, &mut allocation);
    Ok(([(CACHE_CONTROL, "no-store")], Json(allocation)).into_response())
}

pub(super) async fn identify(State(api): State<Api>, caller: Caller, request: Request) -> Answer {
    api.auth.authorize(&caller, "create", "identities").await?;
    let Post { request, dry_run } = input::post(request, IdentityRequest::parse).await?;
    if dry_run {
        return api.service.issuer().map(|_| dry_run_passed());
    }
    Ok(([(CACHE_CONTROL, "no-store")], Json(api.service.identity(&caller.name, &request).await?))
        .into_response())
}

pub(super) async fn revoke(State(api): State<Api>, caller: Caller, request: Request) -> Answer {
    api.auth.authorize(&caller, "create", "revocations").await?;
    let Post { request, dry_run } = input::post(request, |_, body| RevokeRequest::parse(body)).await?;
    if dry_run {
        return Ok(dry_run_passed());
    }
    api.service.revoke(&caller.name, &request).await.map(|()| StatusCode::NO_CONTENT.into_response())
}

pub(super) async fn renew(State(api): State<Api>, caller: Caller, request: Request) -> Answer {
    api.auth.authorize(&caller, "create", "renewals").await?;
    let Post { request, dry_run } = input::post(request, RenewRequest::parse).await?;
    if dry_run {
        return api.service.leases.lifetimes.check(request.ttl_seconds).map(|()| dry_run_passed());
    }
    Ok(Json(api.service.renew(&caller.name, &request).await?).into_response())
}

pub(super) async fn dealloc(State(api): State<Api>, caller: Caller, request: Request) -> Answer {
    api.auth.authorize(&caller, "create", "deallocs").await?;
    let Post { request, dry_run } = input::post(request, DeallocRequest::parse).await?;
    if dry_run {
        return Ok(dry_run_passed());
    }
    api.service.dealloc(&caller.name, &request).await.map(|()| StatusCode::NO_CONTENT.into_response())
}

pub(super) async fn list(
    State(api): State<Api>,
    Extension(open): Extension<Arc<OpenRequest>>,
    caller: Caller,
    uri: Uri,
    headers: HeaderMap,
) -> Answer {
    let query = input::query(&uri, &["watch", "resourceVersion", "timeoutSeconds", "all", "onlyKey"])?;
    let is_set =
        |name| query.get(name).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"));
    let watching = is_set("watch");
    api.auth.authorize(&caller, if watching { "watch" } else { "list" }, "allocs").await?;
    api.service.synced().await?;
    let answer = |mut list: AllocList| {
        list.caller = Some(caller.name.clone());
        Ok(Json(list).into_response())
    };
    if is_set("onlyKey") {
        Invalid::unless(!watching && !is_set("all"), "onlyKey", "cannot go with watch or all")?;
        return answer(api.service.allocs_of_key(&caller.name, &input::key(&headers)?).await?);
    }
    if is_set("all") {
        // Whoever may end any claim may see them all.
        api.auth.authorize(&caller, "create", "revocations").await?;
        Invalid::unless(!watching, "all", "cannot be watched; on Kubernetes, watch the Claim resources")?;
        return answer(api.service.all_allocs());
    }
    if !watching {
        return answer(api.service.allocs(&caller.name));
    }
    // As everywhere in Kubernetes, 0 stands for "any".
    let number = |name| match query.get(name).map(|text| text.parse::<u64>()) {
        Some(Err(_)) => Err(Invalid::new("must be a whole number").at(name)),
        parsed => Ok(parsed.and_then(Result::ok).filter(|number| *number > 0)),
    };
    let lifetime = number("timeoutSeconds")?.map(Duration::from_secs);
    let version = number("resourceVersion")?;
    open.prolong()?;
    Ok(watch::respond(&api.service, caller.name, version, lifetime, open.ended().clone()))
}
