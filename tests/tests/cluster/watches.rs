//! Lists and watches that the API server spreads over the replicas.

use http::Method;
use playpen_tests::{Cluster, contract::Site, eventually, when};

#[tokio::test]
async fn a_watch_starts_on_a_restarted_replica_from_a_list_of_the_other_though_no_claim_changes() {
    let cluster = Cluster::open().await;
    let pod = cluster.operators().await[0]["metadata"]["name"].take();
    cluster.kubectl(&format!("delete pod {}", pod.as_str().unwrap())).await;
    cluster.serving().await;

    let replicas = cluster.replicas(Some("front-proxy-client")).await;
    let alice = [("X-Remote-User", "alice")];
    for (lister, watcher) in [(&replicas[0], &replicas[1]), (&replicas[1], &replicas[0])] {
        let probe = async || {
            let list = lister.send(Method::GET, "allocs", &alice, "").await.ok();
            let version = list["metadata"]["resourceVersion"].as_str().unwrap();
            let watch = format!("allocs?watch=true&timeoutSeconds=1&resourceVersion={version}");
            when(watcher.send(Method::GET, &watch, &alice, "").await.ok(), |event| event["type"] != "ERROR")
        };
        eventually("the watch is accepted", probe).await;
    }
    cluster.close().await;
}
