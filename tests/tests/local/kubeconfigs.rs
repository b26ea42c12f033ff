//! Kubeconfigs that kubectl takes, and so must we.

use std::{
    collections::HashMap,
    fs,
    path::Path,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, routing};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, StatusCode};
use playpen_api::BASE_PATH;
use playpen_https::Credentials;
use playpen_tests::{LocalServer, Served, Shell, eventually, listen, when};
use serde_json::{Value, json};

fn read(path: &Path) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

pub fn set_proxy(path: &Path, url: &str) {
    let mut file = read(path);
    file["clusters"][0]["cluster"]["proxy-url"] = url.into();
    fs::write(path, file.to_string()).unwrap();
}

/// Writes the shell's kubeconfig, for a server on its loopback whose authority is in `ca.crt`.
fn configure(shell: &mut Shell, port: u16, user: Value) {
    let file = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "me"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("https://127.0.0.1:{port}"), "certificate-authority": "ca.crt"}}],
        "users": [{"name": "other", "user": {"token": "kept"}}, {"name": "me", "user": user}],
    });
    fs::write(shell.path("kubeconfig"), file.to_string()).unwrap();
    shell.set("KUBECONFIG", shell.path("kubeconfig"));
}

async fn await_port(shell: &Shell, port: u16) {
    let listeners = async || shell.script(&format!("ss -Hltn sport = {port}")).await.success();
    eventually("it listens", async || when(listeners().await, |lines| !lines.is_empty())).await;
}

#[tokio::test]
async fn a_client_certificate_of_version_1_is_presented() {
    let mut shell = Shell::isolated().await;
    let certificates = format!(
        r#"new() {{ openssl req -config /dev/null -x509 -newkey rsa:2048 -noenc -subj "/CN=$1" -keyout "$1.key" -out "$1.crt" "${{@:2}}"; }}
        new ca -addext basicConstraints=critical,CA:true
        new server -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1
        openssl req -config /dev/null -new -newkey rsa:2048 -noenc -subj /CN=admin -keyout admin.key -out admin.csr
        # From OpenSSL 3.2 on, version 1 has to be asked for.
        openssl req -config /dev/null -x509 -x509v1 -in admin.csr -CA ca.crt -CAkey ca.key -out admin.crt ||
          openssl x509 -req -in admin.csr -CA ca.crt -CAkey ca.key -out admin.crt
        mkdir -p .{BASE_PATH}; echo '{{"pools": [{{"name": "seen"}}]}}' >.{BASE_PATH}/capacity
        echo '{{"apiVersion": "", "kind": "", "metadata": {{}}, "items": []}}' >.{BASE_PATH}/allocs
        openssl x509 -in admin.crt -noout -text"#
    );
    assert!(shell.script(&certificates).await.success().contains("Version: 1 "));
    let words = "openssl s_server -accept 127.0.0.1:16443 -WWW -cert server.crt -key server.key -CAfile ca.crt -Verify 1 -verify_return_error";
    let _server = shell.start(&Vec::from_iter(words.split(' ')));
    await_port(&shell, 16443).await;

    configure(&mut shell, 16443, json!({"client-certificate": "admin.crt", "client-key": "admin.key"}));
    assert_eq!(shell.script("playpen status -o json").await.json()["pools"][0]["name"], "seen");
    configure(&mut shell, 16443, json!({"client-certificate": "server.crt", "client-key": "admin.key"}));
    shell.script("playpen status").await.failure(1, &["client-key is not the key of client-certificate"]);
}

#[tokio::test]
async fn a_socks_proxy_is_used_with_its_password_also_for_a_server_on_loopback() {
    let server = LocalServer::start_in(Shell::isolated().await, &["--runner-amd64-count=0"]).await;
    let mut proxy =
        server.shell.start(&["microsocks", "-i", "127.0.0.1", "-p", "1080", "-u", "me", "-P", "p@ss"]);
    await_port(&server.shell, 1080).await;
    set_proxy(&server.shell.path("state/kubeconfig"), "socks5://me:p%40ss@127.0.0.1");
    assert!(server.shell.script("playpen status").await.success().contains("runner-amd64"));
    proxy.printed("connected to 127.0.0.1").await;
}

/// An issuer that takes each refresh token once, as Dex does, and a server that takes its newest ID token.
#[derive(Default)]
struct Issuer {
    refreshes: usize,
    id_token: String,
}

fn id_token(seconds_left: i64) -> String {
    let claims =
        json!({"exp": jiff::Timestamp::now().as_second() + seconds_left, "nonce": rand::random::<u64>()});
    format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
}

fn issuer_routes(issuer: &Arc<Mutex<Issuer>>, url: &str) -> Router {
    let discovery = Json(json!({"token_endpoint": format!("{url}/token")}));
    let granting = issuer.clone();
    let checking = issuer.clone();
    let grant = async move |body: String| {
        let form: HashMap<_, _> = body.split('&').filter_map(|field| field.split_once('=')).collect();
        let mut issuer = granting.lock().unwrap();
        if form["refresh_token"] != format!("refresh-{}", issuer.refreshes) || form["client_id"] != "kubectl"
        {
            return (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"})));
        }
        *issuer = Issuer { refreshes: issuer.refreshes + 1, id_token: id_token(3600) };
        let tokens =
            json!({"id_token": issuer.id_token, "refresh_token": format!("refresh-{}", issuer.refreshes)});
        (StatusCode::OK, Json(tokens))
    };
    let check = async move |headers: HeaderMap| {
        let is_known = headers["authorization"] == format!("Bearer {}", checking.lock().unwrap().id_token);
        (if is_known { StatusCode::OK } else { StatusCode::UNAUTHORIZED }, "{}")
    };
    Router::new()
        .route("/.well-known/openid-configuration", routing::get(async || discovery))
        .route("/token", routing::post(grant))
        .route(&format!("{BASE_PATH}/renewals"), routing::post(check))
}

#[tokio::test]
async fn an_expired_oidc_token_is_refreshed_once_and_kept_for_the_next_program() {
    let mut shell = Shell::default();
    let credentials = Credentials::self_signed("issuer", &["127.0.0.1".into()]).unwrap();
    fs::write(shell.path("ca.crt"), credentials.certificate_pem()).unwrap();
    let listener = listen(shell.network(), ([127, 0, 0, 1], 0).into());
    let url = format!("https://{}", listener.local_addr().unwrap());
    let issuer = Arc::default();
    let served = Served::new(listener, issuer_routes(&issuer, &url), Some(credentials));
    let expired = json!({"auth-provider": {"name": "oidc", "config": {
        "idp-issuer-url": url, "idp-certificate-authority": shell.path("ca.crt"), "client-id": "kubectl",
        "id-token": id_token(-60), "refresh-token": "refresh-0",
    }}});
    configure(&mut shell, served.port, expired.clone());

    let renew = async || shell.script("playpen renew --key job").await.success();
    tokio::join!(renew(), renew(), renew());
    assert_eq!(issuer.lock().unwrap().refreshes, 1);
    let file = read(&shell.path("kubeconfig"));
    assert_eq!(file["users"][1]["user"]["auth-provider"]["config"]["refresh-token"], "refresh-1");
    assert_eq!(file["users"][0]["user"]["token"], "kept");
    assert_eq!(file["clusters"][0]["cluster"]["certificate-authority"], "ca.crt");

    configure(&mut shell, served.port, expired);
    let refusal = shell.script("playpen renew --key job").await;
    refusal.failure(1, &["invalid_grant", "log in again"]);
    assert!(!refusal.stderr.contains("refresh-0"));
}
