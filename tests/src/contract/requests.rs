//! What the API accepts and refuses.

use http::Method;
use playpen_api::{BASE_PATH, PrivateKey};
use serde_json::{Value, json};

use super::Site;
use crate::{Caller, eventually, request, when};

pub async fn requests_as_people_type_them_mean_the_same(site: &impl Site) {
    let caller = site.caller();
    let key = PrivateKey::generate().public_key();
    let clean = format!(r#"{{"idempotencyKey": "typed", "wireGuardPublicKey": "{key}"}}"#);
    let answer = caller.claim(&serde_json::from_str(&clean).unwrap()).await;
    let with = |fields: &str| clean.replacen('{', &format!("{{{fields}, "), 1);
    let keyless = format!(r#"{{"wireGuardPublicKey": "{key}"}}"#);
    let cases = [
        (format!(r#"{{"IdempotencyKey": "typed", "wireguardpublickey": "{key}"}}"#), None),
        (format!(r#"{{"idempotencyKey": " typed\n", "wireGuardPublicKey": " {key}\n"}}"#), None),
        (with(r#""RESOURCETYPE": "Runner", "architecture": "AMD64""#), None),
        (with(r#""architecture": " x86_64 ""#), None),
        (
            with(r#""architecture": null, "resourceType": "", "kubernetesVersion": "", "ttlSeconds": null"#),
            None,
        ),
        (with(r#""apiVersion": "playpen.unbounded-cloud.io/v1alpha1", "kind": "Alloc""#), None),
        (with(r#""waitSeconds": 5, "count": 1, "pool": "runner-amd64""#), None),
        (format!("\u{feff}{clean}"), None),
        (clean.replace(", ", ",\r\n") + "\r\n", None),
        (keyless.clone(), Some(("Idempotency-Key", "typed"))),
        (keyless, Some(("idempotency-key", "\"typed\""))),
        (clean.replace("typed", "the header wins"), Some(("Idempotency-Key", "typed"))),
        (clean.clone(), Some(("Content-Type", "application/x-www-form-urlencoded"))),
        (clean.clone(), Some(("Content-Type", "text/plain; charset=utf-8"))),
    ];
    for (body, header) in cases {
        let typed = caller.send(Method::POST, "allocs", header.as_slice(), body.clone()).await;
        assert_eq!(typed.json, answer, "{body} {header:?}");
    }
    std::fs::write(site.shell().path("request.json"), &clean).unwrap();
    let raw = ["kubectl", "create", "--raw", &format!("{BASE_PATH}/allocs"), "--filename=request.json"];
    assert_eq!(site.shell().run(&raw).await.json(), answer);

    // These are understood too: each is refused for what it means, and not for how it is spelt.
    let send = async |fields| caller.send(Method::POST, "allocs", &[], with(fields)).await;
    send(r#""architecture": "aarch64""#).await.refused(409, &["architecture"]);
    send(r#""resourceType": "control-plane""#).await.refused(400, &["a control plane has no tunnel"]);
    caller.release("typed").await;
}

pub async fn bad_requests_are_refused_with_their_cause(site: &impl Site) {
    let caller = site.caller();
    let cases: [(&str, Value, &[&str]); 14] = [
        ("idempotencyKey", json!("  "), &["no idempotency key"]),
        ("idempotencyKey", json!("k".repeat(257)), &["idempotencyKey", "256"]),
        ("wireGuardPublicKey", Value::Null, &["wireGuardPublicKey", "wg genkey"]),
        ("wireGuardPublicKey", json!("c2hvcnQ="), &["wireGuardPublicKey", "32 bytes"]),
        ("wireGuardPublicKey", json!("A".repeat(43) + "="), &["low-order"]),
        ("architecture", json!("riscv64"), &["riscv64", "amd64 or arm64"]),
        ("architecture", json!(64), &["architecture", "string"]),
        ("resourceType", json!("toaster"), &["toaster", "runner"]),
        ("archtecture", json!("amd64"), &["\"archtecture\"", "\"architecture\""]),
        ("pool", json!("gpu"), &["gpu", "runner-amd64"]),
        ("count", json!(17), &["count", "1 to 16"]),
        ("kubernetesVersion", json!("1.34"), &["kubernetesVersion", "controlPlane"]),
        ("ttlSeconds", json!(-1), &["ttlSeconds"]),
        ("ttlSeconds", json!(3601), &["ttlSeconds", "3600"]),
    ];
    for (field, value, words) in cases {
        let mut asked = request("bad");
        asked[field] = value;
        caller.post("allocs", &asked).await.refused(400, words);
    }
    let send = async |body: String| caller.send(Method::POST, "allocs", &[], body).await;
    send("{\"idempotencyKey\": ".into()).await.refused(400, &["not a JSON object", "line 1"]);
    send(format!("{{\"pool\": {}{}}}", "[".repeat(30_000), "]".repeat(30_000)))
        .await
        .refused(400, &["recursion limit"]);
    for size in [64 << 10, 2 << 20] {
        send(request("big").to_string() + &" ".repeat(size)).await.refused(413, &["64 KiB"]);
    }
    let plane = json!({"idempotencyKey": "bad", "resourceType": "controlPlane"});
    caller
        .post("allocs", &plane)
        .await
        .refused(400, &["no control plane is configured", "--control-plane-versions"]);
    caller.post("deallocs", &json!({})).await.refused(400, &["no idempotency key"]);

    let mut stranger = caller.config.clone();
    stranger.auth_info = kube::config::AuthInfo::default();
    stranger.auth_info.token = Some("not-the-token".into());
    Caller::new(stranger).post("allocs", &request("bad")).await.refused(401, &[]);
}

pub async fn a_dry_run_claims_nothing(site: &impl Site) {
    let caller = site.caller();
    caller.pool_at_rest().await;
    assert_eq!(caller.post("allocs?dryRun=All", &request("dry")).await.ok()["status"], "Success");
    caller
        .post("allocs?dryRun=All", &json!({"idempotencyKey": "dry"}))
        .await
        .refused(400, &["wireGuardPublicKey"]);
    caller.post("allocs?dryrun=All", &request("dry")).await.refused(400, &["dryRun"]);
    caller.post("renewals", &json!({"idempotencyKey": "dry"})).await.refused(404, &[]);
    caller.claims(0).await;
}

pub async fn the_openapi_document_describes_the_routes(site: &impl Site) {
    // An API server fetches it in its own time.
    let probe = async || {
        when(site.caller().get(&format!("/openapi/v3{BASE_PATH}")).await, |answer| answer.code == 200)
    };
    let document = eventually("the document is served", probe).await.json;
    for (path, method) in [
        ("allocs", "post"),
        ("allocs", "get"),
        ("deallocs", "post"),
        ("renewals", "post"),
        ("identities", "post"),
        ("revocations", "post"),
        ("capacity", "get"),
    ] {
        assert!(document["paths"][format!("{BASE_PATH}/{path}")][method].is_object(), "{method} {path}");
    }
    assert!(site.shell().script("kubectl explain allocs.status").await.success().contains("expiresAt"));
    let schemas = &document["components"]["schemas"];
    assert!(schemas["AllocRequest"]["properties"]["wireGuardPublicKey"].is_object(), "{schemas}");
    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        assert!(schemas[reference.split('"').next().unwrap()].is_object(), "{reference}");
    }
}
