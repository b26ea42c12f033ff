//! The state folder of `serve`, and the key folder of `alloc`.

use std::fs;

use playpen_tests::{Caller, LocalServer, Shell, contract::Site, eventually, request, when};
use rustix::process::Signal;
use serde_json::json;

use crate::add_release;

#[tokio::test]
async fn serve_opens_a_state_folder_of_the_release_with_its_authority_tokens_and_ended_claims() {
    let mut shell = Shell::default();
    add_release(&shell).await;
    shell.set("KUBECONFIG", shell.path("state/kubeconfig"));
    let quota = "--quotas=user:*=1";
    let mut old =
        shell.start(&["released", "serve", "--state-dir=state", "--listen-addr=127.0.0.1:0", quota]);
    old.printed("serving").await;
    shell.script("released tokens create nightly --pool runner-amd64 >nightly").await.success();
    let caller = Caller::of(&shell.path("state/kubeconfig")).await;
    let mut brief = request("expired");
    brief["ttlSeconds"] = 1.into();
    caller.claim(&brief).await;
    eventually("it has expired", async || {
        when(caller.post("allocs", &brief).await.code, |code| *code == 410)
    })
    .await;
    let running = request("running");
    caller.claim(&running).await;
    let footprint = old.footprint();
    old.signal(Signal::KILL);
    old.wait().await;
    footprint.wait_until_gone().await;
    let secrets =
        |shell: &Shell| ["state/ca.crt", "state/token"].map(|name| fs::read(shell.path(name)).unwrap());
    let before = secrets(&shell);

    let server = LocalServer::start_in(shell, &[quota]).await;
    assert!(secrets(&server.shell) == before);
    server.caller.post("allocs", &brief).await.refused(410, &["expired"]);
    server.caller.post("renewals", &json!({"idempotencyKey": "running"})).await.refused(410, &[]);
    server.caller.post("allocs", &running).await.refused(410, &[]);
    server.caller.release("expired").await;
    server.caller.release("running").await;
    server.caller.claim(&running).await;
    server.caller.post("allocs", &request("second")).await.refused(403, &["quota"]);
    server.caller.release("running").await;

    // The token's kubeconfig as the release wrote it, but for the port.
    let mut config = Caller::of(&server.shell.path("nightly")).await.config;
    config.cluster_url = server.caller.config.cluster_url.clone();
    let token = Caller::new(config);
    token.claim(&request("k")).await;
    token.release("k").await;
    server.shell.script("playpen tokens revoke nightly").await.success();
    token.get("capacity").await.refused(401, &[]);
    server.close().await;
}

#[tokio::test]
async fn connect_and_dealloc_use_a_key_folder_of_the_release() {
    let server = LocalServer::open().await;
    let shell = &server.shell;
    add_release(shell).await;
    let answer = shell.script("released alloc --key first").await.json();
    shell.script("released alloc --key second").await.success();
    let keys =
        async || shell.script("find .local/state/playpen -name private.key").await.success().lines().count();
    assert_eq!(keys().await, 2);

    let seen = shell
        .script(r#"playpen connect --key first -- sh -ec 'playpen power >&2; cat "$PLAYPEN_ALLOC"'"#)
        .await;
    assert_eq!(seen.json()["redfish"], answer["redfish"]);
    assert_eq!(shell.script("playpen alloc --key first").await.json()["pod"], answer["pod"]);
    shell.script("playpen dealloc --key first; playpen dealloc --key second").await.success();
    assert_eq!(keys().await, 0);
    server.close().await;
}
