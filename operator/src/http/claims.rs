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
    Caller,
    input::{self, Post},
    status::dry_run_passed,
    watch,
};
use crate::{Operator, Refusal, tenants::OpenRequest};

type Answer = Result<Response, Refusal>;

pub(super) async fn alloc(
    State(operator): State<Operator>,
    Extension(open): Extension<Arc<OpenRequest>>,
    mut caller: Caller,
    request: Request,
) -> Answer {
    operator.0.gate.authorize(&caller, "create", "allocs").await?;
    let Post { request, dry_run } = input::post(request, AllocRequest::parse).await?;
    operator.synced().await?;
    operator.0.gate.confine(&mut caller, operator.0.allocator.pool_for(&request)).await?;
    if dry_run {
        return operator.dry_run(&caller, &request).await.map(|()| dry_run_passed());
    }
    let mut allocation = operator.alloc_as(&caller, &request, &|| open.prolong().is_ok()).await?;
    operator.0.gate.direct(&caller, &mut allocation);
    Ok(([(CACHE_CONTROL, "no-store")], Json(allocation)).into_response())
}

pub(super) async fn identify(State(operator): State<Operator>, caller: Caller, request: Request) -> Answer {
    operator.0.gate.authorize(&caller, "create", "identities").await?;
    let Post { request, dry_run } = input::post(request, IdentityRequest::parse).await?;
    if dry_run {
        return operator.issuer().map(|_| dry_run_passed());
    }
    Ok(([(CACHE_CONTROL, "no-store")], Json(operator.identity(&caller.name, &request).await?))
        .into_response())
}

pub(super) async fn revoke(State(operator): State<Operator>, caller: Caller, request: Request) -> Answer {
    operator.0.gate.authorize(&caller, "create", "revocations").await?;
    let Post { request, dry_run } = input::post(request, |_, body| RevokeRequest::parse(body)).await?;
    if dry_run {
        return Ok(dry_run_passed());
    }
    operator.revoke(&caller.name, &request).await.map(|()| StatusCode::NO_CONTENT.into_response())
}

pub(super) async fn renew(State(operator): State<Operator>, caller: Caller, request: Request) -> Answer {
    operator.0.gate.authorize(&caller, "create", "renewals").await?;
    let Post { request, dry_run } = input::post(request, RenewRequest::parse).await?;
    if dry_run {
        return operator.0.allocator.check_ttl(request.ttl_seconds).map(|()| dry_run_passed());
    }
    Ok(Json(operator.renew(&caller.name, &request).await?).into_response())
}

pub(super) async fn dealloc(State(operator): State<Operator>, caller: Caller, request: Request) -> Answer {
    operator.0.gate.authorize(&caller, "create", "deallocs").await?;
    let Post { request, dry_run } = input::post(request, DeallocRequest::parse).await?;
    if dry_run {
        return Ok(dry_run_passed());
    }
    operator.dealloc(&caller.name, &request).await.map(|()| StatusCode::NO_CONTENT.into_response())
}

pub(super) async fn list(
    State(operator): State<Operator>,
    Extension(open): Extension<Arc<OpenRequest>>,
    caller: Caller,
    uri: Uri,
    headers: HeaderMap,
) -> Answer {
    let query = input::query(&uri, &["watch", "resourceVersion", "timeoutSeconds", "all", "onlyKey"])?;
    let is_set =
        |name| query.get(name).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"));
    let watching = is_set("watch");
    operator.0.gate.authorize(&caller, if watching { "watch" } else { "list" }, "allocs").await?;
    operator.synced().await?;
    let answer = |mut list: AllocList| {
        list.caller = Some(caller.name.clone());
        Ok(Json(list).into_response())
    };
    if is_set("onlyKey") {
        Invalid::unless(!watching && !is_set("all"), "onlyKey", "cannot go with watch or all")?;
        return answer(operator.allocs_of_key(&caller.name, &input::key(&headers)?).await?);
    }
    if is_set("all") {
        // Whoever may end any claim may see them all.
        operator.0.gate.authorize(&caller, "create", "revocations").await?;
        Invalid::unless(!watching, "all", "cannot be watched; on Kubernetes, watch the Claim resources")?;
        return answer(operator.all_allocs());
    }
    if !watching {
        return answer(operator.allocs(&caller.name));
    }
    // As everywhere in Kubernetes, 0 stands for "any".
    let number = |name| match query.get(name).map(|text| text.parse::<u64>()) {
        Some(Err(_)) => Err(Invalid::new("must be a whole number").at(name)),
        parsed => Ok(parsed.and_then(Result::ok).filter(|number| *number > 0)),
    };
    let lifetime = number("timeoutSeconds")?.map(Duration::from_secs);
    let version = number("resourceVersion")?;
    open.prolong()?;
    Ok(watch::respond(operator, caller.name, version, lifetime, open.ended().clone()))
}
