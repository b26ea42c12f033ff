//! Quotas, tokens and identities, on a real Kubernetes.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

use std::slice;

use jiff::Timestamp;
use playpen_tests::{
    Caller, Cluster, LocalServer,
    contract::{
        Site,
        sharing::{self, ISSUER},
    },
    eventually, pool, request, request_in, when,
};
use rustix::process::Signal;
use serde_json::json;

const VALUES: &str = "quotas={user:alice=3,group:team=3},users[2].kind=Group,users[2].name=team";

async fn open() -> Cluster {
    Cluster::open_with(&format!("{VALUES},identityIssuer={ISSUER}")).await
}

async fn member_of_team(name: &str) -> Caller {
    let mut config = Cluster::user("admin").await.config;
    config.auth_info.impersonate = Some(name.into());
    config.auth_info.impersonate_groups = Some(vec!["team".into()]);
    Caller::new(config)
}

#[tokio::test]
async fn racing_requests_get_exactly_the_quota_of_a_user_and_of_a_group() {
    let cluster = open().await;
    sharing::racing_requests_get_exactly_the_quota(slice::from_ref(&cluster.alice)).await;
    sharing::racing_requests_get_exactly_the_quota(&[
        member_of_team("carol").await,
        member_of_team("dan").await,
    ])
    .await;
    cluster.close().await;
}

#[tokio::test]
async fn a_tenant_cannot_touch_anothers_claim_and_an_administrator_can() {
    let cluster = open().await;
    let bob = Cluster::user("bob").await;
    sharing::a_tenant_cannot_touch_anothers_claim_and_an_administrator_can(
        &cluster.alice,
        &bob,
        &cluster.admin,
    )
    .await;
    cluster.shell.script("playpen claims list").await.failure(1, &["playpen-admin"]);
    cluster.kubectl("create clusterrolebinding alice --clusterrole=playpen-admin --user=alice").await;
    cluster.shell.script("playpen claims list").await.success();
    cluster.kubectl("delete clusterrolebinding alice").await;
    cluster.close().await;
}

#[tokio::test]
async fn revoking_a_token_ends_what_it_has_open_and_releases_its_claims() {
    let cluster = open().await;
    sharing::revoking_a_token_ends_what_it_has_open_and_releases_its_claims(&cluster.admin).await;
    cluster.close().await;
}

#[tokio::test]
async fn a_token_that_is_revoked_and_made_anew_while_no_operator_runs_loses_its_claims_all_the_same() {
    let cluster = Cluster::open_with("quotas={user:rotated=1}").await;
    let old = sharing::token(&cluster.admin, "rotated", "--pool runner-amd64").await;
    old.claim(&request("k")).await;
    old.post("allocs", &request("second")).await.refused(403, &["may hold 1"]);
    let created: Timestamp =
        old.claims(1).await[0]["metadata"]["creationTimestamp"].as_str().unwrap().parse().unwrap();
    cluster.kubectl("scale deployment/playpen-operator --replicas=0").await;
    let is_later = |now: &Timestamp| now.duration_since(created).as_secs() > 6;
    eventually("no clock can confuse the two", async || when(Timestamp::now(), is_later)).await;
    eventually("no replica is left", async || when(cluster.operators().await, Vec::is_empty)).await;
    cluster.kubectl("delete serviceaccount playpen-token-rotated").await;
    cluster.kubectl("create serviceaccount playpen-token-rotated").await;
    cluster.kubectl("scale deployment/playpen-operator --replicas=2").await;
    cluster.serving().await;
    eventually("the claim is gone", async || {
        when(cluster.kubectl("get claims --output=name").await, String::is_empty)
    })
    .await;
    cluster.admin.script("playpen tokens revoke rotated").await.success();
    cluster.close().await;
}

#[tokio::test]
async fn a_waiting_alloc_takes_no_seat_at_the_api_server_that_a_renewal_needs() {
    let cluster = open().await;
    let exempt = cluster.get("prioritylevelconfiguration exempt").await["metadata"]["uid"].take();
    for (route, is_exempt) in [("allocs", true), ("renewals", false)] {
        let answer =
            cluster.alice.post(&format!("{route}?dryRun=All"), &json!({"idempotencyKey": "k"})).await;
        assert_eq!(
            answer.headers["x-kubernetes-pf-prioritylevel-uid"] == exempt.as_str().unwrap(),
            is_exempt
        );
    }
    cluster.close().await;
}

#[tokio::test]
async fn a_token_reaches_only_its_pools_until_it_is_revoked() {
    let cluster = open().await;
    sharing::a_token_reaches_only_its_pools_until_it_is_revoked(&cluster.admin).await;
    cluster
        .shell
        .script("playpen tokens create mine --pool runner-amd64")
        .await
        .failure(1, &["alice", "403"]);
    cluster
        .admin
        .script("playpen tokens create brief --pool runner-amd64 --ttl 1m")
        .await
        .failure(1, &["10 minutes"]);
    let everything =
        cluster.kubectl("get serviceaccounts,clusterroles,clusterrolebindings --output=name").await;
    assert!(!everything.contains("playpen-token-"), "{everything}");
    cluster.close().await;
}

#[tokio::test]
async fn a_limited_pool_is_for_its_users_its_groups_and_the_tokens_that_name_it() {
    let cluster = open().await;
    let asked = request_in("private", "k");
    cluster
        .apply(&pool("private", json!({"warm": 0, "access": {"users": ["bob"], "groups": ["team"]}})))
        .await;
    cluster.alice.pool_named("private", |_| true).await;
    let token = sharing::token(&cluster.admin, "guest", "--pool private").await;
    for caller in [Cluster::user("bob").await, member_of_team("carol").await, token.clone()] {
        caller.post("allocs?dryRun=All", &asked).await.ok();
    }
    cluster.alice.post("allocs", &asked).await.refused(403, &["alice", "pool private", "spec.access"]);
    token.post("allocs", &request("k")).await.refused(403, &["not for pool runner-amd64"]);
    cluster.admin.script("playpen tokens revoke guest").await.success();
    cluster.kubectl("delete pool private").await;
    cluster.close().await;
}

#[tokio::test]
async fn a_jwt_library_verifies_an_identity_and_none_is_issued_after_release() {
    let cluster = open().await;
    let url = cluster.public_url().await;
    sharing::a_jwt_library_verifies_an_identity_and_none_is_issued_after_release(&cluster, &url, "alice")
        .await;
    // Whichever replica signs, any can vouch for it.
    let mut published = Vec::new();
    for replica in cluster.operators().await {
        let address = replica["status"]["podIP"].as_str().unwrap();
        published.push(
            cluster.shell.script(&format!("curl -fsS {address}:8081/.well-known/jwks.json")).await.json(),
        );
    }
    assert_eq!(published[0], published[1]);
    cluster.close().await;
}

#[tokio::test]
async fn one_host_issues_identities_too_and_keeps_its_key() {
    let flags = ["--public-listen-addr=127.0.0.1:0", "--identity-issuer", ISSUER];
    let keys = async |server: &LocalServer| {
        server.shell.script(&format!("curl -fsS {}/.well-known/jwks.json", server.public_url())).await.json()
    };
    let mut server = LocalServer::start(&flags).await;
    sharing::a_jwt_library_verifies_an_identity_and_none_is_issued_after_release(
        &server,
        &server.public_url(),
        "local",
    )
    .await;
    let before = keys(&server).await;
    server.stop(Signal::TERM).await.success();
    let server = LocalServer::start_in(server.shell, &flags).await;
    assert_eq!(keys(&server).await, before);
    server.close().await;
}
