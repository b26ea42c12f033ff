//! Two replicas on a real cluster of two nodes, while its parts fail.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod load;
mod outages;
mod upgrades;

use futures::future::join_all;
use http::Method;
use playpen_tests::{Cluster, contract::Site, eventually, request, when};
use serde_json::Value;

/// Sends every request at once, to the two replicas in turn, and repeats those that are told to.
async fn race(cluster: &Cluster, requests: &[Value]) -> Vec<Value> {
    let replicas = cluster.replicas(Some("front-proxy-client")).await;
    let racers = requests.iter().zip(replicas.iter().cycle()).map(async |(request, replica)| {
        let send = async || {
            replica.send(Method::POST, "allocs", &[("X-Remote-User", "alice")], request.to_string()).await
        };
        eventually("it is answered", async || when(send().await, |answer| answer.code != 503)).await.ok()
    });
    join_all(racers).await
}

#[tokio::test]
async fn sixty_four_racing_requests_with_one_key_get_one_pod() {
    let cluster = Cluster::open().await;
    for _ in 0..3 {
        let answers = race(&cluster, &vec![request("raced"); 64]).await;
        assert!(answers.iter().all(|answer| *answer == answers[0]));
        let claimed = cluster
            .kubectl("get pods --selector=playpen.unbounded-cloud.io/allocated=true --output=name")
            .await;
        assert_eq!(claimed.trim(), format!("pod/{}", answers[0]["pod"]["name"].as_str().unwrap()));
        cluster.alice.release("raced").await;
        cluster.at_rest(2).await;
    }
    cluster.close().await;
}

#[tokio::test]
async fn racing_keys_never_share_a_pod() {
    let cluster = Cluster::open().await;
    let keys = ["a", "b", "c", "d", "e", "f"];
    let answers = race(&cluster, &keys.map(request)).await;
    let pods: std::collections::BTreeSet<_> =
        answers.iter().map(|answer| answer["pod"]["name"].as_str()).collect();
    assert_eq!(pods.len(), keys.len());
    join_all(keys.map(|key| cluster.alice.release(key))).await;
    cluster.close().await;
}

#[tokio::test]
async fn machines_go_to_the_node_that_has_kvm() {
    let cluster = Cluster::open().await;
    for (with, without) in [("node1", "node2"), ("node2", "node1")] {
        cluster.set_kvm(with, true).await;
        cluster.set_kvm(without, false).await;
        // That restarted the other node's plugin too, and its kubelet may have reported the gap.
        cluster.offers(with, playpen_api::host::Device::Kvm, true).await;
        cluster.kubectl("delete pods --selector=app.kubernetes.io/name=playpen-runner").await;
        let placed = async || {
            Vec::from_iter(cluster.runners().await.iter().map(|pod| pod["spec"]["nodeName"].clone()))
        };
        eventually("both are there", async || when(placed().await, |nodes| *nodes == [with; 2])).await;
    }
    cluster.reset_kvm("node1").await;
    cluster.reset_kvm("node2").await;
    cluster.close().await;
}

#[tokio::test]
async fn what_a_failed_test_leaves_behind_does_not_fail_the_next() {
    Cluster::open().await.alice.claim(&request("left")).await;
    let cluster = Cluster::open().await;
    assert_eq!(cluster.kubectl("get claims --output=name").await, "");
    cluster.close().await;
}
