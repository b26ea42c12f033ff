//! The chart is upgraded, given bad values, and removed.

use playpen_tests::{Cluster, contract::Site, eventually, repository, request, when};

use crate::load::{Pinger, under_load};

#[tokio::test]
async fn a_rolling_upgrade_fails_no_client_and_keeps_running_claims() {
    let cluster = Cluster::open().await;
    let pinger = Pinger::start(&cluster, "3m").await;
    let before = cluster.operators().await;
    under_load(
        &cluster,
        cluster.install("runner.vxlan.vni=7,runner.amd64Count=3,runner.labelSelector=team=lab"),
    )
    .await;
    let after = cluster.operators().await;
    assert!(
        after.iter().all(|new| before.iter().all(|old| old["metadata"]["uid"] != new["metadata"]["uid"]))
    );
    pinger.finish().await;

    cluster.at_rest(3).await;
    assert!(cluster.runners().await.iter().all(|pod| pod["metadata"]["labels"]["team"] == "lab"));
    assert_eq!(cluster.alice.claim(&request("k")).await["vxlan"]["vni"], 7);
    cluster.alice.release("k").await;
    cluster.install("").await;
    cluster.close().await;
}

#[tokio::test]
async fn a_broken_image_never_empties_the_pool_and_every_replica_says_why() {
    let cluster = Cluster::open().await;
    cluster.install("runner.image=localhost/busybox:test").await;
    let pool = cluster.alice.pool(|pool| pool["lastFailure"].is_string()).await;
    assert_eq!(pool["ready"], 2, "the good pods stay until their successors are ready");

    cluster.kubectl("delete pods --selector=app.kubernetes.io/name=playpen-runner").await;
    cluster.alice.claim(&request("k")).await;
    cluster.alice.release("k").await;
    for replica in cluster.replicas(Some("front-proxy-client")).await {
        let ask = async || {
            replica.send(http::Method::GET, "capacity", &[("X-Remote-User", "alice")], "").await.json
        };
        let serves_and_says_why = |all: &serde_json::Value| {
            let pool = &all["pools"][0];
            let why = pool["lastFailure"].as_str().unwrap_or_default();
            pool["ready"] == 2 && pool["terminating"] == 0 && why.contains("executable file not found")
        };
        eventually("it says why", async || when(ask().await, serves_and_says_why)).await;
    }
    assert!(cluster.runners().await.len() <= 4);
    cluster.install("").await;
    cluster.close().await;
}

#[tokio::test]
async fn uninstalling_with_a_live_claim_leaves_no_pod_and_no_stuck_namespace() {
    let cluster = Cluster::open().await;
    let is_gone = async || {
        cluster.kubectl("wait --for=delete --timeout=3m namespace/playpen").await;
        cluster.kubectl("create namespace bystander").await;
        cluster.kubectl("delete namespace bystander --timeout=3m").await;
        let left =
            cluster.kubectl("get apiservices,crds,clusterroles,clusterrolebindings --output=name").await;
        assert!(!left.contains("playpen"), "{left}");
    };
    cluster.alice.claim(&request("k")).await;
    cluster.admin.run(&["helm", "uninstall", "--namespace=playpen", "playpen"]).await.success();
    let made = async || cluster.kubectl("get pods,secrets,leases --output=name").await;
    eventually("what the operator made is gone", async || when(made().await, String::is_empty)).await;
    cluster.kubectl("delete namespace playpen --wait=false").await;
    is_gone().await;

    let manifest = format!("--filename={}", repository("manifests/install.yaml").display());
    cluster.admin.run(&["kubectl", "apply", &manifest]).await.success();
    Cluster::user("admin").await.pool(|pool| pool["target"] == 1).await;
    cluster.admin.run(&["kubectl", "delete", "--timeout=3m", &manifest]).await.success();
    is_gone().await;
}
