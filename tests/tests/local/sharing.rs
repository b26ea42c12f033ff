//! Tenants on one host, where each is a token.

use std::{fs, slice};

use playpen_tests::{
    LocalServer,
    contract::{Site, sharing},
    eventually, when,
};
use rustix::process::Signal;

#[tokio::test]
async fn racing_requests_get_exactly_the_quota() {
    let server = LocalServer::start(&["--quotas=user:*=3"]).await;
    sharing::racing_requests_get_exactly_the_quota(slice::from_ref(&server.caller)).await;
    server.close().await;
}

#[tokio::test]
async fn a_tenant_cannot_touch_anothers_claim_and_an_administrator_can() {
    let server = LocalServer::open().await;
    let owner = sharing::token(&server.shell, "owner", "--pool runner-amd64,runner-arm64").await;
    let other = sharing::token(&server.shell, "other", "--pool runner-amd64").await;
    sharing::a_tenant_cannot_touch_anothers_claim_and_an_administrator_can(&owner, &other, &server.shell)
        .await;
    server.close().await;
}

#[tokio::test]
async fn a_token_reaches_only_its_pools_until_it_is_revoked() {
    let server = LocalServer::open().await;
    sharing::a_token_reaches_only_its_pools_until_it_is_revoked(&server.shell).await;
    server.close().await;
}

#[tokio::test]
async fn a_token_outlasts_a_restart_but_not_its_time_and_is_not_stored() {
    let mut server = LocalServer::open().await;
    sharing::token(&server.shell, "kept", "--pool runner-amd64").await;
    server.shell.script("playpen tokens create brief --pool runner-amd64 --ttl 1s >brief").await.success();
    let probe =
        async || when(server.shell.script("playpen status --kubeconfig brief").await, |exit| exit.code != 0);
    eventually("it has expired", probe).await.failure(1, &["token brief expired", "401"]);

    let secret = server.shell.run(&["cat", "kept"]).await.json()["users"][0]["user"]["token"].take();
    assert!(
        !fs::read_to_string(server.shell.path("state/tokens.json"))
            .unwrap()
            .contains(secret.as_str().unwrap())
    );
    server.stop(Signal::TERM).await.success();
    let server = LocalServer::start_in(server.shell, &[]).await;
    let mut config = server.caller.config.clone();
    config.auth_info.token = Some(secret.as_str().unwrap().into());
    playpen_tests::Caller::new(config).get("capacity").await.ok();
    server.close().await;
}

#[tokio::test]
async fn what_one_host_lacks_or_was_not_given_is_refused_with_the_reason() {
    let server = LocalServer::open().await;
    server.shell.script("playpen hosts list").await.failure(1, &["a cluster's nodes", "playpen serve"]);
    server
        .shell
        .script("playpen identity --key k --audience a")
        .await
        .failure(1, &["--identity-issuer", "400"]);
    server.close().await;
}
