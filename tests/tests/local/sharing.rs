//! Tenants on one host, where each is a token.

use std::{fs, slice};

use playpen_tests::{
    LocalServer,
    contract::{Site, sharing},
    eventually, request, when,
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
async fn revoking_a_token_ends_what_it_has_open_and_releases_its_claims() {
    let server = LocalServer::open().await;
    sharing::revoking_a_token_ends_what_it_has_open_and_releases_its_claims(&server.shell).await;
    server.close().await;
}

#[tokio::test]
async fn a_dry_run_revokes_nothing_and_a_real_one_ends_a_job_by_the_end_of_its_lease() {
    let server = LocalServer::open().await;
    let ci = sharing::token(&server.shell, "ci", "--pool runner-amd64").await;
    server.caller.send(http::Method::DELETE, "tokens/ci?dryRun=All", &[], "").await.ok();
    ci.get("capacity").await.ok();

    let script = "export KUBECONFIG=ci; playpen alloc --key k --ttl 6s >/dev/null
        playpen connect --key k -- sh -c 'sleep 1; echo inside; sleep 600'";
    let mut job = server.shell.start(&["sh", "-ec", script]);
    job.printed("inside").await;
    server.shell.script("playpen tokens revoke ci").await.success();
    job.wait().await.failure(125, &["could not be renewed"]);
    server.close().await;
}

#[tokio::test]
async fn quotas_hold_however_they_are_separated_and_a_token_goes_by_its_name() {
    let server =
        LocalServer::start(&["--runner-amd64-count=0", "--quotas=user:local=1 user:ci=2;\nuser:*=9"]).await;
    let ci = sharing::token(&server.shell, "ci", "--pool runner-amd64").await;
    let mut lab = request("lab");
    lab["count"] = 3.into();
    server.caller.post("allocs", &lab).await.refused(403, &["may hold 1"]);
    ci.post("allocs", &lab).await.refused(403, &["may hold 2"]);
    server.close().await;
}

#[tokio::test]
async fn a_file_that_credentials_are_printed_into_is_private_and_a_log_keeps_its_mode() {
    let server =
        LocalServer::start(&["--identity-issuer=https://issuer.test", "--public-listen-addr=127.0.0.1:0"])
            .await;
    let script = "umask 022; echo earlier | tee log >old; playpen tokens create a --pool runner-amd64 >new
        playpen alloc --key k -o wg-quick >old; playpen alloc --key k -o wg-quick >>log
        playpen identity --key k --audience a >signed; playpen dealloc --key k; stat --format=%a new old signed log";
    assert_eq!(server.shell.script(script).await.success(), "600\n600\n600\n644\n");
    server.close().await;
}

#[tokio::test]
async fn a_token_outlasts_a_restart_but_not_its_time_and_is_not_stored() {
    let mut server = LocalServer::open().await;
    sharing::token(&server.shell, "kept", "--pool runner-amd64").await;
    let revoked = sharing::token(&server.shell, "revoked", "--pool runner-amd64").await;
    server.shell.script("playpen tokens create brief --pool runner-amd64 --ttl 2s >brief").await.success();
    server.shell.script("playpen tokens revoke revoked").await.success();
    // This returns only once the watch has ended.
    playpen_tests::Caller::of(&server.shell.path("brief")).await.get("allocs?watch=true").await;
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
    playpen_tests::Caller::new(config.clone()).get("capacity").await.ok();
    config.auth_info = revoked.config.auth_info;
    playpen_tests::Caller::new(config).get("capacity").await.refused(401, &["revoked"]);
    assert!(!server.shell.script("playpen tokens list").await.success().contains("revoked"));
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
