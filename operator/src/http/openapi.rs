//! The OpenAPI document, generated from the types that the routes use.

use axum::Json;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use playpen_api::{
    AllocList, AllocRequest, Allocation, BASE_PATH, Capacity, DeallocRequest, GROUP, IdentityRequest,
    IdentityToken, RenewRequest, Renewal, VERSION, administration::RevokeRequest,
};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use crate::tenants::Caller;

/// Where the API server looks for the document.
pub(super) async fn index(_: Caller) -> Json<Value> {
    Json(json!({"paths": {&BASE_PATH[1..]: {"serverRelativeURL": format!("/openapi/v3{BASE_PATH}")}}}))
}

fn content<T: JsonSchema>(schemas: &mut SchemaGenerator, description: &str) -> Value {
    json!({"description": description, "content": {"application/json": {"schema": schemas.subschema_for::<T>()}}})
}

fn parameter(place: &str, name: &str, kind: &str, description: &str) -> Value {
    json!({"in": place, "name": name, "schema": {"type": kind}, "description": description})
}

pub(super) async fn document(_: Caller) -> Json<Value> {
    let schemas = &mut SchemaSettings::openapi3().into_generator();
    let failure = content::<Status>(schemas, "A failure, with its cause and remedy");
    let post = |id: &str, body: Value, code: &str, answer: Value| {
        json!({
            "operationId": id,
            "parameters": [
                parameter("header", "Idempotency-Key", "string", "Wins over the body's idempotencyKey"),
                parameter("query", "dryRun", "string", "All: validate, and change nothing"),
            ],
            "requestBody": body,
            "responses": {code: answer, "default": failure},
        })
    };
    let mut paths = json!({
        format!("{BASE_PATH}/allocs"): {
            "post": post(
                "alloc",
                content::<AllocRequest>(schemas, "What to borrow"),
                "200",
                content::<Allocation>(schemas, "The machine, usable now"),
            ),
            "get": {
                "operationId": "listAllocs",
                "parameters": [
                    parameter("query", "watch", "boolean", "Stream changes in place of the list"),
                    parameter("query", "resourceVersion", "string", "Where a watch starts"),
                    parameter("query", "timeoutSeconds", "integer", "When a watch ends"),
                    parameter("query", "all", "boolean", "List everybody's claims, for an administrator"),
                    parameter("query", "onlyKey", "boolean", "List only the claim of the Idempotency-Key header"),
                    parameter("header", "Idempotency-Key", "string", "The key for onlyKey"),
                ],
                "responses": {"200": content::<AllocList>(schemas, "The caller's claims"), "default": failure},
            },
        },
        format!("{BASE_PATH}/deallocs"): {"post": post(
            "dealloc",
            content::<DeallocRequest>(schemas, "What to give back"),
            "204",
            json!({"description": "The key holds nothing now"}),
        )},
        format!("{BASE_PATH}/renewals"): {"post": post(
            "renew",
            content::<RenewRequest>(schemas, "What to renew"),
            "200",
            content::<Renewal>(schemas, "The claim's new end"),
        )},
        format!("{BASE_PATH}/identities"): {"post": post(
            "identify",
            content::<IdentityRequest>(schemas, "Which claim, and for whom"),
            "200",
            content::<IdentityToken>(schemas, "A signed token that names the claim"),
        )},
        format!("{BASE_PATH}/revocations"): {"post": post(
            "revoke",
            content::<RevokeRequest>(schemas, "Which claim to end, whoever holds it"),
            "204",
            json!({"description": "The claim holds nothing now"}),
        )},
        format!("{BASE_PATH}/capacity"): {"get": {
            "operationId": "capacity",
            "responses": {"200": content::<Capacity>(schemas, "The pools"), "default": failure},
        }},
    });
    // `kubectl explain` finds a resource's schema by this.
    let key = "x-kubernetes-group-version-kind";
    let kind = json!({"group": GROUP, "version": VERSION, "kind": "Alloc"});
    let mut definitions = Value::Object(schemas.take_definitions(true));
    definitions["Alloc"][key] = json!([kind]);
    for method in ["get", "post"] {
        paths[format!("{BASE_PATH}/allocs")][method][key] = kind.clone();
    }
    Json(json!({
        "openapi": "3.0.0",
        "info": {"title": "Playpen", "version": VERSION},
        "paths": paths,
        "components": {"schemas": definitions},
    }))
}
