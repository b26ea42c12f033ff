//! API discovery. It needs no rights and does no I/O: while it fails, no namespace of the cluster can
//! be deleted.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{
    HeaderMap,
    header::{ACCEPT, CONTENT_TYPE},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{
    APIGroup, APIGroupList, APIResource, APIResourceList, GroupVersionForDiscovery,
};
use playpen_api::{GROUP, VERSION};
use serde_json::json;

use crate::tenants::Caller;

/// Name, kind and verbs. None has `delete`, which beside `list` and `watch` would make the garbage
/// collector watch it.
const RESOURCES: [(&str, &str, &[&str]); 6] = [
    ("allocs", "Alloc", &["create", "list", "watch"]),
    ("deallocs", "Dealloc", &["create"]),
    ("renewals", "Renewal", &["create"]),
    ("identities", "Identity", &["create"]),
    ("revocations", "Revocation", &["create"]),
    ("capacity", "Capacity", &["list"]),
];

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

fn api_group() -> APIGroup {
    let version =
        GroupVersionForDiscovery { group_version: format!("{GROUP}/{VERSION}"), version: VERSION.into() };
    APIGroup {
        name: GROUP.into(),
        preferred_version: Some(version.clone()),
        versions: vec![version],
        ..APIGroup::default()
    }
}

pub(super) async fn groups(_: Caller, headers: HeaderMap) -> Response {
    let accepted = headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if !accepted.split(',').any(|offer| offer.trim().starts_with(AGGREGATED)) {
        return Json(APIGroupList { groups: vec![api_group()] }).into_response();
    }
    let resources = RESOURCES.map(|(name, kind, verbs)| {
        json!({
            "resource": name,
            "singularResource": kind.to_lowercase(),
            "responseKind": {"group": GROUP, "version": VERSION, "kind": kind},
            "scope": "Cluster",
            "verbs": verbs,
        })
    });
    let list = json!({
        "apiVersion": "apidiscovery.k8s.io/v2",
        "kind": "APIGroupDiscoveryList",
        "metadata": {},
        "items": [{
            "metadata": {"name": GROUP},
            "versions": [{"version": VERSION, "resources": resources, "freshness": "Current"}],
        }],
    });
    ([(CONTENT_TYPE, AGGREGATED)], list.to_string()).into_response()
}

pub(super) async fn group(_: Caller) -> Json<APIGroup> {
    Json(api_group())
}

pub(super) async fn resources(_: Caller) -> Json<APIResourceList> {
    let resources = RESOURCES.map(|(name, kind, verbs)| APIResource {
        name: name.into(),
        singular_name: kind.to_lowercase(),
        kind: kind.into(),
        verbs: verbs.iter().map(ToString::to_string).collect(),
        ..APIResource::default()
    });
    Json(APIResourceList { group_version: format!("{GROUP}/{VERSION}"), resources: resources.into() })
}
